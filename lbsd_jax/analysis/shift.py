"""Whether two splits' answer priors measurably differ, so that one may be called OOD."""

import numpy as np
from jaxtyping import Int

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.scoring.wording import fold_answer

_SAMPLE, _PERMUTATIONS = 5000, 199
_LEVEL = 0.01
_LEAST = 0.05
Codes = Int[np.ndarray, " questions"]


def _distance(types: Codes, cells: Codes, is_second: np.ndarray) -> float:
    """Estimates half the squared distance between two splits' priors, without bias.

    A cell is a question type with an answer. The splits have a and b questions in each cell, and
    m and n of each type.
    """
    type_of = np.zeros(cells.max() + 1, int)
    type_of[cells] = types
    a, b = np.bincount(cells, ~is_second), np.bincount(cells, is_second)
    sums = np.array([np.bincount(type_of, x) for x in (a, b, a * (a - 1), b * (b - 1), a * b)])
    m, n, aa, bb, ab = sums[:, (sums[0] > 1) & (sums[1] > 1)]
    squared = aa / (m * (m - 1)) + bb / (n * (n - 1)) - 2 * ab / (m * n)
    return float(np.average(squared, weights=m * n / (m + n))) / 2 if len(m) else 0.0


def prior_shift(first: Columns, second: Columns) -> float:
    """Returns how far two splits' priors differ, or 0 unless that is clear and matters.

    A shift of 20 is as if one answer had handed 20 points of its share to another, in every type.
    The test permutes the questions within types.
    """
    random = np.random.default_rng(0)
    first = columns.take(first, random.permutation(len(first["answer"]))[:_SAMPLE])
    second = columns.take(second, random.permutation(len(second["answer"]))[:_SAMPLE])
    types = columns.factorize(np.append(first["question_type"], second["question_type"]))[0]
    answers = columns.mapped(fold_answer, np.append(first["answer"], second["answer"]))
    answers = columns.factorize(answers)[0]
    order = np.argsort(types, kind="stable")
    types, is_second = types[order], order >= len(first["answer"])
    cells = np.unique(types * (answers.max() + 1.0) + answers[order], return_inverse=True)[1]
    distance = _distance(types, cells, is_second)
    if distance < _LEAST**2:
        return 0.0
    shuffles = (np.argsort(types + random.random(len(types))) for _ in range(_PERMUTATIONS))
    as_far = sum(_distance(types, cells, is_second[shuffle]) >= distance for shuffle in shuffles)
    return 100 * distance**0.5 if (1 + as_far) / (1 + _PERMUTATIONS) <= _LEVEL else 0.0


def priors_differ(first: Columns, second: Columns) -> bool:
    return prior_shift(first, second) > 0
