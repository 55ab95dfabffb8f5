"""Turning the prior of each question type after training, and a holdout that does not reward it."""

import numpy as np
import scipy.special
from jaxtyping import Float, Int

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.tasks.vqa.wording import answer_type

Priors = Float[np.ndarray, "types answers"]  # The last row is that of all questions.
_SMOOTHING = 1e-4
_HEAVIEST = 5  # An answer that occurs once must not decide the reweighted holdout.
_EM_ROUNDS, _EM_PRIOR_QUESTIONS = 20, 10

# Dense near 0, where a debiased model's curve is steep, and far enough for a sure one to move.
_STEPS = (0.03, 0.06, 0.1, 0.15, 0.2, 0.25, 0.35, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4, 6, 8, 12, 16)
ADJUSTMENTS = tuple(sorted({0.0, *map(float, _STEPS), *(-float(t) for t in _STEPS if t <= 2)}))


def _shares(priors: Priors) -> Priors:
    return priors / np.maximum(priors.sum(axis=1, keepdims=True), 1e-12)


def prior_excess(priors: Priors, answers: np.ndarray) -> Priors:
    """Returns log p(answer | type) - log q(answer | type), the dial of Menon et al. (2021).

    q keeps a type's families of answers (yes and no; numbers; the rest), and within each takes
    the shares of all questions. So turning the dial favours "no" over "yes", and not nonsense.
    """
    p, families = _shares(priors), columns.factorize(columns.mapped(answer_type, answers))[0]
    of_family = (p @ np.eye(families.max() + 1)[families])[:, families]
    q = of_family * p[-1] / np.maximum(of_family[-1], 1e-12)
    return (np.log(p + _SMOOTHING) - np.log(q + _SMOOTHING)).astype(np.float32)


def reestimated(
    logits: Float[np.ndarray, "questions best"],
    classes: Int[np.ndarray, "questions best"],
    types: Int[np.ndarray, " questions"],
    priors: Priors,
) -> Int[np.ndarray, " questions"]:
    """Answers under priors that EM estimates from these very questions (Saerens et al., 2002).

    `logits` are each question's highest, with training's prior in them; `classes` are theirs.
    """
    trained = _shares(priors + _SMOOTHING)
    cells, ratio = types[:, None] * priors.shape[1] + classes, np.zeros(priors.size)
    for _ in range(_EM_ROUNDS):
        posterior = scipy.special.softmax(logits + ratio[cells], axis=1)
        counts = np.bincount(cells.ravel(), posterior.ravel(), priors.size).reshape(priors.shape)
        ratio = np.log(_shares(counts + _EM_PRIOR_QUESTIONS * trained) / trained).ravel()
    return classes[np.arange(len(classes)), (logits + ratio[cells]).argmax(axis=1)]


def balancing_weights(questions: Columns) -> Float[np.ndarray, " questions"]:
    """Weighs questions so that each type's answers count equally, and each type as before."""
    types = columns.factorize(questions["question_type"])[0]
    pairs = columns.factorize(columns.texts(zip(types, questions["answer"], strict=True)))[0]
    weights = 1 / np.bincount(pairs)[pairs]
    weights *= (np.bincount(types) / np.bincount(types, weights))[types]
    weights = np.minimum(weights, _HEAVIEST)
    return weights * (np.bincount(types) / np.bincount(types, weights))[types]
