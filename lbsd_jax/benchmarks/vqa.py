"""VQA, on a user's own data or a published set: questions joined to features and word vectors."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import ClassVar

from lbsd_jax import columns, console
from lbsd_jax.analysis import summary
from lbsd_jax.benchmarks.base import BENCHMARKS, Benchmark, Request, Sources
from lbsd_jax.columns import Columns
from lbsd_jax.config import Recipe
from lbsd_jax.data import pictures
from lbsd_jax.data.features import named
from lbsd_jax.data.image_ids import ImageIndex
from lbsd_jax.data.predictions.matching import names_split
from lbsd_jax.data.predictions.replies import Replies
from lbsd_jax.data.prepared import Dataset, check_split_names
from lbsd_jax.data.questions import reader as questions
from lbsd_jax.data.vocabulary import word_list
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import word_vectors
from lbsd_jax.io.download import Remote
from lbsd_jax.io.paths import by_name
from lbsd_jax.scoring import wording
from lbsd_jax.scoring.vqa import VqaScorer

# Yuan et al. (2022), section 4.1.2.
_PAPER = {"question_size": 512, "joint_size": 2048, "batch_size": 512, "epochs": 30}
# For data that no paper tuned its method on. A free gate grows until the model learns the prior's
# opposite. At its published scale, AdaVQA's margin answers for it, and it never learns yes or no.
SAFE_OPTIONS = {"lm.gate_cap": 1.3, "lmh.gate_cap": 1.3, "css.gate_cap": 1.3, "adavqa.scale": 8.0}
# Up to this many training questions: batch size, width, and how often an answer must occur.
_SMALL_DATA = (
    (2_000, 32, 128, 1),
    (8_000, 64, 256, 2),
    (50_000, 128, 256, 3),
    (200_000, 256, 512, 5),
)
_NO_FEATURES = (
    f"Give --features: {', '.join(named.FILES)}, a store, a folder of photographs, or feature "
    "files. Only a table with its pictures inside needs none."
)


def _with_features(request: Request, splits: Mapping[str, Columns]) -> Request:
    """Without --features, they are made from the Parquet files that hold the tables' pictures."""
    if request.features:
        return request
    paths = {str(source.path) for source in pictures.inside(*splits.values()).values()}
    if not paths:
        raise UserError(_NO_FEATURES)
    return dataclasses.replace(request, features=tuple(sorted(paths)))


def _named_as_in(index: ImageIndex, splits: Mapping[str, Columns]) -> dict[str, Columns]:
    return {name: pictures.by_picture(split, index.has) for name, split in splits.items()}


def _missing(request: Request, splits: Mapping[str, Columns], index: ImageIndex) -> set[str]:
    """Returns the image ids without features, which are refused unless they may be dropped."""
    asked = [
        dict.fromkeys(split["image_id"].tolist()) for split in _named_as_in(index, splits).values()
    ]
    missing = index.missing(name for ids in asked for name in ids)
    droppable = all(ids.keys() - missing for ids in asked)
    if missing and not (request.skip_missing_images and droppable):
        drop = ", or drop their questions with --skip_missing_images" if droppable else ""
        raise UserError(
            f"{len(missing):,} images have no features ({some(missing)}). {some(request.features)} "
            f"has {len(index.names):,}, such as {some(index.names)}. Add the others to --features, "
            f"or name the right column with --columns=image_id=YOUR_NAME{drop}."
        )
    return set(missing)


