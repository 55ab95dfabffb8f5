"""Features in a file for each image, named after it: .npz, .npy, .bin or .pth."""

import io
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from lbsd_jax.data.store import Image
from lbsd_jax.errors import UserError, some
from lbsd_jax.features.rows import Row, relative_boxes
from lbsd_jax.io import files, limits, pickles, torch_files

SUFFIXES = (".npz", ".npy", ".bin", ".pth", ".pt")
STARTS = (b"\x93NUMPY", b"PK\3\4", torch_files.LEGACY_START)
_FEATURES = ("image_feature", "pooled_feat", "x", "feat", "features", "arr_0")
_BOXES = ("norm_rois", "spatial_feature", "bbox", "image_w", "image_h", "num_bbox")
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
                    if name in (*_FEATURES, *_BOXES)
                }
    elif source.suffix == ".bin" and not data.startswith(STARTS[2]):
        # With no header, only the published size can tell a whole file from a cut one.
        return np.frombuffer(data, "<f4").reshape(_RAW_SHAPE)
    elif not data.startswith(STARTS[2]):
        return pickles.plain(pickles.Unpickler(io.BytesIO(data), source).read_value())
    return torch_files.read_pth(data, source)


def _boxes(contents: dict[str, Any], count: int) -> np.ndarray | None:
    boxes = contents.get("norm_rois", contents.get("spatial_feature"))
    if boxes is None and {"bbox", "image_w", "image_h"} <= set(contents):
        width, height = (np.asarray(contents[name]).item() for name in ("image_w", "image_h"))
        boxes = relative_boxes(np.asarray(contents["bbox"], float), width, height)
    boxes = np.asarray(boxes, float)
    return boxes[:, :4] if boxes.ndim == 2 and len(boxes) == count and boxes.shape[1] >= 4 else None


def _image(name: str, contents: Any, source: files.Source) -> Image:
    if not isinstance(contents, dict):
        return Image(name, np.asarray(contents))
    key = next((key for key in _FEATURES if key in contents), None)
    if key is None:
        raise UserError(
            f"{source} holds {some(list(contents))}. Save the features as one of {some(_FEATURES)}."
        )
    regions = np.asarray(contents[key])
    # The bottom-up `x` is [size, regions], unless the file's own count of boxes says otherwise.
    counted = np.asarray(contents.get("num_bbox", len(contents.get("bbox", ())))).item()
    if key == "x" and not (counted == len(regions) != regions.shape[-1]):
        regions = regions.T
    return Image(name, regions, _boxes(contents, len(regions)))


def _decode(source: files.Source) -> Image:
    name = source.name[: -len(source.suffix)] if source.suffix in SUFFIXES else source.name
    with files.decoding(source, "Download it again, or pass --skip_bad_rows"):
        return _image(name, _contents(source), source)


def rows(source: files.Source) -> Iterator[Row]:
    yield Row(None, partial(_decode, source))
