"""Is a lead on yes/no questions better discrimination, or only a moved threshold?

Both models are measured within each question type, since a threshold can move one way for "is
there" and the other way for "are they". A measure comes with each question's influence on it, from
which its error follows.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtri

from lbsd_jax import columns
from lbsd_jax.analysis import statistics
from lbsd_jax.analysis.models import Model
from lbsd_jax.analysis.statistics import Gain
from lbsd_jax.analysis.verdicts import MATTERS
from lbsd_jax.scoring.outcomes import Share

_FEWEST = 10  # Questions with each answer, for a question type to be measured on its own.
_SMALLEST = 20  # The least `YesNoStrata.size` at which the errors below can be trusted.
IsYes = Bool[np.ndarray, " questions"]
Strata = Int[np.ndarray, " questions"]
PerQuestion = Float[np.ndarray, " questions"]
PerCell = Float[np.ndarray, "strata 2"]  # For the questions whose answer is no, and yes.


class YesNoGain(NamedTuple):
    """What lies behind the lead of whichever model is `ahead` on the yes/no questions."""

    kind: Literal["real", "shift", "none", "unknown"]
    ahead: str
    accuracy: Gain
    d_prime: Gain | None = None
    toward_yes: Gain | None = None  # How far its criterion lies below the other model's.
    toward_commoner: Gain | None = None  # The same, toward each type's commoner true answer.
    auc: Gain | None = None  # In points, if both models gave probabilities.

    @property
    def has_moved(self) -> bool:
        """Whether the threshold clearly differs."""
        return any(_is_clear(move, 4) for move in (self.toward_yes, self.toward_commoner))


def _is_clear(gain: Gain | None, parts: int) -> bool:
    """Half of the error rate goes to a real gain, and a quarter to each way of shifting."""
    return gain is not None and gain.p is not None and gain.p < statistics.LEVEL / parts


class Measure(NamedTuple):
    value: float
    influence: PerQuestion


def _pooled(types: Strata, is_yes: IsYes, more_yes: PerQuestion) -> Strata:
    """Pools the types that are too small for rates of their own.

    A pool's types have the same commoner answer, and their other questions moved the same way.
    """
    yes, no = np.bincount(types, is_yes)[types], np.bincount(types, ~is_yes)[types]
    side = np.where(yes + no < _FEWEST, 0, np.sign(yes - no))
    moved = np.sign(np.bincount(types, more_yes)[types] - more_yes)
    strata = np.where(np.minimum(yes, no) >= _FEWEST, types, 3 * side + moved - 5)
    return np.unique(strata, return_inverse=True)[1]


class YesNoStrata:
    """Yes/no questions in strata, each of which weighs as in Mantel and Haenszel's test."""

    def __init__(self, strata: Strata, is_yes: IsYes) -> None:
        self._is_yes, self._strata = is_yes, strata
        self._cells = self._strata, is_yes.astype(int)
        self._counts = self._sums(np.ones(len(is_yes)))
        weights = self._counts.prod(axis=1) / self._counts.sum(axis=1)
        self.size = weights.sum()  # A quarter of the questions, if half are answered yes.
        self._weights = weights[:, None] / max(self.size, 1e-9)
        self.yes: PerCell = np.tile([0.0, 1.0], (len(weights), 1))
        self.commoner: PerCell = np.eye(2)[self._counts.argmax(axis=1)]

    def _sums(self, values: PerQuestion) -> PerCell:
        sums = np.zeros((self._strata.max() + 1, 2))
        np.add.at(sums, self._cells, values)
        return sums

    def _measure(self, values: PerQuestion, terms: PerCell, slopes: PerCell) -> Measure:
        """Adds up the cells' `terms`, which move by `slopes` with the cells' mean `values`."""
        counts = np.maximum(self._counts, 1)
        deviations = values - (self._sums(values) / counts)[self._cells]
        influence = deviations * (self._weights * slopes / counts)[self._cells]
        return Measure(float(np.sum(self._weights * terms)), influence)

    def _rates(self, right: PerQuestion) -> PerCell:
        return (self._sums(right) + 0.5) / (self._counts + 1)  # The half keeps z finite.

    def _z_sum(self, right: PerQuestion, factors: PerCell | float) -> Measure:
        z = ndtri(self._rates(right))
        return self._measure(right, factors * z, factors * np.sqrt(2 * np.pi) * np.exp(z**2 / 2))

    def rate(self, right: PerQuestion, side: PerCell) -> Measure:
        """Returns how often it is right where the truth is on this side."""
        return self._measure(right, side * self._rates(right), side)

    def d_prime(self, right: PerQuestion) -> Measure:
        """Returns z(hit rate) - z(false alarm rate)."""
        return self._z_sum(right, 1.0)

    def bias(self, right: PerQuestion, side: PerCell) -> Measure:
        """Returns minus the criterion, (z(hit rate) + z(false alarm rate)) / 2, toward a side."""
        return self._z_sum(right, side - 0.5)

    def auc(self, p_yes: PerQuestion) -> Measure:
        """Returns the area under the ROC curve, in percent, by DeLong's placements."""
        placements = np.zeros(len(p_yes))  # The share of the other answer's questions outranked.
        for stratum in np.flatnonzero(self._counts.min(axis=1)):
            for truth, sign in ((True, 1), (False, -1)):
                rows = (self._strata == stratum) & (self._is_yes == truth)
                others = np.sort(sign * p_yes[(self._strata == stratum) & ~rows])
                below = np.searchsorted(others, sign * p_yes[rows], "left")
                up_to = np.searchsorted(others, sign * p_yes[rows], "right")
                placements[rows] = 100 * (below + up_to) / (2 * len(others))
        means = self._sums(placements) / np.maximum(self._counts, 1)
        return self._measure(placements, means / 2, np.ones_like(means))


