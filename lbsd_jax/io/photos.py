"""Photographs as upright RGB pictures, whatever their mode."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from lbsd_jax.errors import UserError
from lbsd_jax.io import embedded, files, limits

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")  # Not EPS, which runs a program.


def blank_image() -> Image.Image:
    return Image.new("RGB", (336, 336), (128, 128, 128))


def _as_rgb(picture: Image.Image) -> Image.Image:
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):
        # Scanners use a fraction of the 16 bits, and Pillow would clip at 255.
        values = np.nan_to_num(np.asarray(picture, np.float32))
        scaled = (values - values.min()) / max(np.ptp(values), 1e-12)
        picture = Image.fromarray(np.rint(255 * scaled).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")


def read_photo(source: str | Path | files.Source | Image.Image) -> Image.Image:
    """Decodes a photograph. Every command does it here, so all see the same pixels."""
    if isinstance(source, Image.Image):
        return _as_rgb(source)
    source = source if isinstance(source, files.Source) else files.single(source)
    data = io.BytesIO(embedded.bytes_of(source))
    try:
        with warnings.catch_warnings(action="ignore"):  # We have a pixel limit of our own.
            picture = Image.open(data, formats=_FORMATS)
            if picture.width * picture.height > limits.IMAGE_PIXELS:
                raise Image.DecompressionBombError
            return _as_rgb(picture)
    except Image.DecompressionBombError:
        raise UserError(
            f"{source} is over the limit of {limits.IMAGE_PIXELS:,} pixels. Scale it down."
        ) from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        cause = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise UserError(
            f"{source} is not a readable picture ({cause}). Replace it, or leave it out."
        ) from error
