"""A prepared data set: TFDS's own files, and beside them the flat arrays that training reads.

<data_dir>/<name>/1.0.0/             TFDS records, for `tfds.data_source`
<data_dir>/<name>/1.0.0/lbsd.json    the format's version, the sources and a fingerprint
<data_dir>/<name>/1.0.0/arrays/      a file of columns for each split, and word vectors
"""

import dataclasses
import hashlib
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.data.store import FeatureStore, is_store
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage
from lbsd_jax.io.paths import local

FORMAT = 1
TFDS_VERSION = "1.0.0"
NOT_TESTS = ("train", "holdout", "val", "test_holdout")
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,60}")
# `all` is TFDS's; the others are keys or files beside the splits' own.
_TAKEN = (*NOT_TESTS, "all", "word_vectors", "adjustment", "other", "glove")


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Splits by name. `train` is trained on, and every other one is scored."""

    name: str
    splits: dict[str, Columns]
    about: dict[str, Any]  # What the task needs to know, such as how answers are normalised.
    store: FeatureStore | None = None
    word_vectors: Columns | None = None  # `word` and `vector`.
    fingerprints: dict[str, str] = dataclasses.field(default_factory=dict)  # As prepared.

    @property
    def features(self) -> FeatureStore:
        assert self.store is not None, "Only VQA data has features."
        return self.store


class TrainStatistics(NamedTuple):
    """What a task takes from the training split before any model does."""

    vocabulary: dict[str, Any]
    arrays: Columns


def check_split_names(names: Collection[str]) -> None:
    folded = [name.lower() for name in names]
    for name in names:
        if not NAME.fullmatch(name) or name.lower() in _TAKEN or folded.count(name.lower()) > 1:
            raise UserError(
                f"--test cannot name a split {name!r}. Give each its own name of letters, digits, "
                f"- and _, other than {', '.join(_TAKEN)}. For a validation split, use --val=FILE."
            )


def folder_of(data_dir: str | Path, name: str) -> Path:
    """Returns a data set's folder. TFDS allows only small letters, digits and underscores."""
    return local(data_dir).absolute() / name.lower().replace("-", "_") / TFDS_VERSION


def names_in(data_dir: str | Path) -> list[str]:
    """Lists the data sets that are prepared in a folder."""
    return sorted(path.parts[-3] for path in local(data_dir).glob(f"*/{TFDS_VERSION}/lbsd.json"))


def read_manifest(folder: Path) -> dict[str, Any] | None:
    path = folder / "lbsd.json"
    return storage.read_versioned(path, FORMAT) if path.exists() else None


def files_of(folder: Path) -> list[Path]:
    """Lists what a prepared data set consists of. Any other file in its folder is the user's."""
    records = f"{folder.parent.name}-*.*-?????-of-?????"
    shards = list(folder.glob(records))
    splits = {path.name.split("-", 1)[1].partition(".")[0] for path in shards}
    return [*shards, *(folder / "arrays" / f"{name}.npz" for name in {*splits, "word_vectors"})]


def save(dataset: Dataset, draft: Path, folder: Path, sources: Any) -> None:
    """Writes the arrays and the manifest into `draft`, which is about to become `folder`."""
    tables = dict(dataset.splits)
    if dataset.word_vectors:
        tables["word_vectors"] = dataset.word_vectors
    for name, table in tables.items():
        columns.save(draft / "arrays" / f"{name}.npz", table)
    manifest = {
        "format": FORMAT,
        "name": dataset.name,
        "splits": list(dataset.splits),
        "fingerprints": {name: columns.fingerprint(table) for name, table in tables.items()},
        "about": dataset.about,
        "sources": sources,
    }
    if dataset.store:
        # The relative path follows a move of both; the absolute one, a move of the data alone.
        place = dataset.store.folder.absolute()
        manifest["store"] = [os.path.relpath(place, folder), str(place)]
    storage.write_json(draft / "lbsd.json", manifest)


@storage.mended_by("run its `lbsd prepare` command again")
def load(
    data_dir: str | Path,
    name: str,
    features: str | None = None,
    tfds_name: str = "",
    command: str = "",
) -> Dataset:
    """Opens a prepared data set, with the store `features` in the place of the recorded one."""
    folder = folder_of(data_dir, tfds_name or name)
    manifest = read_manifest(folder)
    if manifest is None:
        others = ", ".join(names_in(data_dir))
        choice = f" Or choose what it has with --dataset: {others}." if others else ""
        raise UserError(
            f"{data_dir} has no prepared {name}. Run `lbsd prepare {command or name} --data_dir="
            f"{data_dir}` with your files first; `lbsd prepare --help` lists them.{choice}"
        )
    store = None
    if "store" in manifest:
        relative, absolute = (Path(os.path.normpath(folder / path)) for path in manifest["store"])
        store = FeatureStore(Path(features or (relative if is_store(relative) else absolute)))
    arrays, fingerprints = folder / "arrays", manifest["fingerprints"]
    splits = {split: columns.load(arrays / f"{split}.npz") for split in manifest["splits"]}
    vectors = columns.load(arrays / "word_vectors.npz") if "word_vectors" in fingerprints else None
    return Dataset(manifest["name"], splits, manifest["about"], store, vectors, fingerprints)


def _drawn(split: Columns, count: int) -> Bool[np.ndarray, " rows"]:
    """Draws about `count` rows, as whole groups, by a hash that no seed or library can change."""
    codes, keys = columns.factorize(split.get("group", split["question_id"]))
    hashes = [hashlib.blake2b(key.encode(), digest_size=8).digest() for key in keys]
    order = np.argsort(np.frombuffer(b"".join(hashes), ">u8"))
    sizes = np.bincount(codes)[order]
    chosen = order[np.cumsum(sizes) - sizes < count][: len(keys) - 1]
    return np.isin(codes, chosen)


def set_aside(splits: dict[str, Columns], source: str, name: str, most: int) -> dict[str, Columns]:
    """Moves a tenth of the split `source`, but at most `most` rows, into a new split `name`."""
    drawn = _drawn(splits[source], min(most, columns.length(splits[source]) // 10))
    if not drawn.any():
        return splits
    rest, aside = (columns.take(splits[source], rows) for rows in (~drawn, drawn))
    return splits | {source: rest, name: aside}
