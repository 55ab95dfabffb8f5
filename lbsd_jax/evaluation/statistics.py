"""What can be said from a few seeds and one test set.

Questions about one image are alike, so variances are taken by leaving out one cluster at a time
(the jackknife, CR3), with the degrees of freedom of Bell and McCaffrey (2002). A difference gets a
t interval. A score gets the binomial interval at its effective sample size (Korn and Graubard,
1998). It is never narrower than Wilson's interval allows for clusters that all agree.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float, Int

LEVEL = 0.05
_Z = float(scipy.special.ndtri(1 - LEVEL / 2))
Scores = Float[np.ndarray, "_seeds questions"]  # In percent.
Clusters = Int[np.ndarray, " questions"]  # Each question's image or group, numbered from 0.


class Summary(NamedTuple):
    mean: float
    median: float
    margin: float | None  # Half the 95% interval of the mean; one seed has none.


class Share(NamedTuple):
    """A weighted mean of values from 0 to 1, as accuracy, precision and F1 all are."""

    values: np.ndarray
    weights: np.ndarray | float = 1.0

    @property
    def total(self) -> float:
        return float(np.broadcast_to(self.weights, self.values.shape).sum(dtype=np.float64))

    @property
    def mean(self) -> float:
        return float(np.sum(self.values * self.weights, dtype=np.float64)) / (self.total or 1)

    @property
    def percent(self) -> float:
        """Multiplies first, so that halves such as 30.625 stay exact."""
        return 100 * float(np.sum(self.values * self.weights, dtype=np.float64)) / (self.total or 1)

    @property
    def influence(self) -> Float[np.ndarray, " questions"]:
        """How far each question pulls the mean."""
        return self.weights * (self.values - np.float64(self.mean)) / (self.total or 1)


class Interval(NamedTuple):
    """A figure with its 95% interval. One cluster alone gives no bounds."""

    value: float
    low: float | None
    high: float | None

    @property
    def margin(self) -> float | None:
        """The distance to the farther bound."""
        if self.low is None or self.high is None:
            return None
        return max(self.value - self.low, self.high - self.value)


class Gain(NamedTuple):
    gain: float
    margin: float | None
    p: float | None  # Before any correction; one seed on either side has none.

    @property
    def interval(self) -> Interval:
        """The bounds of a difference between two percentages."""
        if self.margin is None:
            return Interval(self.gain, None, None)
        low, high = self.gain - self.margin, self.gain + self.margin
        limit = max(100.0, abs(self.gain))  # A difference of two differences may pass 100.
        return Interval(self.gain, max(low, -limit), min(high, limit))


def shown(figure: Interval, form: str = ".1f") -> str:
    """Returns text such as `100.0 (83.9 to 100.0)`. Give unrounded values; `+.1f` suits a gain."""
    if figure.low is None or figure.high is None:
        return f"{figure.value:{form}}"
    return f"{figure.value:{form}} ({figure.low:{form}} to {figure.high:{form}})"


def _quantile(freedom: float) -> float:
    return scipy.special.stdtrit(freedom, 1 - LEVEL / 2)


def summarize(values: Sequence[float]) -> Summary:
    margin = None
    if len(values) > 1:
        margin = float(_quantile(len(values) - 1) * np.std(values, ddof=1) / np.sqrt(len(values)))
    return Summary(float(np.mean(values)), float(np.median(values)), margin)


def harmonic_mean(id_score: float, ood_score: float) -> float:
    return 2 * id_score * ood_score / (id_score + ood_score) if id_score + ood_score else 0.0


def gap_index(vqa_v2_val: float, vqacp_v2_test: float) -> float:
    """Returns the drop between two separately trained models, one on each benchmark."""
    return vqa_v2_val - vqacp_v2_test


class _Design:
    """How a share's weight is spread over clusters."""

    def __init__(self, share: Share, clusters: Clusters) -> None:
        weights = np.broadcast_to(share.weights, clusters.shape).astype(float)
        self._clusters, self._total = clusters, share.total or 1
        self._leverage = np.bincount(clusters, weights) / self._total
        self.clusters = int(np.count_nonzero(self._leverage))
        self.questions = int(np.count_nonzero(weights))

    def sums(self, values: Float[np.ndarray, " questions"]) -> Float[np.ndarray, " clusters"]:
        """Returns each cluster's part of the mean of weighted values."""
        return np.bincount(self._clusters, values) / self._total

    def pulls(self, share: Share) -> Float[np.ndarray, " clusters"]:
        """Returns how far the mean moves without each cluster, so scaled that squares add up."""
        moves = np.bincount(self._clusters, share.influence) / (1 - self._leverage)
        return moves * np.sqrt(1 - 1 / self.clusters)

    def variance(self, share: Share) -> float:
        return float(np.sum(self.pulls(share) ** 2))

    @property
    def freedom(self) -> float:
        """One less than the number of clusters if they are equal, and fewer if they are not."""
        terms = self._leverage**2 / (1 - self._leverage)
        return float(1 / (np.sum(self._leverage**2) + terms.sum() ** 2 - np.sum(terms**2)))


