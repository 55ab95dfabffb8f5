"""Parquet, as one file or as the numbered shards of the Hugging Face hub."""

import contextlib
import glob
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lbsd_jax import console
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files
from lbsd_jax.io.paths import local

START = b"PAR1"
_SHARD = re.compile(r"(?P<table>.*?)(?P<n>\d+)(-of-(?P<total>\d+)[-.\w]*|(\.snappy)?)\.parquet")
# Pictures are repeated for each question, and make up nearly all of such a file.
_PICTURE_COLUMN = re.compile(
    r"(?i).*\.bytes|(im(age|g)s?(_?(bytes|data|\d+))?|jpe?g|png)(\.list\.\w+)?"
)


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
def _opened(shard: files.Source) -> Iterator[Any]:
    import pyarrow.parquet

    packed = shard.member or files.head(shard, 4) != START or shard.path.suffix == ".gz"
    with (
        files.decoding(shard),
        io.BytesIO(files.read_bytes(shard)) if packed else shard.path.open("rb") as file,
    ):
        # With a buffer, a column is read page by page.
        yield pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)


def _is_picture(column: Any) -> bool:
    is_bytes = column.physical_type == "BYTE_ARRAY" and column.logical_type.type == "NONE"
    return is_bytes and bool(_PICTURE_COLUMN.fullmatch(column.path))


def _picture_paths(table: Any) -> dict[str, str]:
    """Returns the path of the bytes in each column of pictures."""
    paths = [column.path for column in table.schema if _is_picture(column)]
    return {re.sub(r"(\.list\.\w+)?(\.bytes)?$", "", path): path for path in paths}


def row_groups(shard: files.Source) -> Iterator[tuple[list[str], list[dict[str, Any]]]]:
    """Yields the columns of pictures, and each group's rows without the pictures' bytes."""
    with _opened(shard) as table:
        paths = _picture_paths(table)
        wanted = [column.path for column in table.schema if column.path not in paths.values()]
        names = [name for name in paths if name in table.schema_arrow.names]
        for number in range(table.num_row_groups):
            yield names, table.read_row_group(number, wanted, use_threads=False).to_pylist()


def picture_bytes(shard: files.Source, column: str, group: int) -> Iterator[bytes | None]:
    """Yields each row's picture, or the first of its list, holding only a few at a time."""
    with _opened(shard) as table:
        path = _picture_paths(table)[column]
        for batch in table.iter_batches(8, [group], [path], use_threads=False):
            for cell in batch.column(0).to_pylist():
                first = next(iter(cell), None) if isinstance(cell, list) else cell
                yield first["bytes"] if isinstance(first, dict) else first
