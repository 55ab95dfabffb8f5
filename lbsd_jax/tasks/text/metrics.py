"""SQuAD 1.1's exact match and F1, and accuracy on MNLI and HANS."""

import collections
import re
import string
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.tasks.vqa.accuracy import breakdown, percent

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def normalize(answer: str) -> str:
    return " ".join(_ARTICLES.sub(" ", answer.lower().translate(_PUNCTUATION)).split())


def _f1(predicted: str, gold: str) -> float:
    ours, theirs = predicted.split(), gold.split()
    common = (collections.Counter(ours) & collections.Counter(theirs)).total()
    return 2 * common / (len(ours) + len(theirs)) if common else 0.0


def grade_spans(
    golds: np.ndarray, predictions: np.ndarray
) -> dict[str, Float[np.ndarray, " questions"]]:
    """Returns F1 as `score`, and `exact_match`. Each takes its own best over the gold answers."""
    grades = np.zeros((2, len(predictions)))
    truths = columns.mapped(lambda gold: gold and normalize(gold), golds)
    pairs = zip(truths, map(normalize, predictions), strict=True)
    for row, (listed, predicted) in enumerate(pairs):
        own = {gold for gold in listed if gold is not None}
        grades[:, row] = max(_f1(predicted, gold) for gold in own), predicted in own
    return {"score": grades[0], "exact_match": grades[1]}


def summarize_spans(grades: Mapping[str, np.ndarray]) -> dict[str, float]:
    return {"exact_match": percent(grades["exact_match"]), "f1": percent(grades["score"])}


def is_entailed(
    probabilities: Float[np.ndarray, "pairs 3"], rule: str
) -> Bool[np.ndarray, " pairs"]:
    """Collapses three labels to two: after the argmax, or by adding the other two first."""
    others = probabilities[:, 0] + probabilities[:, 2]
    return probabilities.argmax(axis=1) == 1 if rule == "argmax" else probabilities[:, 1] > others


def grade_labels(split: Columns, predictions: np.ndarray) -> dict[str, Float[np.ndarray, " pairs"]]:
    truth = split["answer"]
    if "heuristic" in split:  # For HANS, any other label is non-entailment.
        truth, predictions = truth == "entailment", predictions == "entailment"
    return {"score": (truth == predictions).astype(float)}


def summarize_labels(split: Columns, right: np.ndarray) -> dict[str, float]:
    if "heuristic" not in split:
        return {"overall": percent(right)}
    parts = breakdown(right, split["heuristic"] + "/" + split["answer"])
    return {"overall": percent(right)} | dict(sorted(parts.items()))
