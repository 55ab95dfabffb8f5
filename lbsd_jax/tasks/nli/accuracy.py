"""Accuracy on MNLI, and on HANS, where any label but entailment is non-entailment."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from lbsd_jax.columns import Columns
from lbsd_jax.evaluation.outcomes import Grades, Scorer, breakdown, percent


def is_entailed(
    probabilities: Float[np.ndarray, "pairs 3"], rule: str
) -> Bool[np.ndarray, " pairs"]:
    """Collapses three labels to two: after the argmax, or by adding the other two first."""
    others = probabilities[:, 0] + probabilities[:, 2]
    return probabilities.argmax(axis=1) == 1 if rule == "argmax" else probabilities[:, 1] > others


class LabelScorer(Scorer):
    def __init__(self, metric: str) -> None:
        self.metric = metric

    def grader(self, split: Columns) -> Callable[[np.ndarray], Grades]:
        def seen(labels: np.ndarray) -> np.ndarray:
            return labels == "entailment" if "heuristic" in split else labels

        return lambda answers: {"score": (seen(split["answer"]) == seen(answers)).astype(float)}

    def summarize(self, questions: Columns, grades: Grades) -> dict[str, float]:
        figures = {"overall": percent(grades["score"])}
        if "heuristic" in questions:
            parts = breakdown(grades["score"], questions["heuristic"] + "/" + questions["answer"])
            figures |= sorted(parts.items())
        return figures

    def submission(self, questions: Columns, answers: np.ndarray) -> Any:
        pairs = zip(questions.get("pair_id", questions["question_id"]), answers, strict=True)
        return [{"pairID": key, "gold_label": label} for key, label in pairs]
