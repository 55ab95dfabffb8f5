"""Pictures inside a table, as Hugging Face saves them. Their bytes stay there until needed."""

import dataclasses
import functools
import hashlib
import io
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from lbsd_jax.errors import UserError
from lbsd_jax.io import files, parquet


def digest_of(data: bytes | bytearray | None) -> str:
    return hashlib.sha256(data).hexdigest()[:16] if data else ""


class _Group(NamedTuple):
    """One column of one of a Parquet file's row groups."""

    table: files.Source
    column: str
    number: int
    stamp: tuple[int, ...]  # So that nothing is remembered of a file that has changed.

    def pictures(self) -> Iterator[bytes | None]:
        return parquet.picture_bytes(self.table, self.column, self.number)


@functools.lru_cache(maxsize=4)
def _digests(group: _Group) -> list[str]:
    return list(map(digest_of, group.pictures()))


@functools.lru_cache(maxsize=64)
class _Unpacked:
    """A group's pictures in a temporary file, since Parquet is read from a group's start."""

    def __init__(self, group: _Group) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._spans: dict[str, tuple[int, int]] = {}
        for data in group.pictures():
            if data and (digest := digest_of(data)) not in self._spans:
                self._spans[digest] = self._file.tell(), self._file.write(data)

    def read(self, digest: str) -> bytes:
        start, size = self._spans.get(digest, (0, 0))
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


@dataclasses.dataclass(frozen=True)
class Embedded(files.Source):
    """A picture as a member of its table. The member's name is a digest of its bytes."""

    place: _Group | bytes = dataclasses.field(default=b"", compare=False, repr=False)


def bytes_of(source: files.Source) -> bytes | bytearray:
    """Returns a picture as it was saved, be it a file or inside a table."""
    if not isinstance(source, Embedded):
        return files.read_bytes(source)
    if isinstance(source.place, bytes):
        return source.place
    if data := _Unpacked(source.place).read(source.member or ""):
        return data
    raise UserError(f"{source.path} no longer has the picture {source.member}. Split it again.")


class Picture(dict[str, Any]):
    """A picture's cell: the object that the table has there, less its bytes."""

    def __init__(self, cell: Any, place: _Group | bytes, row: int = 0, digest: str = "") -> None:
        super().__init__(cell if isinstance(cell, dict) else {"path": None})
        self.pop("bytes", None)
        self._place, self._row, self._digest = place, row, digest

    @functools.cached_property
    def digest(self) -> str:
        """Empty if the cell has only a path."""
        if isinstance(self._place, bytes):
            return digest_of(self._place)
        return self._digest or _digests(self._place)[self._row]

    @property
    def source(self) -> Embedded:
        path = Path("The table") if isinstance(self._place, bytes) else self._place.table.path
        return Embedded(path, self.digest, place=self._place)

    def reference(self, folder: Path) -> dict[str, Any]:
        """Returns a cell by which a file in `folder` can point to this picture."""
        if isinstance(self._place, bytes) or not self.digest:
            return dict(self)
        table, column, number, _ = self._place
        path = os.path.relpath(table.path.resolve(), folder.resolve())
        return {**self, "parquet": path, "place": [column, number], "digest": self.digest}


def referred_to(cell: Any, folder: Path) -> Any:
    """Returns the picture that a `Picture.reference` means, and any other cell as it is."""
    match cell:
        case {"parquet": str(path), "place": [str(column), int(number)], "digest": str(digest)}:
            table = files.Source(Path(os.path.normpath(folder.resolve() / path)))
            table = files.single(table.path) if table.path.suffix == ".zip" else table
            stamp = tuple(table.stamp()) if table.path.exists() else ()
            return Picture(
                {"path": cell.get("path")}, _Group(table, column, number, stamp), 0, digest
            )
    return cell


def in_memory(cell: Any) -> Any:
    """Returns a picture that a DataFrame or a dictionary holds, and any other cell as it is."""
    if hasattr(cell, "getexif"):  # Pillow's, as the `datasets` library gives them.
        saved = io.BytesIO()
        cell.save(saved, "TIFF", exif=cell.getexif())  # It keeps every mode as it is.
        return Picture(None, saved.getvalue())
    if isinstance(cell, dict) and isinstance(cell.get("bytes"), bytes):
        return Picture(cell, cell["bytes"])
    return cell


def rows(source: files.Source) -> Iterator[dict[str, Any]]:
    """Yields the rows of all of a Parquet table's shards, with a `Picture` for each picture."""
    for shard in (dataclasses.replace(source, shards=()), *map(files.Source, source.shards)):
        stamp = tuple(shard.stamp())
        for number, (names, records) in enumerate(parquet.row_groups(shard)):
            for name in names:
                group = _Group(shard, name, number, stamp)
                for row, record in enumerate(records):
                    cell = record.get(name, True)  # A column of bare bytes was not read at all.
                    first, *rest = cell if cell and isinstance(cell, list) else [cell]
                    if first:
                        picture = Picture(first, group, row)
                        record[name] = [picture, *rest] if isinstance(cell, list) else picture
            yield from records


def first_in(cell: Any) -> Picture | None:
    first = cell[0] if isinstance(cell, list) and cell else cell
    return first if isinstance(first, Picture) else None


def walk(path: str | Path) -> list[files.Source]:
    """Lists the files in a folder or an archive or, if all are Parquet, the pictures in them."""
    sources = files.walk(path)
    if any(source.suffix != ".parquet" for source in sources):
        return sources
    cells = (cell for source in sources for record in rows(source) for cell in record.values())
    pictures = filter(None, map(first_in, cells))
    return list({picture.digest: picture.source for picture in pictures if picture.digest}.values())
