"""What can be said from a few seeds and one test set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats
from jaxtyping import Float, Int

LEVEL = 0.05
_RESAMPLES = 1000
Scores = Float[np.ndarray, "_seeds questions"]


class Summary(NamedTuple):
    mean: float
    median: float
    margin: float | None  # Half the 95% interval of the mean; one seed has none.


class Gain(NamedTuple):
    gain: float
    margin: float | None
    p: float | None  # Before any correction; one seed on either side has none.


def summarize(values: Sequence[float]) -> Summary:
    margin = None
    if len(values) > 1:
        margin = float(scipy.stats.t.isf(LEVEL / 2, len(values) - 1) * scipy.stats.sem(values))
    return Summary(float(np.mean(values)), float(np.median(values)), margin)


def harmonic_mean(id_score: float, ood_score: float) -> float:
    return 2 * id_score * ood_score / (id_score + ood_score) if id_score + ood_score else 0.0


def gap_index(vqa_v2_val: float, vqacp_v2_test: float) -> float:
    """Returns the drop between two separately trained models, one on each benchmark."""
    return vqa_v2_val - vqacp_v2_test


def _resampled_variances(
    rows: Float[np.ndarray, "rows questions"], clusters: Int[np.ndarray, " questions"]
) -> Float[np.ndarray, " rows"]:
    """Returns the variance of each row's mean when whole clusters are drawn with replacement."""
    clusters = np.unique(clusters, return_inverse=True)[1]
    sums = np.stack([np.bincount(clusters), *(np.bincount(clusters, row) for row in rows)])
    random, count = np.random.default_rng(0), sums.shape[1]
    draws = (
        np.bincount(random.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES)
    )
    totals = np.stack([sums @ times for times in draws])
    return (totals[:, 1:] / totals[:, :1]).var(axis=0, ddof=1)


def _tested(gain: float, variances: np.ndarray, freedoms: np.ndarray) -> Gain:
    if (variance := variances.sum()) < 1e-24:
        return Gain(gain, 0.0, float(abs(gain) < 1e-12))
    t = scipy.stats.t(variance**2 / np.sum(variances**2 / freedoms))  # Satterthwaite's freedom.
    error = np.sqrt(variance)
    return Gain(gain, float(t.isf(LEVEL / 2) * error), float(2 * t.sf(abs(gain) / error)))


def compare(method: Scores, baseline: Scores, clusters: Int[np.ndarray, " questions"]) -> Gain:
    """Tests a gain against both new seeds and new images, paired by question.

    The variance has a part from each method's seeds, as in Welch's test, and a part from
    resampling whole clusters of questions. Noise that belongs to one seed on one cluster shows up
    in both, so it is taken out of the second.
    """
    difference = method.mean(axis=0) - baseline.mean(axis=0)
    gain, sides = float(difference.mean()), (method, baseline)
    if min(map(len, sides)) < 2:
        return Gain(gain, None, None)
    residuals = [(s - s.mean(axis=0)) / np.sqrt(len(s) * (len(s) - 1)) for s in sides]
    shared, *own = _resampled_variances(np.vstack([difference, *residuals]), clusters)
    parts = np.array(
        [*(scipy.stats.sem(s.mean(axis=1)) ** 2 for s in sides), max(shared - sum(own), 0)]
    )
    freedoms = np.array([len(method), len(baseline), max(len(np.unique(clusters)), 2)]) - 1
    return _tested(gain, parts, freedoms)


def over_seeds(values: Sequence[float], baseline: Sequence[float] = (0, 0)) -> Gain:
    """Welch's test of a figure that exists only for each seed, and not for each question."""
    gain = float(np.mean(values) - np.mean(baseline))
    if min(len(values), len(baseline)) < 2:
        return Gain(gain, None, None)
    sides = values, baseline
    parts = np.array([np.var(side, ddof=1) / len(side) for side in sides])
    return _tested(gain, parts, np.array([len(side) - 1 for side in sides]))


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