class _Spread(NamedTuple):
    variance: float
    freedom: float


def _combined(parts: Sequence[_Spread]) -> _Spread:
    """Adds independent variances, with Satterthwaite's degrees of freedom."""
    variances, freedoms = np.array(parts).T
    if variances.sum() < 1e-24:
        return _Spread(0.0, freedoms.max())
    return _Spread(variances.sum(), variances.sum() ** 2 / np.sum(variances**2 / freedoms))


def _unseen(count: int) -> float:
    """Returns how common a kind of case may be, although `count` draws did not show it."""
    return _Z**2 / (count + _Z**2)


def _lower_bound(mean: float, spread: _Spread, clusters: int) -> float:
    low = mean * (1 - _unseen(clusters))  # Even if all clusters agree, the next may not.
    if spread.variance < 1e-24 or not 0 < mean < 1:
        return low
    size = mean * (1 - mean) / spread.variance * (_Z / _quantile(spread.freedom)) ** 2
    return float(min(low, scipy.special.betaincinv(mean * size, (1 - mean) * size + 1, LEVEL / 2)))


def _bounded(mean: float, spread: _Spread, clusters: int) -> Interval:
    mean = min(max(mean, 0.0), 1.0)  # Sums of floats can overshoot.
    low, short_of_one = (_lower_bound(side, spread, clusters) for side in (mean, 1 - mean))
    return Interval(100 * mean, 100 * low, 100 * (1 - short_of_one))


def _t_test(gain: float, error: float, freedom: float) -> Gain:
    p = 2 * scipy.special.stdtr(freedom, -abs(gain) / error)
    return Gain(gain, float(_quantile(freedom) * error), float(p))


def _tested(gain: float, spread: _Spread, design: _Design, differing: int) -> Gain:
    """Tests a difference of shares, of which `differing` clusters show any. Returns points."""
    # Few clusters may all lean one way by luck: no test of their signs could give less than this.
    least_p = min(1.0, 2.0 ** (1 - differing))
    least_margin = _unseen(design.questions)
    if least_p >= LEVEL:
        least_margin = max(_unseen(design.clusters), abs(gain))
    error = max(np.sqrt(spread.variance), least_margin / _quantile(spread.freedom))
    test = _t_test(100 * gain, 100 * error, spread.freedom)
    return test._replace(p=max(test.p or 0, least_p))


def interval(share: Share, clusters: Clusters) -> Interval:
    """Returns one model's figure in percent, with bounds that cover the choice of questions."""
    design = _Design(share, clusters)
    if design.clusters < 2:
        return Interval(share.percent, None, None)
    spread = _Spread(design.variance(share), design.freedom)
    return _bounded(share.mean, spread, design.clusters)._replace(value=share.percent)


def difference(share: Share, less: Share, clusters: Clusters) -> Gain:
    """Tests, in points, one figure's lead over another that is taken on the same clusters."""
    gain = share.mean - less.mean
    ours, theirs = _Design(share, clusters), _Design(less, clusters)
    smaller = min(ours, theirs, key=lambda design: design.clusters)
    if smaller.clusters < 2:
        return Gain(100 * gain, None, None)
    variance = np.sum((ours.pulls(share) - theirs.pulls(less)) ** 2)
    gaps = ours.sums(share.values * share.weights) - theirs.sums(less.values * less.weights)
    differing = min(_count_nonzero(gaps), smaller.clusters)
    return _tested(gain, _Spread(variance, min(ours.freedom, theirs.freedom)), smaller, differing)


