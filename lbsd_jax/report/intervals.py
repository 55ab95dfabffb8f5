"""A row's figures with their 95% intervals, which cover the choice of seeds and of questions.

They are computed from each question's score, so that nothing is rounded before it is shown.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.evaluation import statistics
from lbsd_jax.evaluation.statistics import Gain, Interval, Share
from lbsd_jax.report.collection import SeedGroup
from lbsd_jax.tasks.vqa.priors import balancing_weights

NOTE = (
    "Mean over seeds, with a 95% interval that covers new seeds and new questions. With one seed, "
    "it covers only new questions."
)
_Z = float(scipy.special.ndtri(1 - statistics.LEVEL / 2))
HALF_UP = 1e-9  # So that 3.125 shows as 3.13, as it does in results.json.


def shown(figure: Interval | None, digits: int = 2) -> str:
    if figure is None:
        return ""
    return statistics.shown(figure._replace(value=figure.value + HALF_UP), f".{digits}f")


def shown_gain(gain: Gain | None, digits: int = 2) -> str:
    return "" if gain is None else statistics.shown(gain.interval, f"+.{digits}f")


def clusters_of(questions: Columns, rows: Any = slice(None)) -> np.ndarray:
    """Returns the image or group of each of these questions, numbered from 0."""
    return np.unique(questions["cluster"][rows], return_inverse=True)[1]


def rows_of(questions: Columns, figure: str) -> np.ndarray:
    """Returns the questions that a figure of results.json is the mean over."""
    if figure in ("overall", "f1", "exact_match"):
        return np.arange(columns.length(questions))
    if "heuristic" in questions:
        return np.flatnonzero(questions["heuristic"] + "/" + questions["answer"] == figure)
    return np.flatnonzero(questions.get("answer_type", np.array([])) == figure)


def _scores(group: SeedGroup, split: str, figure: str, view: str) -> np.ndarray | None:
    """Returns [seeds, questions] in percent, or None unless every seed has this view."""
    key, seeds = (view, group.model), group.outcomes(split)
    if any(key not in outcomes.grades for outcomes in seeds):
        return None
    grades = [outcomes.grades[key] for outcomes in seeds]
    if figure == "exact_match":  # Earlier releases kept only F1, which an exact match makes 1.
        return 100 * np.array([g.get("exact_match", g["score"] == 1) for g in grades], float)
    return 100 * np.array([g["score"] for g in grades], float)


def by_seed(group: SeedGroup, split: str, figure: str, view: str = "debiased") -> list[float]:
    """Returns each seed's figure, or nothing if the runs lack it."""
    seeds = group.outcomes(split)
    if figure == "exact_match" and any(figure not in s.grades[view, group.model] for s in seeds):
        return group.recorded(split, figure)
    scores, rows = _scores(group, split, figure, view), rows_of(seeds[0].questions, figure)
    return [] if scores is None or not len(rows) else scores[:, rows].mean(axis=1).tolist()


def score(group: SeedGroup, split: str, figure: str, view: str = "debiased") -> Interval | None:
    """Returns the mean of a figure over seeds, or None if the runs lack it."""
    scores, questions = _scores(group, split, figure, view), group.outcomes(split)[0].questions
    if scores is None or not len(rows := rows_of(questions, figure)):
        return None
    interval = statistics.score_interval(scores[:, rows], clusters_of(questions, rows))
    if figure == "exact_match":
        return interval._replace(value=float(np.mean(by_seed(group, split, figure, view))))
    return interval


def over_questions(group: SeedGroup, split: str, figure: str) -> Interval:
    """Returns a figure that the runs have, with bounds for the choice of questions alone."""
    questions = group.outcomes(split)[0].questions
    rows = rows_of(questions, figure)
    mean = group.scores(split)[:, rows].mean(axis=0) / 100
    return statistics.interval(Share(mean), clusters_of(questions, rows))


def of_total(percent: float, questions: Columns, figure: str) -> Interval:
    """Bounds a score whose questions' own scores are not stored.

    This is Wilson's interval, as if each cluster were one question.
    """
    count = len(np.unique(questions["cluster"][rows_of(questions, figure)]))
    share, pull = min(max(percent / 100, 0), 1), _Z**2 / count
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = (100 * (share + pull / 2 + side) / (1 + pull) for side in (-reach, reach))
    return Interval(percent, low, high)


def with_seeds(interval: Interval, seeds: Sequence[float]) -> Interval:
    """Widens an interval over questions by the spread of the seeds' figures."""
    value, low, high = interval
    if low is None or high is None:
        return interval
    margin = statistics.summarize(seeds).margin or 0
    low, high = value - math.hypot(value - low, margin), value + math.hypot(high - value, margin)
    return Interval(value, max(low, 0), min(high, 100))


def with_questions(gain: Gain, seeds: int, margins: Sequence[float | None]) -> Gain:
    """Widens a gain over seeds by independent margins that come from the choice of questions."""
    if seeds < 2 or None in margins:
        return Gain(gain.gain, None, None)
    margin = math.hypot(gain.margin or 0, *filter(None, margins))
    return Gain(gain.gain, margin, float(2 * scipy.special.ndtr(-_Z * abs(gain.gain) / margin)))


def reweighted(group: SeedGroup, split: str) -> Interval:
    """Returns the score with each question type's answers counting equally."""
    questions, scores = group.outcomes(split)[0].questions, group.scores(split)
    weights = balancing_weights(questions)
    share = Share(scores.mean(axis=0) / 100, weights)
    interval = statistics.interval(share, clusters_of(questions))
    return with_seeds(interval, np.average(scores, axis=1, weights=weights).tolist())


def harmonic_mean(group: SeedGroup, splits: Sequence[str], figure: str) -> Interval | None:
    """Returns the mean of each seed's harmonic mean, bounded by that of the two scores' bounds."""
    first, second = (score(group, split, figure) for split in splits)
    if first is None or second is None:
        return None
    seeds = map(statistics.harmonic_mean, *(by_seed(group, split, figure) for split in splits))
    value = float(np.mean(list(seeds)))
    if first.low is None or first.high is None or second.low is None or second.high is None:
        return Interval(value, None, None)
    low = statistics.harmonic_mean(first.low, second.low)
    return Interval(value, min(low, value), statistics.harmonic_mean(first.high, second.high))


def error_bar(figure: Interval) -> list[list[float]] | None:
    """Returns the distances to the two bounds, as Matplotlib takes them."""
    if figure.low is None or figure.high is None:
        return None
    return [[max(figure.value - figure.low, 0)], [max(figure.high - figure.value, 0)]]
