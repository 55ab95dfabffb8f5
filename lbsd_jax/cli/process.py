"""Settings for a whole process, which the commands may make and a library may not."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def quiet_libraries() -> None:
    """Silences the compilers' logs. It must come before JAX is imported."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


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
