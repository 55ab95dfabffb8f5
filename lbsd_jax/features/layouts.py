"""Recognises published feature files by their content."""

import contextlib
import dataclasses
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from lbsd_jax.data.image_ids import PHOTO_SUFFIXES
from lbsd_jax.data.request import Axes
from lbsd_jax.data.store import Origin
from lbsd_jax.errors import UserError
from lbsd_jax.features import hdf5, per_image, tsv
from lbsd_jax.features.rows import Row
from lbsd_jax.io import files

_NOT_FEATURES = (*PHOTO_SUFFIXES, ".xlsx", ".docx", "_info.npy")


class Found(NamedTuple):
    origin: Origin
    rows: Callable[[], Iterator[Row]]
    stored_bytes: int  # About how much it will take in a store.
    names: list[str] | None  # Of its images, if they are known without reading all of it.


def origin_of(source: files.Source, *others: files.Source, axes: Axes | None = None) -> Origin:
    stamp = [number for own in (source, *others) for number in own.stamp()]
    stamp += [zlib.crc32(axes.encode())] if axes else []
    return Origin(str(source.path.resolve() / (source.member or "")), stamp)


def _info_of(source: files.Source, sources: Mapping[files.Source, str]) -> files.Source | None:
    if source.member:
        info = dataclasses.replace(source, member=source.member.removesuffix(".npy") + "_info.npy")
        return info if info in sources else None
    path = source.path.with_name(f"{source.path.stem}_info.npy")
    return files.Source(path) if path.is_file() else None


def _recognise(
    source: files.Source, sources: Mapping[files.Source, str], axes: Axes | None
) -> Found | None:
    # A file that only its name marks as features is damaged, and its reader will say so.
    start = b""
    with contextlib.suppress(*[UserError] * (source.suffix in per_image.SUFFIXES)):
        start = files.head(source)
    named_hdf5 = source.suffix in hdf5.SUFFIXES and not tsv.recognises(start)
    if start.startswith(hdf5.START) or named_hdf5:
        images, id_maps, size = hdf5.layout(source, list(sources))
        origin, names = (
            origin_of(source, *id_maps, axes=axes),
            [name for name, _ in images.values()],
        )
        return Found(origin, partial(hdf5.rows, source, images, axes), size, names)
    if start.startswith(per_image.STARTS) or source.suffix in per_image.SUFFIXES:
        name, info = sources[source].removesuffix(".gz"), _info_of(source, sources)
        name = name[: -len(source.suffix)] if source.suffix in per_image.SUFFIXES else name
        origin = origin_of(source, *filter(None, [info]), axes=axes)
        rows = partial(per_image.rows, name, source, info, axes)
        return Found(origin, rows, files.unpacked_size(source) // 2, [name])
    if tsv.recognises(start):
        return Found(origin_of(source), partial(tsv.rows, source), tsv.stored_bytes(source), None)
    return None


def recognise(sources: Mapping[files.Source, str], axes: Axes | None) -> list[Found]:
    """Takes files with their names, and returns those that hold features, and not a README."""
    candidates = (source for source in sources if not source.name.lower().endswith(_NOT_FEATURES))
    return [found for source in candidates if (found := _recognise(source, sources, axes))]
