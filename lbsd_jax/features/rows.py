"""What every feature layout is read as."""

from collections.abc import Callable
from typing import NamedTuple

from lbsd_jax.data.store import Image


class Row(NamedTuple):
    """An image in a source. Decoding waits, so that a resumed import skips rows cheaply."""

    number: int | None  # None in a file that holds one image.
    decode: Callable[[], Image]
