"""Settings for a whole process, which the commands may make and a library may not."""

import ctypes
import os
import platform
import sys
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def quiet_libraries() -> None:
    """Silences the libraries' logs. It must come before JAX is imported."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

    def report(unraisable: Any) -> None:
        # After a checkpoint fails, which we report, its other reads and writes each raise this.
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = report


def reuse_freed_memory() -> None:
    """Has glibc keep a step's scratch memory, instead of faulting it in anew at every step."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        mallopt = ctypes.CDLL(None).mallopt
        # Only the main arena can serve a large block without a mapping of its own.
        for setting, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            mallopt(setting, value)


def prepare_for_training() -> None:
    quiet_libraries()
    reuse_freed_memory()
