"""NLI's bias models, which see only a shortcut: lexical overlap, or the hypothesis alone."""

import collections
import functools
import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.special
from jaxtyping import Bool, Float, Int

from lbsd_jax.columns import Columns

Vectors = Callable[[str], np.ndarray | None]  # A word's vector, if it has one.
Probabilities = Float[np.ndarray, "pairs 3"]
_ENTAILMENT, _FOLDS = 1, 3


def tokens(text: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]", text)


def overlap_features(
    premise: Sequence[str], hypothesis: Sequence[str], unit: Vectors
) -> list[float]:
    """Returns the seven features of Clark et al. (2019). One that is undefined is 0."""
    first, second = ([token.lower() for token in text] for text in (premise, hypothesis))
    known = set(first)
    share = sum(token in known for token in second) / max(len(second), 1)
    runs = any(first[i : i + len(second)] == second for i in range(len(first) - len(second) + 1))
    ours, theirs = ([v for v in map(unit, text) if v is not None] for text in (hypothesis, premise))
    best = []  # Each hypothesis word's highest similarity, from the lowest up.
    if ours and theirs:
        best = np.sort((np.array(ours) @ np.array(theirs).T).max(axis=1)).tolist()
    lexical = [runs, known.issuperset(second), share, math.log(max(len(first) - len(second), 1))]
    return [*lexical, sum(best) / max(len(second), 1), *[*best, 0, 0][:2]]


def _regression(
    features: Any,
    labels: Int[np.ndarray, " pairs"],
    classes: int,
    weights: np.ndarray,
    penalty: float,
) -> Callable[[Any], Float[np.ndarray, "pairs classes"]]:
    """Fits a softmax regression with an L2 penalty, and returns its predictor."""
    targets = np.eye(classes)[labels]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        bias, kernel = flat[:classes], flat[classes:].reshape(-1, classes)
        log_p = scipy.special.log_softmax(features @ kernel + bias, axis=1)
        errors = weights[:, None] * (np.exp(log_p) - targets)
        value = penalty * np.sum(kernel**2) / 2 - weights @ np.sum(targets * log_p, axis=1)
        return value, np.append(errors.sum(axis=0), features.T @ errors + penalty * kernel)

    start = np.zeros((features.shape[1] + 1) * classes)
    fit = scipy.optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}
    )
    bias, kernel = fit.x[:classes], fit.x[classes:].reshape(-1, classes)
    return lambda x: scipy.special.softmax(x @ kernel + bias, axis=1)


def overlap(
    pairs: Columns, train: Bool[np.ndarray, " pairs"], labels: np.ndarray, vectors: Vectors
) -> Probabilities:
    """Entailment against the rest, with balanced classes; the other two labels share the rest."""

    @functools.cache
    def unit(word: str) -> np.ndarray | None:
        vector = vectors(word)
        return None if vector is None or not vector.any() else vector / np.linalg.norm(vector)

    texts = zip(pairs["premise"], pairs["hypothesis"], strict=True)
    features = np.array([overlap_features(tokens(p), tokens(h), unit) for p, h in texts], float)
    entailed = (labels == _ENTAILMENT).astype(int)
    weights = len(entailed) / (2 * np.bincount(entailed)[entailed])
    # Two free columns halve the penalty, so 2 / C equals a binary regression's C = 100.
    rest, entailment = _regression(features[train], entailed, 2, weights, 2 / 100)(features).T
    return np.stack([rest / 2, entailment, rest / 2], axis=1)


def _grams(text: str) -> set[str]:
    words = tokens(text.lower())
    return {*words, *map(" ".join, itertools.pairwise(words))}


def hypothesis_only(
    pairs: Columns, train: Bool[np.ndarray, " pairs"], labels: np.ndarray
) -> Probabilities:
    """A regression on words and word pairs. No training pair is judged by a model that saw it."""
    grams = [_grams(text) for text in pairs["hypothesis"]]
    counts = collections.Counter(gram for row in np.flatnonzero(train) for gram in grams[row])
    ids = {gram: i for i, gram in enumerate(sorted(g for g, count in counts.items() if count >= 3))}
    rows = [sorted(ids[gram] for gram in own if gram in ids) for own in grams]
    cells, ends = [i for row in rows for i in row], np.cumsum([0, *map(len, rows)])
    features = scipy.sparse.csr_array((np.ones(len(cells)), cells, ends), (len(rows), len(ids) + 1))
    folds, found = np.random.default_rng(0).permutation(len(labels)) % _FOLDS, []
    for fold in range(_FOLDS):
        seen = folds != fold
        predict = _regression(
            features[train][seen], labels[seen], 3, np.ones(seen.sum()), penalty=10
        )
        found.append(predict(features))
    probabilities = np.mean(found, axis=0)
    probabilities[train] = np.stack(found)[folds, np.flatnonzero(train)]
    return probabilities
