"""What every source of features is given, and what it gives back."""

import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from lbsd_jax.data.image_ids import ImageIndex
from lbsd_jax.data.request import Axes, FeatureOptions
from lbsd_jax.data.store import Image, Origin
from lbsd_jax.io import files

NOT_FEATURES = (".xlsx", ".docx", "_info.npy")  # Although they start as saved arrays do.
Check = Callable[[ImageIndex], object]  # May refuse the images that a store would hold, early.


class Job(NamedTuple):
    """One request to fill a store."""

    roots: list[Path]  # The files, folders and archives that the user named.
    names: dict[files.Source, str]  # Every file in them, with its path below its root.
    out: Path
    options: FeatureOptions
    check: Check | None


class Row(NamedTuple):
    """An image in a file. Decoding waits, so that a resumed import skips rows cheaply."""

    number: int | None  # None in a file that holds one image.
    decode: Callable[[], Image]


class FeatureFile(NamedTuple):
    """A file that has been recognised, and not yet read."""

    origin: Origin
    rows: Callable[[], Iterable[Row]]
    stored_bytes: int = 0  # About how much it will take in a store.
    names: list[str] | None = None  # Of its images, if they are known without reading all of it.


def origin_of(source: files.Source, *others: files.Source, axes: Axes | None = None) -> Origin:
    """Returns a file's place, with a stamp that also covers `others` and the given axes."""
    stamp = [number for file in (source, *others) for number in file.stamp()]
    if axes:
        stamp.append(zlib.crc32(axes.encode()))
    return Origin(str(source.path.resolve() / (source.member or "")), stamp)
