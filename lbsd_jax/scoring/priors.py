"""Adjusting each question type's prior after training, and a holdout that does not reward it."""

import numpy as np
from jaxtyping import Float

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.scoring.wording import answer_type

Priors = Float[np.ndarray, "types answers"]  # The last row is that of all questions.
_SMOOTHING = 1e-4
_MAX_WEIGHT = 5  # An answer that occurs once must not decide the reweighted holdout.

# Strengths of logit adjustment: dense where a debiased model is sensitive, large for a sure one.
_STEPS = (0.03, 0.06, 0.1, 0.15, 0.2, 0.25, 0.35, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4, 6, 8, 12, 16)
ADJUSTMENTS = tuple(
    sorted({0.0, *map(float, _STEPS), *(-float(tau) for tau in _STEPS if tau <= 2)})
)


def _shares(priors: Priors) -> Priors:
    return priors / np.maximum(priors.sum(axis=1, keepdims=True), 1e-12)


def prior_excess(priors: Priors, answers: np.ndarray) -> Priors:
    """Returns log p(answer | type) - log q(answer | type), which logit adjustment subtracts.

    Menon et al. (2021) subtract log p alone. q keeps a type's share of each family of answers (yes
    and no; numbers; the rest), and within a family takes the shares of all questions. So the
    adjustment can turn "yes" into "no", but not into a colour.
    """
    p = _shares(priors)
    families = columns.factorize(columns.mapped(answer_type, answers))[0]
    family_share = (p @ np.eye(families.max() + 1)[families])[:, families]
    q = family_share * p[-1] / np.maximum(family_share[-1], 1e-12)
    return (np.log(p + _SMOOTHING) - np.log(q + _SMOOTHING)).astype(np.float32)


def balancing_weights(questions: Columns) -> Float[np.ndarray, " questions"]:
    """Returns weights under which a type's answers count equally, and each type keeps its total."""
    types = columns.factorize(questions["question_type"])[0]
    pairs = columns.factorize(columns.texts(zip(types, questions["answer"], strict=True)))[0]
    weights = 1 / np.bincount(pairs)[pairs]
    weights *= (np.bincount(types) / np.bincount(types, weights))[types]
    weights = np.minimum(weights, _MAX_WEIGHT)
    return weights * (np.bincount(types) / np.bincount(types, weights))[types]
