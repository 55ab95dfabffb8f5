"""The feature store: every image's regions once, as float16, in a file that only grows.

    store.json    the format's version, the feature size and the extractor
    regions.f16   [regions, size], little-endian
    boxes.f16     [regions, 4]: x1, y1, x2, y2 as shares of the image; zeros if unknown
    index.jsonl   a line per image, written after its bytes, and a line per finished source

A later line about an image replaces an earlier one. Bytes without a line do not count, so a
crash costs only the images since the last commit. A line has its regions' checksum, which is
compared when a process first reads them.
"""

import contextlib
import functools
import json
import math
import mmap
import os
import shlex
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from lbsd_jax import columns
from lbsd_jax.data.image_ids import ImageIndex
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import limits, storage

FORMAT = 1
IMPORTED = {"kind": "imported"}  # In the place of an extractor, for features from files.
OBJECTS = "objects"  # The `kind` that annotated objects have in that place.
_NOT_ALWAYS_KNOWN = {"config", "source"}  # A model's config.json, and who extracted the features.
_HALF = np.dtype("<f2")
_COMMIT_BYTES = 32 << 20
_STAYS_IN_MEMORY = 1 << 30  # A store of fewer bytes is read from the disk only once.


class Image(NamedTuple):
    """One image's features, on their way into a store."""

    name: str
    regions: Float[np.ndarray, "regions size"]
    boxes: Float[np.ndarray, "regions 4"] | None = None
    boxes_lost: str = ""  # Why the file's boxes could not be used.
    image_id: str = ""  # Another name for it, where its source has one beside the file's.


class Origin(NamedTuple):
    """The file that an image came from, and that file's stamp at the time."""

    source: str
    stamp: list[int]


class Absent(UserError):
    """There is no store where one was expected."""


def _remedy(folder: Path) -> str:
    return f"remove {folder} and repeat the `lbsd features` or `lbsd prepare` that made it"


def is_store(path: Path) -> bool:
    return (path / "store.json").is_file()


def read_header(folder: Path) -> dict[str, Any]:
    with storage.mended_by(_remedy(folder)):
        return storage.read_versioned(folder / "store.json", FORMAT)


def identity(extractor: dict[str, Any]) -> dict[str, Any]:
    """Returns what a run records of an extractor, beside the checksums of its features."""
    left_out = ("model", "code", *_NOT_ALWAYS_KNOWN)
    return {key: value for key, value in extractor.items() if key not in left_out}


