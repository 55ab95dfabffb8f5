"""The measures that tell seeing from guessing. All are taken on the extracted answers.

A failed call is neither a guess nor a mistake, so its question is left out of both sides.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from lbsd_jax import columns
from lbsd_jax.analysis import statistics
from lbsd_jax.analysis.models import Model, Pairs
from lbsd_jax.columns import Columns
from lbsd_jax.scoring.outcomes import BLANK, BOUND, CONTROL, DEBIASED, LETTER, SHUFFLED, Share

# A `Gain` if the measure's name has `over` in it, or else an `Interval`.
Diagnosis = dict[str, Any]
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


def beside_the_prior(model: Model, split: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns its answers by seed, the true ones and the prior's. An option goes by its letter."""
    outcomes = model.first(split)
    if (LETTER, model.name) not in outcomes.answers:
        return model.answers(split), outcomes.truths, outcomes.answers[CONTROL, "prior"]
    questions = outcomes.questions
    return model.answers(split, LETTER), questions["true_letter"], questions["prior_letter"]


def _lean(model: Model, split: str) -> _Measures:
    """Measures how much more often it wrongly gives the prior's answer than any one other.

    Mistakes that ignore the prior make that 0, however many they are. A model that gives the
    prior's answer unseen on a share of the questions has that share.
    """
    answered, sets = model.answered(split), model.first(split).questions["answer_set"]
    said, truths, prior = beside_the_prior(model, split)
    codes = columns.factorize(np.vstack([truths, prior, said]))[0]
    is_yes_no, sets = sets == 0, np.unique(sets, return_inverse=True)[1]
    codes = codes + sets * (codes.max() + 1)  # Each set now has codes of its own.
    truths, prior, said = codes[0], codes[1], codes[2:]
    possible, first_rows = np.unique(truths, return_index=True)
    prior_is_wrong, prior_is_possible = answered & (prior != truths), np.isin(prior, possible)
    # Wrong answers besides the prior's. A yes/no question has one only if the prior is right.
    others = np.bincount(sets[first_rows])[sets] - 1 - (prior_is_wrong & prior_is_possible)
    others = np.where(answered, others, 0)
    others_in_set = np.bincount(sets, others)[sets]
    counted = prior_is_wrong & (others_in_set > 0)
    if not counted.any():
        return
    says_other = np.isin(said, possible) & (said != truths) & (said != prior)
    counted_in_set = np.bincount(sets, counted)[sets]
    # No even mistake on a yes/no question would hit on a prior such as "outdoors".
    within_reach = np.bincount(sets, counted & (prior_is_possible | ~is_yes_no))[sets]
    rates = says_other / np.maximum(others, 1) * within_reach / np.maximum(counted_in_set, 1)
    wrongly_prior = Share(said == prior, counted)
    wrongly_other = Share(rates, others / np.maximum(others_in_set, 1) * counted_in_set)
    yield "wrongly_prior", wrongly_prior
    yield "wrongly_other", wrongly_other
    yield "prior_over_other", wrongly_prior, wrongly_other


def _habits(model: Model, split: str) -> _Measures:
    """Measures how often it gives one answer for each question type, and the prior's."""
    outcomes, answered = model.first(split), model.answered(split)
    said, truths, prior = beside_the_prior(model, split)
    questions, is_prior = outcomes.questions, said == prior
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
    if np.count_nonzero(answered * commons * rares) <= answered.sum() / 2:
        return  # The figures would speak of a few questions, and be taken for those of all.
    # Each type weighs the same on both sides, or easy types would pass for common answers.
    right, total = model.is_right(split), np.maximum(commons + rares, 1)
    on_common, on_rare = Share(right, common * rares / total), Share(right, rare * commons / total)
    yield "common", on_common
    yield "rare", on_rare
    yield "common_over_rare", on_common, on_rare


def _without_the_image(model: Model, split: str) -> _Measures:
    """Measures what it loses to shuffled images and to a blank one."""
    for view in (SHUFFLED, BLANK):
        if view not in model.views(split):
            continue
        answered = model.answered(split) & model.answered(split, view)
        if answered.any():
            score = Share(model.grades(split, view)["extracted"], answered)
            yield view, score
            yield f"over_{view}", Share(model.grades(split)["extracted"], answered), score
            unchanged = model.answers(split, DEBIASED) == model.answers(split, view)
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
        measures += [*_lean(model, split), *_habits(model, split), *_common_and_rare(model, split)]
    measures += [*_without_the_image(model, split), *_complementary(model, split, pairs)]
    diagnosis: Diagnosis = {}
    for name, share, *rival in measures:
        if rival:
            diagnosis[name] = statistics.difference(share, rival[0], model.clusters(split))
        else:
            diagnosis[name] = statistics.interval(share, model.clusters(split))
    return diagnosis
