"""Whether one model beats another, and whether a blind control does as well."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lbsd_jax.analysis import statistics
from lbsd_jax.analysis.models import GRADES, Design, Model
from lbsd_jax.analysis.statistics import Gain
from lbsd_jax.analysis.yes_no import YesNoGain, yes_no_gain
from lbsd_jax.scoring.outcomes import DEBIASED, SHUFFLED, Share


class Comparison(NamedTuple):
    """Two models on the questions that both answered."""

    model: str
    against: str
    subset: str  # An answer type, or empty for the whole split.
    rule: str
    questions: int
    gain: Gain  # Its p is corrected for the number of comparisons on this subset, by this rule.
    verdict: str
    shuffled_gain: Gain | None
    yes_no: YesNoGain | None = None  # Given on the whole split, if it has yes/no questions.


def _verdict(model: Model, rival: Model, gain: Gain, over_seeds: bool) -> str:
    if gain.p is None:
        return "no verdict: one seed" if over_seeds else "no verdict"
    if model.collapse:
        return "collapsed"
    if gain.sign < 0 and rival.collapse:  # "Worse" would call the collapsed model better.
        return "no verdict: the baseline has collapsed"
    return {1: "better", 0: "no clear difference", -1: "worse"}[gain.sign]


def _paired_scores(
    model: Model, rival: Model, split: str, view: str, rule: str, rows: np.ndarray
) -> tuple[Share, Share]:
    """Returns the two models' scores on those of the rows that both answered."""
    rows = rows & model.answered(split, view) & rival.answered(split, view)
    first, second = (side.grades(split, view)[GRADES[rule]] for side in (model, rival))
    return Share(first, rows), Share(second, rows)


def _compare_on(
    design: Design, split: str, subset: str, rows: np.ndarray, rule: str
) -> Iterator[Comparison]:
    test = statistics.compare if design.over_seeds else statistics.difference
    scores, gains = [], []
    for model, rival in design.compared:
        score, rival_score = _paired_scores(model, rival, split, DEBIASED, rule, rows)
        paired = model.shares_seeds(rival)
        scores.append(score)
        gains.append(test(score, rival_score, model.clusters(split), paired=paired))
    gains = statistics.holm(gains)
    for (model, rival), score, gain in zip(design.compared, scores, gains, strict=True):
        verdict, shuffled_gain = _verdict(model, rival, gain, design.over_seeds), None
        if SHUFFLED in model.views(split) and SHUFFLED in rival.views(split):
            kept, rival_kept = _paired_scores(model, rival, split, SHUFFLED, rule, rows)
            shuffled_gain = Gain(kept.percent - rival_kept.percent) if kept.total else None
        about = model.label, rival.label, subset, rule, int(np.sum(score.weights))
        yield Comparison(*about, gain, verdict, shuffled_gain)


def compare(design: Design, split: str) -> list[Comparison]:
    """Compares the design's pairs on a split, and on a test's "other" questions as well."""
    pairs = [pair for pair in design.compared if not any(m.is_unscored(split) for m in pair)]
    design = dataclasses.replace(design, compared=pairs)
    if not design.compared:
        return []
    model = design.compared[0][0]
    others = model.first(split).of_answer_type("other")
    # SQuAD's parts of dev depend on what a run was trained on, and then cannot be paired.
    if any(len(side.clusters(split)) != len(others) for pair in design.compared for side in pair):
        return []
    subsets = {"": np.ones_like(others)}
    if split in design.tests and others.any() and not others.all():
        subsets["other"] = others
    rules = ["official", "extracted"] if "normalised" in model.grades(split) else ["official"]
    comparisons: list[Comparison] = []
    for subset, rows in subsets.items():
        for rule in rules:
            comparisons += _compare_on(design, split, subset, rows, rule)
    explained = {(a.label, b.label): yes_no_gain(a, b, split) for a, b in design.compared}
    return [
        pair if pair.subset else pair._replace(yes_no=explained[pair.model, pair.against])
        for pair in comparisons
    ]
