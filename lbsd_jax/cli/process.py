"""Sets up a command's process, and a study's workers, each on its own cores and GPUs.

A library may not make such settings. They precede JAX and NumPy, so this file imports neither.
"""

import atexit
import contextlib
import gc
import glob
import importlib.util
import multiprocessing
import multiprocessing.connection
import os
import platform
import signal
import sys
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from lbsd_jax.errors import Interrupted

# Huge pages, from one heap that never shrinks.
_MALLOC = {"hugetlb": 1, "arena_max": 1, "mmap_max": 0, "trim_threshold": 1 << 40}
_DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd", "/dev/accel0", "/dev/vfio")
_SPAWN = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork.


def quiet_libraries() -> None:
    """Quiets the libraries' logs and the garbage collector. Call it before JAX is imported."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

    def report(unraisable: Any) -> None:
        # After a checkpoint fails, which we report, its other reads and writes each raise this.
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = report
    gc.set_threshold(200_000)  # Tables and JAX's traces have millions of objects to walk over.
    atexit.register(gc.freeze)  # So that they are not walked over once more at the exit.


def share_the_gpu() -> None:
    """Makes JAX take memory as it needs it. Its usual 75% at once would starve PyTorch."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _is_the_command() -> bool:
    """Tells whether this process is `python -m experiments.NAME`, and no notebook or test."""
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    name = spec.name if spec else ""
    return name.startswith("experiments.") and sys.orig_argv[1:3] == ["-m", name]


def _trains_on_cpu() -> bool:
    """Tells, without importing JAX, whether it lacks an accelerator's plug-in or device file."""
    if platforms := os.environ.get("JAX_PLATFORMS"):
        return platforms.startswith("cpu")
    plugin = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    return not (plugin and any(map(os.path.exists, _DEVICE_FILES)))


def prepare_for_training() -> None:
    """Starts this command again, with glibc's malloc set to reuse large blocks, and quiets it.

    On a CPU, XLA asks for a step's scratch memory anew at every step, and faulting fresh pages in
    can take as long as the step. glibc reads these settings only when a process starts.
    """
    settings = os.environ.get("GLIBC_TUNABLES", "")
    helps = platform.libc_ver()[0] == "glibc" and _trains_on_cpu()
    if helps and _is_the_command() and "glibc.malloc." not in settings:
        added = ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items())
        os.environ["GLIBC_TUNABLES"] = f"{settings}:{added}" if settings else added
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    quiet_libraries()


def leave_gpus_to_workers(jobs: int | None) -> None:
    """Keeps JAX from taking most of a GPU at once, if a study may start processes that need it."""
    if (jobs or len(glob.glob("/dev/nvidia[0-9]*"))) > 1:
        share_the_gpu()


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
    quiet_libraries()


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