class VqaBenchmark(Benchmark):
    task = "vqa"
    recipe: ClassVar[Recipe] = _PAPER | {"backbone": "updn", "clip_norm": 0.25, "word_size": 300}
    options: ClassVar = {"features", "model", "pixels", "grid", "axes", "skip_bad_rows"}
    options |= {"skip_missing_images", "glove", "columns", "group", "imports", "options"}
    columns = questions.NAMES
    fields = "question_id image_id question question_type answer answer_type answers[]"
    stand_in: str | None = "scenes"
    files_per_split = 2  # At most: its questions, and their annotations.

    # For scoring anyone's predictions.
    published_splits: tuple[str, ...] = ()  # Which its files are named after.
    own_scorer: ClassVar[Callable[[], VqaScorer] | None] = None
    pooled = False  # Whether its splits are also reported together, as `all`.
    ignores_extra = False  # Whether its own scorer passes over answers to other questions.

    @classmethod
    def splits_in(cls, read: questions.Questions) -> dict[str, questions.Questions]:
        """Returns a file's questions under the names of its splits, as far as it can tell them."""
        named = (name for name in cls.published_splits if names_split(read.table.source.name, name))
        return {next(named, ""): read}

    @classmethod
    def scorer(cls, version: str, *, official: bool) -> VqaScorer:
        scorer = None if official else cls.own_scorer
        return scorer() if scorer else VqaScorer(version, official=official)

    @classmethod
    def parts_of(cls, replies: Replies) -> list[Replies]:
        """Takes a file apart if it may answer several splits whose ids are alike."""
        return [replies]

    @classmethod
    def across(cls, figures: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
        """Returns the figures that are made from one model's figures on several splits."""
        return {}

    def find_questions(self, request: Request) -> Sources:
        """Returns each split's table, or its questions and its annotations."""
        if not (request.train and request.test):
            raise UserError("Give --train=FILE and --test=FILE. `lbsd split` makes them from one.")
        tests = by_name(request.test, "test", "--test")
        check_split_names(tests)
        if unknown := [name for name in request.ood if name not in tests]:
            raise UserError(f"--ood has {some(unknown)}. Name test splits: {some([*tests], 20)}.")
        return request.tables(self.files_per_split, train=request.train, **tests, val=request.val)

    def read_questions(self, request: Request, sources: Sources) -> tuple[dict[str, Columns], bool]:
        """Returns the splits, and whether their answers are VQA's own."""
        read = questions.read_splits(sources, request.renames)
        splits = {name: split.columns for name, split in read.items()}
        for split in splits.values():
            if "answer" in split and not read["train"].official:
                split["answer"] = columns.mapped(wording.fold_answer, split["answer"])
        return splits, read["train"].official

    def downloads(self, request: Request) -> list[Remote]:
        # The recipe for annotated objects learns narrow word vectors of its own.
        has_words = request.glove is not None or named.name_of(request.features) == named.OBJECTS
        return [*([] if has_words else [word_vectors.GLOVE]), *named.downloads(request)]

    def find(self, request: Request) -> Sources:
        if not request.features and "train" not in self.options:  # Only a table holds pictures.
            raise UserError(_NO_FEATURES)
        sources, glove = self.find_questions(request), request.glove
        if request.download and word_vectors.GLOVE in self.downloads(request):
            glove = str(request.fetch(word_vectors.GLOVE))
        named.sources(request)  # A download fails now, and not after the questions are read.
        return {**sources, **({"glove": [word_vectors.locate(glove)]} if glove else {})}

    def read(self, request: Request, sources: Sources) -> Dataset:
        tables = {role: files for role, files in sources.items() if role != "glove"}
        splits, official = self.read_questions(request, tables)
        request = _with_features(request, splits)
        about = {"official": official, "question_types": questions.fill_question_types(splits)}
        if request.group:
            for name, split in splits.items():
                questions.mark_groups(split, request.group, f"the {name} split")
        vectors = None
        if "glove" in sources:
            texts = {text for split in splits.values() for text in split["question"].tolist()}
            words = {word for rule in wording.TOKENIZERS for word in word_list(texts, rule)}
            vectors = word_vectors.read_vectors(sources["glove"][0], words)
        features = named.feature_store(request, functools.partial(_missing, request, splits))
        splits = _named_as_in(features.index, splits)
        missing = _missing(request, splits, features.index)
        for name, split in splits.items():
            lost = columns.mapped(missing.__contains__, split["image_id"], bool)
            if lost.any():
                cause = "their images have no features"
                console.warn(f"Dropped {lost.sum():,} questions of {name}: {cause}.")
            splits[name] = columns.take(split, ~lost)
        about["stored"] = len(features.entries)
        if request.ood:
            about["ood"] = list(request.ood)
        return Dataset(self.name, splits, about, features, vectors)

    def is_current(self, request: Request, dataset: Dataset) -> bool:
        if not request.features:
            return True
        # Photographs may have changed or arrived, and dropped questions may have images now.
        stored = len(named.feature_store(request).entries)
        return not request.skip_missing_images or stored == dataset.about["stored"]

    def describe(self, dataset: Dataset) -> str:
        count = self.suited_to(dataset).get("min_answer_count", 9)
        vectors = f"{len(dataset.word_vectors['word']):,} words" if dataset.word_vectors else "none"
        train, declared = dataset.splits["train"], dataset.about.get("ood", [])
        ood = []
        for name, split in dataset.splits.items():
            if name in declared:
                ood.append(f"{name} (declared)")
            elif name != "train" and "answer" in split and summary.prior_shift(train, split):
                ood.append(f"{name} (its priors differ from training)")
        features = dataset.features
        source = features.extractor.get("source")
        origin = f" of {source}" if source else ""
        return (
            f"{summary.summary(dataset, count)}\n"
            f"Out of distribution: {', '.join(ood) or 'no split'}.\nWord vectors: {vectors}.\n"
            f"Features{origin}: {features.size} for each region, in {features.folder}."
        )


@BENCHMARKS.register("custom")
class Custom(VqaBenchmark):
    options = VqaBenchmark.options | {"train", "val", "test", "dataset", "ood"}
    recipe: ClassVar = {**VqaBenchmark.recipe, **SAFE_OPTIONS}
    shifted = None
    how = "--train=FILE --test=FILE --features=PATH"

    def suited_to(self, dataset: Dataset) -> Recipe:
        questions = columns.length(dataset.splits["train"])
        for most, batch_size, width, count in _SMALL_DATA:
            if questions <= most:
                sizes = {"question_size": width, "joint_size": width}
                sizes |= {"batch_size": batch_size, "min_answer_count": count}
                return sizes | {"adavqa.min_count": 5, "rmlvqa.min_count": 5}
        return {}
