"""MNLI (Williams et al., 2018), its hard sets, and HANS, on the schedule of Clark et al. (2019)."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.benchmarks.base import BENCHMARKS, Benchmark, Request, Sources
from lbsd_jax.columns import Columns
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, word_vectors
from lbsd_jax.io.cells import Renames
from lbsd_jax.io.download import GITHUB, Remote
from lbsd_jax.io.tables import File, read_table

LABELS = ("contradiction", "entailment", "neutral")
TWO_WAY = ("non-entailment", "entailment")
TOKEN = r"\w+|[^\w\s]"  # As the bias models split a text.
_ALIASES = {"premise": ("sentence1",), "hypothesis": ("sentence2",), "label": ("gold_label",)}
_KEPT = ("pair_id", "genre", "heuristic", "subcase", "template")
NAMES = (*_ALIASES, *_KEPT)
_TABLE = r"\.(jsonl|json|txt|tsv|csv|xlsx|parquet)"
_FILE_PATTERNS = {
    "train": rf"(multinli_[\d.]+_|mnli_)?train(_\w+)?{_TABLE}",
    "matched": rf"(multinli_[\d.]+_|mnli_)?(dev|validation)(_matched)?{_TABLE}",
    "mismatched": rf"(multinli_[\d.]+_|mnli_)?(dev|validation)_mismatched{_TABLE}",
    "hans": rf"heuristics_evaluation_set{_TABLE}",
}
HARD_FILES = ("s1.test", "s2.test", "labels.test")
_HANS = f"{GITHUB}/tommccoy1/hans/7299f6f657089ce06a0f98e7e81f8d0f5b7741ce"
_HARD = f"{GITHUB}/m43/focal-loss-against-heuristics/0381b4b2e7c83883db69a65683fe906892d00127"
_FILES = [
    Remote("multinli_1.0.zip", ["https://cims.nyu.edu/~sbowman/multinli"], 227e6, 300e6),
    Remote("heuristics_evaluation_set.txt", [_HANS], 15e6, 10e6),
    *(
        Remote(f"MNLI{split}HardWithHardTest/{name}", [f"{_HARD}/data/raw"], 0.3e6)
        for split in ("Matched", "Mismatched")
        for name in HARD_FILES
    ),
]
_NO_AGREEMENT = "-"  # The label of a pair on which the annotators did not agree.


def _hard_files(present: list[files.Source], split: str) -> list[files.Source]:
    """Finds a hard set as three line-aligned files, or else as marks on its dev set's rows."""

    def is_of_split(name: str) -> bool:
        return ("mismatched" in name.lower()) == (split == "mismatched")

    aligned = {}
    for source in present:
        folder = PurePosixPath(source.path.as_posix(), source.member or "").parent
        if source.name in HARD_FILES and is_of_split(folder.name):
            aligned[source.name] = source
    if len(aligned) == len(HARD_FILES):
        return [aligned[name] for name in HARD_FILES]
    marks = [source for source in present if source.name.endswith("hardness.csv")]
    return [source for source in marks if is_of_split(source.name)][:1]


def find_files(folders: Sequence[Any], known: Sources) -> dict[str, list[files.Source]]:
    """Returns each split's files: those that are `known`, or else those with its usual name."""
    present = [source for folder in folders for source in files.walk(folder)]
    by_split = {}
    for split, pattern in _FILE_PATTERNS.items():
        named = known.get(split) or [file for file in present if re.fullmatch(pattern, file.name)]
        if len({source.name.rpartition(".")[0] for source in named}) > 1:
            raise UserError(
                f"Several files could be {split}: {some(named)}. Give a folder with one."
            )
        if named:  # The original release has each file twice, and JSON has no quoting to guess.
            by_split[split] = [min(named, key=lambda source: source.suffix != ".jsonl")]
    for split in ("matched", "mismatched"):
        hard = _hard_files(present, split)
        if len(hard) > 1 or (hard and split in by_split):  # Marks need their dev set.
            by_split[f"{split}_hard"] = hard
    return by_split


def check_labels(labels: Sequence[str], allowed: Sequence[str], error: Any) -> None:
    """Raises `error(row, message)` for the first label that is not allowed."""
    for row, label in enumerate(labels):
        if label not in (*allowed, _NO_AGREEMENT):
            message = f"the label {label[:40]!r} is unknown. Use {', '.join(allowed)}."
            if label.isdigit():
                message += " Numbers are refused, since sources order them differently."
            raise error(row, message)


def read_pairs(source: File, renames: Renames | None = None) -> Columns:
    """Reads a table of pairs, leaving out those on which the annotators did not agree."""
    table = read_table(source, ["premise", "hypothesis"], aliases=_ALIASES, renames=renames)
    ambiguous = {"label", "gold_label"} <= set(table.names) and "label" not in table.chosen
    if ambiguous and table.cells("label") != table.cells("gold_label"):
        raise UserError(
            f"{table.source}: label and gold_label differ. Choose, as with "
            "--columns=label=gold_label."
        )
    table.announce(*NAMES)
    split = {name: columns.texts(table.required(name)) for name in ("premise", "hypothesis")}
    split |= {name: columns.texts(table.texts(name)) for name in _KEPT if name in table.names}
    if "label" not in table.names:
        return split
    labels = [label.strip().lower() for label in table.required("label")]
    check_labels(labels, TWO_WAY if "heuristic" in split else LABELS, table.error)
    split["answer"] = columns.texts(labels)
    if (split["answer"] == _NO_AGREEMENT).all():
        raise UserError(f"{table.source} has no labelled pair. Is it the right file?")
    return columns.take(split, split["answer"] != _NO_AGREEMENT)


