"""`lbsd prepare`: from the user's files to a prepared data set."""

import contextlib
import dataclasses
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax import columns, console, recipes, storage
from lbsd_jax.columns import Columns
from lbsd_jax.data import (
    download,
    files,
    prepared,
    store,
    tables,
    vqa_sources,
    vqa_text,
    word_vectors,
)
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.data.vqa_vocabulary import word_list
from lbsd_jax.errors import UserError, did_you_mean
from lbsd_jax.evaluation import vqa_summary
from lbsd_jax.features.fill import FeatureOptions, fill_store

Sources = Mapping[str, list[files.Source]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `lbsd prepare`."""

    name: str
    data_dir: Path
    source: str | None = None
    download: bool = False
    mirror: str | None = None
    train: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    test_ids: str | None = None
    columns: tuple[str, ...] = ()
    group: str | None = None
    features: tuple[str, ...] = ()
    feature_options: FeatureOptions = FeatureOptions()
    glove: str | None = None
    skip_missing_images: bool = False

    @property
    def renames(self) -> dict[str, str]:
        return tables.parse_renames(
            [*self.columns, *[f"split_group={self.group}"] * bool(self.group)]
        )

    def fetch(self, url: str) -> Path:
        return download.download(url, self.data_dir / "downloads", self.mirror)

    def folder_of_files(self, urls: list[str]) -> Path:
        if bool(self.source) == self.download:
            raise UserError(f"`lbsd prepare {self.name}` needs either --source=DIR or --download.")
        return Path(self.source) if self.source else [self.fetch(url) for url in urls][0].parent


def _vqa_sources(request: Request) -> Sources:
    if not request.features:
        raise UserError("Give --features: a store, a folder of photographs, or feature files.")
    if request.test_ids and not request.name.startswith("vqacp"):
        raise UserError("--test_ids rebuilds vqacp_v1 or vqacp_v2. Leave it out.")
    if request.name == "custom":
        if not (request.train and request.test):
            raise UserError("Give --train=FILE and --test=FILE. `lbsd split` makes them from one.")
        given = {"train": request.train, "test": request.test}
        sources = {split: [files.single(path) for path in paths] for split, paths in given.items()}
    else:
        folder = request.folder_of_files(vqa_sources.urls(request.name, bool(request.test_ids)))
        sources = vqa_sources.find(request.name, folder, request.test_ids)
    glove = request.glove
    if glove is None and request.download:
        glove = str(request.fetch(word_vectors.GLOVE_URL))
    return sources | ({"glove": [word_vectors.locate(glove)]} if glove else {})


def _feature_store(request: Request) -> store.FeatureStore:
    """Refers to a store, or fills one that data sets with the same sources share."""
    paths = [Path(path).expanduser().resolve() for path in request.features]
    if len(paths) == 1 and store.is_store(paths[0]):
        return store.FeatureStore(paths[0])
    options = request.feature_options
    tag = storage.digest([sorted(map(str, paths)), options.model, options.pixels, options.grid])
    out = request.data_dir / "features" / f"{paths[0].name.partition('.')[0][:40]}-{tag[:8]}"
    if store.is_store(out) and not (os.access(out, os.W_OK) and any(map(Path.exists, paths))):
        return store.FeatureStore(out)
    return fill_store(request.features, out, options)


def _with_features(
    request: Request, name: str, split: Columns, features: store.FeatureStore
) -> Columns:
    found = features.find(split["image_id"]) >= 0
    if not (request.skip_missing_images and found.any()):
        features.require(
            split["image_id"], ", or pass --skip_missing_images to drop their questions"
        )
    elif not found.all():
        console.warn(
            f"Dropped {np.sum(~found):,} questions of {name}: their images have no features."
        )
    return columns.take(split, found)


def _read_vqa(request: Request, sources: Sources) -> Dataset:
    questions = {role: found for role, found in sources.items() if role != "glove"}
    dataset = vqa_sources.read(request.name, questions, request.renames)
    if request.group and "group" not in dataset.splits["train"]:
        raise UserError(f"{sources['train'][0]} has no column {request.group}. Check --group.")
    vectors = None
    if "glove" in sources:
        texts = {text for split in dataset.splits.values() for text in split["question"].tolist()}
        words = {word for tokenizer in vqa_text.TOKENIZERS for word in word_list(texts, tokenizer)}
        vectors = word_vectors.read_vectors(sources["glove"][0], words)
    features = _feature_store(request)
    splits = {n: _with_features(request, n, split, features) for n, split in dataset.splits.items()}
    return dataclasses.replace(dataset, splits=splits, store=features, word_vectors=vectors)


def _describe_vqa(dataset: Dataset) -> str:
    suited = recipes.suited_to(dataset.name, columns.length(dataset.splits["train"]))
    count = {**recipes.BACKBONES["updn"], **suited}["min_answer_count"]
    vectors = f"{len(dataset.word_vectors['word']):,} words" if dataset.word_vectors else "none"
    return (
        f"{vqa_summary.summary(dataset, count)}\nWord vectors: {vectors}.\n"
        f"Features: {dataset.features.size} for each region, in {dataset.features.folder}."
    )


@dataclasses.dataclass(frozen=True)
class _Kind:
    find: Callable[[Request], Sources]
    read: Callable[[Request, Sources], Dataset]
    describe: Callable[[Dataset], str]


_VQA = _Kind(_vqa_sources, _read_vqa, _describe_vqa)
KINDS = {"vqacp_v2": _VQA, "vqacp_v1": _VQA, "vqa_v2": _VQA, "custom": _VQA}


def _signature(request: Request, sources: Sources) -> dict[str, Any]:
    """Changes whenever preparing again could give other questions."""
    stamps = {
        role: [[str(source.path.resolve()), source.member, *source.stamp()] for source in found]
        for role, found in sources.items()
    }
    features = [str(Path(path).expanduser().resolve()) for path in request.features]
    options = [
        request.renames,
        request.skip_missing_images,
        dataclasses.asdict(request.feature_options),
    ]
    return {"files": stamps, "features": features, "options": options}


@contextlib.contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    """Jobs that start together take turns. A read-only folder needs no turns."""
    existing = next(parent for parent in folder.parents if parent.exists())
    with (
        storage.locked(folder.parent / ".lock")
        if os.access(existing, os.W_OK)
        else contextlib.nullcontext()
    ):
        yield


def _up_to_date(request: Request, folder: Path, signature: Mapping[str, Any]) -> Dataset | None:
    with contextlib.suppress(storage.Damaged):  # What is damaged is made again.
        if (prepared.read_manifest(folder) or {}).get("sources") == signature:
            return prepared.load(request.data_dir, request.name)
    return None


def prepare(request: Request) -> None:
    if request.name not in KINDS:
        hint = did_you_mean(request.name, KINDS)
        raise UserError(
            f"There is no data set {request.name!r}.{hint} Choose from {', '.join(KINDS)}."
        )
    kind, folder = KINDS[request.name], prepared.folder_of(request.data_dir, request.name)
    sources = kind.find(request)
    signature = _signature(request, sources)
    with _one_at_a_time(folder):
        dataset = _up_to_date(request, folder, signature)
        if dataset and dataset.store:
            # Photographs may have changed or arrived, and dropped questions may have images now.
            refreshed = _feature_store(request)
            if request.skip_missing_images and len(refreshed.entries) != dataset.about["stored"]:
                dataset = None
        if dataset:
            console.say("The sources have not changed since they were prepared.")
        else:
            from lbsd_jax.data import builders  # TFDS is slow to import.

            if folder.exists():
                console.say("The sources or options have changed: preparing again.")
            dataset = kind.read(request, sources)
            if dataset.store:
                dataset.about["stored"] = len(dataset.store.entries)
            with storage.replacing_folder(folder) as draft:
                builders.write_records(request.name, dataset.splits, draft)
                prepared.save(dataset, draft, folder, signature)
    console.say(kind.describe(dataset))
    console.say(
        f"\nPrepared {request.name} in {folder}. Train with:\n"
        f"  python -m experiments.{request.name} --flagfile=lmh.flags --data_dir={shlex.quote(str(request.data_dir))}"
    )
