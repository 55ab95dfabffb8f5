"""Test questions that training has seen: about the same picture, in the same or in like words."""

import collections
import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.data.pictures import same_pictures
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError, some
from lbsd_jax.scoring.wording import comparable, opening_words, plain_words

ALIKE = 0.3  # The share of their words that two questions have in common (Jaccard's index).
Pair = tuple[int | str, str]  # What is asked about, and what is asked.
_FEW = 20  # Pairs. Published benchmarks repeat about as many.
_LEAK = 0.01  # Of the test questions.
_SPACES_AND_STOPS = re.compile(r"[\s?.,]+")


def _plain(text: str) -> str:
    return _SPACES_AND_STOPS.sub("", text.casefold())


def _with_options(split: Columns) -> np.ndarray:
    if "options" not in split:
        return split["question"]
    options = (" ".join(["", *sorted(filter(None, row))]) for row in split["options"])
    return split["question"] + columns.texts(options)


def wordings(split: Columns) -> np.ndarray:
    """Returns each question with its options, without its case, spaces and stops."""
    return columns.mapped(_plain, _with_options(split))


def pairs_of(split: Columns, pictures: np.ndarray) -> np.ndarray:
    """Returns each question's picture and wording, which are equal only for a repeat."""
    return columns.texts(zip(pictures.tolist(), wordings(split), strict=True))


class Nearest(NamedTuple):
    """For each test question, the most similar training question about the same picture."""

    rows: Int[np.ndarray, " questions"]  # -1 where training lacks the picture.
    likeness: Float[np.ndarray, " questions"]
    is_repeat: Bool[np.ndarray, " questions"]

    def copied(self, train: Columns, column: str = "answer") -> np.ndarray:
        return np.where(self.rows >= 0, train[column][self.rows], "")


def nearest(train: Columns, test: Columns, pictures: list[np.ndarray]) -> Nearest:
    """Finds them by their words alone. `pictures` numbers the pictures of train and of test."""
    words_of = functools.lru_cache(4096)(lambda text: frozenset(plain_words(text)))
    known, asked = _with_options(train), _with_options(test)
    about: dict[int, dict[str, int]] = collections.defaultdict(dict)
    for row, (picture, wording) in enumerate(pairs_of(train, pictures[0])):
        about[picture].setdefault(wording, row)
    rows, likeness = np.full(len(asked), -1), np.zeros(len(asked))
    is_repeat = np.zeros(len(asked), bool)
    for row, (picture, wording) in enumerate(pairs_of(test, pictures[1])):
        if wording in about[picture]:
            rows[row], likeness[row], is_repeat[row] = about[picture][wording], 1, True
        elif others := [*about[picture].values()]:
            words, rivals = words_of(asked[row]), map(words_of, known[others])
            shares = [len(words & rival) / max(len(words | rival), 1) for rival in rivals]
            likeness[row] = max(shares)
            rows[row] = others[shares.index(likeness[row])]
    return Nearest(rows, likeness, is_repeat)


class Leak(NamedTuple):
    """What training gives away of a test, in questions."""

    questions: int
    repeated: int
    reworded: int  # Those that are `ALIKE`, and no repeats.
    copied_right: int  # Of the reworded ones.
    by_luck: float

    @property
    def copying_pays(self) -> bool:
        """Honest questions are often alike too, but their answers agree only by luck."""
        noise = 2 * max(self.by_luck, 1) ** 0.5
        return self.copied_right - self.by_luck > max(_LEAK * self.questions, noise)

    @property
    def is_real(self) -> bool:
        return self.copying_pays or self.repeated >= _LEAK * self.questions

    def __str__(self) -> str:
        if not (self.repeated or self.reworded):
            return "no test question resembles a training question about the same picture."
        sentence = (
            f"{self.repeated:,} of the {self.questions:,} test questions repeat a training "
            f"question about the same picture, and {self.reworded:,} more resemble one."
        )
        if not self.reworded:
            return sentence
        return (
            f"{sentence} Copying training's answer gets {self.copied_right:,} of these right, "
            f"where luck would get {self.by_luck:,.0f}."
        )


