"""Settings for a whole process, which the commands may make and a library may not."""

import atexit
import gc
import glob
import importlib.util
import os
import platform
import sys
from typing import Any

# Huge pages, from one heap that never shrinks.
_MALLOC = {"hugetlb": 1, "arena_max": 1, "mmap_max": 0, "trim_threshold": 1 << 40}
_DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd", "/dev/accel0", "/dev/vfio")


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
