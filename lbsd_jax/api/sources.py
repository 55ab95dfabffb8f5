"""For each data set: which files a request means, and how they are read and described."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from lbsd_jax import columns, console, recipes
from lbsd_jax.benchmarks import vqa_files as vqa_sources
from lbsd_jax.columns import Columns
from lbsd_jax.data import store
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.features.fill import FeatureOptions, fill_store
from lbsd_jax.io import download, files, storage, tables, word_vectors
from lbsd_jax.tasks.nli import bias_models
from lbsd_jax.tasks.nli import pairs as nli_files
from lbsd_jax.tasks.squad import questions as squad_files
from lbsd_jax.tasks.vqa import questions as vqa_files
from lbsd_jax.tasks.vqa import summary as vqa_summary
from lbsd_jax.tasks.vqa import wording
from lbsd_jax.tasks.vqa.vocabulary import word_list

_USUAL_FEATURES = FeatureOptions()
Sources = Mapping[str, list[files.Source]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `lbsd prepare`."""

    name: str
    data_dir: Path
    source: tuple[str, ...] = ()
    download: bool = False
    mirror: str | None = None
    train: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    test_ids: str | None = None
    first_sentence_ids: str | None = None
    columns: tuple[str, ...] = ()
    group: str | None = None
    features: tuple[str, ...] = ()
    feature_options: FeatureOptions = _USUAL_FEATURES
    glove: str | None = None
    skip_missing_images: bool = False

    @property
    def renames(self) -> dict[str, str]:
        return tables.parse_renames(self.columns)

    def fetch(self, url: str) -> Path:
        return download.download(url, self.data_dir / "downloads", self.mirror)

    def folders(self, urls: list[str]) -> list[Path]:
        """Returns where the official files are, after fetching them if that was asked for."""
        if not (self.source or self.download):
            raise UserError(f"`lbsd prepare {self.name}` needs --source=DIR or --download.")
        return [*map(Path, self.source)] or [*map(self.fetch, urls)]

    def given(self, **paths: str | tuple[str, ...] | None) -> dict[str, list[files.Source]]:
        """Returns the files that were named one by one, by their roles."""
        listed = {role: (p,) if isinstance(p, str) else p for role, p in paths.items() if p}
        return {role: list(map(files.single, found)) for role, found in listed.items()}


def _vqa_sources(request: Request) -> Sources:
    if not request.features:
        raise UserError("Give --features: a store, a folder of photographs, or feature files.")
    if request.name == "custom":
        if not (request.train and request.test):
            raise UserError("Give --train=FILE and --test=FILE. `lbsd split` makes them from one.")
        sources = request.given(train=request.train, test=request.test)
    else:
        folders = request.folders(vqa_sources.urls(request.name, bool(request.test_ids)))
        sources = vqa_sources.find(request.name, folders, request.test_ids)
    glove = request.glove
    if glove is None and request.download:
        glove = str(request.fetch(word_vectors.GLOVE_URL))
    return sources | ({"glove": [word_vectors.locate(glove)]} if glove else {})


def _squad_sources(request: Request) -> Sources:
    sources = request.given(train=request.train[-1:], dev=request.test[-1:])
    if len(sources) < 2:
        sources = squad_files.find(request.folders(squad_files.URLS)) | sources
    return sources | request.given(first_sentence_ids=request.first_sentence_ids)


def _nli_sources(request: Request) -> Sources:
    sources = request.given(train=request.train[-1:], matched=request.test[-1:])
    if request.source or request.download or len(sources) < 2:
        sources = nli_files.find(request.folders(nli_files.URLS), known=sources)
    return sources | ({"glove": [word_vectors.locate(request.glove)]} if request.glove else {})


def _read_nli(request: Request, sources: Sources) -> Dataset:
    dataset = nli_files.read({k: v for k, v in sources.items() if k != "glove"}, request.renames)
    if "glove" not in sources:
        return dataset
    texts = {
        t for s in dataset.splits.values() for key in ("premise", "hypothesis") for t in s[key]
    }
    words = {word for text in texts for word in bias_models.tokens(f"{text} {text.lower()}")}
    return dataclasses.replace(
        dataset, word_vectors=word_vectors.read_vectors(sources["glove"][0], words)
    )


def feature_store(request: Request) -> store.FeatureStore:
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
    if request.group:
        for name, split in dataset.splits.items():
            vqa_files.mark_groups(split, request.group, f"the {name} split")
    vectors = None
    if "glove" in sources:
        texts = {text for split in dataset.splits.values() for text in split["question"].tolist()}
        words = {word for tokenizer in wording.TOKENIZERS for word in word_list(texts, tokenizer)}
        vectors = word_vectors.read_vectors(sources["glove"][0], words)
    features = feature_store(request)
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
    options: set[str]  # Beside those that every data set takes.


_VQA = (_vqa_sources, _read_vqa, _describe_vqa)
_IMAGES = {"features", "feature_options", "skip_missing_images", "glove", "columns", "group"}
KINDS = {
    "vqacp_v2": _Kind(*_VQA, {*_IMAGES, "source", "test_ids"}),
    "vqacp_v1": _Kind(*_VQA, {*_IMAGES, "source", "test_ids"}),
    "vqa_v2": _Kind(*_VQA, {*_IMAGES, "source"}),
    "custom": _Kind(*_VQA, {*_IMAGES, "train", "test"}),
    "squad": _Kind(
        _squad_sources,
        lambda request, sources: squad_files.read(sources),
        lambda dataset: console.table(squad_files.summary(dataset)),
        {"source", "train", "test", "first_sentence_ids"},
    ),
    "nli": _Kind(
        _nli_sources,
        _read_nli,
        lambda dataset: console.table(nli_files.summary(dataset)),
        {"source", "train", "test", "glove", "columns"},
    ),
}
