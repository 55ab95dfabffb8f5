"""NLI's bias models, which see only a shortcut: lexical overlap, or the hypothesis alone."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # It loads its parts when they are first used.
from jaxtyping import Bool, Float

from lbsd_jax.columns import Columns

Vectors = Callable[[str], np.ndarray | None]  # A word's vector, if it has one.
Probabilities = Float[np.ndarray, "pairs classes"]
Mask = Bool[np.ndarray, " pairs"]
_ENTAILMENT, _FOLDS = 1, 3
_TOKEN = r"\w+|[^\w\s]"


def tokens(text: str) -> list[str]:
    return re.findall(_TOKEN, text)


def overlap_features(premise: list[str], hypothesis: list[str], unit: Vectors) -> list[float]:
    """Returns the seven features of Clark et al. (2019). One that is undefined is 0."""
    premise_vectors = [vector for vector in map(unit, premise) if vector is not None]
    hypothesis_vectors = [vector for vector in map(unit, hypothesis) if vector is not None]
    similarities = []  # Of each hypothesis word to its closest premise word, from the lowest up.
    if premise_vectors and hypothesis_vectors:
        cosines = np.array(hypothesis_vectors) @ np.array(premise_vectors).T
        similarities = np.sort(cosines.max(axis=1)).tolist()
    premise = [word.lower() for word in premise]
    hypothesis = [word.lower() for word in hypothesis]
    length, extra_words = len(hypothesis), len(premise) - len(hypothesis)
    is_subsequence = any(premise[i : i + length] == hypothesis for i in range(extra_words + 1))
    shared = sum(word in premise for word in hypothesis)
    lowest, second_lowest = [*similarities, 0, 0][:2]
    return [
        is_subsequence,
        shared == length,
        shared / max(length, 1),
        math.log(max(extra_words, 1)),
        sum(similarities) / max(length, 1),
        lowest,
        second_lowest,
    ]


def _regression(
    features: Any, labels: np.ndarray, classes: int, weights: np.ndarray, penalty: float
) -> Callable[[Any], Probabilities]:
    """Fits a softmax regression with an L2 penalty, and returns its predictor."""
    targets = np.eye(classes)[labels]

    def loss_and_gradient(params: np.ndarray) -> tuple[float, np.ndarray]:
        bias, kernel = params[:classes], params[classes:].reshape(-1, classes)
        log_p = scipy.special.log_softmax(features @ kernel + bias, axis=1)
        errors = weights[:, None] * (np.exp(log_p) - targets)
        loss = penalty * np.sum(kernel**2) / 2 - weights @ np.sum(targets * log_p, axis=1)
        return loss, np.append(errors.sum(axis=0), features.T @ errors + penalty * kernel)

    start = np.zeros((features.shape[1] + 1) * classes)
    fit = scipy.optimize.minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}
    )
    bias, kernel = fit.x[:classes], fit.x[classes:].reshape(-1, classes)
    return lambda rows: scipy.special.softmax(rows @ kernel + bias, axis=1)


def overlap(pairs: Columns, train: Mask, labels: np.ndarray, vectors: Vectors) -> Probabilities:
    """Predicts entailment from word overlap. The other two labels share the remainder equally."""

    @functools.cache
    def unit(word: str) -> np.ndarray | None:
        vector = vectors(word)
        return None if vector is None or not vector.any() else vector / np.linalg.norm(vector)

    texts = zip(map(tokens, pairs["premise"]), map(tokens, pairs["hypothesis"]), strict=True)
    features = np.array([overlap_features(*pair, unit) for pair in texts], float)
    entailed = (labels == _ENTAILMENT).astype(int)
    balancing = len(entailed) / (2 * np.bincount(entailed)[entailed])
    # Two free columns halve the penalty, so 2 / C equals a binary regression's C = 100.
    predict = _regression(features[train], entailed, 2, balancing, penalty=2 / 100)
    remainder, entailment = predict(features).T
    return np.stack([remainder / 2, entailment, remainder / 2], axis=1)


def _ngram_features(texts: np.ndarray, train: Mask) -> "scipy.sparse.csr_array":
    """Marks which words and word pairs each text has, among those in three training texts."""
    from sklearn.feature_extraction.text import CountVectorizer  # It is slow to import.

    counter = CountVectorizer(token_pattern=_TOKEN, ngram_range=(1, 2), binary=True, dtype=float)
    marks = scipy.sparse.csr_array(counter.fit_transform(texts))
    return marks[:, marks[train].sum(axis=0) >= 3]


def hypothesis_only(pairs: Columns, train: Mask, labels: np.ndarray) -> Probabilities:
    """Predicts the label from the hypothesis: for a training pair, by a fold that left it out."""
    features = _ngram_features(pairs["hypothesis"], train)
    folds = np.random.default_rng(0).permutation(len(labels)) % _FOLDS
    by_fold = []
    for fold in range(_FOLDS):
        rows = folds != fold
        weights = np.ones(rows.sum())
        predict = _regression(features[train][rows], labels[rows], 3, weights, penalty=10)
        by_fold.append(predict(features))
    probabilities = np.mean(by_fold, axis=0)
    probabilities[train] = np.stack(by_fold)[folds, np.flatnonzero(train)]
    return probabilities
