"""What every feature layout is read as."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from lbsd_jax.data.store import Image


class Row(NamedTuple):
    """An image in a source. Decoding waits, so that a resumed import skips rows cheaply."""

    number: int | None  # None in a file that holds one image.
    decode: Callable[[], Image]


def relative_boxes(
    corners: Float[np.ndarray, "regions 4"], width: float, height: float
) -> Float[np.ndarray, "regions 4"] | None:
    if not (width > 0 and height > 0):
        return None
    with np.errstate(all="ignore"):
        return corners / np.array([width, height, width, height])
