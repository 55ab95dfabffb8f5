"""Whether two splits' answer priors measurably differ, so that one may be called OOD."""

import numpy as np
from jaxtyping import Int

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.tasks.vqa.wording import fold_answer

_SAMPLE, _PERMUTATIONS = 5000, 199
_LEVEL = 0.01
_LEAST = 0.05  # As if one answer had handed five points of its share to another, in every type.
Codes = Int[np.ndarray, " questions"]


def _distance(types: Codes, cells: Codes, second: np.ndarray) -> float:
    """Estimates half the squared distance between two sides' priors, without bias."""
    type_of = np.zeros(cells.max() + 1, int)
    type_of[cells] = types
    a, b = (np.bincount(cells, side) for side in (~second, second))
    m, n, aa, bb, ab = (np.bincount(type_of, x) for x in (a, b, a * (a - 1), b * (b - 1), a * b))
    m, n, aa, bb, ab = (x[(m > 1) & (n > 1)] for x in (m, n, aa, bb, ab))
    squared = aa / (m * (m - 1)) + bb / (n * (n - 1)) - 2 * ab / (m * n)
    return float(np.average(squared, weights=m * n / (m + n))) / 2 if len(m) else 0.0


def priors_differ(first: Columns, second: Columns) -> bool:
    """A permutation test within question types, of a difference that is large enough to matter."""
    random = np.random.default_rng(0)
    sides = [
        columns.take(s, random.permutation(len(s["answer"]))[:_SAMPLE]) for s in (first, second)
    ]
    types, answers = (
        np.concatenate([s[key] for s in sides]) for key in ("question_type", "answer")
    )
    types, answers = (
        columns.factorize(x)[0] for x in (types, columns.mapped(fold_answer, answers))
    )
    order = np.argsort(types, kind="stable")
    types, later = types[order], order >= len(sides[0]["answer"])
    cells = np.unique(types * (answers.max() + 1.0) + answers[order], return_inverse=True)[1]
    if (seen := _distance(types, cells, later)) < _LEAST**2:
        return False
    shuffles = (np.argsort(types + random.random(len(types))) for _ in range(_PERMUTATIONS))
    as_far = sum(_distance(types, cells, later[shuffle]) >= seen for shuffle in shuffles)
    return (1 + as_far) / (1 + _PERMUTATIONS) <= _LEVEL