def _count_nonzero(values: np.ndarray) -> int:
    return int(np.count_nonzero(np.abs(values) > 1e-12))


def _over_seeds_and_clusters(sides: Sequence[Scores], mean: Share, design: _Design) -> _Spread:
    """Returns the spread of `mean`: a part for each side's seeds, and a part for the clusters.

    One seed's luck on one cluster is in both, so it is taken out of the second.
    """
    parts, of_clusters = [], design.variance(mean)
    for side in sides:
        seeds = len(side)
        if seeds > 1:
            parts.append(_Spread(side.mean(axis=1).var(ddof=1) / seeds, seeds - 1))
            luck = sum(design.variance(Share(row)) for row in side - side.mean(axis=0))
            of_clusters -= luck / (seeds * (seeds - 1))
    return _combined([*parts, _Spread(max(of_clusters, 0), design.freedom)])


def score_interval(scores: Scores, clusters: Clusters) -> Interval:
    """Returns a method's mean score, with bounds that cover new seeds and new questions.

    With one seed, they cover only new questions.
    """
    shares = np.asarray(scores, float) / 100
    mean = Share(shares.mean(axis=0))
    design = _Design(mean, clusters)
    if design.clusters < 2:
        return Interval(100 * mean.mean, None, None)
    return _bounded(mean.mean, _over_seeds_and_clusters([shares], mean, design), design.clusters)


def compare(
    method: Scores, baseline: Scores, clusters: Clusters, *, paired: bool | None = None
) -> Gain:
    """Tests a gain in points against both new seeds and new questions, paired by question.

    Seeds vary as their differences do if the rows are `paired`, as equal numbers are taken to be.
    Otherwise each side varies on its own, as in Welch's test.
    """
    ours, theirs = np.asarray(method, float) / 100, np.asarray(baseline, float) / 100
    gaps = Share(ours.mean(axis=0) - theirs.mean(axis=0))
    design = _Design(gaps, clusters)
    if min(len(ours), len(theirs), design.clusters) < 2:
        return Gain(100 * gaps.mean, None, None)
    if paired is None:
        paired = len(ours) == len(theirs)
    spread = _over_seeds_and_clusters([ours - theirs] if paired else [ours, theirs], gaps, design)
    return _tested(gaps.mean, spread, design, _count_nonzero(design.sums(gaps.values)))


def over_seeds(
    values: Sequence[float], baseline: Sequence[float] = (0, 0), *, paired: bool = False
) -> Gain:
    """The t test, paired or Welch's, of a figure that each seed has, but not each question.

    It does not cover the choice of questions, as `compare` does. Seeds that all agree give no test.
    """
    gain = float(np.mean(values) - np.mean(baseline))
    if min(len(values), len(baseline)) < 2:
        return Gain(gain, None, None)
    sides = [np.subtract(values, baseline)] if paired else [np.array(values), np.array(baseline)]
    spread = _combined([_Spread(np.var(side, ddof=1) / len(side), len(side) - 1) for side in sides])
    if not spread.variance:
        return Gain(gain, None, None)
    return _t_test(gain, np.sqrt(spread.variance), spread.freedom)


def sign(gain: Gain | None) -> int:
    """Returns 1 or -1 for a clear difference, and otherwise 0."""
    return int(np.sign(gain.gain)) if gain and gain.p is not None and gain.p < LEVEL else 0


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Corrects for multiple comparisons, so that any false verdict among them has chance 5%."""
    tested = sorted((p, i) for i, p in enumerate(p_values) if p is not None)
    corrected, highest = list(p_values), 0.0
    for rank, (p, i) in enumerate(tested):
        corrected[i] = highest = max(highest, min(1.0, p * (len(tested) - rank)))
    return corrected


def verdict(gain: float, corrected_p: float | None) -> str:
    if corrected_p is None:
        return "no verdict: one seed"
    if corrected_p >= LEVEL:
        return "no clear difference"
    return "better" if gain > 0 else "worse"
