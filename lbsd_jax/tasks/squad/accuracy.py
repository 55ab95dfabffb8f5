"""SQuAD 1.1's exact match and F1."""

import collections
import functools
import re
import string
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.evaluation.outcomes import Grades, Scorer, percent
from lbsd_jax.tasks.squad.questions import in_sentence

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


class SpanScorer(Scorer):
    metric = "SQuAD 1.1 exact match and F1"

    def __init__(self, trained_sentence: int = 1) -> None:
        self._sentence = trained_sentence or 1

    def grader(self, split: Columns) -> Callable[[np.ndarray], Grades]:
        return functools.partial(grade_spans, split["answers"])

    def summarize(self, questions: Columns, grades: Grades) -> dict[str, float]:
        return {"exact_match": percent(grades["exact_match"]), "f1": percent(grades["score"])}

    def submission(self, questions: Columns, answers: np.ndarray) -> Any:
        return dict(zip(questions["question_id"], answers, strict=True))

    def parts(self, name: str, split: Columns) -> dict[str, np.ndarray]:
        """A dev question is in distribution if any of its answers lies where training's do."""
        if name != "dev" or "sentences" not in split:
            return {}
        inside: Any = in_sentence(split["sentences"], self._sentence).any(axis=1)
        inside = split.get("listed_first", inside) if self._sentence == 1 else inside
        return {k: rows for k, rows in (("dev_id", inside), ("dev_ood", ~inside)) if rows.any()}

    def questions(self, split: Columns) -> Columns:
        kept = {k: column for k, column in super().questions(split).items() if k != "context"}
        return kept | (
            {"answer_sentence": split["sentences"][:, 0]} if "sentences" in split else {}
        )
