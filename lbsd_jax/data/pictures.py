"""Photographs: how one is decoded, which are the same, and where each one is."""

import collections
import io
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Int
from PIL import Image, ImageOps

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.data.image_ids import PHOTO_SUFFIXES, ImageIndex, fullest_names
from lbsd_jax.data.store import FeatureStore
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, limits, parquet
from lbsd_jax.io.paths import local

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
    data = io.BytesIO(parquet.bytes_of(source))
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


def is_photo(source: files.Source) -> bool:
    return source.suffix in PHOTO_SUFFIXES or isinstance(source, parquet.Embedded)


def _digests(split: Columns) -> np.ndarray:
    """Returns the digest of each picture that is inside the table, and nothing for the others."""
    cells = split.get("picture", [None] * columns.length(split))
    return columns.texts(cell.digest if cell else "" for cell in cells)


def _stored_keys(store: FeatureStore, ids: np.ndarray) -> np.ndarray:
    """Returns each image's row, or a digest if another's photograph may have the same bytes."""
    rows = store.find(ids)
    paths = {row: Path(store.photo(row) or "") for row in set(rows.tolist()) - {-1}}
    sizes = {row: path.stat().st_size for row, path in paths.items() if path.is_file()}
    counts = collections.Counter(sizes.values())
    alike = (row for row, size in sizes.items() if counts[size] > 1)
    digests = {row: parquet.digest_of(paths[row].read_bytes()) for row in alike}
    return np.where(rows < 0, ids, columns.mapped(lambda row: digests.get(row, row), rows))


def same_pictures(
    *splits: Columns, store: FeatureStore | None = None
) -> list[Int[np.ndarray, " questions"]]:
    """Numbers the pictures of these splits, so that the same picture has the same number in all.

    Where pictures are at hand, in the tables or behind the `store`, those with equal bytes are the
    same. Otherwise it goes by their ids, in any spelling.
    """
    ids = np.concatenate([split["image_id"] for split in splits])
    keys = _stored_keys(store, ids) if store else columns.mapped(fullest_names(ids).get, ids)
    digests = np.concatenate([_digests(split) for split in splits])
    digest_by_key = {key: digest for key, digest in zip(keys, digests, strict=True) if digest}
    keys = np.where(digests == "", columns.mapped(lambda k: digest_by_key.get(k, k), keys), digests)
    ends = np.cumsum([columns.length(split) for split in splits])
    return np.split(columns.factorize(keys)[0], ends[:-1])


def inside(*splits: Columns) -> dict[str, files.Source]:
    """Returns the pictures that these splits' tables hold, by their digests."""
    cells = (cell for split in splits for cell in split.get("picture", ()))
    return {cell.digest: cell.source for cell in cells if cell and cell.digest}


def by_picture(split: Columns, has: Callable[[str], bool] = bool) -> Columns:
    """Makes a table's own pictures' digests its image ids, if a store or an album `has` those."""
    rest = {key: column for key, column in split.items() if key != "picture"}
    first = next((cell.digest for cell in split.get("picture", ()) if cell and cell.digest), "")
    if not (first and has(first)):
        return rest
    digests = _digests(split)
    return rest | {"image_id": np.where(digests == "", split["image_id"], digests)}


def recorded_photo(place: str | None) -> Image.Image | None:
    """Returns the photograph that a store was filled from, if it is still there."""
    path = Path(place or "")
    if path.parent.suffix == ".parquet" and path.parent.is_file():
        return Album(path.parent).photo(path.name)
    return read_photo(path) if path.is_file() else None


class Album:
    """Finds photographs: in a folder, an archive or Parquet, or else among a table's own."""

    def __init__(
        self, folder: str | Path | None, pictures: Mapping[str, files.Source] | None = None
    ) -> None:
        self._folder = folder
        sources = parquet.walk(folder) if folder else (pictures or {}).values()
        self._sources = [source for source in sources if is_photo(source)]
        names = [s.member or os.path.relpath(s.path, local(folder or "")) for s in self._sources]
        places = [f"{s.path.absolute()}/{s.member or ''}".rstrip("/") for s in self._sources]
        self.index = ImageIndex(names, places)
        self.has, self.missing, self.is_empty = self.index.has, self.index.missing, not names

    def check_has_some(self, image_ids: Iterable[Iterable[str]]) -> None:
        """Warns if a folder was given that has none of these splits' images."""
        wanted = {image_id for split in image_ids for image_id in split}
        if self._folder and not any(map(self.has, wanted)):
            asked = f"ask about {some(sorted(wanted))}" if wanted else "name no images"
            console.warn(f"--images={self._folder} matches no question. The questions {asked}.")

    def source(self, image_id: str) -> files.Source:
        return self._sources[self.index.find(image_id)]

    def photo(self, image_id: str, recorded: str | None = None) -> Image.Image | None:
        if self.has(image_id):
            return read_photo(self.source(image_id))
        return recorded_photo(recorded)