def leak(train: Columns, test: Columns, closest: Nearest) -> Leak:
    """Counts the repeats, and what copying from reworded questions gains.

    By luck, a copied answer is right as often as it is for the others that open alike.
    """
    rows = np.flatnonzero((closest.likeness >= ALIKE) & ~closest.is_repeat)
    copied = columns.mapped(comparable, closest.copied(train)[rows])
    truths = columns.mapped(comparable, test["answer"][rows])
    openings = columns.mapped(opening_words, test["question"][rows])
    sizes = collections.Counter(openings)
    openings = columns.mapped(lambda opening: opening if sizes[opening] > 1 else "", openings)
    sizes = collections.Counter(openings)  # Those that were alone are now together.
    counts = collections.Counter(zip(openings, truths, strict=True))
    by_luck = sum(
        (counts[opening, answer] - (answer == truth)) / max(sizes[opening] - 1, 1)
        for opening, answer, truth in zip(openings, copied, truths, strict=True)
    )
    repeated, right = int(closest.is_repeat.sum()), int(np.sum(copied == truths))
    return Leak(len(closest.rows), repeated, len(rows), right, float(by_luck))


def _subjects(dataset: Dataset, column: str) -> dict[str, np.ndarray]:
    """Returns what each question of each split is about: its picture's number, or its text."""
    if not dataset.store:
        return {n: columns.mapped(_plain, split[column]) for n, split in dataset.splits.items()}
    pictures = same_pictures(*dataset.splits.values(), store=dataset.store)
    return dict(zip(dataset.splits, pictures, strict=True))


def _are_copies(first: list[Pair], second: list[Pair]) -> bool:
    """Tells whether most rows of each table, and more than one, are rows of the other."""
    shared = (collections.Counter(first) & collections.Counter(second)).total()
    return shared > max(len(first) / 2, len(second) / 2, 1)


def _is_given_away(pairs: list[Pair], split: Columns, memory: Mapping[Pair, str | None]) -> bool:
    """Tells whether a model could answer most of a split by remembering its training."""
    rows = [row for row, pair in enumerate(pairs) if memory.get(pair) is not None]
    if "answer" in split:
        rows = [row for row in rows if memory[pairs[row]] == split["answer"][row]]
    return 2 * len(rows) > len(pairs) and len({pairs[row] for row in rows}) > _FEW


def check(
    dataset: Dataset, asks: tuple[str, str], origins: Mapping[str, object], warns: bool = True
) -> None:
    """Refuses a split that repeats training. Warns if a part of it does, or rewords training.

    `asks` names what is asked about and what is asked, and `origins` has the splits' files.
    """
    subjects, pairs = _subjects(dataset, asks[0]), {}
    for name, split in dataset.splits.items():
        texts = columns.mapped(_plain, split[asks[1]])
        pairs[name] = list(zip(subjects[name].tolist(), texts, strict=True))
    labels = {name: f"{name} ({origins[name]})" if name in origins else name for name in pairs}
    train = pairs.pop("train")
    memory: dict[Pair, str | None] = {}  # Training's answer, or None where it gives several.
    for pair, answer in zip(train, dataset.splits["train"]["answer"].tolist(), strict=True):
        memory[pair] = answer if memory.get(pair, answer) == answer else None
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
        if warns:
            console.warn(f"{repeats} A model may answer them from memory.")
    answered = [name for name in pairs if "answer" in dataset.splits[name]]
    for name in answered if warns and dataset.store else ():
        both = dataset.splits["train"], dataset.splits[name]
        leaked = leak(*both, nearest(*both, [subjects["train"], subjects[name]]))
        if leaked.copying_pays:
            remedy = "`lbsd inspect` lists the questions that resemble none."
            console.warn(f"{labels[name]} leaks by rewording: {leaked} {remedy}")
