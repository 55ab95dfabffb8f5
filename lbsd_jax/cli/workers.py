"""Processes that train a study's runs side by side, each on its own cores and GPUs.

A new process imports this file before it is given its share, so the file imports no JAX or NumPy.
"""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from lbsd_jax.cli import process
from lbsd_jax.errors import Interrupted

_SPAWN = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork.


class Share(NamedTuple):
    cores: list[int]  # Empty where the system cannot pin a process.
    environment: dict[str, str]


def shares(count: int, gpus: int, gpus_each: int) -> list[Share]:
    """Divides the machine among `count` processes. Too many of them share what they get."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [*map(str, range(gpus))]
    groups = [
        names[start : start + gpus_each] for start in range(0, gpus + 1 - gpus_each, gpus_each)
    ]
    divided = []
    for number in range(count):
        start, stop = (place * len(cores) // count for place in (number, number + 1))
        environment = {}
        if groups:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(groups[number % len(groups)])
            if (sharing := len(range(number % len(groups), count, len(groups)))) > 1:
                environment["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{0.75 / sharing:.3f}"
        divided.append(Share(cores[start : max(stop, start + 1)], environment))
    return divided


def free_memory() -> int:
    """Returns the bytes that new processes may take, within the limit of any container."""
    import psutil

    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # There is no such file, or it says "max".
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free


def _follow(lifeline: Any) -> None:
    """Stops this process when the study cuts the line. If the study was killed, it ends at once."""
    multiprocessing.connection.wait([lifeline])
    os.kill(os.getpid(), signal.SIGTERM)  # Training saves its state.
    study = multiprocessing.parent_process()
    assert study
    study.join()
    os._exit(Interrupted.exit_status)


def _begin(share: Share, lifeline: Any) -> None:
    if share.cores:
        # XLA's sums round by its number of threads, which must stay that of a run alone.
        threads = os.environ.get("NPROC") or str(len(os.sched_getaffinity(0)))
        os.environ.setdefault("PJRT_NPROC", threads)
        os.sched_setaffinity(0, share.cores)
    os.environ.update(share.environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The study passes Ctrl-C on.
    threading.Thread(target=_follow, args=(lifeline,), daemon=True).start()
    process.quiet_libraries()


def _logging_to(log: Path, function: Any, *arguments: Any) -> Any:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    return function(*arguments)


class Worker:
    """One process, which makes one call at a time and never outlives this one."""

    def __init__(self, share: Share) -> None:
        self.share = share
        lifeline, self._our_end = _SPAWN.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(1, _SPAWN, _begin, (share, lifeline))

    def call(self, log: Path, function: Any, *arguments: Any) -> Future:
        return self._pool.submit(_logging_to, log, function, *arguments)

    def interrupt(self) -> None:
        self._our_end.close()

    def close(self) -> None:
        """Waits for the call to end, and then for the process."""
        self._pool.shutdown()
        self.interrupt()
