"""All that is known about the stores and the prepared data of earlier releases."""

import contextlib
import os
import shlex
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax.data import store
from lbsd_jax.data.features import arrays, layouts
from lbsd_jax.errors import UserError
from lbsd_jax.io import files

_SAMPLE = 8  # Images. The files of one store are laid out alike.
_NEWER_KEYS = {"exact", "files", "config"}  # Of a data set's sources, and of an extractor.
_NEWER_DOWNLOADS = {"first_sentence_ids", "matched_hard", "mismatched_hard"}


def as_recorded(now: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out of a description what the release that wrote `stored` did not record."""
    return {key: value for key, value in now.items() if key in stored or key not in _NEWER_KEYS}


def without_newer_downloads(sources: Mapping[str, Any], before: Container[str]) -> dict[str, Any]:
    """Leaves out the files that --download did not yet fetch: runs need their data as it is."""
    newer = {role for role in _NEWER_DOWNLOADS if role not in before}
    return {role: group for role, group in sources.items() if role not in newer}


def _on_disk(path: Path) -> Path:
    """Returns the path itself, or the archive that it leads into."""
    return next((parent for parent in path.parents if parent.is_file()), path)


def _source_arrays(path: Path) -> arrays.Arrays:
    """Returns the arrays of an .npz file, or nothing if it cannot be read."""
    file = _on_disk(path)
    source = files.Source(file, None if file == path else path.relative_to(file).as_posix())
    with contextlib.suppress(UserError), files.decoding(source):
        return dict(layouts.contents_of(source)) if source.suffix == ".npz" else {}
    return {}


def _is_transposed(entry: Mapping[str, Any], image: store.Image) -> bool:
    """The first release took an array `x` for [size, regions] unless its file counted its boxes."""
    has_axes_flag = len(entry["stamp"]) % 2 == 1  # It follows each file's size and time.
    if has_axes_flag or entry["row"] or np.any(image.boxes):
        return False
    count, size = image.regions.shape
    boxes = arrays.box_count(_source_arrays(Path(entry["source"])))
    return boxes != count if boxes in (count, size) else arrays.looks_transposed(count, size)


def refuse_transposed(features: store.FeatureStore) -> None:
    """Refuses a store whose shape or source files show that its axes are swapped."""
    entries = features.entries if store.identity(features.extractor) == store.IMPORTED else []
    for row in range(0, len(entries), 1 + len(entries) // _SAMPLE):
        if not _is_transposed(entries[row], features.image(row)):
            continue
        # Only `x` was turned round. Any other array was kept as its file has it.
        path = Path(entries[row]["source"])
        turned = "x" in _source_arrays(path) if _on_disk(path).exists() else ".npz" in path.suffixes
        axes, out = "regions,size" if turned else "size,regions", f"{features.folder}-mended"
        folder = _on_disk(Path(os.path.commonpath([entry["source"] for entry in entries])))
        command = shlex.join(["lbsd", "features", str(folder), f"--axes={axes}", f"--out={out}"])
        raise UserError(
            f"{features.folder} holds transposed features, as the first release imported them: "
            f"image {entries[row]['name']} has {features.counts[row]:,} regions of "
            f"{features.size:,} features. Import the files again with `{command}`, from where they "
            f"are now, and then train with {shlex.quote(f'--features={out}')}. Keep the old store "
            "for the runs that were trained on it."
        )
