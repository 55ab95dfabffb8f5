"""Published feature files, recognised by their content: TSV, HDF5, or a file for each image."""

import base64
import collections
import contextlib
import dataclasses
import io
import itertools
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from lbsd_jax.data.features import arrays
from lbsd_jax.data.image_ids import ImageIndex
from lbsd_jax.data.request import Axes, FeatureOptions
from lbsd_jax.data.store import Image, Origin
from lbsd_jax.errors import UserError
from lbsd_jax.io import files, json_files, limits, pickles
from lbsd_jax.io.cells import id_text

# By number of columns: where the width and the height are. LXMERT has the height first.
_TSV_SIDES = {6: (1, 2), 10: (2, 1)}
# An id and two sizes, then a count or LXMERT's object ids; or a header.
_TSV_START = re.compile(
    r"[^\t\n]+\t[\d.]+\t[\d.]+\t(\d+\t|(b')?[\w+/]{8})|im(age|g)_id\tim(age|g)_[wh]"
)
_SUFFIXES = (".npz", ".npy", ".bin", ".pth", ".pt")
_NPY_START, _ZIP_START = b"\x93NUMPY", b"PK\3\4"
_STARTS = (_NPY_START, _ZIP_START, pickles.LEGACY_START)
_RAW_SHAPE = (36, 2048)
_NOT_FEATURES = (".xlsx", ".docx", "_info.npy")  # Although they start as saved arrays do.
_MAPS = [f"_imgid2{kind}.{suffix}" for kind in ("idx", "img") for suffix in ("pkl", "json")]
Images = dict[int, tuple[str, dict[str, Any]]]  # By row: a name, and what else its map knows.
Check = Callable[[ImageIndex], object]  # May refuse the images that a store would hold, early.


class Job(NamedTuple):
    """One request to fill a store."""

    roots: list[Path]  # The files, folders and archives that the user named.
    names: dict[files.Source, str]  # Every file in them, with its path below its root.
    out: Path
    options: FeatureOptions
    check: Check | None


class Row(NamedTuple):
    """An image in a file. Decoding waits, so that a resumed import skips rows cheaply."""

    number: int | None  # None in a file that holds one image.
    decode: Callable[[], Image]


class FeatureFile(NamedTuple):
    """A file that has been recognised, and not yet read."""

    origin: Origin
    rows: Callable[[], Iterable[Row]]
    stored_bytes: int = 0  # About how much it will take in a store.
    names: list[str] | None = None  # Of its images, if they are known without reading all of it.


def origin_of(
    source: files.Source, companion: files.Source | None = None, axes: Axes | None = None
) -> Origin:
    """Returns a file's place. Its stamp also covers any file of its ids or boxes, and --axes."""
    stamp = source.stamp() + (companion.stamp() if companion else [])
    if axes:
        stamp.append(zlib.crc32(axes.encode()))
    return Origin(str(source.path.resolve() / (source.member or "")), stamp)


# Bottom-up TSV, in the original layout or LXMERT's.


def _floats(field: str) -> np.ndarray:
    # Writers on Python 3 often leave the b'...' of a printed bytes object.
    field = field.strip().removeprefix("b'").removesuffix("'")
    return np.frombuffer(base64.b64decode(field, validate=True), "<f4")


def _tsv_image(source: files.Source, size: int | None, number: int, line: str) -> Image:
    """Returns a line's image. Its regions must have `size` features, if that is known."""
    fields = line.rstrip().replace('"', "").split("\t")
    place = f"{source}, row {number} (image {fields[0][:60]})"
    with files.decoding(place, "Download the file again, or pass --skip_bad_rows"):
        if len(fields) not in _TSV_SIDES:
            raise ValueError(f"{len(fields)} columns instead of 6 or 10")
        if not fields[0].strip():
            raise ValueError("no image id")
        width, height = (float(fields[column]) for column in _TSV_SIDES[len(fields)])
        count, boxes, values = int(fields[-3]), _floats(fields[-2]), _floats(fields[-1])
        if count < 1 or len(boxes) != 4 * count:
            raise ValueError(f"{len(boxes)} box corners for {count} regions")
        size = size or len(values) // count
        if len(values) != count * size or not size:
            raise ValueError(f"{len(values):,} numbers for {count} regions of {size}")
    about = {"boxes": boxes.reshape(count, 4), "width": width, "height": height}
    return arrays.with_boxes(fields[0].strip(), values.reshape(count, size), about)


def _usual_size(source: files.Source) -> int | None:
    """Returns the largest feature size in the first rows: a row cut in half looks whole."""
    sizes = []
    for number, line in itertools.islice(files.stream_lines(source), 5):
        with contextlib.suppress(UserError):
            sizes.append(_tsv_image(source, None, number, line).regions.shape[1])
    return max(sizes, default=None)


