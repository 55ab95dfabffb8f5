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
