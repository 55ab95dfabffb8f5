"""What can be said from a few seeds and one test set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float, Int

LEVEL = 0.05
Scores = Float[np.ndarray, "_seeds questions"]
Clusters = Int[
    np.ndarray, " questions"
]  # Each question's image or group, which is resampled whole.


class Summary(NamedTuple):
    mean: float
    median: float
    margin: float | None  # Half the 95% interval of the mean; one seed has none.


class Share(NamedTuple):
    """A figure that is a weighted mean over questions, as accuracy, precision and F1 all are."""

    values: np.ndarray
    weights: np.ndarray | float = 1.0

    @property
    def total(self) -> float:
        return float(np.broadcast_to(self.weights, self.values.shape).sum(dtype=np.float64))

    @property
    def mean(self) -> float:
        return float(np.sum(self.values * self.weights, dtype=np.float64)) / (self.total or 1)

    @property
    def influence(self) -> Float[np.ndarray, " questions"]:
        """How far each question pulls the mean."""
        return self.weights * (self.values - np.float64(self.mean)) / (self.total or 1)


class Gain(NamedTuple):
    gain: float
    margin: float | None
    p: float | None  # Before any correction; one seed on either side has none.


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


def _resampled_variance(influence: Float[np.ndarray, " questions"], clusters: Clusters) -> float:
    """Returns a mean's variance when whole clusters are drawn with replacement, in closed form."""
    count = int(np.count_nonzero(np.bincount(clusters)))
    return float(np.sum(np.bincount(clusters, influence) ** 2) * count / max(count - 1, 1))


def _tested(gain: float, variances: np.ndarray, freedoms: np.ndarray) -> Gain:
    if (variance := variances.sum()) < 1e-24:
        return Gain(gain, 0.0, float(abs(gain) < 1e-12))
    freedom = variance**2 / np.sum(variances**2 / freedoms)  # Satterthwaite's.
    error = np.sqrt(variance)
    p = 2 * scipy.special.stdtr(freedom, -abs(gain) / error)
    return Gain(gain, float(_quantile(freedom) * error), float(p))


def estimate(share: Share, clusters: Clusters, less: Share | None = None) -> Gain:
    """Tests one model's figure, or its lead over another on the same questions, on new images."""
    shares = [share, less or Share(np.zeros(len(clusters)), 0.0)]
    used = np.broadcast_to(np.add(share.weights, shares[1].weights) > 0, clusters.shape)
    gain, count = share.mean - shares[1].mean, np.count_nonzero(np.bincount(clusters[used]))
    if count < 2:
        return Gain(gain, None, None)
    variance = _resampled_variance((share.influence - shares[1].influence)[used], clusters[used])
    found = _tested(gain, np.array([variance]), np.array([count - 1]))
    # Few clusters may all agree by luck: no test of their signs could give less than this.
    return found._replace(p=max(found.p or 0, 2.0 ** (1 - int(count))))


def compare(
    method: Scores, baseline: Scores, clusters: Clusters, *, paired: bool | None = None
) -> Gain:
    """Tests a gain against both new seeds and new images, paired by question.

    One part of the variance is the seeds': of their differences if the rows are `paired`, as equal
    numbers are taken to be, and otherwise of each side, as in Welch's test. The other part is from
    resampling clusters. Noise of one seed on one cluster is in both, so it leaves the second.
    """
    difference = Share(method.mean(axis=0, dtype=float) - baseline.mean(axis=0, dtype=float))
    if min(len(method), len(baseline)) < 2:
        return Gain(difference.mean, None, None)
    paired = len(method) == len(baseline) if paired is None else paired
    sides = [np.subtract(method, baseline, dtype=float)] if paired else [method, baseline]
    residuals = np.vstack([(s - s.mean(axis=0)) / np.sqrt(len(s) * (len(s) - 1)) for s in sides])
    shared, *own = (
        _resampled_variance(share.influence, clusters)
        for share in (difference, *map(Share, residuals))
    )
    parts = [*(s.mean(axis=1).var(ddof=1) / len(s) for s in sides), max(shared - sum(own), 0)]
    counts = [*map(len, sides), max(len(np.unique(clusters)), 2)]
    return _tested(difference.mean, np.array(parts), np.array(counts) - 1)


def over_seeds(
    values: Sequence[float], baseline: Sequence[float] = (0, 0), *, paired: bool = False
) -> Gain:
    """The t test, paired or Welch's, of a figure that each seed has, but not each question."""
    gain = float(np.mean(values) - np.mean(baseline))
    if min(len(values), len(baseline)) < 2:
        return Gain(gain, None, None)
    sides = [np.subtract(values, baseline)] if paired else [np.array(values), np.array(baseline)]
    parts = np.array([np.var(side, ddof=1) / len(side) for side in sides])
    return _tested(gain, parts, np.array([len(side) - 1 for side in sides]))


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
