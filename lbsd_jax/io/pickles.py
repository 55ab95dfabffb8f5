"""Reads pickled data, from Python 2 as well, without running anything that a file names.

Each allowed name stands for a small function of ours that only builds plain data.
"""

import math
import pickle
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from lbsd_jax.errors import UserError
from lbsd_jax.io import files


class _Dtype:
    def __init__(self, code: str, *flags: Any) -> None:
        self.value = np.dtype(str(code))

    def __setstate__(self, state: tuple) -> None:
        self.value = self.value.newbyteorder(state[1])


def _numbers(data: bytes | str, dtype: _Dtype) -> np.ndarray:
    if dtype.value.kind not in "biufSU":
        raise ValueError(f"an array of {dtype.value}")
    return np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, dtype.value)


class _Array:
    """Stands in for NumPy's own constructor, which trusts the bytes of an object array."""

    value: Any = None

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: tuple) -> None:
        *_, shape, dtype, fortran, data = state
        if isinstance(data, list):
            self.value = data
        else:
            self.value = _numbers(data, dtype).reshape(shape, order="F" if fortran else "C")


class _Dict(dict):
    """An OrderedDict, which a state dict pickles with attributes."""


_NUMPY: Mapping[str, Callable[..., Any]] = {
    "dtype": _Dtype,
    "ndarray": _Array,
    "_reconstruct": _Array,
    "scalar": lambda dtype, data: _numbers(data, dtype).item(),
    "_frombuffer": lambda data, dtype, shape, order: _numbers(data, dtype).reshape(
        shape, order=order
    ),
}
_PLAIN: Mapping[str, Callable[..., Any]] = {
    "collections.OrderedDict": _Dict,
    "_codecs.encode": lambda text, encoding: text.encode("latin-1"),
}


class Unpickler(pickle._Unpickler):  # The C version allocates whatever a file's memo index says.
    def __init__(self, stream: IO[bytes], source: object) -> None:
        super().__init__(stream, encoding="latin-1")
        self._source = source

    def allowed(self, module: str, name: str) -> Any:
        """Returns our stand-in for a name in the pickle, or None if there is none."""
        if module.partition(".")[0] == "numpy":
            return _NUMPY.get(name)
        return _PLAIN.get(f"{module}.{name}")

    def find_class(self, module: str, name: str) -> Any:
        stand_in = self.allowed(module, name)
        if stand_in is None:
            raise UserError(
                f"{self._source} would run code when read ({module[:60]}.{name[:60]}), so it is "
                "refused. Save its contents as plain arrays, lists or dictionaries."
            )
        # A fresh function each time: a file may set attributes on whatever it is handed.
        return (lambda *arguments: stand_in(*arguments)) if callable(stand_in) else stand_in

    def read_value(self) -> Any:
        with files.decoding(self._source):
            try:
                return self.load()
            except MemoryError:  # The file states a length that nothing could have.
                raise ValueError("an impossible size") from None


def plain(value: Any) -> Any:
    """Returns the array or list that a pickled array stands for, and anything else as it is."""
    return value.value if isinstance(value, _Array) else value


def read_npy(stream: IO[bytes], source: object, limit: float) -> Any:
    """Reads a .npy file of at most `limit` bytes. An array of objects comes back as a list."""
    with files.decoding(source):
        version = np.lib.format.read_magic(stream)
        read_header = getattr(np.lib.format, f"read_array_header_{min(version[0], 2)}_0")
        shape, fortran, dtype = read_header(stream)
        if dtype.hasobject:
            return plain(Unpickler(stream, source).read_value())
        size = math.prod(shape) * dtype.itemsize
        if not 0 <= size <= limit:
            raise UserError(f"{source} is over the size limit. Is it the right file?")
        return np.frombuffer(stream.read(size), dtype).reshape(shape, order="F" if fortran else "C")
