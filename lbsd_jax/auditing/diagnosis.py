"""The measures that tell seeing from guessing. All are taken on the extracted answers.

A failed call is neither a guess nor a mistake, so its question is left out of both sides.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from lbsd_jax import columns
from lbsd_jax.auditing.evidence import BLIND, SEEN, SHUFFLED
from lbsd_jax.auditing.marking import Marked, Marks
from lbsd_jax.evaluation.statistics import Gain, Interval, Share
from lbsd_jax.tasks.vqa.files import choices
from lbsd_jax.tasks.vqa.shortcuts import ceiling
from lbsd_jax.tasks.vqa.wording import fold_answer

Measures = Iterator[tuple[str, Interval | Gain]]
Pairs = Int[np.ndarray, "pairs 2"]


def _is_modal(types: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Marks the answers that are the most frequent of their question type."""
    split = {"question_type": types, "answers": answers[:, None]}
    return 1.0 * (ceiling.best_answers(split) == columns.mapped(fold_answer, answers))


def _habits(split: Marked, own: Marks) -> Measures:
    types, said, true = split.truth["question_type"], own.short, split.main
    if "letter" in split.truth:
        texts = own.written, split.truth["answer"]
        said, true = (choices.letters_of(x, split.truth) for x in texts)
    for name, answers in (("fixed", said), ("truth_fixed", true)):
        modal = _is_modal(np.where(own.answered, types, "/unanswered"), answers)
        yield name, split.interval(Share(modal, own.answered))
    is_prior, prior_is_wrong = (own.short == split.prior), split.controls["prior"] == 0
    yield "says_prior", split.interval(Share(1.0 * is_prior, own.answered))
    if (wrong := own.answered & ~own.right).any():
        yield "wrong_is_prior", split.interval(Share(1.0 * is_prior, wrong))
        evenly = prior_is_wrong / np.maximum(split.priors.alternatives - 1, 1)
        yield "wrong_is_prior_by_chance", split.interval(Share(evenly, own.answered))


def _common_and_rare(split: Marked, own: Marks) -> Measures:
    """Each type weighs the same on both sides, or easy types would pass for common answers."""
    strata, common = split.priors.strata, split.priors.common
    common, rare = common & own.answered, ~common & own.answered
    a, b = (np.bincount(strata, side)[strata] for side in (common, rare))
    if (a * b).any():
        right, total = 1.0 * own.right, np.maximum(a + b, 1)
        sides = Share(right, common * b / total), Share(right, rare * a / total)
        yield from zip(("common", "rare"), map(split.interval, sides), strict=True)
        yield "common_over_rare", split.difference(*sides)


def _complementary(split: Marked, own: Marks, pairs: Pairs) -> Measures:
    """Both are right if both score in full, as in Zhang, Hare and Prügel-Bennett (2018)."""
    first, count = pairs[:, 0], len(own.short)
    weights = np.bincount(first, minlength=count)
    for name, holds in (
        ("pairs_both_right", (own.extracted[pairs] > 0.999).all(axis=1)),
        ("pairs_same_answer", np.equal(*own.short[pairs].T)),
    ):
        values = np.bincount(first, holds, count) / np.maximum(weights, 1)
        yield name, split.interval(Share(values, weights))


def diagnose(split: Marked, model: str, pairs: Pairs) -> Measures:
    """Yields nothing for a model that answered nothing."""
    own = split.marks[SEEN, model]
    if not own.answered.any():
        return
    score = Share(own.extracted, own.answered)
    for name, scores in split.controls.items():
        yield f"over_{name}", split.difference(score, Share(scores, own.answered))
    yield "score", split.interval(score)
    yield from _habits(split, own)
    yield from _common_and_rare(split, own)
    for view in (SHUFFLED, BLIND):
        other = split.marks.get((view, model))
        if other and (both := own.answered & other.answered).any():
            without = Share(other.extracted, both)
            yield view, split.interval(without)
            yield f"over_{view}", split.difference(Share(own.extracted, both), without)
            yield f"same_{view}", split.interval(Share(1.0 * (own.short == other.short), both))
    if len(pairs := pairs[own.answered[pairs].all(axis=1)]):
        yield from _complementary(split, own, pairs)
