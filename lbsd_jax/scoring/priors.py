"""Adjusting each question type's prior after training, and a holdout that does not reward it."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.scoring.wording import answer_type

Priors = Float[np.ndarray, "types answers"]  # The last row is that of all questions.
_SMOOTHING = 1e-4
_COMMON = 0.1  # Answers that have this share of their kind count as equally likely.
_OPEN = 20  # A type is open if its answers' perplexity is higher.
_NO_TOPIC = frozenset("what is are was does do the a an this of in on".split())
_MAX_WEIGHT = 5  # An answer that occurs once must not decide the reweighted holdout.

# Strengths of logit adjustment: dense where a debiased model is sensitive, large for a sure one.
_STEPS = (0.03, 0.06, 0.1, 0.15, 0.2, 0.25, 0.35, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4, 6, 8, 12, 16)
ADJUSTMENTS = tuple(
    sorted({0.0, *map(float, _STEPS), *(-float(tau) for tau in _STEPS if tau <= 2)})
)


def _shares(priors: Priors) -> Priors:
    return priors / np.maximum(priors.sum(axis=1, keepdims=True), 1e-12)


def _alike(priors: Priors, question_types: Sequence[str]) -> Bool[np.ndarray, "types types"]:
    """Tells which types ask for the same kind of thing, where that is no number, yes or no.

    They have the same topic, as "what color are" and "what is the color of" do. Types without a
    topic, such as "what is", are alike only if each is open to many answers.
    """
    shares = _shares(priors)
    is_open = np.prod(shares**-shares, axis=1) > _OPEN
    topics = []
    for name, has_many in zip(question_types, is_open, strict=True):
        topic = " ".join(word for word in name.split() if word not in _NO_TOPIC)
        topics.append(topic if topic or has_many else name)
    return np.equal.outer(topics, topics)


def balanced(priors: Priors, answers: np.ndarray, question_types: Sequence[str]) -> Priors:
    """Returns q(answer | type): the type's prior if it decided only the kind of answer.

    It keeps the type's share of yes and no, of numbers, and of the rest. Yes and no get half each.
    Numbers get their shares in all types, and the rest in alike types, with common ones made equal.
    """
    p, families = _shares(priors[:-1]), columns.mapped(answer_type, answers)
    families[np.isin(answers, ("true", "false"))] = "true/false"
    q = np.zeros_like(p)
    for family in set(families):
        of_family = p[:, families == family]
        pooled = np.ones_like(of_family)
        if family == "number":
            pooled *= of_family.sum(axis=0)
        elif family == "other":
            pooled = _alike(of_family, question_types) @ of_family
        evened = _shares(np.minimum(_shares(pooled), _COMMON))
        q[:, families == family] = of_family.sum(axis=1, keepdims=True) * evened
    return q


def adjustment_tables(
    priors: Priors, answers: np.ndarray, question_types: Sequence[str]
) -> tuple[Priors, Priors]:
    """Returns the tables by which a strength t takes t * excess + |t| * penalty from the logits.

    The excess is log p - log q, where Menon et al. (2021) have log p alone. An answer of another
    kind than the type's has a penalty instead, so that it gains on no answer at any strength.
    Nothing is adjusted for an unseen type.
    """
    p, q = _shares(priors[:-1]), balanced(priors, answers, question_types)
    excess = np.log(p + _SMOOTHING) - np.log(q + _SMOOTHING)
    penalty = np.where(q > 0, 0, np.abs(excess).max(axis=1, keepdims=True))
    excess, penalty = np.pad([excess, penalty], ((0, 0), (0, 1), (0, 0))).astype(np.float32)
    return excess, penalty


def balancing_weights(questions: Columns) -> Float[np.ndarray, " questions"]:
    """Returns weights under which a type's answers count equally, and each type keeps its total."""
    types = columns.factorize(questions["question_type"])[0]
    pairs = columns.factorize(columns.texts(zip(types, questions["answer"], strict=True)))[0]
    weights = 1 / np.bincount(pairs)[pairs]
    weights *= (np.bincount(types) / np.bincount(types, weights))[types]
    weights = np.minimum(weights, _MAX_WEIGHT)
    return weights * (np.bincount(types) / np.bincount(types, weights))[types]
