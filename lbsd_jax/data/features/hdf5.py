"""Features in HDF5. Which row is which image comes only from its ids, or from its id map."""

import contextlib
import io
import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import h5py
import numpy as np

from lbsd_jax import console
from lbsd_jax.data.features import arrays, tsv
from lbsd_jax.data.features.importing import FeatureFile, Job, Row, origin_of
from lbsd_jax.data.request import Axes
from lbsd_jax.data.store import Image
from lbsd_jax.errors import UserError
from lbsd_jax.io import files, json_files, limits, pickles
from lbsd_jax.io.cells import id_text

_MAPS = [f"_imgid2{kind}.{suffix}" for kind in ("idx", "img") for suffix in ("pkl", "json")]
Images = dict[int, tuple[str, dict[str, Any]]]  # By row: a name, and what else its map knows.


def _dataset(file: h5py.File, name: str, source: files.Source) -> h5py.Dataset:
    dataset = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
    if not isinstance(dataset, h5py.Dataset) or dataset.is_virtual or dataset.external:
        raise UserError(
            f"{source}: {name} points to other files, so it is refused. Copy it into this one."
        )
    return dataset


class _Table:
    """A file's arrays. They have a row for each image or, with `pos_boxes`, for each region."""

    def __init__(self, file: h5py.File, source: files.Source) -> None:
        names = set(file).intersection([*arrays.KNOWN, "ids", "image_ids", "pos_boxes"])
        self._source, self._arrays = source, {name: _dataset(file, name, source) for name in names}
        self._unread = set(file) - names
        self._spans: Any = self._arrays.pop("pos_boxes", None)
        self.ids: Any = self._arrays.pop("ids", self._arrays.pop("image_ids", None))
        keys = [name for name in arrays.FEATURES if name in names]
        if not keys or self._arrays[keys[0]].ndim not in ((3, 4) if self._spans is None else (2,)):
            raise UserError(
                f"{source} needs image_features or features, with an axis for the images, or as "
                "[regions, size] with pos_boxes. Is it the right file?"
            )
        self.features = self._arrays[keys[0]]
        self.count = len(self.features if self._spans is None else self._spans)

    def image(self, row: int, name: str, about: dict[str, Any], axes: Axes | None) -> Image:
        with files.decoding(self._source):
            start, stop = (row, row + 1) if self._spans is None else map(int, self._spans[row])
            if not 0 <= start < stop <= len(self.features):
                raise ValueError(f"image {name} has the rows {start} to {stop}")
            values: dict[str, Any] = dict.fromkeys(self._unread)
            for key, array in self._arrays.items():
                axis_count = len(array.shape)  # h5py would read `ndim` from the file each time.
                if (stop - start) * math.prod(array.shape[1:]) * 4 > limits.IMAGE_FEATURE_BYTES:
                    raise ValueError(f"image {name} is over the size limit")
                if axis_count > 1:
                    values[key] = array[start:stop]
                else:
                    values[key] = array[row] if axis_count else array[()]
                if axis_count == 3 and about.get("objectsNum"):  # GQA pads to 100 regions.
                    values[key] = values[key][0, : about["objectsNum"]]
            return arrays.image_of(name, about | values, axes, self._source)


@contextlib.contextmanager
def _opened(source: files.Source) -> Iterator[_Table]:
    if source.member or source.path.suffix == ".gz":
        raise UserError(f"{source} is HDF5, which cannot be read packed. Unpack it first.")
    with contextlib.ExitStack() as stack:
        with files.decoding(source):
            table = _Table(stack.enter_context(h5py.File(source.path, "r", locking=False)), source)
        yield table


def _read_map(id_map: files.Source, count: int, source: files.Source) -> Images:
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


def _images(source: files.Source, table: _Table, job: Job) -> tuple[Images, list[files.Source]]:
    """Returns each row's image, and the other file that this was read from, if any."""
    stem = source.path.stem

    def existing(*names: str) -> list[files.Source]:
        beside = [files.Source(source.path.with_name(name)) for name in names]
        named = [other for other in job.names if other.name in names]
        return [other for other in beside + named if other.path.is_file()]

    if id_maps := existing(*(stem + ending for ending in _MAPS)):
        return _read_map(id_maps[0], table.count, source), id_maps[:1]
    if table.ids is not None and table.ids.shape == (table.count,):
        with files.decoding(source):
            return {row: (id_text(name), {}) for row, name in enumerate(table.ids[:].tolist())}, []
    gqa = re.fullmatch(r"(.*)_(\d+)", stem)  # Its numbered files share one map.
    if gqa and (id_maps := existing(f"{gqa[1]}_info.json")):
        with files.decoding(id_maps[0]):
            listed = json_files.read_json(id_maps[0]).items()
            here = [(name, about) for name, about in listed if about["file"] == int(gqa[2])]
            return {about["idx"]: (name, about) for name, about in here}, id_maps[:1]
    # A map under another name must be the only one that fits, and no other file's.
    taken = {other.path.stem + ending for other in job.names for ending in _MAPS}
    fitting = {}
    for other in job.names:
        if other.suffix in (".json", ".pkl") and other.name not in taken:
            with contextlib.suppress(UserError):
                fitting[other] = _read_map(other, table.count, source)
    if len(fitting) != 1:
        raise UserError(
            f"{source} needs its map from image id to row, since the order of rows is never "
            f"guessed. Put it beside the file, as {stem}{_MAPS[0]} or {stem}{_MAPS[1]}."
        )
    id_map, images = fitting.popitem()
    console.note(f"{source}: its image ids are taken from {id_map}.")
    return images, [id_map]


def _feature_file(source: files.Source, job: Job) -> FeatureFile:
    with _opened(source) as table:
        images, id_maps = _images(source, table, job)
        regions = sum(about.get("objectsNum", 0) for _, about in images.values())
        numbers = regions * table.features.shape[-1] if regions else table.features.size

    def rows() -> Iterator[Row]:
        with _opened(source) as table:
            for row in sorted(images):
                yield Row(row + 1, partial(table.image, row, *images[row], job.options.axes))

    origin = origin_of(source, *id_maps, axes=job.options.axes)
    return FeatureFile(origin, rows, 2 * numbers, [name for name, _ in images.values()])


def _is_hdf5(source: files.Source) -> bool:
    try:
        start = files.head(source)
    except UserError:
        return False  # A later source reports it, or skips it on request.
    is_named_so = source.suffix in (".h5", ".hdf5") and not tsv.recognises(start)
    return start.startswith(b"\x89HDF") or is_named_so


def find(sources: list[files.Source], job: Job) -> dict[files.Source, FeatureFile]:
    return {source: _feature_file(source, job) for source in sources if _is_hdf5(source)}
