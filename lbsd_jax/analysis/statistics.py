"""What can be said from a few seeds and one test set.

Questions about one image are alike, so variances are taken by leaving out one cluster at a time
(the jackknife, CR3), with the degrees of freedom of Bell and McCaffrey (2002). A difference gets a
t interval. A score gets the binomial interval at its effective sample size (Korn and Graubard,
1998). It is never narrower than Wilson's interval allows for clusters that all agree.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import scipy  # It loads its parts when they are first used.
from jaxtyping import Float, Int

from lbsd_jax.scoring.outcomes import Share

LEVEL = 0.05
_Z = NormalDist().inv_cdf(1 - LEVEL / 2)
_NO_VARIANCE = 1e-24
Clusters = Int[np.ndarray, " questions"]  # Each question's image or group, numbered from 0.


class Interval(NamedTuple):
    """A figure in percent, with its 95% interval. One cluster alone gives no bounds."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def margin(self) -> float | None:
        """The distance to the farther bound."""
        if self.low is None or self.high is None:
            return None
        return max(self.value - self.low, self.high - self.value)


class Gain(NamedTuple):
    """A difference in points, with half its 95% interval and its p, if it could be tested."""

    value: float
    margin: float | None = None
    p: float | None = None

    @property
    def interval(self) -> Interval:
        if self.margin is None:
            return Interval(self.value)
        limit = max(100.0, abs(self.value))  # A difference of two differences may pass 100.
        low, high = self.value - self.margin, self.value + self.margin
        return Interval(self.value, max(low, -limit), min(high, limit))

    @property
    def sign(self) -> int:
        """1 or -1 for a clear difference, and otherwise 0."""
        if self.p is None or self.p >= LEVEL:
            return 0
        return int(np.sign(self.value))


class _Spread(NamedTuple):
    variance: float
    freedom: float


class _ByCluster:
    """A share, summed over each cluster."""

    def __init__(self, share: Share, clusters: Clusters) -> None:
        values, weights = np.broadcast_arrays(np.atleast_2d(share.values), share.weights)
        masses = np.array([np.bincount(clusters, row) for row in weights])
        totals = np.maximum(masses.sum(axis=1, keepdims=True), 1e-12)
        self.parts = np.array([np.bincount(clusters, row) for row in values * weights]) / totals
        self.means = share.by_seed / 100
        self._influence = self.parts - self.means[:, None] * masses / totals
        self._leverage = np.mean(masses / totals, axis=0)
        self.count = int(np.count_nonzero(self._leverage))
        self.questions = int(np.count_nonzero(weights.any(axis=0)))

    @property
    def pulls(self) -> Float[np.ndarray, "seeds clusters"]:
        """How far the mean moves without each cluster, so scaled that the squares add up."""
        return self._influence / (1 - self._leverage) * np.sqrt(1 - 1 / self.count)

    @property
    def freedom(self) -> float:
        """One less than the number of clusters if they are equal, and fewer if they are not."""
        terms = self._leverage**2 / (1 - self._leverage)
        return float(1 / (np.sum(self._leverage**2) + terms.sum() ** 2 - np.sum(terms**2)))


def _quantile(freedom: float) -> float:
    return scipy.special.stdtrit(freedom, 1 - LEVEL / 2)


def _of_seeds(means: np.ndarray) -> _Spread:
    return _Spread(means.var(ddof=1) / len(means), len(means) - 1)


def _combined(parts: Sequence[_Spread]) -> _Spread:
    """Adds independent variances, with Satterthwaite's degrees of freedom."""
    variances, freedoms = np.array(parts).T
    if variances.sum() < _NO_VARIANCE:
        return _Spread(0.0, freedoms.max())
    return _Spread(variances.sum(), variances.sum() ** 2 / np.sum(variances**2 / freedoms))


def _spread(sides: Sequence[tuple[np.ndarray, np.ndarray]], freedom: float) -> _Spread:
    """Returns the spread over seeds and clusters of a sum of sides, each its means and pulls."""
    of_clusters = np.sum(sum(pulls.mean(axis=0) for _, pulls in sides) ** 2)
    parts = []
    for means, pulls in sides:
        if len(means) > 1:
            # Seeds differ by their luck on each cluster, if by nothing else. So a few that came
            # out far more alike than that did so by chance, and new ones will not.
            luck, seeds = pulls.var(axis=0, ddof=1).sum() / len(means), _of_seeds(means)
            parts.append(seeds._replace(variance=max(seeds.variance, luck / 4)))
            of_clusters -= luck  # It is in both parts, and counts once.
    return _combined([*parts, _Spread(max(of_clusters, 0), freedom)])


def _unseen(count: int) -> float:
    """Returns how common a kind of case may be, although `count` draws did not show it."""
    return _Z**2 / (count + _Z**2)


def _lower_bound(mean: float, spread: _Spread, clusters: int) -> float:
    low = mean * (1 - _unseen(clusters))  # Even if all clusters agree, the next may not.
    if spread.variance < _NO_VARIANCE or not 0 < mean < 1:
        return low
    size = mean * (1 - mean) / spread.variance * (_Z / _quantile(spread.freedom)) ** 2
    return float(min(low, scipy.special.betaincinv(mean * size, (1 - mean) * size + 1, LEVEL / 2)))


