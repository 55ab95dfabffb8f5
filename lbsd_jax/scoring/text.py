"""Scores other than VQA's: SQuAD 1.1's, MNLI's and HANS's, and the matches of benchmarks' rules."""

import collections
import functools
import re
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.scoring.outcomes import Grades, Scorer, breakdown, percent
from lbsd_jax.scoring.vqa import soft_score
from lbsd_jax.scoring.wording import comparable, fold_answer, fully_normalized

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")
_NUMBER = re.compile(r"-?(?:\d{1,3}(?:,\d{3})+|\d+)?\.?\d+(?:e[-+]?\d+)?")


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


class Match(NamedTuple):
    description: str  # Follows the benchmark's name wherever a score is shown.
    score: Callable[[str, Sequence[str]], float]  # From an answer and the true ones, 0 to 1.


def _accepted(answer: str, truths: Sequence[str]) -> float:
    return float(comparable(answer) in map(comparable, truths))


def _vote(answer: str, truths: Sequence[str]) -> float:
    agree = [fully_normalized(truth) == fully_normalized(answer) for truth in truths]
    return float(soft_score(np.array(sum(agree)), np.array(len(agree))))


def _thirds(answer: str, truths: Sequence[str]) -> float:
    return min(1, truths.count(answer) / 3)


def _contained(answer: str, truths: Sequence[str]) -> float:
    return float(any(fold_answer(truth) in fold_answer(answer) for truth in truths))


def _formula_contained(answer: str, truths: Sequence[str]) -> float:
    return float(any("".join(truth.split()) in "".join(answer.split()) for truth in truths))


def levenshtein(first: str, second: str) -> int:
    """Returns the fewest insertions, deletions and replacements between two texts."""
    above = list(range(len(second) + 1))
    for row, letter in enumerate(first, 1):
        costs = [row]
        for column, other in enumerate(second):
            replacing = above[column] + (letter != other)
            costs.append(min(replacing, above[column + 1] + 1, costs[-1] + 1))
        above = costs
    return above[-1]


def _anls(answer: str, truths: Sequence[str]) -> float:
    best, reply = 0.0, fold_answer(answer)
    for truth in map(fold_answer, truths):
        shorter, longer = sorted([len(truth), len(reply)])
        if 0 < longer <= 2 * shorter:  # Otherwise they cannot be half alike.
            best = max(best, 1 - levenshtein(reply, truth) / longer)
    return best if best >= 0.5 else 0.0


def _as_number(text: str) -> float | None:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None


def number_within(tolerance: float) -> Match:
    """Accepts a number within that share of the true one, and other text regardless of case."""

    def is_near(answer: str, truth: str) -> bool:
        reply, true = _as_number(answer.strip()), _as_number(truth.strip())
        if reply is None or not true:
            return fold_answer(answer) == fold_answer(truth)
        return abs(reply - true) / abs(true) <= tolerance

    return Match(
        f"a number within {100 * tolerance:g}%, or the same text",
        lambda answer, truths: float(any(is_near(answer, truth) for truth in truths)),
    )


def _mentioned(answer: str, truths: Sequence[str]) -> float:
    reply = fold_answer(answer)
    numbers = {round(float(text.replace(",", "")), 2) for text in _NUMBER.findall(reply)}

    def is_there(truth: str) -> bool:
        if _NUMBER.fullmatch(truth):
            return round(float(truth.replace(",", "")), 2) in numbers
        return truth in (reply.split() if len(truth) == 1 else reply)

    return float(any(map(is_there, map(fold_answer, truths))))


ACCEPTED = Match("any accepted spelling", _accepted)
VOTE = Match("VQA's vote, with every answer normalised", _vote)
THIRDS = Match("a third for each person who gave the answer", _thirds)
CONTAINED = Match("a true answer anywhere in the reply", _contained)
FORMULA_CONTAINED = Match("a true formula anywhere in the reply", _formula_contained)
MENTIONED = Match("the true option, or a true number or text within an open answer", _mentioned)
ANLS = Match("ANLS", _anls)
