"""CSS's published hints: how relevant each object is to a question."""

import numpy as np
from jaxtyping import Float

from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, json_files


def read_hints(
    path: str, question_ids: np.ndarray, regions: int
) -> Float[np.ndarray, "questions regions"]:
    """Reads each question's relevance scores, one for each region."""
    source = files.single(path)
    listed = json_files.read_json(source)
    keys = question_ids.tolist()
    if missing := [key for key in keys if not isinstance(listed, dict) or key not in listed]:
        raise UserError(
            f"{source} has no hints for {len(missing):,} training questions ({some(missing)}). "
            "Give this data set's hint file, or leave out --hints."
        )
    hints = np.empty((len(keys), regions), np.float32)
    for row, key in zip(hints, keys, strict=True):
        try:
            row[:] = np.array(listed[key], np.float32).reshape(regions)
        except (ValueError, TypeError, OverflowError):
            row[:] = np.nan
        if not np.isfinite(row).all():
            raise UserError(
                f"{source}, question {key}: expected {regions} finite scores, one for each region. "
                "Use the features that the hints were made for, or leave out --hints."
            )
    return hints
