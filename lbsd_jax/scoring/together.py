"""Rows that belong together, and count as right only if all of them are."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from lbsd_jax import columns
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.scoring.outcomes import Grades, Share

Groups = Int[np.ndarray, " questions"]  # Numbered from 0, without a gap.
_ROTATION = 1_000_000  # MMBench adds this to a question's index for each turn of its options.


class Together(NamedTuple):
    description: str  # What one group is, as in "a question's rotations".
    groups: Callable[[Columns], Groups]


def same(*names: str) -> Together:
    """Groups the rows that agree in all of these columns."""

    def groups(split: Columns) -> Groups:
        cells = [columns.values_of(split, name, "The annotations", "--benchmark") for name in names]
        return columns.factorize(columns.texts(map("\0".join, zip(*cells, strict=True))))[0]

    return Together(f"the rows of one {', '.join(names)}", groups)


def _rotations(split: Columns) -> Groups:
    if EXTRA + "g_index" in split:
        return columns.factorize(split[EXTRA + "g_index"])[0]
    ids = split["question_id"].tolist()
    firsts = (str(int(key) % _ROTATION) if key.isdecimal() else key for key in ids)
    return columns.factorize(columns.texts(firsts))[0]


def _pairs(split: Columns) -> Groups:
    ids = split["question_id"]
    if all(map(str.isdecimal, ids)):
        numbers = columns.mapped(int, ids, np.int64)
        first = 0 if numbers.min() == 0 else 1
        return np.unique((numbers - first) // 2, return_inverse=True)[1]
    return np.arange(len(ids)) // 2


ROTATIONS = Together("a question's rotations", _rotations)
PAIRS = Together("the two questions of a pair", _pairs)


def connected(groupings: Sequence[Groups]) -> Groups:
    """Joins the rows that any of these groupings has in one group."""
    lowest = np.arange(len(groupings[0]))
    while True:
        before = lowest
        for groups in groupings:
            of_group = np.full(groups.max() + 1, len(groups))
            np.minimum.at(of_group, groups, lowest)
            lowest = of_group[groups]
        if (lowest == before).all():
            return columns.factorize(lowest)[0]


def units_of(split: Columns) -> np.ndarray:
    """Numbers the rows that a sample or a subset must take whole or not at all."""
    return split.get("unit", np.arange(columns.length(split)))


def widened(marked: Bool[np.ndarray, " questions"], split: Columns) -> np.ndarray:
    """Also marks the rows that are scored together with a marked one."""
    return np.isin(units_of(split), units_of(split)[marked])


def all_right(scores: Float[np.ndarray, "... questions"], groups: Groups) -> np.ndarray:
    """Returns the product of each group's scores, which is 1 only if every one of them is."""
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    return np.multiply.reduceat(scores[..., order], starts, axis=-1).astype(scores.dtype)


def share_of_groups(scores: Float[np.ndarray, "... questions"], groups: Groups) -> Share:
    return Share(all_right(scores, groups)[..., groups], 1 / np.bincount(groups)[groups])


def one_row_each(groups: Groups) -> Int[np.ndarray, " groups"]:
    """Chooses a row to stand for each group. The first would always have one rotation's letters."""
    sizes = np.bincount(groups)
    turns = np.arange(len(sizes)) % sizes
    return np.argsort(groups, kind="stable")[np.cumsum(sizes) - sizes + turns]


def questions_of_groups(questions: Columns, groups: Groups) -> Columns:
    """Returns a question for each group, with the number of its `rows`."""
    return columns.take(questions, one_row_each(groups)) | {"rows": np.bincount(groups)}


def grades_of_groups(grades: Grades, groups: Groups) -> Grades:
    """Returns each group's grades, and as `single` the mean score of its rows."""
    single = np.bincount(groups, grades["score"]) / np.bincount(groups)
    return {name: all_right(values, groups) for name, values in grades.items()} | {"single": single}
