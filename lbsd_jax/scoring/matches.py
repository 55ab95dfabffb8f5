"""The ways in which benchmarks compare an answer with a question's true ones."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lbsd_jax.scoring.vqa import soft_score
from lbsd_jax.scoring.wording import comparable, fold_answer, fully_normalized

_NUMBER = re.compile(r"-?(?:\d{1,3}(?:,\d{3})+|\d+)?\.?\d+(?:e[-+]?\d+)?")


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
    text = text.strip()
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None


def number_within(tolerance: float) -> Match:
    """Accepts a number within that share of the true one, and other text regardless of case."""

    def is_near(answer: str, truth: str) -> bool:
        reply, true = _as_number(answer), _as_number(truth)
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
