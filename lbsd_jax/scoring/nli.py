"""Accuracy on MNLI, and on HANS, where any label but entailment is non-entailment."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from lbsd_jax.columns import Columns
from lbsd_jax.scoring.outcomes import Grades, Scorer, breakdown, percent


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
