"""Gives idle memory back to the system, which glibc does not do by itself for a large block."""

import ctypes
import platform

import jax
from jaxtyping import PyTree

_LARGE_BYTES = 256 << 20
_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def is_large_on_cpu(state: PyTree) -> bool:
    """Tells whether copies of this state, or its step's scratch memory, are worth giving back."""
    size = sum(array.nbytes for array in jax.tree.leaves(state))
    return size > _LARGE_BYTES and jax.default_backend() == "cpu"


def end() -> int:
    """Returns the address at which the heap ends, or 0 without glibc."""
    if _libc is None:
        return 0
    _libc.sbrk.restype = ctypes.c_size_t
    return _libc.sbrk(ctypes.c_ssize_t(0))


def return_freed_memory() -> None:
    if _libc is not None:
        _libc.malloc_trim(0)
