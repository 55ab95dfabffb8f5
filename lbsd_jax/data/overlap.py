"""Finds test questions that training has seen, whatever their ids and their order."""

import collections
import re
from collections.abc import Mapping

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError, some

Pair = tuple[int | str, str]  # What is asked about, and what is asked.
_FEW = 20  # Pairs. Published benchmarks repeat about as many.
_SPACES_AND_STOPS = re.compile(r"[\s?.,]+")


def _plain(text: str) -> str:
    return _SPACES_AND_STOPS.sub("", text.casefold())


def _pairs(dataset: Dataset, split: Columns, asks: tuple[str, str]) -> list[Pair]:
    """Returns each question's pair. An image is its row in the store, however it is spelt."""
    if dataset.store:
        subjects = dataset.store.find(split["image_id"])
    else:
        subjects = columns.mapped(_plain, split[asks[0]])
    return list(zip(subjects.tolist(), columns.mapped(_plain, split[asks[1]]), strict=True))


def _are_copies(first: list[Pair], second: list[Pair]) -> bool:
    """Tells whether most rows of each table, and more than one, are rows of the other."""
    shared = (collections.Counter(first) & collections.Counter(second)).total()
    return shared > max(len(first) / 2, len(second) / 2, 1)


def _memory(pairs: list[Pair], train: Columns) -> dict[Pair, str | None]:
    """Returns training's answer to each pair, or None where it gives several."""
    memory: dict[Pair, str | None] = {}
    for pair, answer in zip(pairs, train["answer"].tolist(), strict=True):
        if memory.setdefault(pair, answer) != answer:
            memory[pair] = None
    return memory


def _is_given_away(pairs: list[Pair], split: Columns, memory: Mapping[Pair, str | None]) -> bool:
    """Tells whether a model could answer most of a split by remembering its training."""
    rows = [row for row, pair in enumerate(pairs) if memory.get(pair) is not None]
    if "answer" in split:
        rows = [row for row in rows if memory[pairs[row]] == split["answer"][row]]
    return 2 * len(rows) > len(pairs) and len({pairs[row] for row in rows}) > _FEW


def check(dataset: Dataset, asks: tuple[str, str], origins: Mapping[str, object]) -> None:
    """Refuses a split that repeats training, and names the repeats if they are only a part of it.

    Args:
        dataset: The splits.
        asks: The task's names for what is asked about and for what is asked.
        origins: The file of each split that has one.
    """
    pairs = {name: _pairs(dataset, split, asks) for name, split in dataset.splits.items()}
    labels = {name: f"{name} ({origins[name]})" if name in origins else name for name in pairs}
    train = pairs.pop("train")
    memory = _memory(train, dataset.splits["train"])
    for name, asked in pairs.items():
        if "val" in pairs and name != "val" and _are_copies(pairs["val"], asked):
            raise UserError(
                f"{labels['val']} and {labels[name]} hold the same questions, so the epoch would "
                "be chosen on the test. Leave out --val, or give it questions of its own."
            )
        rows = [row for row, pair in enumerate(asked) if pair in memory]
        if not rows:
            continue
        ids = dataset.splits[name]["question_id"][rows].tolist()
        repeats = (
            f"{len(rows):,} of the {len(asked):,} questions of {labels[name]} have the same "
            f"{asks[0]} and {asks[1]} as one of {labels['train']} (ids {some(ids, _FEW)})."
        )
        if _are_copies(train, asked) or _is_given_away(asked, dataset.splits[name], memory):
            remedy = "Give a file of questions that training does not have."
            if dataset.store:
                remedy += " `lbsd split` makes two such files from one table."
            raise UserError(f"{repeats} Its score would only measure memory. {remedy}")
        console.warn(f"{repeats} A model may answer them from memory.")
