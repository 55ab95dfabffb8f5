"""Recognises published feature files by their content."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from lbsd_jax.data import files
from lbsd_jax.data.image_ids import PHOTO_SUFFIXES
from lbsd_jax.features import tsv
from lbsd_jax.features.rows import Row


class Found(NamedTuple):
    source: files.Source
    rows: Callable[[], Iterator[Row]]
    stored_bytes: int  # About how much it will take in a store.


def recognise(sources: Sequence[files.Source]) -> list[Found]:
    """Returns the sources that hold features. Others, such as a README, are passed over."""
    found = []
    for source in sources:
        if source.suffix in PHOTO_SUFFIXES:
            continue
        if tsv.recognises(files.head(source)):
            found.append(Found(source, partial(tsv.rows, source), tsv.stored_bytes(source)))
    return found
