"""Whether the students' uncertainty tells when they are wrong: Theorem 1 of the LBSD paper."""

from typing import NamedTuple

import numpy as np
import scipy.stats
from jaxtyping import Float

PerQuestion = Float[np.ndarray, " questions"]
_BINS = 10


class Calibration(NamedTuple):
    confidence: Float[np.ndarray, " bins"]
    accuracy: Float[np.ndarray, " bins"]
    error: float  # The expected calibration error.


def calibration(confidence: PerQuestion, accuracy: PerQuestion) -> Calibration:
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    counts = np.bincount(bins)
    used = counts > 0
    claimed, real = (np.bincount(bins, x)[used] / counts[used] for x in (confidence, accuracy))
    return Calibration(claimed, real, float(np.average(abs(claimed - real), weights=counts[used])))


def accuracy_at_coverage(
    doubt: PerQuestion, accuracy: PerQuestion, coverage: Float[np.ndarray, " points"]
) -> Float[np.ndarray, " points"]:
    """Returns the accuracy on the least doubted share of questions. Ties count alike."""
    groups = np.unique(doubt, return_inverse=True)[1]
    kept, right = (np.append(0, np.bincount(groups, w).cumsum()) for w in (None, accuracy))
    return np.interp(coverage * len(doubt), kept, right) / (coverage * len(doubt))


def error_auroc(doubt: PerQuestion, accuracy: PerQuestion) -> float | None:
    """Returns the chance that a wrong answer is doubted more than a right one; 0.5 is no signal."""
    wrong, right = doubt[accuracy < 0.5], doubt[accuracy >= 0.5]
    if not (len(wrong) and len(right)):
        return None
    ranks = scipy.stats.rankdata(np.concatenate([wrong, right]))[: len(wrong)]
    return float((ranks.mean() - (len(wrong) + 1) / 2) / len(right))
