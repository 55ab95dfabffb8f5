"""Reads pickles, .npy files and PyTorch's .pth files, without running anything that a file names.

Each allowed name stands for a small function of ours that only builds plain data.
"""

import io
import math
import pickle
import zipfile
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from lbsd_jax.errors import UserError
from lbsd_jax.io import files, limits

LEGACY_START = b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19."
_STORAGES = {
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "DoubleStorage": "<f8",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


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


class _Tensor(NamedTuple):
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _TorchUnpickler(Unpickler):
    def __init__(self, stream: IO[bytes], source: object) -> None:
        super().__init__(stream, source)
        self.dtypes: dict[str, np.dtype] = {}

    def allowed(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in _STORAGES:
            return name
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *arguments: _Tensor(*arguments[:4])
        if module == "torch._utils" and name == "_rebuild_parameter":
            return lambda tensor, *_: tensor
        return super().allowed(module, name)

    def persistent_load(self, pid: Any) -> str:
        import ml_dtypes  # noqa: F401  # It gives NumPy bfloat16, and is slow to import.

        _, kind, key, *_ = pid
        self.dtypes[key] = np.dtype(_STORAGES[kind])
        return key


def _array(tensor: _Tensor, data: bytes, dtype: np.dtype) -> np.ndarray:
    size = dtype.itemsize
    # With a stride of 0, a few stored bytes could stand for any size.
    too_large = math.prod(tensor.shape) * size > max(len(data), limits.FREE_EXPANSION_BYTES)
    if too_large or min(tensor.strides, default=0) < 0:
        raise ValueError(f"a tensor of shape {list(tensor.shape)}")
    # NumPy refuses a view that reaches past its buffer.
    strides = [stride * size for stride in tensor.strides]
    array = np.ndarray(tensor.shape, dtype, data, tensor.offset * size, strides)
    return array.astype(np.float32) if dtype.name == "bfloat16" else array


def read_pth(data: bytes, source: object) -> Any:
    """Returns a file's tensor, or its dictionary of tensors, as arrays."""
    stream, storages = io.BytesIO(data), {}
    if data.startswith(LEGACY_START):
        reader = _TorchUnpickler(stream, source)
        # Five pickles: a mark, a version, the machine, the contents and their storages' keys.
        *_, value, keys = (reader.read_value() for _ in range(5))
        for key in keys:
            count = int.from_bytes(stream.read(8), "little")
            storages[key] = stream.read(count * reader.dtypes[key].itemsize)
    else:
        with zipfile.ZipFile(stream) as archive:
            pickled = next(name for name in archive.namelist() if name.endswith("data.pkl"))
            root = pickled.removesuffix("data.pkl")
            reader = _TorchUnpickler(io.BytesIO(archive.read(pickled)), source)
            value = reader.read_value()
            storages = {key: archive.read(f"{root}data/{key}") for key in reader.dtypes}

    def as_array(item: Any) -> Any:
        if isinstance(item, _Tensor):
            return _array(item, storages[item.key], reader.dtypes[item.key])
        return plain(item)

    if isinstance(value, dict):
        return {name: as_array(item) for name, item in value.items()}
    return as_array(value)
