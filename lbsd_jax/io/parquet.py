"""Parquet, as one file or as the numbered shards of the Hugging Face hub."""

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
_SHARD = re.compile(r"(.*?)(\d+)(?:-of-(\d+)[-.\w]*|(?:\.snappy)?)\.parquet")


def _whole(shards: list[Path]) -> files.Source:
    numbers = [found for path in shards if (found := _SHARD.fullmatch(path.name))]
    if len(numbers) < len(shards) or len({found[1] for found in numbers}) > 1:
        raise UserError(
            f"{some(shards)} are not the shards of one table. Give one split's, in quotes, as in "
            f"'{shards[0].parent / (numbers[0][1] if numbers else shards[0].stem)}*.parquet'."
        )
    first, *_, last = sorted(int(found[2]) for found in numbers)
    if len(shards) < (total := int(numbers[0][3] or last - first + 1)):
        raise UserError(
            f"{shards[0]} has {total} shards, and {len(shards)} are here. Add the rest."
        )
    order = sorted(zip((int(found[2]) for found in numbers), shards, strict=True))
    return files.Source(order[0][1], shards=tuple(path for _, path in order[1:]))


def sources_of(given: Sequence[str | Path]) -> list[files.Source]:
    """Returns a source for each file, but one for shards: named, in a folder, or by a pattern."""
    others, shards = [], []
    for path in map(local, given):
        found = (
            [path]
            if path.is_file()
            else path.glob("*")
            if path.is_dir()
            else map(Path, glob.glob(str(path)))
        )
        own = sorted(file for file in found if file.suffix == ".parquet" and file.name[0] != ".")
        shards += own
        others += [] if own else [files.single(path)]
    kinds = {match[1] if (match := _SHARD.fullmatch(path.name)) else path for path in shards}
    if len(shards) > 1 and (len(given), len(kinds)) != (2, 2):  # Else questions and annotations.
        return [*others, _whole(shards)]
    for path in shards:
        if (numbered := _SHARD.fullmatch(path.name)) and int(numbered[3] or 1) > 1:
            console.warn(f"{path} is one of {int(numbered[3])} shards. For all, give their folder.")
    return [*others, *map(files.Source, shards)]


def rows(source: files.Source) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    for part in (source, *map(files.Source, source.shards)):
        packed = part.member or files.head(part, 4) != START or part.path.suffix == ".gz"
        with (
            files.decoding(part),
            io.BytesIO(files.read_bytes(part)) if packed else part.path.open("rb") as file,
        ):
            table = pyarrow.parquet.ParquetFile(file)
            # Pictures are repeated for each question, and make up nearly all of such a file.
            pictures = re.compile(r".*\.bytes|im(age|g)s?")
            wanted = [
                leaf.path
                for leaf in table.schema
                if not (
                    pictures.fullmatch(leaf.path)
                    and leaf.physical_type == "BYTE_ARRAY"
                    and leaf.logical_type.type == "NONE"
                )
            ]
            yield from table.read(wanted, use_threads=False).to_pylist()