def _t_test(gain: float, error: float, freedom: float) -> Gain:
    p = 2 * scipy.special.stdtr(freedom, -abs(gain) / error)
    return Gain(gain, float(_quantile(freedom) * error), float(p))


def interval(share: Share, clusters: Clusters) -> Interval:
    """Returns a share with bounds that cover new questions, and new seeds if it has several."""
    summed, percent = _ByCluster(share, clusters), share.percent
    if summed.count < 2:
        return Interval(percent)
    spread = _spread([(summed.means, summed.pulls)], summed.freedom)
    mean = min(max(percent / 100, 0.0), 1.0)  # Sums of floats can overshoot.
    low = _lower_bound(mean, spread, summed.count)
    high = 1 - _lower_bound(1 - mean, spread, summed.count)
    return Interval(percent, 100 * low, 100 * high)


def difference(share: Share, rival: Share, clusters: Clusters, *, paired: bool = True) -> Gain:
    """Tests one share's lead over another on the same clusters.

    Equally many seeds are `paired` row by row. Otherwise the test is Welch's.
    """
    first, second = _ByCluster(share, clusters), _ByCluster(rival, clusters)
    gain = float(first.means.mean() - second.means.mean())
    smaller = min(first, second, key=lambda side: side.count)
    if smaller.count < 2:
        return Gain(100 * gain)
    if paired and len(first.means) == len(second.means):
        sides = [(first.means - second.means, first.pulls - second.pulls)]
    else:
        sides = [(first.means, first.pulls), (-second.means, -second.pulls)]
    spread = _spread(sides, min(first.freedom, second.freedom))
    # Few clusters may all lean one way by luck: no test of their signs could give a smaller p.
    gaps = first.parts.mean(axis=0) - second.parts.mean(axis=0)
    differing = min(int(np.sum(np.abs(gaps) > 1e-12)), smaller.count)
    least_p, least_margin = min(1.0, 2.0 ** (1 - differing)), _unseen(smaller.questions)
    if least_p >= LEVEL:
        least_margin = max(_unseen(smaller.count), abs(gain))
    error = max(np.sqrt(spread.variance), least_margin / _quantile(spread.freedom))
    test = _t_test(100 * gain, 100 * error, spread.freedom)
    return test._replace(p=max(test.p or 0, least_p))


def by_influence(gain: float, influence: np.ndarray, clusters: Clusters) -> Gain:
    """Tests a gain that is no share, given how far each question moves it."""
    pulls = np.bincount(clusters, influence)
    if len(pulls) < 2 or pulls @ pulls < _NO_VARIANCE:
        return Gain(gain)
    variance = float(pulls @ pulls) * len(pulls) / (len(pulls) - 1)
    return _t_test(gain, variance**0.5, len(pulls) - 1)


def compare(share: Share, rival: Share, clusters: Clusters, *, paired: bool = True) -> Gain:
    """Tests whether a method would lead if both were trained again. One seed gives no p."""
    gain = difference(share, rival, clusters, paired=paired)
    return gain if min(len(share.by_seed), len(rival.by_seed)) > 1 else gain._replace(p=None)


def over_seeds(values: np.ndarray, baseline: np.ndarray | None = None) -> Gain:
    """Returns the t test of each seed's gain, or Welch's against a baseline's seeds.

    It does not cover the choice of questions. Seeds that all agree give no test.
    """
    sides = [values] if baseline is None else [values, -baseline]
    gain = float(sum(side.mean() for side in sides))
    if min(map(len, sides)) < 2:
        return Gain(gain)
    spread = _combined([_of_seeds(side) for side in sides])
    if not spread.variance:
        return Gain(gain)
    return _t_test(gain, np.sqrt(spread.variance), spread.freedom)


def wilson(percent: float, count: int) -> Interval:
    """Returns Wilson's interval of a score on `count` independent draws."""
    share, pull = min(max(percent / 100, 0), 1), _Z**2 / count
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = (100 * (share + pull / 2 + side) / (1 + pull) for side in (-reach, reach))
    return Interval(percent, low, high)


def with_seeds(score: Interval, seeds: np.ndarray) -> Interval:
    """Widens an interval over questions by the spread of the seeds' scores."""
    value, low, high = score
    if low is None or high is None:
        return score
    margin = over_seeds(seeds).margin or 0
    low, high = value - math.hypot(value - low, margin), value + math.hypot(high - value, margin)
    return Interval(value, max(low, 0), min(high, 100))


def with_questions(gain: Gain, margins: Sequence[float | None]) -> Gain:
    """Widens a gain over seeds by independent margins that come from the choice of questions."""
    if None in margins:
        return Gain(gain.value)
    margin = math.hypot(*(part or 0 for part in (gain.margin, *margins)))
    return Gain(gain.value, margin, float(2 * scipy.special.ndtr(-_Z * abs(gain.value) / margin)))


def holm(gains: Sequence[Gain]) -> list[Gain]:
    """Corrects each p for multiple comparisons, so that any false verdict has a chance of 5%."""
    tested = sorted((gain.p, place) for place, gain in enumerate(gains) if gain.p is not None)
    corrected, highest = list(gains), 0.0
    for rank, (p, place) in enumerate(tested):
        highest = max(highest, min(1.0, p * (len(tested) - rank)))
        corrected[place] = gains[place]._replace(p=highest)
    return corrected