def differences(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    """Lists why two extractors' features must not be mixed."""
    keys = [*(identity(one) | identity(other)), *(_NOT_ALWAYS_KNOWN & one.keys() & other.keys())]
    unlike = [key for key in keys if one.get(key) != other.get(key)]
    return [f"{key}: {one.get(key)} against {other.get(key)}" for key in unlike]


def reads_photographs(extractor: dict[str, Any]) -> bool:
    """Tells whether features of this kind are computed from a photograph."""
    return extractor["kind"] not in (IMPORTED["kind"], OBJECTS)


def _read_index(folder: Path) -> tuple[list[dict[str, Any]], int]:
    """Returns the index's whole lines, and their length in bytes."""
    path = folder / "index.jsonl"
    data = path.read_bytes() if path.exists() else b""
    lines = data[: data.rfind(b"\n") + 1]
    try:
        return json.loads(b"[" + lines.rstrip().replace(b"\n", b",") + b"]"), len(lines)
    except ValueError as error:
        raise storage.Damaged(path, error, _remedy(folder)) from error


def _check_length(path: Path, needed: int) -> None:
    if needed and (not path.exists() or path.stat().st_size < needed):
        raise storage.Damaged(path, f"its index needs {needed:,} bytes", _remedy(path.parent))


def index_of(entries: Sequence[Mapping[str, Any]]) -> ImageIndex:
    """Returns an index of these images. One that is a file by itself is also known by its path."""
    places = (entry["name"] if entry["row"] else entry["source"] for entry in entries)
    names = (entry["name"] for entry in entries)
    return ImageIndex(names, places, (entry.get("id", "") for entry in entries))


def _latest(lines: Iterable[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Returns each image's last line in the index, by its name."""
    return {line["name"]: line for line in lines if "name" in line}


class FeatureStore:
    """A store, opened for reading."""

    def __init__(self, folder: Path) -> None:
        if not is_store(folder):
            raise Absent(
                f"{folder} is not a feature store. If the store has moved, give its new place "
                "with --features; otherwise repeat the `lbsd features` or `prepare` that made it."
            )
        header = read_header(folder)
        self.folder = folder
        self.size: int = header["size"]
        self.extractor: dict[str, Any] = header["extractor"]
        self.entries = list(_latest(_read_index(folder)[0]).values())
        if not self.entries:
            raise Absent(f"{folder} holds no images yet. Run `lbsd features` again to fill it.")
        self._starts = np.array([entry["start"] for entry in self.entries])
        self.counts = np.array([entry["count"] for entry in self.entries])
        self._checked = np.zeros(len(self.entries), bool)
        self._file, self._regions = self._map("regions.f16", self.size)
        _, self._boxes = self._map("boxes.f16", 4)

    def _map(self, name: str, width: int) -> tuple[mmap.mmap, np.ndarray]:
        cells = int((self._starts + self.counts).max()) * width
        _check_length(self.folder / name, cells * _HALF.itemsize)
        with (self.folder / name).open("rb") as file:
            mapped = mmap.mmap(file.fileno(), cells * _HALF.itemsize, access=mmap.ACCESS_READ)
        return mapped, np.frombuffer(mapped, _HALF).reshape(-1, width)

    def _request(self, rows: Int[np.ndarray, " images"]) -> None:
        """Asks the disk for just these images, all at once. Page faults read several times more."""
        if hasattr(mmap, "MADV_WILLNEED") and self._regions.nbytes > _STAYS_IN_MEMORY:
            size = self.size * _HALF.itemsize
            for start, count in zip(self._starts[rows], self.counts[rows], strict=True):
                before = start * size % mmap.PAGESIZE
                self._file.madvise(mmap.MADV_WILLNEED, start * size - before, count * size + before)

    def _check(self, row: int) -> None:
        regions = self._regions[self._starts[row] : self._starts[row] + self.counts[row]]
        if not self._checked[row] and zlib.crc32(regions.data) != self.entries[row]["checksum"]:
            cause = f"image {self.entries[row]['name']} has changed"
            raise storage.Damaged(self.folder / "regions.f16", cause, _remedy(self.folder))
        self._checked[row] = True

    @functools.cached_property
    def index(self) -> ImageIndex:
        return index_of(self.entries)

    def find(self, image_ids: np.ndarray) -> Int[np.ndarray, " images"]:
        """Returns each image's row in the store, or -1."""
        return columns.mapped(self.index.find, image_ids, np.int32)

    def require(self, image_ids: np.ndarray) -> Int[np.ndarray, " images"]:
        """Returns each image's row in the store, refusing an image that it lacks."""
        rows = self.find(image_ids)
        if missing := list(dict.fromkeys(image_ids[rows < 0].tolist())):
            raise UserError(
                f"{len(missing):,} images have no features in {self.folder} ({some(missing)}). "
                f"Add them with `lbsd features SOURCE --out={shlex.quote(str(self.folder))}`."
            )
        return rows

    def photo(self, row: int) -> str | None:
        """Returns where an image's photograph was when it was read, if it came from one."""
        return self.entries[row]["source"] if reads_photographs(self.extractor) else None

    def image(self, row: int) -> Image:
        self._check(row)
        span = slice(self._starts[row], self._starts[row] + self.counts[row])
        name, image_id = self.entries[row]["name"], self.entries[row].get("id", "")
        return Image(name, self._regions[span], self._boxes[span], image_id=image_id)

    def gather(
        self, rows: Int[np.ndarray, " images"], width: int
    ) -> Float[np.ndarray, "images width size"]:
        """Copies some images' regions, filled up with zeros to `width` regions each."""
        self._request(rows)
        for row in rows[~self._checked[rows]]:
            self._check(row)
        is_real = np.arange(width) < self.counts[rows, None]
        regions = self._regions.take(self._starts[rows, None] + np.arange(width) * is_real, axis=0)
        regions[~is_real] = 0
        return regions

    def fingerprint(self, rows: Int[np.ndarray, " images"]) -> str:
        """Returns a digest of only these images, so that adding others changes nothing."""
        return storage.digest([self.entries[row]["checksum"] for row in rows])


class RegionTable:
    """Some of a store's images as an array that is read by slices, so it need not fit in memory."""

    dtype = np.dtype(np.float16)

    def __init__(self, store: FeatureStore, rows: Int[np.ndarray, " images"], width: int) -> None:
        self._store, self._rows = store, rows
        self.shape = (len(rows), width, store.size)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, part: slice) -> Float[np.ndarray, "images width size"]:
        return self._store.gather(self._rows[part], self.shape[1])


def as_half(image: Image, place: str) -> Float[np.ndarray, "regions size"]:
    """Converts an image's features for the store, refusing what float16 cannot hold."""
    regions = image.regions
    if regions.ndim != 2 or regions.dtype.kind not in "fiu" or not regions.size:
        problem = f"is {regions.dtype} {list(regions.shape)}, not numbers as [regions, size]"
    elif len(regions) > limits.REGIONS:
        problem = f"has {len(regions):,} regions, over the limit of {limits.REGIONS:,}"
    elif not math.isfinite(largest := np.abs(regions).max()):
        problem = "holds NaN or infinity"
    elif largest > 65504:
        problem = f"holds {largest:g}, beyond float16's 65504"
    else:
        return np.ascontiguousarray(regions, _HALF)
    raise UserError(
        f"{place}: image {image.name} {problem}. Extract it again, or pass --skip_bad_rows."
    )


class StoreWriter:
    """Appends to a store. Get one from `appending`."""

    def __init__(self, folder: Path, extractor: dict[str, Any]) -> None:
        self._folder, self._extractor = folder, extractor
        self._size: int | None = None
        if is_store(folder):
            header = read_header(folder)
            if unlike := differences(header["extractor"], extractor):
                raise UserError(
                    f"{folder} holds features from another extractor ({some(unlike, width=200)}). "
                    "Choose another --out."
                )
            self._size = header["size"]
        lines, index_bytes = _read_index(folder)
        self.entries = _latest(lines)
        entries = self.entries.values()
        self._end = max((entry["start"] + entry["count"] for entry in entries), default=0)
        self._progress = {(line["source"], *line["stamp"]): line["row"] for line in lines}
        self._names = {entry["source"]: entry["name"] for entry in entries if not entry["row"]}
        self._lengths = {
            "regions.f16": self._end * (self._size or 0) * _HALF.itemsize,
            "boxes.f16": self._end * 4 * _HALF.itemsize,
            "index.jsonl": index_bytes,
        }
        for name, length in self._lengths.items():
            _check_length(folder / name, length)
        self._waiting = {name: bytearray() for name in self._lengths}

    def bytes_from(self, origins: Iterable[Origin]) -> int:
        """Returns how much of these sources the store holds already."""
        sources = {origin.source for origin in origins}
        held = [entry["count"] for entry in self.entries.values() if entry["source"] in sources]
        return sum(held) * (self._size or 0) * _HALF.itemsize

    def rows_done(self, origin: Origin) -> int | None:
        """Returns how far into this source the store has got, or None if it has all of it."""
        return self._progress.get((origin.source, *origin.stamp), 0)

    def _replaces(self, origin: Origin, known: dict[str, Any]) -> bool:
        """Tells whether a known image's file has changed, or is a photograph that has moved."""
        old_path = Path(known["source"])
        if Path(origin.source) == old_path:
            return origin.stamp != known["stamp"]
        moved = not any(path.is_file() for path in (old_path, *old_path.parents))
        same_size = origin.stamp[0] == known["stamp"][0]
        return moved and same_size and reads_photographs(self._extractor)  # It may round anew.

    def _note(self, line: dict[str, Any]) -> None:
        self._waiting["index.jsonl"] += json.dumps(line).encode() + b"\n"

    def add(self, image: Image, origin: Origin, row: int | None) -> None:
        """Adds the image in row `row` of a source; None says that the source has no others."""
        place = f"{origin.source}, row {row}" if row else origin.source
        regions = as_half(image, place)
        if self._size is None:
            self._size = regions.shape[1]
            header = {"format": FORMAT, "size": self._size, "extractor": self._extractor}
            storage.write_json(self._folder / "store.json", header)
        if regions.shape[1] != self._size:
            raise UserError(
                f"{place}: image {image.name} has {regions.shape[1]} features a region, and the "
                f"store has {self._size}. Keep each extractor's features in a store of their own, "
                "and if the files have their axes in another order, give it with --axes and "
                "another --out."
            )
        name = self._names.get(origin.source, image.name)  # A file keeps its first name.
        boxes = np.zeros((len(regions), 4)) if image.boxes is None else image.boxes
        corners = np.fmin(np.fmax(boxes, 0), 1).astype(_HALF).tobytes()  # NaN becomes 0.
        entry = {"name": name, "start": self._end, "count": len(regions)}
        entry |= {"checksum": zlib.crc32(regions.data), "boxes": zlib.crc32(corners)}
        entry |= {**origin._asdict(), "row": row}
        if image.image_id:
            entry["id"] = image.image_id
        known = self.entries.get(name, {})
        same = known.get("checksum") == entry["checksum"]
        if same and (image.boxes is None or known.get("boxes", entry["boxes"]) == entry["boxes"]):
            entry["start"] = known["start"]
        elif known and not same and not self._replaces(origin, known):
            raise UserError(
                f"{place}: image {image.name} was already read, with other features, from "
                f"{known['source']}. Give the folder that holds both, so that their subfolders "
                "tell them apart, or choose another --out."
            )
        else:
            self._waiting["regions.f16"] += regions.tobytes()
            self._waiting["boxes.f16"] += corners
            self._end += len(regions)
        self.entries[name] = entry
        self._note(entry)
        if len(self._waiting["regions.f16"]) > _COMMIT_BYTES:
            self.commit()

    def finish(self, origin: Origin) -> None:
        self._note({**origin._asdict(), "row": None})

    def commit(self) -> None:
        """Makes what was added durable. The index goes last, so it never runs ahead."""
        waiting, self._waiting = self._waiting, {name: bytearray() for name in self._lengths}
        if self._size is None or not waiting["index.jsonl"]:
            return
        for name, data in waiting.items():
            with (self._folder / name).open("ab") as file:
                file.truncate(self._lengths[name])
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            self._lengths[name] += len(data)


@contextlib.contextmanager
def appending(folder: Path, extractor: dict[str, Any]) -> Iterator[StoreWriter]:
    """Opens a store for writing, making it if need be. A bad row keeps the rows before it."""
    is_in_use = folder.is_file() or any(not path.name.startswith(".") for path in folder.glob("*"))
    if is_in_use and not is_store(folder):
        raise UserError(f"{folder} exists and is not a feature store. Choose another --out.")
    with storage.locked(folder / ".lock"):
        writer = StoreWriter(folder, extractor)
        try:
            yield writer
        except UserError:
            writer.commit()
            raise
        writer.commit()
