"""MNLI in its original, GLUE and plain-table layouts, its hard sets, and HANS."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files
from lbsd_jax.io.headers import Renames
from lbsd_jax.io.tables import File, read_table

LABELS = ("contradiction", "entailment", "neutral")
TWO_WAY = ("non-entailment", "entailment")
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
_NO_AGREEMENT = "-"  # The label of a pair on which the annotators did not agree.

Sources = list[files.Source]


def _hard_files(present: Sources, split: str) -> Sources:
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


def find(folders: Sequence[Any], known: Mapping[str, Sources] = {}) -> dict[str, Sources]:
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


def read(sources: Mapping[str, Sequence[files.Source]], renames: Renames) -> dict[str, Columns]:
    """Reads the splits that `find` returned."""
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


def summary(dataset: Dataset) -> list[list[str]]:
    """Returns a table of each split's number of pairs, in all and by label."""
    labels = [*LABELS, TWO_WAY[0]]
    rows = [["", "pairs", *labels]]
    for name, split in dataset.splits.items():
        counts = [np.sum(split.get("answer") == label) for label in labels]
        rows.append([name, f"{columns.length(split):,}", *(f"{count:,}" for count in counts)])
    return rows
