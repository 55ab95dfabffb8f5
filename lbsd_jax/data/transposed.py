"""Finds stores in which the first release mistook an image's regions for its features.

That release took an array named `x` for [size, regions] unless the file counted its boxes.
"""

import contextlib
import io
import os
import re
import shlex
from pathlib import Path

import numpy as np

from lbsd_jax.data import store
from lbsd_jax.errors import UserError
from lbsd_jax.io import files, limits

_SAMPLE = 8  # Images. The files of one store are laid out alike.
_BOXES = re.compile("box|bb|roi|spatial")
_WIDE = 256  # Feature sizes are multiples of this, and numbers of regions hardly ever.


def looks_transposed(regions: int, size: int) -> bool:
    """Tells whether an image of this shape more likely has its two axes swapped."""
    return size < _WIDE <= regions or (regions > size and regions % _WIDE == 0)


def _on_disk(path: Path) -> Path:
    """Returns the path itself, or the archive that it leads into."""
    archives = [parent for parent in path.parents if parent.is_file()]
    return archives[0] if archives else path


def _source_arrays(path: Path) -> dict[str, np.ndarray]:
    """Returns the features and the boxes of an .npz file, or nothing if it cannot be read."""
    file = _on_disk(path)
    source = files.Source(file, None if file == path else path.relative_to(file).as_posix())
    if source.suffix != ".npz":
        return {}
    with contextlib.suppress(UserError), files.decoding(source):
        data = files.read_bytes(source, limits.IMAGE_FEATURE_BYTES)
        with np.load(io.BytesIO(data)) as arrays:
            return {name: arrays[name] for name in arrays if name == "x" or _BOXES.search(name)}
    return {}


def _box_count(arrays: dict[str, np.ndarray]) -> int | None:
    for name, array in arrays.items():
        if name.startswith("num_") and array.size == 1:
            return array.item()
        if name != "x" and array.ndim == 2 and 4 <= array.shape[1] <= 7:
            return len(array)
    return None


def _is_transposed(features: store.FeatureStore, row: int) -> bool:
    entry, image = features.entries[row], features.image(row)
    source = Path(entry["source"])
    axes_were_given = len(entry["stamp"]) % 2 == 1  # They follow each file's size and time.
    if axes_were_given or entry["row"] or np.any(image.boxes):
        return False
    count, size = image.regions.shape
    boxes = _box_count(_source_arrays(source))
    if boxes in (count, size):
        return boxes != count
    return looks_transposed(count, size)


def _remedy(features: store.FeatureStore, row: int) -> str:
    sources = [entry["source"] for entry in features.entries]
    # Only `x` was turned round. Any other array was kept as its file has it.
    source = Path(sources[row])
    still_there = _on_disk(source).exists()
    turned = "x" in _source_arrays(source) if still_there else ".npz" in source.suffixes
    axes = "regions,size" if turned else "size,regions"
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
