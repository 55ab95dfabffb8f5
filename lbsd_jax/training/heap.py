"""Gives idle memory back to the system, which glibc does not do by itself for a large block."""

import ctypes
import platform

import jax
from jaxtyping import PyTree

_LARGE_BYTES = 256 << 20


def is_large_on_cpu(state: PyTree) -> bool:
    """Tells whether copies of this state, or its step's scratch memory, are worth giving back."""
    size = sum(array.nbytes for array in jax.tree.leaves(state))
    return size > _LARGE_BYTES and jax.default_backend() == "cpu"


def return_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