def _read_ahead(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Unpacks the next lines on another core, which takes as long as decoding these."""
    with ThreadPoolExecutor(1) as thread:
        coming = collections.deque(thread.submit(next, lines, None) for _ in range(8))
        while numbered := coming.popleft().result():
            coming.append(thread.submit(next, lines, None))
            yield numbered


def _tsv_file(source: files.Source) -> FeatureFile:
    def rows() -> Iterator[Row]:
        size = _usual_size(source)
        for number, line in _read_ahead(files.stream_lines(source)):
            if not line.lstrip('"').startswith(("image_id", "img_id")):
                yield Row(number, partial(_tsv_image, source, size, number, line))

    # Base64 spends 16 characters on three floats, which take 6 bytes as float16. Gzip does not
    # record its size, and packs these rows to about the size that they will have.
    share = 1 if source.path.suffix == ".gz" else 6 / 16
    return FeatureFile(origin_of(source), rows, int(share * files.unpacked_size(source)))


# A file for each image, named after it.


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
    if data.startswith((_ZIP_START, pickles.LEGACY_START)):
        return pickles.read_pth(data, source)
    if source.suffix == ".bin":
        # With no header, only the published size can tell a whole file from a cut one.
        return np.frombuffer(data, "<f4").reshape(_RAW_SHAPE)
    return pickles.plain(pickles.Unpickler(io.BytesIO(data), source).read_value())


def _info_of(source: files.Source, job: Job) -> files.Source | None:
    """Returns the file in which MMF keeps an image's boxes, if there is one."""
    if source.member:
        info = dataclasses.replace(source, member=source.member.removesuffix(".npy") + "_info.npy")
        return info if info in job.names else None
    path = source.path.with_name(f"{source.path.stem}_info.npy")
    return files.Source(path) if path.is_file() else None


def _image_file(source: files.Source, job: Job) -> FeatureFile:
    name, info = job.names[source].removesuffix(".gz"), _info_of(source, job)
    if source.suffix in _SUFFIXES:
        name = name[: -len(source.suffix)]

    def decode() -> Image:
        with files.decoding(source, "Download it again, or pass --skip_bad_rows"):
            contents = contents_of(source)
            named = contents if isinstance(contents, dict) else {"features": contents}
            about = contents_of(info) if info else {}
            about = {key: value for key, value in about.items() if key not in arrays.FEATURES}
            return arrays.image_of(name, about | named, job.options.axes, source)

    origin = origin_of(source, info, job.options.axes)
    size = files.unpacked_size(source) // 2
    return FeatureFile(origin, lambda: [Row(None, decode)], size, [name])


# HDF5. Which row is which image comes only from its ids, or from its id map.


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


def _images(source: files.Source, table: _Table, job: Job) -> tuple[Images, files.Source | None]:
    """Returns each row's image, and the other file that this was read from, if any."""
    stem = source.path.stem

    def existing(*names: str) -> list[files.Source]:
        beside = [files.Source(source.path.with_name(name)) for name in names]
        named = [other for other in job.names if other.name in names]
        return [other for other in beside + named if other.path.is_file()]

    if id_maps := existing(*(stem + ending for ending in _MAPS)):
        return _read_map(id_maps[0], table.count, source), id_maps[0]
    if table.ids is not None and table.ids.shape == (table.count,):
        with files.decoding(source):
            return {
                row: (id_text(name), {}) for row, name in enumerate(table.ids[:].tolist())
            }, None
    gqa = re.fullmatch(r"(.*)_(\d+)", stem)  # Its numbered files share one map.
    if gqa and (id_maps := existing(f"{gqa[1]}_info.json")):
        with files.decoding(id_maps[0]):
            listed = json_files.read_json(id_maps[0]).items()
            here = [(name, about) for name, about in listed if about["file"] == int(gqa[2])]
            return {about["idx"]: (name, about) for name, about in here}, id_maps[0]
    raise UserError(
        f"{source} needs its map from image id to row, since the order of rows is never "
        f"guessed. Put it beside the file, as {stem}{_MAPS[0]} or {stem}{_MAPS[1]}."
    )


def _hdf5_file(source: files.Source, job: Job) -> FeatureFile:
    with _opened(source) as table:
        images, id_map = _images(source, table, job)
        regions = sum(about.get("objectsNum", 0) for _, about in images.values())
        numbers = regions * table.features.shape[-1] if regions else table.features.size

    def rows() -> Iterator[Row]:
        with _opened(source) as table:
            for row in sorted(images):
                yield Row(row + 1, partial(table.image, row, *images[row], job.options.axes))

    origin = origin_of(source, id_map, job.options.axes)
    return FeatureFile(origin, rows, 2 * numbers, [name for name, _ in images.values()])


def feature_file(source: files.Source, job: Job) -> FeatureFile | None:
    """Goes by content, and then by suffix. A file with only the suffix is reported as damaged."""
    if source.name.lower().endswith(_NOT_FEATURES):
        return None
    try:
        start = files.head(source)
    except UserError:
        if source.suffix not in _SUFFIXES:
            raise
        start = b""  # It is refused when its turn comes, or skipped on request.
    text = start.replace(b"\0", b"").decode("ascii", "ignore").replace('"', "").lstrip()
    is_tsv = _TSV_START.match(text)
    if start.startswith(b"\x89HDF") or (source.suffix in (".h5", ".hdf5") and not is_tsv):
        return _hdf5_file(source, job)
    if source.suffix in _SUFFIXES or start.startswith(_STARTS):
        return _image_file(source, job)
    return _tsv_file(source) if is_tsv else None
