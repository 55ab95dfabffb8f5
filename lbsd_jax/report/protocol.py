"""Every method in one table, with a block for each backbone."""

from collections.abc import Iterator

import numpy as np

from lbsd_jax.evaluation.statistics import Interval
from lbsd_jax.report import intervals, seeing
from lbsd_jax.report.collection import Comparison, SeedGroup
from lbsd_jax.report.formats import Table


def _step_seconds(group: SeedGroup) -> float:
    """The quickest seed of each epoch was the least disturbed. The first epoch also compiles."""
    histories = [run.history() for run in group.runs]
    seconds = np.min([[epoch["seconds"] for epoch in own] for own in histories], axis=0)
    return float(np.mean(seconds[1:])) / histories[0][0]["step"] if seconds[1:].any() else 0


def _other_with_the_dial_at_one(group: SeedGroup, split: str) -> Interval | None:
    points = (point for curve in seeing.curves_of(group) for point in curve)
    seeds = [point["other"] for point in points if point["adjustment"] == 1 and "other" in point]
    if not seeds:
        return None
    questions = group.outcomes(split)[0].questions
    return intervals.with_seeds(
        intervals.of_total(float(np.mean(seeds)), questions, "other"), seeds
    )


def _row(section: Comparison, group: SeedGroup) -> list[str]:
    (inside, outside), headline = section.roles, section.headline
    cells = [
        intervals.shown(intervals.score(group, inside, headline), 1),
        intervals.shown(intervals.reweighted(group, inside) if inside == "holdout" else None, 1),
        intervals.shown(intervals.score(group, outside, headline), 1),
        intervals.shown(intervals.score(group, outside, "other"), 1),
        intervals.shown_gain(seeing.lost_to_shuffling(group, outside), 1),
        intervals.shown_gain(seeing.over_ceiling(section, group), 1),
        # The dial's curve is stored to two decimals, which are not rounded a second time.
        intervals.shown(_other_with_the_dial_at_one(group, outside), 2),
    ]
    plain, seconds = seeing.plain_for(section, group), _step_seconds(group)
    usual = _step_seconds(plain) if plain else 0
    cost = f"{seconds / usual:.1f}" if seconds and usual else ""
    return [group.marked, *cells, cost]


def protocol_tables(section: Comparison) -> Iterator[Table]:
    if not seeing.applies_to(section):
        return
    header = ["method", section.roles[0], "reweighted", section.roles[1], '"other"']
    header += ["lost to shuffling", "above the ceiling", '"other", dial at 1', "cost of a step"]
    note = (
        f"{intervals.NOTE} The reweighted split is the holdout, and the "
        f"columns after {section.roles[1]} are of that too. "
        "The cost is in steps of the plain model, by the clock, and so needs a quiet machine."
    )
    backbones = [group.runs[0].identity.config.backbone for group in section.recipes]
    for name in dict.fromkeys(backbones):
        own = (
            g for g, backbone in zip(section.recipes, backbones, strict=True) if backbone == name
        )
        rows = [_row(section, group) for group in own]
        yield Table(f"methods-{name}", f"Scores on {name}", note, header, rows)
