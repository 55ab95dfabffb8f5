"""Finds stores in which the first release mistook an image's regions for its features.

That release took an array named `x` for [size, regions] unless the file counted its boxes.
"""

import contextlib
import os
import shlex
from pathlib import Path

import numpy as np

from lbsd_jax.data import store
from lbsd_jax.data.request import Axes
from lbsd_jax.errors import UserError
from lbsd_jax.features import per_image
from lbsd_jax.io import files

_SAMPLE = 8  # Images. The files of one store are laid out alike.
_WIDE = 256  # Feature sizes are multiples of this, and numbers of regions hardly ever.


def _on_disk(path: Path) -> Path:
    """Returns the path itself, or the archive that it leads into."""
    return next((parent for parent in path.parents if parent.is_file()), path)


def _read(path: Path, axes: Axes | None) -> np.ndarray | None:
    """Returns a source file's regions as they would be stored today, if it can be read."""
    file = _on_disk(path)
    member = None if file == path else path.relative_to(file).as_posix()
    with contextlib.suppress(UserError, OSError, KeyError):
        (row,) = per_image.rows(path.name, files.Source(file, member), None, axes)
        return store.as_half(row.decode(), str(path))
    return None


def _is_transposed(features: store.FeatureStore, row: int) -> bool:
    entry, image = features.entries[row], features.image(row)
    source = Path(entry["source"])
    axes_were_given = len(entry["stamp"]) % 2 == 1  # They follow each file's size and time.
    if axes_were_given or files.Source(source).suffix not in per_image.SUFFIXES:
        return False
    if (regions := _read(source, None)) is not None:
        if np.array_equal(regions, image.regions):
            return False
        if np.array_equal(regions.T, image.regions):
            return True
    count, size = image.regions.shape
    absurd = size < _WIDE <= count or (count > size and count % _WIDE == 0)
    return absurd and not np.any(image.boxes)


def _remedy(features: store.FeatureStore, row: int) -> str:
    sources = [entry["source"] for entry in features.entries]
    first, stored = Path(sources[row]), features.image(row).regions
    as_saved = _read(first, "regions,size")
    if as_saved is None:
        saved_as_stored = ".npz" not in first.suffixes
    else:
        saved_as_stored = np.array_equal(as_saved, stored)
    axes = "size,regions" if saved_as_stored else "regions,size"
    folder, out = _on_disk(Path(os.path.commonpath(sources))), f"{features.folder}-mended"
    command = shlex.join(["lbsd", "features", str(folder), f"--axes={axes}", f"--out={out}"])
    moved = "" if folder.exists() else ", from where they are now"
    return (
        f"Import the files again with `{command}`{moved}, and then train with "
        f"{shlex.quote(f'--features={out}')}."
    )


def refuse_transposed(features: store.FeatureStore) -> None:
    """Refuses a store whose shape or source files show that its axes are swapped."""
    if features.extractor != store.IMPORTED:
        return
    count = len(features.entries)
    for row in range(0, count, 1 + count // _SAMPLE):
        if _is_transposed(features, row):
            raise UserError(
                f"{features.folder} holds transposed features, as the first release imported "
                f"them: image {features.entries[row]['name']} has {features.counts[row]:,} regions "
                f"of {features.size:,} features. {_remedy(features, row)} Keep the old store for "
                "the runs that were trained on it."
            )
