"""Features in a file for each image, named after it: .npz, .npy, .bin or .pth."""

import io
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from lbsd_jax.data.request import Axes
from lbsd_jax.data.store import Image
from lbsd_jax.features import arrays
from lbsd_jax.features.rows import Row
from lbsd_jax.io import files, limits, pickles, torch_files

SUFFIXES = (".npz", ".npy", ".bin", ".pth", ".pt")
STARTS = (b"\x93NUMPY", b"PK\3\4", torch_files.LEGACY_START)
_RAW_SHAPE = (36, 2048)


def _read_npy(stream: Any, source: files.Source) -> Any:
    value = pickles.read_npy(stream, source, limits.IMAGE_FEATURE_BYTES)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        return {name: pickles.plain(item) for name, item in value[0].items()}
    return value


def _contents(source: files.Source) -> Any:
    data = bytes(files.read_bytes(source, limits.IMAGE_FEATURE_BYTES))
    if data.startswith(STARTS[0]):
        return _read_npy(io.BytesIO(data), source)
    if data.startswith(STARTS[1]):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            files.check_expansion(source, sum(e.file_size for e in archive.infolist()), len(data))
            if all(name.endswith(".npy") for name in archive.namelist()):
                names = [name.removesuffix(".npy") for name in archive.namelist()]
                return dict.fromkeys(names) | {
                    name: _read_npy(io.BytesIO(archive.read(f"{name}.npy")), source)
                    for name in names
                    if name in arrays.KNOWN
                }
    elif source.suffix == ".bin" and not data.startswith(STARTS[2]):
        # With no header, only the published size can tell a whole file from a cut one.
        return np.frombuffer(data, "<f4").reshape(_RAW_SHAPE)
    elif not data.startswith(STARTS[2]):
        return pickles.plain(pickles.Unpickler(io.BytesIO(data), source).read_value())
    return torch_files.read_pth(data, source)


def _decode(name: str, source: files.Source, info: files.Source | None, axes: Axes | None) -> Image:
    with files.decoding(source, "Download it again, or pass --skip_bad_rows"):
        contents = _contents(source)
        named = contents if isinstance(contents, dict) else {"features": contents}
        about = (
            {k: v for k, v in _contents(info).items() if k not in arrays.FEATURES} if info else {}
        )
        return arrays.image_of(name, about | named, axes, source)


def rows(
    name: str, source: files.Source, info: files.Source | None, axes: Axes | None
) -> Iterator[Row]:
    """`info` is the file in which MMF keeps an image's boxes."""
    yield Row(None, partial(_decode, name, source, info, axes))
