"""What a model's probabilities tell: when it errs (LBSD's Theorem 1), and how to correct it."""

import dataclasses
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from lbsd_jax.analysis import comparisons, statistics
from lbsd_jax.analysis.comparisons import Comparison
from lbsd_jax.analysis.models import Design, Model
from lbsd_jax.analysis.statistics import Gain, Interval
from lbsd_jax.analysis.yes_no import YesNoGain
from lbsd_jax.scoring.outcomes import DEBIASED, MAIN, Outcomes, Share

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


LogProbs = Float[np.ndarray, "questions labels"]  # Minus infinity where a question lacks a label.
Labels = Int[np.ndarray, " questions"]
Kind = Literal["real", "shift", "none", "worse", "unknown"]
PRIOR_SHIFT, BLANK_CONTRAST, NOISE_CONTRAST = "prior shift", "blank contrast", "noise contrast"
# VCD's alpha is strength / (1 - strength), so its usual 1 is 0.5 here.
STRENGTHS = np.arange(31) / 20


def contrast(seen: LogProbs, without: LogProbs, strength: float) -> LogProbs:
    """Takes out a share of what the model says when it cannot see the image."""
    return seen - strength * np.where(np.isfinite(without), without, 0)


def prior_excess(seen: LogProbs, truth: Labels) -> Float[np.ndarray, " labels"]:
    """Returns what to take from each label so that the model expects it as often as it is true."""
    excess, true_counts = np.zeros(seen.shape[1]), np.bincount(truth, minlength=seen.shape[1])
    for _ in range(100):
        expected_counts = softmax(seen - excess, axis=1).sum(axis=0)
        excess += np.log((expected_counts + 1) / (true_counts + 1))
    return excess


def cross_validated(
    seen: LogProbs, without: LogProbs | None, truth: Labels, folds: Labels
) -> tuple[LogProbs, Float[np.ndarray, " questions"]]:
    """Corrects each fold with the strength that is best on the others, and returns those too.

    It is a contrast with the pass `without`. If there is none, it is a plain shift of the prior.
    """
    corrected, strengths = seen.copy(), np.zeros(len(seen))
    for fold in np.unique(folds):
        held_out, others = folds == fold, (folds != fold) & (truth >= 0)
        taken = prior_excess(seen[others], truth[others]) if without is None else without
        right = [np.sum((contrast(seen, taken, s).argmax(1) == truth)[others]) for s in STRENGTHS]
        best = STRENGTHS[np.argmax(right)]  # Of equals, the weakest.
        corrected[held_out], strengths[held_out] = contrast(seen, taken, best)[held_out], best
    return corrected, strengths


class Calibrated(NamedTuple):
    """In percent, over the questions whose answer came with a probability."""

    questions: int
    confidence: float
    accuracy: float
    error: float


def calibration_of(model: Model, split: str) -> Calibrated | None:
    confidence = model.first(split).signals.get(f"confidence/{model.name}")
    if confidence is None or np.isnan(confidence).all():
        return None
    rows = ~np.isnan(confidence)
    claimed, right = confidence[rows], model.grades(split)["extracted"][0, rows]
    figures = claimed.mean(), right.mean(), calibration(claimed, right).error
    return Calibrated(int(rows.sum()), *(100 * float(figure) for figure in figures))


class Correction(NamedTuple):
    kind: Kind
    strengths: list[float]  # Each fold's.
    score: Interval
    gain: Gain  # Over the model as it was.
    over_prior_shift: Gain | None
    yes_no: YesNoGain | None
    calibration: Calibrated | None


def _kind(over_model: Comparison, over_shift: Gain | None) -> Kind:
    """A real gain beats the plain shift, and is not a threshold for each question type either."""
    if over_model.gain.sign < 1:
        return "worse" if over_model.gain.sign else "none"
    on_yes_no = over_model.yes_no.kind if over_model.yes_no else None
    if over_shift is None or on_yes_no == "shift":
        return "shift"
    if over_shift.sign > 0:
        return "real" if on_yes_no in (None, "real") else "unknown"
    return "unknown" if on_yes_no == "real" else "shift"


def judge_corrections(model: Model, design: Design, split: str) -> dict[str, Correction]:
    """Sets each of a model's corrections against the model, and against the plain shift."""
    corrected, strengths = {}, model.corrections or {}
    for name in strengths:
        label = corrected_name(model.name, name)
        corrected[name] = Model(label, model.seeds, label)

    def against(rival: Model) -> dict[str, Comparison]:
        pairs = [(other, rival) for other in corrected.values() if other is not rival]
        made = comparisons.compare(dataclasses.replace(design, compared=pairs), split)
        return {pair.model: pair for pair in made if pair.rule == "extracted" and not pair.subset}

    over_model, over_shift, judged = against(model), against(corrected[PRIOR_SHIFT]), {}
    for name, other in corrected.items():
        if pair := over_model.get(other.label):
            lead = over_shift[other.label].gain if other.label in over_shift else None
            share = Share(other.grades(split)["extracted"])
            score = statistics.interval(share, other.clusters(split))
            figures = score, pair.gain, lead, pair.yes_no, calibration_of(other, split)
            judged[name] = Correction(_kind(pair, lead), strengths[name], *figures)
    return judged


def corrected_name(model: str, correction: str) -> str:
    return f"{model} with {correction}"
