"""A confidence that means what it says, and the threshold below which a model abstains.

Both are fitted on answers to labelled questions that the model has not learned from. The threshold
is that of Geifman and El-Yaniv (2017), with the questions of one group counted as alike.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special
from jaxtyping import Float, Int

from lbsd_jax.errors import UserError
from lbsd_jax.scoring.adaptation import ByQuestion

PerQuestion = Float[np.ndarray, " questions"]
_THRESHOLDS = 20
_DOUBT = 0.05 / _THRESHOLDS  # Bonferroni's correction, so that all bounds hold together.
_TINY = 1e-30


class Selection(NamedTuple):
    """The questions at or above one threshold."""

    threshold: float
    coverage: float  # Their share of all questions.
    error: float  # The share of them that is wrong.
    size: float  # How many independent questions they are worth.

    def bound(self, times: float = 1) -> float:
        """Returns Clopper and Pearson's upper bound on the error, with `times` as many labels."""
        wrong, right = times * self.size * self.error, times * self.size * (1 - self.error)
        return float(scipy.special.betaincinv(wrong + 1, max(right, _TINY), 1 - _DOUBT))


def confidences(probabilities: ByQuestion, temperature: float) -> PerQuestion:
    """Returns each best answer's probability, once the logits are divided by the temperature."""
    odds = probabilities / probabilities.max(axis=1, keepdims=True)
    return 1 / np.sum(odds ** np.float32(1 / temperature), axis=1, dtype=float)


def fit_temperature(probabilities: ByQuestion, scores: PerQuestion) -> float:
    """Returns the temperature at which the confidence best foretells the best answer's score."""

    def log_loss(log_temperature: float) -> float:
        sure = np.clip(confidences(probabilities, math.exp(log_temperature)), 1e-6, 1 - 1e-6)
        return -np.mean(scores * np.log(sure) + (1 - scores) * np.log1p(-sure))

    options = {"xatol": 0.01}
    return math.exp(scipy.optimize.minimize_scalar(log_loss, bounds=(-1, 3), options=options).x)


def _effective_size(errors: PerQuestion, groups: Int[np.ndarray, " questions"]) -> float:
    """Returns the number of questions over the design effect of their groups.

    A few errors cannot show that whole groups go wrong together, so one such group is assumed.
    """
    sizes, wrong = np.bincount(groups), np.bincount(groups, errors)
    typical = sizes @ sizes / len(errors)  # The size of an average question's group.
    sizes, wrong = np.append(sizes, typical), np.append(wrong, typical)
    error = wrong.sum() / sizes.sum()
    independent = sizes.sum() * error * (1 - error)
    design_effect = np.sum((wrong - error * sizes) ** 2) / max(independent, _TINY)
    return len(errors) / max(1, design_effect)


def _selections(sure: PerQuestion, errors: PerQuestion, groups: np.ndarray) -> list[Selection]:
    """Returns what each threshold would answer, the lowest first."""
    selections = []
    for threshold in np.quantile(sure, np.arange(_THRESHOLDS) / _THRESHOLDS, method="lower"):
        kept = sure >= threshold
        size = _effective_size(errors[kept], groups[kept])
        selections.append(Selection(float(threshold), kept.mean(), errors[kept].mean(), size))
    return selections


def choose_threshold(
    sure: PerQuestion, errors: PerQuestion, groups: Int[np.ndarray, " questions"], risk: float
) -> Selection:
    """Returns the lowest threshold whose error is within the risk, with 95% confidence."""
    selections = _selections(sure, errors, groups)
    for selection in selections:
        if selection.bound() <= risk:
            return selection
    remedies = []
    if (least := math.ceil(100 * min(selection.bound() for selection in selections))) < 100:
        remedies.append(f"These labels can promise --risk={least / 100:g}.")
    for times in (1.5, 2, 3, 5, 10, 20, 50, 100):
        if any(selection.bound(times) <= risk for selection in selections):
            needed = math.ceil(times * len(sure))
            remedies.append(f"If its errors stay as rare, about {needed:,} labels would do.")
            break
    else:
        wrong = min(selection.error for selection in selections)
        remedies.append(f"More labels are unlikely to do, as {wrong:.0%} are wrong at best.")
    raise UserError(
        f"No threshold can promise a risk of {risk:g} from these {len(sure):,} labels, so nothing "
        f"is written. {' '.join(remedies)} Or leave out --risk."
    )


def calibrate(
    held_out: ByQuestion, scores: PerQuestion, groups: Int[np.ndarray, " questions"], risk: float
) -> tuple[float, Selection]:
    """Returns the temperature, and the threshold at that temperature."""
    temperature = fit_temperature(held_out, scores)
    sure = confidences(held_out, temperature)
    return temperature, choose_threshold(sure, 1 - scores, groups, risk)
