"""The measures that tell seeing from guessing. All are taken on the extracted answers.

A failed call is neither a guess nor a mistake, so its question is left out of both sides.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lbsd_jax import columns
from lbsd_jax.analysis import statistics
from lbsd_jax.analysis.controls.priors import UNKNOWN_OPTIONS, YES_NO
from lbsd_jax.analysis.models import Model, Pairs
from lbsd_jax.scoring.outcomes import BLANK, BOUND, CONTROL, LETTER, SHUFFLED, Share

# A `Gain` if the measure's name has `over` in it, or else an `Interval`.
Diagnosis = dict[str, Any]
# Each measure's name, with its share, or with two shares whose difference it is.
_Measures = Iterator[tuple[str, Share] | tuple[str, Share, Share]]


def _against_controls(model: Model, split: str) -> _Measures:
    outcomes, answered = model.first(split), model.answered(split)
    score = Share(model.grades(split)["extracted"], answered)
    for mode, name in outcomes.grades:
        if mode in (CONTROL, BOUND):
            yield f"over_{name}", score, Share(outcomes.score((mode, name)), answered)
    yield "score", score


def beside_the_prior(model: Model, split: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns its answers by seed, the true ones and the prior's. An option goes by its letter."""
    outcomes = model.first(split)
    if (LETTER, model.name) not in outcomes.answers:
        return model.answers(split), outcomes.truths, outcomes.answers[CONTROL, "prior"]
    questions = outcomes.questions
    return model.answers(split, LETTER), questions["true_letter"], questions["prior_letter"]


def _lean(model: Model, split: str) -> _Measures:
    """Measures how much more often it wrongly gives the prior's answer than any one other.

        lean = P(answer = prior | prior != truth) - P(answer = a | a is neither truth nor prior)

    Mistakes that ignore the prior make that 0, however many they are. A model that gives the
    prior's answer unseen on a share of the questions has that share. The second term is taken
    within each set of questions that have the same possible answers a, and a set weighs the same
    in both terms.
    """
    answered, sets = model.answered(split), model.first(split).questions["answer_set"]
    codes = columns.factorize(np.vstack(beside_the_prior(model, split)))[0]
    answers, truths, prior = codes[:-2], codes[-2], codes[-1]
    other_rates = np.zeros(answers.shape)
    prior_weights, other_weights = np.zeros((2, len(sets)))
    for answer_set, rows in columns.rows_by_value(sets).items():
        possible, rows = np.unique(truths[rows]), rows[answered[rows]]
        answer, truth, usual = answers[:, rows], truths[rows], prior[rows]
        prior_is_wrong, prior_is_possible = usual != truth, np.isin(usual, possible)
        # A yes/no question has another wrong answer only if the prior is right.
        others = len(possible) - 1 - (prior_is_wrong & prior_is_possible)
        if answer_set == UNKNOWN_OPTIONS or not (prior_is_wrong.any() and others.any()):
            continue
        gives_other = np.isin(answer, possible) & (answer != truth) & (answer != usual)
        # No even mistake on a yes/no question would hit on a prior such as "outdoors".
        within_reach = prior_is_possible[prior_is_wrong].mean() if answer_set == YES_NO else 1
        other_rates[:, rows] = within_reach * gives_other / np.maximum(others, 1)
        prior_weights[rows] = prior_is_wrong
        other_weights[rows] = prior_is_wrong.sum() * others / others.sum()
    if prior_weights.any():
        wrongly_prior = Share(answers == prior, prior_weights)
        wrongly_other = Share(other_rates, other_weights)
        yield "wrongly_prior", wrongly_prior
        yield "wrongly_other", wrongly_other
        yield "prior_over_other", wrongly_prior, wrongly_other


def _habits(model: Model, split: str) -> _Measures:
    """Measures how many of its answers, and of its wrong ones, are the prior's."""
    answers, _, prior = beside_the_prior(model, split)
    yield "says_prior", Share(answers == prior, model.answered(split))
    wrong = model.answered(split) & ~model.is_right(split)
    if wrong.any(axis=1).all():
        yield "wrong_is_prior", Share(answers == prior, wrong)


def _common_and_rare(model: Model, split: str) -> _Measures:
    questions, answered = model.first(split).questions, model.answered(split)
    strata, is_common = questions["stratum"], questions["is_common"]
    common, rare = is_common & answered, ~is_common & answered
    commons, rares = np.bincount(strata, common)[strata], np.bincount(strata, rare)[strata]
    if np.count_nonzero(answered * commons * rares) <= answered.sum() / 2:
        return  # The figures would speak of a few questions, and be taken for those of all.
    # Each type weighs the same on both sides, or easy types would pass for common answers.
    right, total = model.is_right(split), np.maximum(commons + rares, 1)
    on_common, on_rare = Share(right, common * rares / total), Share(right, rare * commons / total)
    yield "common", on_common
    yield "rare", on_rare
    yield "common_over_rare", on_common, on_rare


def _without_the_image(model: Model, split: str) -> _Measures:
    for mode in (SHUFFLED, BLANK):
        if mode not in model.modes(split):
            continue
        answered = model.answered(split) & model.answered(split, mode)
        if answered.any():
            score = Share(model.grades(split, mode)["extracted"], answered)
            yield mode, score
            yield f"over_{mode}", Share(model.grades(split)["extracted"], answered), score


def _complementary(model: Model, split: str, pairs: Pairs) -> _Measures:
    """Measures pairs as Zhang, Hare and Prügel-Bennett (2018) do: both must score in full."""
    first, second = pairs[model.answered(split)[pairs].all(axis=1)].T
    if not len(first):
        return
    answers, in_full = model.answers(split), model.grades(split)["extracted"] > 0.999
    count = answers.shape[1]
    weights = np.bincount(first, minlength=count)
    for name, holds in (
        ("pairs_both_right", in_full[:, first] & in_full[:, second]),
        ("pairs_same_answer", answers[:, first] == answers[:, second]),
    ):
        sums = np.array([np.bincount(first, seed, count) for seed in holds])
        yield name, Share(sums / np.maximum(weights, 1), weights)


def diagnose(model: Model, split: str, pairs: Pairs) -> Diagnosis:
    """Returns each measure that the model's answers bear on."""
    if not model.answered(split).any():
        return {}
    measures = [*_against_controls(model, split)]
    if "is_common" in model.first(split).questions:
        measures += [*_lean(model, split), *_habits(model, split), *_common_and_rare(model, split)]
    measures += [*_without_the_image(model, split), *_complementary(model, split, pairs)]
    # One share gets an interval, and two their difference.
    tests: dict[int, Any] = {1: statistics.interval, 2: statistics.difference}
    return {name: tests[len(shares)](*shares, model.clusters(split)) for name, *shares in measures}
