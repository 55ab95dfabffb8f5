"""The text benchmarks' scores: SQuAD 1.1's exact match and F1, and accuracy on MNLI and HANS."""

import collections
import functools
import re
import string
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.scoring.outcomes import Grades, Scorer, breakdown, percent

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def in_sentence(sentence_numbers: np.ndarray, k: int) -> np.ndarray:
    """Marks answers in sentence `k`. The fifth subset is the fifth sentence and later."""
    return sentence_numbers >= k if k == 5 else sentence_numbers == k


def normalize(answer: str) -> str:
    return " ".join(_ARTICLES.sub(" ", answer.lower().translate(_PUNCTUATION)).split())


def _f1(predicted: list[str], gold: list[str]) -> float:
    common = (collections.Counter(predicted) & collections.Counter(gold)).total()
    return 2 * common / (len(predicted) + len(gold)) if common else 0.0


def grade_spans(golds: np.ndarray, predictions: np.ndarray) -> Grades:
    """Returns F1 as `score`, and `exact_match`. Each takes its own best over the gold answers."""
    f1, exact_match = np.zeros((2, len(predictions)))
    golds = columns.mapped(lambda gold: None if gold is None else normalize(gold), golds)
    for row, (padded, predicted) in enumerate(zip(golds, map(normalize, predictions), strict=True)):
        answers = set(padded) - {None}
        f1[row] = max(_f1(predicted.split(), answer.split()) for answer in answers)
        exact_match[row] = predicted in answers
    return {"score": f1, "exact_match": exact_match}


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
        """Splits dev by whether any of a question's answers is in the sentence trained on."""
        if name != "dev" or "sentences" not in split:
            return {}
        inside: Any = in_sentence(split["sentences"], self._sentence).any(axis=1)
        if self._sentence == 1 and "listed_first" in split:  # The published list decides.
            inside = split["listed_first"]
        subsets = {"dev_id": inside, "dev_ood": ~inside}
        return {subset: rows for subset, rows in subsets.items() if rows.any()}

    def questions(self, split: Columns) -> Columns:
        kept = super().questions(split)
        kept.pop("context", None)
        if "sentences" in split:
            kept["answer_sentence"] = split["sentences"][:, 0]
        return kept


def is_entailed(
    probabilities: Float[np.ndarray, "pairs 3"], rule: str
) -> Bool[np.ndarray, " pairs"]:
    """Marks the pairs where entailment is the likeliest label, or beats the other two's sum."""
    if rule == "argmax":
        return probabilities.argmax(axis=1) == 1
    return probabilities[:, 1] > probabilities[:, 0] + probabilities[:, 2]


class LabelScorer(Scorer):
    def __init__(self, metric: str) -> None:
        self.metric = metric

    def grader(self, split: Columns) -> Callable[[np.ndarray], Grades]:
        if "heuristic" not in split:
            return lambda answers: {"score": (answers == split["answer"]).astype(float)}
        entailed = split["answer"] == "entailment"
        return lambda answers: {"score": ((answers == "entailment") == entailed).astype(float)}

    def summarize(self, questions: Columns, grades: Grades) -> dict[str, float]:
        figures = {"overall": percent(grades["score"])}
        if "heuristic" in questions:
            groups = questions["heuristic"] + "/" + questions["answer"]
            figures |= sorted(breakdown(grades["score"], groups).items())
        return figures

    def submission(self, questions: Columns, answers: np.ndarray) -> Any:
        pairs = zip(questions.get("pair_id", questions["question_id"]), answers, strict=True)
        return [{"pairID": pair_id, "gold_label": label} for pair_id, label in pairs]
