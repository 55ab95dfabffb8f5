"""Recognises published feature files by their content."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from lbsd_jax.data.image_ids import PHOTO_SUFFIXES
from lbsd_jax.data.store import Origin
from lbsd_jax.features import hdf5, per_image, tsv
from lbsd_jax.features.rows import Row
from lbsd_jax.io import files

_NOT_FEATURES = (*PHOTO_SUFFIXES, ".xlsx", ".docx", "_info.npy")


class Found(NamedTuple):
    origin: Origin
    rows: Callable[[], Iterator[Row]]
    stored_bytes: int  # About how much it will take in a store.


def origin_of(source: files.Source, *others: files.Source) -> Origin:
    stamp = [number for own in (source, *others) for number in own.stamp()]
    return Origin(str(source.path.resolve() / (source.member or "")), stamp)


def _recognise(source: files.Source, sources: Sequence[files.Source]) -> Found | None:
    # A file that only its name marks as features is damaged, and its reader will say so.
    start = files.head(source)
    named_hdf5 = source.suffix in hdf5.SUFFIXES and not tsv.recognises(start)
    if start.startswith(hdf5.START) or named_hdf5:
        id_map = hdf5.id_map_of(source, sources)
        rows = partial(hdf5.rows, source, id_map)
        return Found(origin_of(source, id_map), rows, hdf5.stored_bytes(source))
    if start.startswith(per_image.STARTS) or source.suffix in per_image.SUFFIXES:
        halved = files.unpacked_size(source) // 2
        return Found(origin_of(source), partial(per_image.rows, source), halved)
    if tsv.recognises(start):
        return Found(origin_of(source), partial(tsv.rows, source), tsv.stored_bytes(source))
    return None


def recognise(sources: Sequence[files.Source]) -> list[Found]:
    """Returns the sources that hold features. Others, such as a README, are passed over."""
    candidates = (source for source in sources if not source.name.lower().endswith(_NOT_FEATURES))
    return [found for source in candidates if (found := _recognise(source, sources))]
