"""Parquet as Hugging Face saves it: in numbered shards, and with pictures inside.

A picture's bytes stay in its table until they are needed.
"""

import contextlib
import dataclasses
import functools
import glob
import hashlib
import io
import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lbsd_jax import console
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files
from lbsd_jax.io.paths import local

START = b"PAR1"
_SHARD = re.compile(r"(?P<table>.*?)(?P<n>\d+)(-of-(?P<total>\d+)[-.\w]*|(\.snappy)?)\.parquet")
_BYTES = re.compile(r"(?i).*\.bytes|(im(age|g)s?(_?(bytes|data|\d+))?|jpe?g|png)(\.list\.\w+)?")


def _joined(shards: list[Path]) -> files.Source:
    """Returns shards as one source, refusing those of several tables, or too few."""
    matches = [match for path in shards if (match := _SHARD.fullmatch(path.name))]
    if len(matches) < len(shards) or len({match["table"] for match in matches}) > 1:
        table = matches[0]["table"] if matches else shards[0].stem
        raise UserError(
            f"{some(shards)} are not the shards of one table. Give one split's, in quotes, as in "
            f"'{shards[0].parent / table}*.parquet'."
        )
    numbers = [int(match["n"]) for match in matches]
    total = int(matches[0]["total"] or max(numbers) - min(numbers) + 1)
    if len(shards) < total:
        raise UserError(
            f"{shards[0]} has {total} shards, and {len(shards)} are here. Add the rest."
        )
    first, *rest = (path for _, path in sorted(zip(numbers, shards, strict=True)))
    return files.Source(first, shards=tuple(rest))


def _parquet_files(path: Path) -> list[Path]:
    """Returns the Parquet files that a file, a folder or a pattern stands for."""
    if path.is_dir():
        paths = list(path.glob("*"))
    else:
        paths = [path] if path.is_file() else [Path(name) for name in glob.glob(str(path))]
    return sorted(file for file in paths if file.suffix == ".parquet" and file.name[0] != ".")


def sources_of(paths: Sequence[str | Path]) -> list[files.Source]:
    """Returns a source for each file, but one for shards: named, in a folder, or by a pattern."""
    others, shards = [], []
    for path in map(local, paths):
        if parquet_files := _parquet_files(path):
            shards += parquet_files
        else:
            others.append(files.single(path))
    matches = {path: _SHARD.fullmatch(path.name) for path in shards}
    tables = {match["table"] if match else path for path, match in matches.items()}
    are_questions_and_annotations = len(paths) == len(tables) == 2
    if len(shards) > 1 and not are_questions_and_annotations:
        return [*others, _joined(shards)]
    for path, match in matches.items():
        if match and (total := int(match["total"] or 1)) > 1:
            console.warn(f"{path} is one of {total} shards. For all, give their folder.")
    return [*others, *map(files.Source, shards)]


@contextlib.contextmanager
def opened(shard: files.Source) -> Iterator[Any]:
    import pyarrow.parquet

    packed = shard.member or files.head(shard, 4) != START or shard.path.suffix == ".gz"
    with (
        files.decoding(shard),
        io.BytesIO(files.read_bytes(shard)) if packed else shard.path.open("rb") as file,
    ):
        # With a buffer, a column is read page by page.
        yield pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)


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
        with opened(self.table) as table:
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
    with opened(shard) as table:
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
