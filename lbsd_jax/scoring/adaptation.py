"""Adapting a model's priors to a new site, from a few labelled questions. No weight changes.

Within a question type, let c(a) count the true answers, and let s(a) be the model's mean
probability on those same questions. Each answer's probability is multiplied by

    1 + c(a) / (w s(a))

and normalised. The model's own belief counts as w questions, so an infinite w changes nothing.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from lbsd_jax import columns

ByQuestion = Float[np.ndarray, "questions answers"]
Offsets = Float[np.ndarray, "types answers"]  # What is added to the log-probabilities.
WEIGHTS = (np.inf, 256, 64, 16, 8, 4, 2, 1)  # A tie goes to the first, which changes least.
_FOLDS = 20


class Labels(NamedTuple):
    """Labelled questions, with what a model makes of them."""

    probabilities: ByQuestion
    truths: ByQuestion  # 1 for the main true answer. A row is zero if the model lacks that.
    types: Int[np.ndarray, " questions"]
    groups: Int[np.ndarray, " questions"]  # Images or patients, numbered from 0.

    def take(self, rows: np.ndarray) -> "Labels":
        return Labels(*(column[rows] for column in self))


def _sums(values: ByQuestion, keys: Int[np.ndarray, " questions"], size: int) -> np.ndarray:
    """Adds up the rows that have the same key."""
    sums = np.zeros((size, values.shape[1]))
    for key, row in zip(keys, values, strict=True):  # Several times as fast as `np.add.at`.
        sums[key] += row
    return sums


def fit_offsets(labels: Labels, type_count: int) -> Offsets:
    """Returns log(1 + c / (w s)), with the w under which each label is likeliest given the rest."""
    answer_count = labels.truths.shape[1]
    occurs = labels.truths.any(axis=0)  # The factor of any other answer is 1.
    p, truths, types = labels.probabilities[:, occurs], labels.truths[:, occurs], labels.types
    columns_to_sum = np.hstack([truths, p, np.ones((len(p), 1))])

    def c_over_s(sums: np.ndarray) -> np.ndarray:
        c, believed, count = np.split(np.maximum(sums, 0), [p.shape[1], -1], axis=1)
        return c / ((believed + 1 / answer_count) / (count + 1))

    by_type = _sums(columns_to_sum, types, type_count)
    cells, distinct = columns.factorize(labels.groups * type_count + types)
    by_other_groups = c_over_s(by_type[types] - _sums(columns_to_sum, cells, len(distinct))[cells])
    added_mass, is_true = (p * by_other_groups).sum(axis=1), truths > 0

    def log_likelihood_gain(w: float) -> float:
        raised = truths[is_true] @ np.log1p(by_other_groups[is_true] / w)
        return raised - truths.sum(axis=1) @ np.log1p(added_mass / w)

    offsets = np.zeros((type_count, answer_count), np.float32)
    offsets[:, occurs] = np.log1p(c_over_s(by_type) / max(WEIGHTS, key=log_likelihood_gain))
    return offsets


def adapted(labels: Labels, offsets: Offsets) -> ByQuestion:
    """Returns the probabilities under the offsets."""
    raised = labels.probabilities * np.exp(offsets)[labels.types]
    return raised / raised.sum(axis=1, keepdims=True)


def folds(groups: Int[np.ndarray, " questions"]) -> Iterator[Bool[np.ndarray, " questions"]]:
    """Deals whole groups into parts, and marks each part's questions in turn."""
    for fold in range(min(_FOLDS, groups.max() + 1)):
        yield groups % _FOLDS == fold


def held_out(labels: Labels, type_count: int) -> ByQuestion:
    """Returns each question's probabilities under offsets that were fitted without its group."""
    probabilities = np.empty_like(labels.probabilities)
    for rows in folds(labels.groups):
        offsets = fit_offsets(labels.take(~rows), type_count)
        probabilities[rows] = adapted(labels.take(rows), offsets)
    return probabilities


def commonest(labels: Labels, answers: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Returns the commonest of the other folds' `answers` in each question's type, if any."""
    guesses, (codes, texts) = fallback.copy(), columns.factorize(answers)
    for rows in folds(labels.groups):
        counts = np.zeros((labels.types.max() + 1, len(texts)), int)
        np.add.at(counts, (labels.types[~rows], codes[~rows]), 1)
        known = rows & (counts.sum(axis=1)[labels.types] > 0)
        guesses[known] = columns.texts(texts)[counts.argmax(axis=1)[labels.types[known]]]
    return guesses
