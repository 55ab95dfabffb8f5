"""Every method in one table, with a block for each backbone."""

from collections.abc import Iterator

import numpy as np

from lbsd_jax.report import seeing
from lbsd_jax.report.collection import Comparison, SeedGroup
from lbsd_jax.report.formats import Table
from lbsd_jax.report.tables import interval


def _step_seconds(group: SeedGroup) -> float:
    """The quickest seed of each epoch was the least disturbed. The first epoch also compiles."""
    histories = [run.history() for run in group.runs]
    seconds = np.min([[epoch["seconds"] for epoch in own] for own in histories], axis=0)
    return float(np.mean(seconds[1:])) / histories[0][0]["step"] if seconds[1:].any() else 0


def _row(section: Comparison, group: SeedGroup) -> list[str]:
    inside, outside = (group.figures(split, section.headline) for split in section.roles)
    shuffled = group.figures(section.roles[1], section.headline, "shuffled_images")
    reweighted = (run.results.get("reweighted_holdout", {}).get(group.model) for run in group.runs)
    turned = (p for curve in seeing.curves_of(group) for p in curve if p["adjustment"] == 1)
    figures = [
        inside,
        [*filter(None, reweighted)],
        outside,
        group.figures(section.roles[1], "other"),
        np.subtract(outside, shuffled).tolist(),
        seeing.heights(section, group),
        [point["other"] for point in turned if "other" in point],
    ]
    plain, seconds = seeing.plain_for(section, group), _step_seconds(group)
    usual = _step_seconds(plain) if plain else 0
    cost = f"{seconds / usual:.1f}" if seconds and usual else ""
    return [group.label, *(interval(own, 1) for own in figures), cost]


def protocol_tables(section: Comparison) -> Iterator[Table]:
    if not seeing.applies_to(section):
        return
    header = ["method", section.roles[0], "reweighted", section.roles[1], '"other"']
    header += ["lost to shuffling", "above the ceiling", '"other", dial at 1', "cost of a step"]
    note = (
        "Mean over seeds ± half its 95% interval. The reweighted split is the holdout, and the "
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
