"""Whether one model beats another, and whether it sees more or only shifts the prior.

A test score alone cannot tell those apart (Teney et al., 2020), so a method is also set against
rivals at its own holdout score.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from statistics import harmonic_mean
from typing import NamedTuple

import numpy as np

from lbsd_jax.analysis import statistics
from lbsd_jax.analysis.models import GRADES, Curve, Design, Model, Rivals
from lbsd_jax.analysis.statistics import Gain, Interval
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


def _paired_scores(pair: Rivals, split: str, mode: str, rule: str, rows: np.ndarray) -> list[Share]:
    """Returns two models' scores on those of the rows that both answered."""
    rows = rows & pair[0].answered(split, mode) & pair[1].answered(split, mode)
    return [Share(model.grades(split, mode)[GRADES[rule]], rows) for model in pair]


def _compare_on(
    design: Design, split: str, subset: str, rows: np.ndarray, rule: str
) -> Iterator[Comparison]:
    test = statistics.compare if design.over_seeds else statistics.difference
    scores, gains = [], []
    for model, rival in design.compared:
        score, rival_score = _paired_scores((model, rival), split, DEBIASED, rule, rows)
        paired = model.shares_seeds(rival)
        scores.append(score)
        gains.append(test(score, rival_score, model.clusters(split), paired=paired))
    gains = statistics.holm(gains)
    for (model, rival), score, gain in zip(design.compared, scores, gains, strict=True):
        verdict, shuffled_gain = _verdict(model, rival, gain, design.over_seeds), None
        if SHUFFLED in model.modes(split) and SHUFFLED in rival.modes(split):
            kept, rival_kept = _paired_scores((model, rival), split, SHUFFLED, rule, rows)
            shuffled_gain = Gain(kept.percent - rival_kept.percent) if kept.total else None
        about = model.label, rival.label, subset, rule, int(np.sum(score.weights))
        yield Comparison(*about, gain, verdict, shuffled_gain)


def compare(design: Design, split: str) -> list[Comparison]:
    """Compares the design's pairs on a split, and on a test's "other" questions as well."""
    pairs = [pair for pair in design.compared if not any(m.is_unscored(split) for m in pair)]
    if not pairs:
        return []
    design, model = dataclasses.replace(design, compared=pairs), pairs[0][0]
    others = model.first(split).of_answer_type("other")
    # SQuAD's parts of dev depend on what a run was trained on, and then cannot be paired.
    if any(len(side.clusters(split)) != len(others) for pair in pairs for side in pair):
        return []
    subsets = {"": np.ones_like(others)}
    if split in design.tests and others.any() and not others.all():
        subsets["other"] = others
    rules = ["official", "extracted"] if "normalised" in model.grades(split) else ["official"]
    explained = {(a.label, b.label): yes_no_gain(a, b, split) for a, b in pairs}
    return [
        pair if pair.subset else pair._replace(yes_no=explained[pair.model, pair.against])
        for subset, rule in itertools.product(subsets, rules)
        for pair in _compare_on(design, split, subset, subsets[subset], rule)
    ]


# Leads on test: over the best fixed answers; over the plain model under logit adjustment, on
# all questions and on "other" ones; and in what is lost to shuffled images, over the plain model.
LEADS = ("ceiling", "adjusted", "adjusted_other", "shuffling")


def _with_questions(design: Design, model: Model, figure: str, gain: Gain, rival: Callable) -> Gain:
    """Widens a lead over a rival whose test score depends on the holdout score that it must keep.

    Other questions would move the method's score, the rival's, and the place on the rival's curve.
    """
    inside, outside = design.roles
    holdout = design.shares_of(model, inside)[design.headline]
    test, clusters = design.shares_of(model, outside)[figure], model.clusters(outside)
    # The seeds' means are taken first, so that the bounds are for the choice of questions alone.
    holdout, test = (share._replace(values=share.values.mean(axis=0)) for share in (holdout, test))
    level, low, high = statistics.interval(holdout, model.clusters(inside))
    if low is None or high is None:
        return Gain(gain.value)
    # Only the rival's total is known, so each cluster counts as one question.
    count = len(np.unique(clusters[np.broadcast_to(test.weights, clusters.shape) > 0]))
    scores = statistics.interval(test, clusters), statistics.wilson(rival(level), count)
    on_the_curve = abs(rival(low) - rival(high)) / 2
    return statistics.with_questions(gain, [*(score.margin for score in scores), on_the_curve])


