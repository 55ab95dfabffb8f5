"""Features in HDF5. Which row is which image comes only from its ids, or from its id map."""

import contextlib
import io
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import h5py
import numpy as np

from lbsd_jax import console
from lbsd_jax.data.request import Axes
from lbsd_jax.data.store import Image
from lbsd_jax.errors import UserError
from lbsd_jax.features import arrays
from lbsd_jax.features.rows import Row
from lbsd_jax.io import files, json_files, limits, pickles
from lbsd_jax.io.cells import id_text

SUFFIXES = (".h5", ".hdf5")
START = b"\x89HDF"
_MAPS = [f"_imgid2{kind}.{suffix}" for kind in ("idx", "img") for suffix in ("pkl", "json")]
_IDS = ("ids", "image_ids")
Images = dict[int, tuple[str, dict[str, Any]]]  # By row: a name, and what else its map knows.


class Layout(NamedTuple):
    images: Images
    id_maps: list[files.Source]
    stored_bytes: int


def _dataset(file: h5py.File, name: str, source: files.Source) -> Any:
    found = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
    if not isinstance(found, h5py.Dataset) or found.is_virtual or found.external:
        raise UserError(
            f"{source}: {name} points to other files, so it is refused. Copy it into this one."
        )
    return found


class _Table:
    def __init__(self, file: h5py.File, source: files.Source) -> None:
        names = set(file).intersection([*arrays.KNOWN, *_IDS, "pos_boxes"])
        self._source, self._arrays = source, {name: _dataset(file, name, source) for name in names}
        self._spans, *ids = (self._arrays.pop(name, None) for name in ("pos_boxes", *_IDS))
        self._unread = set(file) - names
        self.ids = next((own for own in ids if own is not None), None)
        key = next((name for name in arrays.FEATURES if name in names), "")
        self.features: Any = self._arrays[key] if key else np.zeros(0)
        if self.features.ndim not in ((3, 4) if self._spans is None else (2,)):
            raise UserError(
                f"{source} needs image_features or features, with an axis for the images, or as "
                "[regions, size] with pos_boxes. Is it the right file?"
            )
        self.count = len(self.features if self._spans is None else self._spans)

    def image(self, row: int, name: str, about: dict[str, Any], axes: Axes | None) -> Image:
        with files.decoding(self._source):
            part = (
                slice(row, row + 1) if self._spans is None else slice(*map(int, self._spans[row]))
            )
            if not 0 <= part.start < part.stop <= len(self.features):
                raise ValueError(f"image {name} has the rows {part.start} to {part.stop}")
            own: dict[str, Any] = dict.fromkeys(self._unread)
            for key, table in self._arrays.items():
                if (part.stop - part.start) * math.prod(
                    table.shape[1:]
                ) * 4 > limits.IMAGE_FEATURE_BYTES:
                    raise ValueError(f"image {name} is over the size limit")
                own[key] = table[part if table.ndim > 1 else row] if table.ndim else table[()]
            if count := about.get("objectsNum"):  # GQA pads to 100 regions.
                own = {k: v[0, :count] if np.ndim(v) == 3 else v for k, v in own.items()}
            return arrays.image_of(name, about | own, axes, self._source)


@contextlib.contextmanager
def _opened(source: files.Source) -> Iterator[_Table]:
    if source.member or source.path.suffix == ".gz":
        raise UserError(f"{source} is HDF5, which cannot be read packed. Unpack it first.")
    with contextlib.ExitStack() as stack:
        with files.decoding(source):
            table = _Table(stack.enter_context(h5py.File(source.path, "r", locking=False)), source)
        yield table


def _mapped(id_map: files.Source, count: int, source: files.Source) -> Images:
    if id_map.suffix == ".json":
        rows = json_files.read_json(id_map)
    else:
        rows = pickles.Unpickler(io.BytesIO(files.read_bytes(id_map)), id_map).read_value()
    if isinstance(rows, dict) and all(isinstance(row, int | np.integer) for row in rows.values()):
        images: Images = {int(row): (id_text(name), {}) for name, row in rows.items()}
        if len(rows) == count and sorted(images) == list(range(count)):
            return images
    raise UserError(
        f"{id_map} does not give each of the {count:,} rows of {source} exactly one image id. "
        "Use the map that was made with this file."
    )


def _gqa_images(info: files.Source, part: int) -> Images:
    with files.decoding(info):
        listed = json_files.read_json(info).items()
        return {own["idx"]: (name, own) for name, own in listed if own["file"] == part}


def _images(
    source: files.Source, table: _Table, given: Sequence[files.Source]
) -> tuple[Images, list[files.Source]]:
    stem = source.path.stem

    def beside(*names: str) -> Iterator[files.Source]:
        own = (files.Source(source.path.with_name(name)) for name in names)
        found = [*own, *(other for other in given if other.name in names)]
        return (other for other in found if other.path.is_file())

    for id_map in beside(*(stem + ending for ending in _MAPS)):
        return _mapped(id_map, table.count, source), [id_map]
    if table.ids is not None and table.ids.shape == (table.count,):
        with files.decoding(source):
            return {row: (id_text(name), {}) for row, name in enumerate(table.ids[:].tolist())}, []
    if part := re.fullmatch(r"(.*)_(\d+)", stem):
        for info in beside(f"{part[1]}_info.json"):
            return _gqa_images(info, int(part[2])), [info]
    # A map under another name must be the only one that fits, and no other file's.
    taken = {other.path.stem + ending for other in given for ending in _MAPS}
    fitting = {}
    for other in given:
        if other.suffix in (".json", ".pkl") and other.name not in taken:
            with contextlib.suppress(UserError):
                fitting[other] = _mapped(other, table.count, source)
    if len(fitting) != 1:
        raise UserError(
            f"{source} needs its map from image id to row, since the order of rows is never "
            f"guessed. Put it beside the file, as {stem}{_MAPS[0]} or {stem}{_MAPS[1]}."
        )
    ((id_map, images),) = fitting.items()
    console.note(f"{source}: its image ids are taken from {id_map}.")
    return images, [id_map]


def layout(source: files.Source, given: Sequence[files.Source]) -> Layout:
    with _opened(source) as table:
        images, id_maps = _images(source, table, given)
        regions = sum(about.get("objectsNum", 0) for _, about in images.values())
        return Layout(
            images, id_maps, 2 * (regions * table.features.shape[-1] or table.features.size)
        )


def rows(source: files.Source, images: Images, axes: Axes | None) -> Iterator[Row]:
    with _opened(source) as table:
        for row in sorted(images):
            yield Row(row + 1, partial(table.image, row, *images[row], axes))
