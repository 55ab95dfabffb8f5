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
URLS = [
    "https://cims.nyu.edu/~sbowman/multinli/multinli_1.0.zip",
    "https://raw.githubusercontent.com/tommccoy1/hans/master/heuristics_evaluation_set.txt",
]
_ALIASES = {"premise": ("sentence1",), "hypothesis": ("sentence2",), "label": ("gold_label",)}
_KEPT = ("pair_id", "genre", "heuristic", "subcase", "template")
NAMES = (*_ALIASES, *_KEPT)
_TABLE = r"\.(jsonl|json|txt|tsv|csv|xlsx|parquet)"
_NAMES = {
    "train": rf"(multinli_[\d.]+_|mnli_)?train(_\w+)?{_TABLE}",
    "matched": rf"(multinli_[\d.]+_|mnli_)?(dev|validation)(_matched)?{_TABLE}",
    "mismatched": rf"(multinli_[\d.]+_|mnli_)?(dev|validation)_mismatched{_TABLE}",
    "hans": rf"heuristics_evaluation_set{_TABLE}",
}
_HARD_FILES = ("s1.test", "s2.test", "labels.test")


def _place(source: files.Source) -> PurePosixPath:
    return PurePosixPath(source.path.as_posix(), source.member or "")


def _hard_files(present: Sequence[files.Source], split: str) -> list[files.Source]:
    """Finds a hard set as three line-aligned files, or else as marks on its dev set's rows."""

    def belongs(name: str) -> bool:
        return ("mismatched" in name.lower()) == (split == "mismatched")

    own = {s.name: s for s in present if s.name in _HARD_FILES and belongs(_place(s).parent.name)}
    if len(own) == len(_HARD_FILES):
        return [own[name] for name in _HARD_FILES]
    return [s for s in present if s.name.endswith("hardness.csv") and belongs(s.name)][:1]


def find(
    folders: Sequence[Any], known: Mapping[str, list[files.Source]] | None = None
) -> dict[str, list[files.Source]]:
    """Finds each split by its file's name, unless it is `known`."""
    present, found = [source for folder in folders for source in files.walk(folder)], {}
    for split, pattern in _NAMES.items():
        named = (known or {}).get(split) or [s for s in present if re.fullmatch(pattern, s.name)]
        if len({source.name.rpartition(".")[0] for source in named}) > 1:
            raise UserError(
                f"Several files could be {split}: {some(named)}. Give a folder with one."
            )
        if named:  # The original release has each file twice, and JSON has no quoting to guess.
            found[split] = [min(named, key=lambda source: source.suffix != ".jsonl")]
    for split in ("matched", "mismatched"):
        if (hard := _hard_files(present, split)) and (len(hard) > 1 or split in found):
            found[f"{split}_hard"] = hard
    return found


def check_labels(labels: Sequence[str], allowed: Sequence[str], error: Any) -> None:
    for index, label in enumerate(labels):
        if label not in (*allowed, "-"):
            numbers = (
                " Numbers are refused, since sources order them differently." * label.isdigit()
            )
            raise error(
                index, f"the label {label[:40]!r} is unknown. Use {', '.join(allowed)}.{numbers}"
            )


def read_pairs(source: File, renames: Renames | None = None) -> Columns:
    """Reads a table of pairs, leaving out those on which the annotators did not agree."""
    table = read_table(source, ["premise", "hypothesis"], aliases=_ALIASES, renames=renames)
    if (
        {"label", "gold_label"} <= set(table.names)
        and "label" not in table.chosen
        and table.cells("label") != table.cells("gold_label")
    ):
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
    if (split["answer"] == "-").all():
        raise UserError(f"{table.source} has no labelled pair. Is it the right file?")
    return columns.take(split, split["answer"] != "-")


def _read_aligned(sources: Sequence[files.Source]) -> Columns:
    lines = [
        [line.strip() for line in files.read_text(s).rstrip("\r\n").split("\n")] for s in sources
    ]
    if len(set(map(len, lines))) > 1:
        counts = ", ".join(f"{s} has {len(own):,}" for s, own in zip(sources, lines, strict=True))
        raise UserError(
            f"A hard set's files must have equally many lines: {counts}. Copy them again."
        )
    check_labels(lines[2], LABELS, lambda i, text: UserError(f"{sources[2]}, line {i + 1}: {text}"))
    split = dict(zip(("premise", "hypothesis", "answer"), map(columns.texts, lines), strict=True))
    return columns.take(split, split["answer"] != "-")


def _read_marked(source: files.Source, dev: Columns) -> Columns:
    marks = read_table(source, ["hardness"]).required("hardness")
    hard = np.array([mark.strip().lower() in ("1", "1.0", "true", "hard") for mark in marks])
    if len(hard) != columns.length(dev) or not hard.any():
        raise UserError(
            f"{source} marks {hard.sum():,} of {len(hard):,} rows, and its dev set has "
            f"{columns.length(dev):,}. Give the whole dev set that it was made for."
        )
    return columns.take(dev, hard)


def read(sources: Mapping[str, Sequence[files.Source]], renames: Renames) -> dict[str, Columns]:
    if "train" not in sources or len(sources) < 2:
        raise UserError(
            "NLI needs a training file, such as multinli_1.0_train.jsonl or train.tsv, and one to "
            "score, such as dev_matched.tsv. Give --source=DIR, or --train and --test."
        )
    splits: dict[str, Columns] = {}
    for name, found in sources.items():
        if not name.endswith("_hard"):
            split = read_pairs(found[0], renames)
        else:
            dev = name.removesuffix("_hard")
            split = _read_aligned(found) if len(found) > 1 else _read_marked(found[0], splits[dev])
        # By row, since pairID is not unique. `row` counts through all splits.
        count, before = columns.length(split), sum(map(columns.length, splits.values()))
        ids = columns.texts(f"{name}-{number}" for number in range(1, count + 1))
        splits[name] = split | {
            "question_id": ids,
            "group": split["premise"],
            "row": before + np.arange(count),
        }
    renames.check_used()
    if "answer" not in splits["train"] or "heuristic" in splits["train"]:
        raise UserError(f"{sources['train'][0]} has no three-way labels. Try --columns=label=NAME.")
    return splits


def summary(dataset: Dataset) -> list[list[str]]:
    names = [*LABELS, TWO_WAY[0]]
    return [["", "pairs", *names]] + [
        [
            name,
            f"{columns.length(split):,}",
            *(f"{np.sum(split.get('answer') == n):,}" for n in names),
        ]
        for name, split in dataset.splits.items()
    ]