def best_adjusted(curve: Curve, inside: str, score: float, name: str) -> float:
    """Returns the best figure of logit adjustment that keeps the holdout at `score` or above."""
    falling = curve[int(np.argmax([point[inside] for point in curve])) :]
    holdout = np.minimum.accumulate([point[inside] for point in falling])
    level = float(np.interp(-score, -holdout, [point[name] for point in falling]))
    # A strong adjustment ruins test too, and any method would beat that.
    return max([level, *(point[name] for point in curve if point[inside] >= score)])


def _over_adjusted(design: Design, model: Model, plain: Model, figure: str) -> Gain | None:
    """Returns the lead on a figure of test over the plain model's best at the same holdout."""
    inside, outside = design.roles
    name = outside if figure == design.headline else figure  # As the curves call it.
    curves = [curve for curve in plain.curves if name in curve[0]]
    shares = design.shares_of(model, outside)
    if figure not in shares or not curves:
        return None

    def adjusted(holdout: float) -> np.ndarray:
        return np.array([best_adjusted(curve, inside, holdout, name) for curve in curves])

    scores = shares[figure].by_seed
    rivals = adjusted(design.shares_of(model, inside)[design.headline].percent)
    if model.shares_seeds(plain) and len(scores) == len(rivals):
        gain = statistics.over_seeds(scores - rivals)
    else:
        gain = statistics.over_seeds(scores, rivals)
    return _with_questions(design, model, figure, gain, lambda at: float(adjusted(at).mean()))


def _leads_of(design: Design, model: Model) -> dict[str, Gain]:
    leads: dict[str, Gain | None] = {}
    if design.ceiling is not None and len(design.ceiling):
        fixed = functools.partial(np.interp, xp=design.ceiling[:, 0], fp=design.ceiling[:, 1])
        inside, outside = (design.shares_of(model, s)[design.headline] for s in design.roles)
        gain = statistics.over_seeds(outside.by_seed - fixed(inside.by_seed))
        leads["ceiling"] = _with_questions(design, model, design.headline, gain, fixed)
    plain, test = model.plain, design.roles[1]
    if plain and plain is not model:
        leads["adjusted"] = _over_adjusted(design, model, plain, design.headline)
        leads["adjusted_other"] = _over_adjusted(design, model, plain, "other")
        loss, plain_loss = (
            Share(side.grades(test)["score"] - side.grades(test, SHUFFLED)["score"])
            for side in (model, plain)
        )
        paired = model.shares_seeds(plain)
        clusters = model.clusters(test)
        leads["shuffling"] = statistics.difference(loss, plain_loss, clusters, paired=paired)
    return {name: gain for name, gain in leads.items() if gain}


def leads(design: Design, models: Sequence[Model]) -> dict[str, dict[str, Gain]]:
    """Returns each model's `LEADS`, where it has the rival. Each is corrected over the models."""
    by_model = {model.label: _leads_of(design, model) for model in models}
    for name in LEADS:
        tested = [gains for gains in by_model.values() if name in gains]
        corrected = statistics.holm([gains[name] for gains in tested])
        for gains, gain in zip(tested, corrected, strict=True):
            gains[name] = gain
    return by_model


def balance(design: Design, model: Model) -> dict[str, Interval]:
    """Returns the two splits' `harmonic_mean`, and the `reweighted` holdout if it has weights."""
    inside, outside = design.roles
    holdout, test = (design.shares_of(model, split)[design.headline] for split in design.roles)
    seeds = zip(holdout.by_seed, test.by_seed, strict=True)
    mean = float(np.mean([*map(harmonic_mean, seeds)]))
    scores = {"harmonic_mean": Interval(mean)}
    _, *first = statistics.interval(holdout, model.clusters(inside))
    _, *second = statistics.interval(test, model.clusters(outside))
    if None not in (*first, *second):
        low, high = map(harmonic_mean, np.array([first, second]).T.tolist())
        scores["harmonic_mean"] = Interval(mean, min(low, mean), high)

    questions = model.first(inside).questions
    if inside == "holdout" and "balancing_weight" in questions:
        share = Share(holdout.values, questions["balancing_weight"])
        scores["reweighted"] = statistics.interval(share, model.clusters(inside))
    return scores
