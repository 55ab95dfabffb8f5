"""Whether the students' uncertainty tells when they are wrong: Theorem 1 of the LBSD paper."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from lbsd_jax.scoring.outcomes import DEBIASED, MAIN, Outcomes

PerQuestion = Float[np.ndarray, " questions"]
_BINS = 10


class Calibration(NamedTuple):
    confidence: Float[np.ndarray, " bins"]
    accuracy: Float[np.ndarray, " bins"]
    error: float  # The expected calibration error.


def calibration(confidence: PerQuestion, accuracy: PerQuestion) -> Calibration:
    """Returns the mean confidence and accuracy in ten bins of confidence, and their mean gap."""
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
    from sklearn.metrics import roc_auc_score  # Half a second that most commands need not wait.

    is_wrong = accuracy < 0.5
    return float(roc_auc_score(is_wrong, doubt)) if 0 < is_wrong.mean() < 1 else None


def doubts(outcomes: Outcomes) -> dict[str, PerQuestion]:
    """Returns the signals by which a run could withhold an answer; higher is less sure."""
    signals = {"low confidence": -outcomes.signals["confidence/student_1"]}
    signals["C"] = outcomes.signals["uncertainty/student_1"]
    if "gu" in outcomes.signals:
        differ = outcomes.answers[MAIN] != outcomes.answers[DEBIASED, "student_2"]
        signals |= {"GU": outcomes.signals["gu"], "disagreement": differ.astype(float)}
    return signals


def theorem(seeds: Sequence[Outcomes]) -> dict[str, float | None]:
    """Returns a pair's error and what should foretell it, as means over its seeds."""
    by_seed = []
    for outcomes in seeds:
        accuracy, signals = outcomes.score(), doubts(outcomes)
        confidence = outcomes.signals["confidence/student_1"]
        measures = {
            "error": 100 * (1 - accuracy.mean()),
            "disagreement": 100 * signals["disagreement"].mean(),
            "calibration error": 100 * calibration(confidence, accuracy).error,
            "mean GU": signals["GU"].mean(),
        }
        for name, doubt in signals.items():
            measures[f"AUROC {name.removeprefix('low ')}"] = error_auroc(doubt, accuracy)
        by_seed.append(measures)
    values = {name: [measures[name] for measures in by_seed] for name in by_seed[0]}
    return {name: None if None in row else float(np.mean(row)) for name, row in values.items()}
