"""Scores by any column, the worst groups, and what the rule `extracted` changed."""

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lbsd_jax import columns
from lbsd_jax.auditing.evidence import SEEN
from lbsd_jax.auditing.marking import Marked, Marks
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.evaluation import statistics
from lbsd_jax.evaluation.statistics import Share
from lbsd_jax.tasks.vqa.files.questions import values_of

_MOST_GROUPS, _FEW_VALUES = 100, range(2, 21)
# Any other column may be private, and is shown only if --by names it.
_CATEGORIES = {"GQA": ("structure", "subject", "global_group"), "POPE": ("category",)}
_WORST, _EXAMPLES, _LARGE, _CHANGES = 3, 4, 20, 8


def columns_to_group_by(truth: Columns, by: Sequence[str], benchmark: str) -> list[str]:
    """Returns those asked for, the question type, and the benchmark's own that have few values."""
    names = list(by)
    if len(set(truth["question_type"].tolist())) > 1:
        names.append("question_type")
    for name in _CATEGORIES.get(benchmark, ()):
        values = truth.get(EXTRA + name, ())
        if (count := len(set(values))) in _FEW_VALUES and 5 * count <= len(values):
            names.append(name)
    return list(dict.fromkeys(names))


def _members(truth: Columns, column: str) -> list[tuple[str, np.ndarray]]:
    codes, values = columns.factorize(values_of(truth, column, "The annotations", "--by"))
    largest = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_GROUPS]
    return [(values[code], np.flatnonzero(codes == code)) for code in largest]


def breakdown(split: Marked, column: str, models: Sequence[str]) -> list[dict[str, Any]]:
    """Returns the largest groups, with each model's scores and its extracted score's bounds."""

    def figures(own: Marks, rows: np.ndarray) -> dict[str, float | None]:
        interval = statistics.interval(Share(own.extracted[rows]), split.clusters[rows])
        shares = {k: getattr(own, k)[rows] for k in ("official", "normalised", "extracted")}
        common, answered = split.priors.common[rows], own.answered[rows]
        sides = {"common": common & answered, "rare": ~common & answered}
        shares |= {k: own.right[rows[side]] for k, side in sides.items() if side.any()}
        bounds = {"margin": interval.margin, "low": interval.low, "high": interval.high}
        return {name: Share(values).percent for name, values in shares.items()} | bounds

    return [
        {
            "value": value,
            "questions": len(rows),
            "scores": {model: figures(split.marks[SEEN, model], rows) for model in models},
        }
        for value, rows in _members(split.truth, column)
    ]


def worst(
    split: Marked, model: str, by: Sequence[str], has_photo: Callable[[str], bool]
) -> list[dict[str, Any]]:
    """Returns a model's lowest groups, with some of its wrong answers in each."""
    own, truth = split.marks[SEEN, model], split.truth
    least = min(_LARGE, len(own.right) // 10)
    groups = [(column, *group) for column in by for group in _members(truth, column)]
    groups = groups or [("questions", "all", np.arange(len(own.right)))]
    groups = [g for g in groups if len(g[2]) >= least and not own.right[g[2]].all()]
    blank = np.full(len(own.right), "", object)
    shown = {key: truth.get(key, blank) for key in ("question_id", "image_id", "question")}
    shown |= {"answer": own.written, "truth": truth["answer"]}
    found = []
    for column, value, rows in sorted(groups, key=lambda g: own.extracted[g[2]].mean())[:_WORST]:
        wrong = np.random.default_rng(0).permutation(rows[~own.right[rows]])
        pictured = (row for row in wrong if has_photo(str(shown["image_id"][row])))
        chosen = [*dict.fromkeys([*itertools.islice(pictured, _EXAMPLES), *wrong[:_EXAMPLES]])]
        examples = [{key: cells[row] for key, cells in shown.items()} for row in chosen[:_EXAMPLES]]
        score = Share(own.extracted[rows]).percent
        about = {"column": column, "value": value, "questions": len(rows), "extracted": score}
        found.append(about | {"examples": examples})
    return found


def changes(own: Marks) -> dict[str, Any]:
    """Returns how many answers score otherwise once extracted, and the commonest of them."""
    moved = np.flatnonzero(np.abs(own.extracted - own.official) > 1e-6)
    pairs = collections.Counter(zip(own.written[moved], own.short[moved], strict=True))
    unknown = collections.Counter(own.written[own.unknown].tolist())
    return {
        "unanswered": int(np.sum(~own.answered)),
        "changed": len(moved),
        "commonest": [[*pair, count] for pair, count in pairs.most_common(_CHANGES)],
        "unknown": unknown.total(),
        "commonest_unknown": [[*pair] for pair in unknown.most_common(3)],
    }
