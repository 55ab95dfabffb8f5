"""Features in HDF5, fixed or adaptive. Which row is which image comes only from its id map."""

import io
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import h5py
import numpy as np

from lbsd_jax.data.store import Image
from lbsd_jax.errors import UserError
from lbsd_jax.features.rows import Row
from lbsd_jax.io import files, json_files, limits, pickles
from lbsd_jax.io.tables import id_text

SUFFIXES = (".h5", ".hdf5")
START = b"\x89HDF"
_MAPS = [f"_imgid2{kind}.{suffix}" for kind in ("idx", "img") for suffix in ("pkl", "json")]


def id_map_of(source: files.Source, known: Sequence[files.Source] = ()) -> files.Source:
    candidates = [source.path.with_name(source.path.stem + ending) for ending in _MAPS]
    given = [other.path for other in known if other.path.name in {path.name for path in candidates}]
    if source.member or source.path.suffix == ".gz":
        raise UserError(f"{source} is HDF5, which cannot be read packed. Unpack it first.")
    for path in (*candidates, *given):
        if path.is_file():
            return files.Source(path)
    raise UserError(
        f"{source} needs its map from image id to row, since the order of rows is never guessed. "
        f"Put {candidates[0].name} beside it."
    )


def _dataset(file: h5py.File, name: str, source: files.Source) -> Any:
    link = file.get(name, getlink=True)
    if link is None:
        return None
    found = file[name] if isinstance(link, h5py.HardLink) else None
    if not isinstance(found, h5py.Dataset) or found.is_virtual or found.external:
        raise UserError(
            f"{source}: {name} points to other files, so it is refused. Copy it into this one."
        )
    return found


class _Table:
    def __init__(self, file: h5py.File, source: files.Source) -> None:
        names = ("image_features", "spatial_features", "pos_boxes")
        self._source = source
        self.features, self._boxes, self._spans = (_dataset(file, name, source) for name in names)
        if self.features is None or self.features.ndim != (3 if self._spans is None else 2):
            raise UserError(
                f"{source} needs image_features as [images, regions, size], or as [regions, size] "
                "with pos_boxes. Is it the right file?"
            )
        self.images = len(self.features if self._spans is None else self._spans)

    def image(self, name: str, row: int) -> Image:
        with files.decoding(self._source):
            part, count = row, 1
            if self._spans is not None:
                start, end = map(int, self._spans[row])
                if not 0 <= start < end <= len(self.features):
                    raise ValueError(f"pos_boxes gives image {name} the rows {start} to {end}")
                part, count = slice(start, end), end - start  # type: ignore[assignment]
            if count * math.prod(self.features.shape[1:]) * 4 > limits.IMAGE_FEATURE_BYTES:
                raise ValueError(f"image {name} is over the size limit")
            regions = self.features[part]
            fits = self._boxes is not None and self._boxes.shape[:-1] == self.features.shape[:-1]
            boxes = self._boxes[part, ..., :4] if fits and self._boxes.shape[-1] >= 4 else None
            return Image(name, regions, boxes)


def _names_by_row(id_map: files.Source, images: int, source: files.Source) -> dict[int, str]:
    if id_map.suffix == ".json":
        rows = json_files.read_json(id_map)
    else:
        rows = pickles.Unpickler(io.BytesIO(files.read_bytes(id_map)), id_map).read_value()
    if isinstance(rows, dict) and all(isinstance(row, int | np.integer) for row in rows.values()):
        names = {int(row): id_text(name) for name, row in rows.items()}
        if len(names) == len(rows) == images and min(names) == 0 and max(names) == images - 1:
            return names
    raise UserError(
        f"{id_map} does not give each of the {images:,} rows of {source} exactly one image id. "
        "Use the map that was made with this file."
    )


def rows(source: files.Source, id_map: files.Source) -> Iterator[Row]:
    with files.decoding(source):
        file = h5py.File(source.path, "r", locking=False)
    with file:
        with files.decoding(source):
            table = _Table(file, source)
        for row, name in sorted(_names_by_row(id_map, table.images, source).items()):
            yield Row(row + 1, partial(table.image, name, row))


def stored_bytes(source: files.Source) -> int:
    with files.decoding(source), h5py.File(source.path, "r", locking=False) as file:
        return 2 * _Table(file, source).features.size
