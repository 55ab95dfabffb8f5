"""Reads tensors from PyTorch's .pth files, old and new, without PyTorch or pickled code."""

import io
import math
import zipfile
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from lbsd_jax.io import limits, pickles

LEGACY_START = b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19."
_STORAGES = {
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "DoubleStorage": "<f8",
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


class _Tensor(NamedTuple):
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickles.Unpickler):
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
    return array.astype(np.float32) if dtype == ml_dtypes.bfloat16 else array


def read_pth(data: bytes, source: object) -> Any:
    """Returns a file's tensor, or its dictionary of tensors, as arrays."""
    stream, storages = io.BytesIO(data), {}
    if data.startswith(LEGACY_START):
        reader = _Unpickler(stream, source)
        # Five pickles: a mark, a version, the machine, the contents and their storages' keys.
        *_, value, keys = (reader.read_value() for _ in range(5))
        for key in keys:
            count = int.from_bytes(stream.read(8), "little")
            storages[key] = stream.read(count * reader.dtypes[key].itemsize)
    else:
        with zipfile.ZipFile(stream) as archive:
            pickled = next(name for name in archive.namelist() if name.endswith("data.pkl"))
            root = pickled.removesuffix("data.pkl")
            reader = _Unpickler(io.BytesIO(archive.read(pickled)), source)
            value = reader.read_value()
            storages = {key: archive.read(f"{root}data/{key}") for key in reader.dtypes}

    def plain(item: Any) -> Any:
        if isinstance(item, _Tensor):
            return _array(item, storages[item.key], reader.dtypes[item.key])
        return pickles.plain(item)

    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return plain(value)
