"""Features in a file for each image, named after it: .npz, .npy, .bin or .pth."""

import dataclasses
import io
import zipfile
from functools import partial
from typing import Any

import numpy as np

from lbsd_jax.data.features import arrays
from lbsd_jax.data.features.importing import NOT_FEATURES, FeatureFile, Job, Row, origin_of
from lbsd_jax.data.request import Axes
from lbsd_jax.data.store import Image
from lbsd_jax.io import files, limits, pickles, torch_files

_SUFFIXES = (".npz", ".npy", ".bin", ".pth", ".pt")
_NPY_START, _ZIP_START = b"\x93NUMPY", b"PK\3\4"
_STARTS = (_NPY_START, _ZIP_START, torch_files.LEGACY_START)
_RAW_SHAPE = (36, 2048)


def _read_npy(data: bytes, source: files.Source) -> Any:
    value = pickles.read_npy(io.BytesIO(data), source, limits.IMAGE_FEATURE_BYTES)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        return {name: pickles.plain(item) for name, item in value[0].items()}
    return value


def contents_of(source: files.Source) -> Any:
    """Returns a file's one array, or its arrays by name. Those of unknown names may be None."""
    data = bytes(files.read_bytes(source, limits.IMAGE_FEATURE_BYTES))
    if data.startswith(_NPY_START):
        return _read_npy(data, source)
    if data.startswith(_ZIP_START):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            files.check_expansion(source, size, len(data))
            if all(name.endswith(".npy") for name in archive.namelist()):
                contents = dict.fromkeys(name.removesuffix(".npy") for name in archive.namelist())
                for name in contents.keys() & arrays.KNOWN:
                    contents[name] = _read_npy(archive.read(f"{name}.npy"), source)
                return contents
    if data.startswith((_ZIP_START, torch_files.LEGACY_START)):
        return torch_files.read_pth(data, source)
    if source.suffix == ".bin":
        # With no header, only the published size can tell a whole file from a cut one.
        return np.frombuffer(data, "<f4").reshape(_RAW_SHAPE)
    return pickles.plain(pickles.Unpickler(io.BytesIO(data), source).read_value())


def _decode(name: str, source: files.Source, info: files.Source | None, axes: Axes | None) -> Image:
    with files.decoding(source, "Download it again, or pass --skip_bad_rows"):
        contents = contents_of(source)
        named = contents if isinstance(contents, dict) else {"features": contents}
        about = contents_of(info) if info else {}
        about = {key: value for key, value in about.items() if key not in arrays.FEATURES}
        return arrays.image_of(name, about | named, axes, source)


def _info_of(source: files.Source, job: Job) -> files.Source | None:
    """Returns the file in which MMF keeps an image's boxes, if there is one."""
    if source.member:
        info = dataclasses.replace(source, member=source.member.removesuffix(".npy") + "_info.npy")
        return info if info in job.names else None
    path = source.path.with_name(f"{source.path.stem}_info.npy")
    return files.Source(path) if path.is_file() else None


def _feature_file(source: files.Source, job: Job) -> FeatureFile:
    name = job.names[source].removesuffix(".gz")
    info, axes = _info_of(source, job), job.options.axes
    if source.suffix in _SUFFIXES:
        name = name[: -len(source.suffix)]
    origin = origin_of(source, info, axes=axes) if info else origin_of(source, axes=axes)
    row = Row(None, partial(_decode, name, source, info, axes))
    return FeatureFile(origin, lambda: [row], files.unpacked_size(source) // 2, [name])


def find(sources: list[files.Source], job: Job) -> dict[files.Source, FeatureFile]:
    """Goes by content or by suffix. A file with only the suffix is later reported as damaged."""
    return {
        source: _feature_file(source, job)
        for source in sources
        if not source.name.lower().endswith(NOT_FEATURES)
        and (source.suffix in _SUFFIXES or files.head(source).startswith(_STARTS))
    }
