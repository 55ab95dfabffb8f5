"""Pictures inside a table, as Hugging Face saves them. Their bytes stay there until needed."""

import dataclasses
import functools
import hashlib
import io
import os
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from lbsd_jax.errors import UserError
from lbsd_jax.io import files, parquet

_BYTES = re.compile(r"(?i).*\.bytes|(im(age|g)s?(_?(bytes|data|\d+))?|jpe?g|png)(\.list\.\w+)?")


def digest_of(data: bytes | bytearray | None) -> str:
    return hashlib.sha256(data).hexdigest()[:16] if data else ""


def _picture_paths(table: Any) -> dict[str, str]:
    """Returns the path of the bytes in each of a Parquet file's columns of pictures."""
    paths = {}
    for column in table.schema:
        is_bytes = column.physical_type == "BYTE_ARRAY" and column.logical_type.type == "NONE"
        if is_bytes and _BYTES.fullmatch(column.path):
            paths[re.sub(r"(\.list\.\w+)?(\.bytes)?$", "", column.path)] = column.path
    return paths


class _Group(NamedTuple):
    """One column of one of a Parquet file's row groups."""

    table: files.Source
    column: str
    number: int
    stamp: tuple[int, ...]  # So that nothing is remembered of a file that has changed.

    def pictures(self) -> Iterator[bytes | None]:
        """Yields each row's picture, or the first of its list, holding only a few at a time."""
        with parquet.opened(self.table) as table:
            path = _picture_paths(table)[self.column]
            for batch in table.iter_batches(8, [self.number], [path], use_threads=False):
                for cell in batch.column(0).to_pylist():
                    first = next(iter(cell), None) if isinstance(cell, list) else cell
                    yield first["bytes"] if isinstance(first, dict) else first


@functools.lru_cache(maxsize=4)
def _digests(group: _Group) -> list[str]:
    return list(map(digest_of, group.pictures()))


@functools.lru_cache(maxsize=64)
def _unpacked(group: _Group) -> sqlite3.Connection:
    """Copies a group's pictures to a nameless file, as Parquet is read from a group's start."""
    pictures = sqlite3.connect("", check_same_thread=False)
    pictures.execute("create table pictures (digest primary key on conflict ignore, data)")
    rows = ((digest_of(data), data) for data in group.pictures())
    pictures.executemany("insert into pictures values (?, ?)", rows)
    return pictures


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
    query = "select data from pictures where digest = ?"
    if rows := _unpacked(source.place).execute(query, [source.member]).fetchall():
        return rows[0][0]
    raise UserError(f"{source.path} no longer has the picture {source.member}. Split it again.")


class Picture(dict[str, Any]):
    """A picture's cell: the object that the table has there, less its bytes."""

    def __init__(self, cell: Any, place: _Group | bytes, row: int = 0) -> None:
        super().__init__(cell if isinstance(cell, dict) else {"path": None})
        self.pop("bytes", None)
        self._place, self._row = place, row

    @functools.cached_property
    def digest(self) -> str:
        """Empty if the cell has only a path."""
        if isinstance(self._place, bytes):
            return digest_of(self._place)
        return self.get("digest") or _digests(self._place)[self._row]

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
        return {**self, "parquet": [path, table.member, column, number], "digest": self.digest}


def picture_in(cell: Any, source: files.Source) -> Picture | None:
    """Returns the picture that a cell of `source` is, lists first, or points to."""
    match cell:
        case (Picture() as picture) | [Picture() as picture, *_]:
            return picture
        case {"parquet": [str(path), None | str() as member, str(column), int(number)]}:
            table = files.Source((source.path.parent / path).resolve(), member)
            stamp = tuple(table.stamp()) if table.path.exists() else ()
            return Picture(cell, _Group(table, column, number, stamp))
    return None


def in_memory(cell: Any) -> Any:
    """Returns a picture that a DataFrame or a dictionary holds, and any other cell as it is."""
    if hasattr(cell, "getexif"):  # Pillow's, as the `datasets` library gives them.
        cell.save(saved := io.BytesIO(), "TIFF", exif=cell.getexif())  # It keeps any mode.
        return Picture(None, saved.getvalue())
    if isinstance(cell, dict) and isinstance(cell.get("bytes"), bytes):
        return Picture(cell, cell["bytes"])
    return cell


def rows(shard: files.Source) -> Iterator[dict[str, Any]]:
    """Yields a Parquet file's rows, with a `Picture` for each picture."""
    with parquet.opened(shard) as table:
        paths, stamp = _picture_paths(table), tuple(shard.stamp())
        wanted = [column.path for column in table.schema if column.path not in paths.values()]
        for number in range(table.num_row_groups):
            records = table.read_row_group(number, wanted, use_threads=False).to_pylist()
            for name in filter(paths.get, table.schema_arrow.names):
                group = _Group(shard, name, number, stamp)
                for row, record in enumerate(records):
                    cell = record.get(name, True)  # A column of bare bytes was not read at all.
                    if cell and isinstance(cell, list):
                        cell[0] = Picture(cell[0], group, row)
                    elif cell:
                        record[name] = Picture(cell, group, row)
            yield from records


def walk(path: str | Path) -> list[files.Source]:
    """Lists the files in a folder or an archive or, if all are Parquet, the pictures in them."""
    sources = files.walk(path)
    if any(source.suffix != ".parquet" for source in sources):
        return sources
    cells = ((cell, source) for source in sources for row in rows(source) for cell in row.values())
    pictures = filter(None, (picture_in(*cell) for cell in cells))
    return list({picture.digest: picture.source for picture in pictures if picture.digest}.values())