def _read_aligned(sources: Sequence[files.Source]) -> Columns:
    """Reads a hard set whose premises, hypotheses and labels each have a file, line by line."""
    split = {}
    for name, source in zip(("premise", "hypothesis", "answer"), sources, strict=True):
        lines = files.read_text(source).rstrip("\r\n").split("\n")
        split[name] = columns.texts(map(str.strip, lines))
    lengths = dict(zip(map(str, sources), map(len, split.values()), strict=True))
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{source} has {length:,}" for source, length in lengths.items())
        raise UserError(
            f"A hard set's files must have equally many lines: {counts}. Copy them again."
        )
    labels, place = split["answer"].tolist(), f"{sources[2]}, line"
    check_labels(labels, LABELS, lambda row, message: UserError(f"{place} {row + 1}: {message}"))
    return columns.take(split, split["answer"] != _NO_AGREEMENT)


def _read_marked(source: files.Source, dev: Columns) -> Columns:
    """Returns the rows of `dev` that a table marks as hard."""
    marks = read_table(source, ["hardness"]).required("hardness")
    hard = np.array([mark.strip().lower() in ("1", "1.0", "true", "hard") for mark in marks])
    if len(hard) != columns.length(dev) or not hard.any():
        raise UserError(
            f"{source} marks {hard.sum():,} of {len(hard):,} rows, and its dev set has "
            f"{columns.length(dev):,}. Give the whole dev set that it was made for."
        )
    return columns.take(dev, hard)


def read_splits(sources: Sources, renames: Renames) -> dict[str, Columns]:
    if "train" not in sources or len(sources) < 2:
        raise UserError(
            "NLI needs a training file, such as multinli_1.0_train.jsonl or train.tsv, and one to "
            "score, such as dev_matched.tsv. Give --source=DIR, or --train and --test."
        )
    splits: dict[str, Columns] = {}
    for name, split_files in sources.items():
        if not name.endswith("_hard"):
            split = read_pairs(split_files[0], renames)
        elif len(split_files) > 1:
            split = _read_aligned(split_files)
        else:
            split = _read_marked(split_files[0], splits[name.removesuffix("_hard")])
        # Ids are made from row numbers, since pairID is not unique. `row` counts across all splits.
        count = columns.length(split)
        ids = columns.texts(f"{name}-{number}" for number in range(1, count + 1))
        rows = sum(map(columns.length, splits.values())) + np.arange(count)
        splits[name] = split | {"question_id": ids, "group": split["premise"], "row": rows}
    renames.check_used()
    if "answer" not in splits["train"] or "heuristic" in splits["train"]:
        raise UserError(f"{sources['train'][0]} has no three-way labels. Try --columns=label=NAME.")
    return splits


@BENCHMARKS.register("nli")
class Mnli(Benchmark):
    task, roles = "nli", ("matched", "hans")
    asks = ("premise", "hypothesis")
    options: ClassVar = {"source", "train", "test", "glove", "columns"}
    columns = NAMES
    fields = "question_id pair_id premise hypothesis answer genre heuristic"
    recipe: ClassVar = {
        "backbone": "bert",
        "optimizer": "bert_adam",
        "learning_rate": 5e-5,
        "schedule": "warmup_linear",
        "clip_norm": 1.0,
        "epochs": 3,
        "batch_size": 32,
        "max_length": 128,
        "bias_model": "overlap",
        "collapse": "argmax",
    }
    published = Path(__file__).with_suffix(".csv")

    def downloads(self, request: Request) -> list[Remote]:
        return [] if request.source else _FILES

    def find(self, request: Request) -> Sources:
        sources = request.tables(1, train=request.train, matched=request.test)
        if request.source or request.download or len(sources) < 2:
            sources = find_files(request.folders(_FILES), known=sources)
        if request.glove:
            sources["glove"] = [word_vectors.locate(request.glove)]
        return sources

    def read(self, request: Request, sources: Sources) -> Dataset:
        tables = {role: paths for role, paths in sources.items() if role != "glove"}
        splits = read_splits(tables, request.renames)
        if "glove" not in sources:
            return Dataset(self.name, splits, {})
        texts: set[str] = set()
        for split in splits.values():
            texts.update(split["premise"], split["hypothesis"])
        words = {word for text in texts for word in re.findall(TOKEN, f"{text} {text.lower()}")}
        vectors = word_vectors.read_vectors(sources["glove"][0], words)
        return Dataset(self.name, splits, {}, word_vectors=vectors)

    def describe(self, dataset: Dataset) -> str:
        labels = [*LABELS, TWO_WAY[0]]
        rows = [["", "pairs", *labels]]
        for name, split in dataset.splits.items():
            counts = [np.sum(split.get("answer") == label) for label in labels]
            rows.append([name, f"{columns.length(split):,}", *(f"{count:,}" for count in counts)])
        return console.table(rows)