def _areas(model: Model, split: str, rows: np.ndarray, strata: YesNoStrata) -> list[Measure]:
    """Returns each seed's area under the ROC curve, if all gave nearly all their probabilities."""
    areas = []
    for outcomes, answers in zip(model.outcomes(split), model.answers(split), strict=True):
        p_yes = outcomes.signals.get(f"p_yes/{model.name}")
        if p_yes is None or np.isnan(p_yes[rows]).mean() > 0.1:
            return []
        areas.append(strata.auc(np.where(np.isnan(p_yes), answers == "yes", p_yes)[rows]))
    return areas


def _lead(ahead: list[Measure], behind: list[Measure], clusters: np.ndarray) -> Gain:
    """Tests the difference of two means over seeds. Several seeds widen it by their spread."""
    values = [np.array([seed.value for seed in side]) for side in (ahead, behind)]
    first, second = (np.mean([seed.influence for seed in side], axis=0) for side in (ahead, behind))
    of_seeds = statistics.over_seeds(*values)
    gain = statistics.by_influence(of_seeds.value, first - second, clusters)
    return statistics.with_questions(of_seeds, [gain.margin]) if of_seeds.margin else gain


def yes_no_gain(model: Model, rival: Model, split: str) -> YesNoGain | None:
    """Explains the difference on the yes/no questions that both answered, if there are any."""
    truths, asked = model.first(split).truths, model.first(split).questions
    rows = ((truths == "yes") | (truths == "no")) & model.answered(split) & rival.answered(split)
    if not rows.any() or "question_type" not in asked:
        return None
    right = {side: (side.answers(split) == truths)[:, rows].mean(0) for side in (model, rival)}
    ahead, behind = sorted(right, key=lambda side: -right[side].mean())
    first, second = right[ahead], right[behind]
    clusters = np.unique(model.clusters(split)[rows], return_inverse=True)[1]
    accuracy = statistics.difference(Share(first), Share(second), clusters)
    types, is_yes = columns.factorize(asked["question_type"][rows])[0], truths[rows] == "yes"
    more_yes = np.where(is_yes, first - second, second - first)
    questions = YesNoStrata(_pooled(types, is_yes, more_yes), is_yes)
    if (first == second).all():
        return YesNoGain("none", ahead.label, accuracy)
    if questions.size < _SMALLEST:
        return YesNoGain("unknown", ahead.label, accuracy)

    def lead(measure: Callable[..., Measure], *side: PerCell) -> Gain:
        return _lead([measure(first, *side)], [measure(second, *side)], clusters)

    d_prime, sides = lead(questions.d_prime), [questions.yes, questions.commoner]
    moves = [lead(questions.bias, side) for side in sides]
    gain = YesNoGain("unknown", ahead.label, accuracy, d_prime, *moves)
    by_type = YesNoStrata(types, is_yes)  # Areas need no pooling, unless little else is left.
    ranked = by_type if by_type.size > questions.size / 4 else questions
    areas = [_areas(side, split, rows, ranked) for side in (ahead, behind)]
    if all(areas):
        auc = _lead(areas[0], areas[1], clusters)
        gain = gain._replace(auc=auc)
        is_higher = is_real = auc.value > 0 and _is_clear(auc, 2)
    else:
        # A threshold alone can raise d-prime, if the two answers' scores spread unequally.
        sides += [1 - side for side in sides]
        rates = [lead(questions.rate, side) for side in sides]
        is_higher = d_prime.value > 0 and _is_clear(d_prime, 2)
        is_real = is_higher and all(rate.sign >= 0 for rate in rates)
    if is_real:
        return gain._replace(kind="real")
    if gain.has_moved and not is_higher:
        return gain._replace(kind="shift")
    high = accuracy.interval.high
    if not (gain.has_moved or accuracy.sign) and high is not None and high < MATTERS:
        return gain._replace(kind="none")
    return gain
