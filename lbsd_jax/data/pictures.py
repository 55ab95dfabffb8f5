"""Which pictures are the same, and where each one is."""

import collections
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Int
from PIL import Image

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.data.image_ids import PHOTO_SUFFIXES, ImageIndex, fullest_names
from lbsd_jax.data.store import FeatureStore
from lbsd_jax.errors import some
from lbsd_jax.io import embedded, files, photos
from lbsd_jax.io.paths import local


def is_photo(source: files.Source) -> bool:
    return source.suffix in PHOTO_SUFFIXES or isinstance(source, embedded.Embedded)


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
    digests = {row: embedded.digest_of(paths[row].read_bytes()) for row in alike}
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
    return photos.read_photo(path) if path.is_file() else None


class Album:
    """Finds photographs: in a folder, an archive or Parquet, or else among a table's own."""

    def __init__(
        self, folder: str | Path | None, pictures: Mapping[str, files.Source] | None = None
    ) -> None:
        self._folder = folder
        sources = embedded.walk(folder) if folder else (pictures or {}).values()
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
            return photos.read_photo(self.source(image_id))
        return recorded_photo(recorded)
