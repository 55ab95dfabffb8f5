"""The measures that tell seeing from guessing. All are taken on the extracted answers.

A failed call is neither a guess nor a mistake, so its question is left out of both sides.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.evaluation import statistics
from lbsd_jax.evaluation.models import Model, Pairs
from lbsd_jax.evaluation.outcomes import BLIND, BOUND, CONTROL, LETTER, SEEN, SHUFFLED
from lbsd_jax.evaluation.statistics import Share

Diagnosis = dict[
    str, Any
]  # A `Gain` if the measure's name has `over` in it, or else an `Interval`.
# Each measure's name, with its share, or with two shares whose difference it is.
_Measures = Iterator[tuple[str, Share] | tuple[str, Share, Share]]
_FEWEST_OF_A_TYPE = 5  # On average. With fewer, the type all but names the question.


def types_are_coarse(questions: Columns) -> bool:
    """Tells whether the question types are few enough for a fixed guess to mean something."""
    types = set(questions["question_type"].tolist())
    return len(types) * _FEWEST_OF_A_TYPE <= columns.length(questions)


def _is_modal(types: np.ndarray, answers: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Marks the answers that are the most frequent of their type, among the `counted` ones."""
    codes, distinct = columns.factorize(answers)
    codes = np.argsort(np.argsort(columns.texts(distinct)))[codes]  # Ties go by the alphabet.
    counts = scipy.sparse.csr_array((counted.astype(float), (types, codes)))
    return codes == counts.argmax(axis=1)[types]


def _against_controls(model: Model, split: str) -> _Measures:
    outcomes, answered = model.first(split), model.answered(split)
    score = Share(model.grades(split)["extracted"], answered)
    for view, name in outcomes.grades:
        if view in (CONTROL, BOUND):
            yield f"over_{name}", score, Share(outcomes.score((view, name)), answered)
    yield "score", score


def _habits(model: Model, split: str) -> _Measures:
    """Measures how often it gives one answer for each question type, and the prior's."""
    outcomes, answered = model.first(split), model.answered(split)
    questions, said, truths = outcomes.questions, model.answers(split), outcomes.truths
    is_prior = said == outcomes.answers[CONTROL, "prior"]
    if (LETTER, model.name) in outcomes.answers:  # With options, what has a prior is the letter.
        said = model.answers(split, LETTER)
        truths = np.where(questions["letter"] != "", questions["letter"], truths)
    types = columns.factorize(questions["question_type"])[0]
    yield "fixed", Share(np.array([_is_modal(types, seed, answered) for seed in said]), answered)
    yield "truth_fixed", Share(_is_modal(types, truths, answered), answered)
    yield "says_prior", Share(is_prior, answered)
    wrong = answered & ~model.is_right(split)
    if wrong.any(axis=1).all():
        yield "wrong_is_prior", Share(is_prior, wrong)
        prior_is_wrong = outcomes.score((CONTROL, "prior")) == 0
        evenly = prior_is_wrong / np.maximum(questions["alternatives"] - 1, 1)
        yield "wrong_is_prior_by_chance", Share(evenly, answered)


def _common_and_rare(model: Model, split: str) -> _Measures:
    """Measures how often it is right on common answers, and on rare ones."""
    questions, answered = model.first(split).questions, model.answered(split)
    strata, is_common = questions["stratum"], questions["is_common"]
    common, rare = is_common & answered, ~is_common & answered
    commons, rares = np.bincount(strata, common)[strata], np.bincount(strata, rare)[strata]
    if not (commons * rares).any():
        return
    # Each type weighs the same on both sides, or easy types would pass for common answers.
    right, total = model.is_right(split), np.maximum(commons + rares, 1)
    on_common, on_rare = Share(right, common * rares / total), Share(right, rare * commons / total)
    yield "common", on_common
    yield "rare", on_rare
    yield "common_over_rare", on_common, on_rare


def _without_the_image(model: Model, split: str) -> _Measures:
    """Measures what it loses to shuffled images and to a blank one."""
    for view in (SHUFFLED, BLIND):
        if view not in model.views(split):
            continue
        answered = model.answered(split) & model.answered(split, view)
        if answered.any():
            score = Share(model.grades(split, view)["extracted"], answered)
            yield view, score
            yield f"over_{view}", Share(model.grades(split)["extracted"], answered), score
            unchanged = model.answers(split, SEEN) == model.answers(split, view)
            yield f"same_{view}", Share(unchanged, answered)


def _complementary(model: Model, split: str, pairs: Pairs) -> _Measures:
    """Measures pairs as Zhang, Hare and Prügel-Bennett (2018) do: both must score in full."""
    first, second = pairs[model.answered(split)[pairs].all(axis=1)].T
    if not len(first):
        return
    said, in_full = model.answers(split), model.grades(split)["extracted"] > 0.999
    count = said.shape[1]
    weights = np.bincount(first, minlength=count)
    for name, holds in (
        ("pairs_both_right", in_full[:, first] & in_full[:, second]),
        ("pairs_same_answer", said[:, first] == said[:, second]),
    ):
        sums = np.array([np.bincount(first, seed, count) for seed in holds])
        yield name, Share(sums / np.maximum(weights, 1), weights)


def diagnose(model: Model, split: str, pairs: Pairs) -> Diagnosis:
    """Returns each measure that the model's answers bear on."""
    if not model.answered(split).any():
        return {}
    measures = [*_against_controls(model, split)]
    if "is_common" in model.first(split).questions:
        measures += [*_habits(model, split), *_common_and_rare(model, split)]
    measures += [*_without_the_image(model, split), *_complementary(model, split, pairs)]
    diagnosis: Diagnosis = {}
    for name, share, *rival in measures:
        if rival:
            diagnosis[name] = statistics.difference(share, rival[0], model.clusters(split))
        else:
            diagnosis[name] = statistics.interval(share, model.clusters(split))
    return diagnosis
