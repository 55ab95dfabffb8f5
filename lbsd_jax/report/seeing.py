"""Does a method see more, or only shift the prior? Three questions, and the figure that shows them.

A test score alone cannot tell (Teney et al., 2020), and neither can any one of the three.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from lbsd_jax.evaluation import statistics
from lbsd_jax.evaluation.statistics import Gain
from lbsd_jax.report import intervals
from lbsd_jax.report.collection import Comparison, SeedGroup
from lbsd_jax.report.drawing import (
    GREY,
    MARKERS,
    Drawing,
    colored,
    legend,
    named,
    panels,
    short_label,
)
from lbsd_jax.report.formats import Table

Curve = Sequence[dict[str, float]]
_NO_PLAIN = "Add a run of --students=plain on the same backbone, to compare with its dial."
_NO_CURVES = "Some runs are older than the dial. `lbsd evaluate RUN` adds their curves."
_NO_CEILING = "There is a question type for nearly every question, so no blind ceiling is drawn."
_BEATS = ("does not clearly beat", "beats", "loses to")  # If unclear, if ahead, and if behind.
_WORDING = (
    (("is not clearly above", "is above", "is below"), "the blind ceiling"),
    (_BEATS, "the plain model with the dial turned"),
    (_BEATS, 'it on "other"'),
    (("does not clearly lose more", "loses more", "loses less"), "than plain to shuffled images"),
)


class Findings(NamedTuple):
    """A method's leads, in points. None where what it would be measured against is missing."""

    ceiling: Gain | None = None  # On test, over the best blind guess with its holdout score.
    dial: Gain | None = None  # On test, over plain's best at its holdout score or above.
    dial_other: Gain | None = None
    shuffling: Gain | None = None  # What it loses to shuffled images, less what plain loses.


def ceiling_of(section: Comparison) -> np.ndarray | None:
    """Returns the corners by rising holdout score, or None if no run has recorded them."""
    found = [run.results.get("blind_ceiling") for group in section.recipes for run in group.runs]
    return next((np.reshape(own, (-1, 2))[::-1] for own in found if own is not None), None)


def _with_questions(
    section: Comparison,
    group: SeedGroup,
    figure: str,
    gain: Gain,
    seeds: int,
    rival: Callable[[float], float],
) -> Gain:
    """Widens a lead over a rival whose test score depends on the holdout score that it must keep.

    Other questions would move the method's score, the rival's, and the place on the rival's curve.
    """
    inside, outside = section.roles
    level, low, high = intervals.over_questions(group, inside, section.headline)
    margins = [
        intervals.over_questions(group, outside, figure).margin,
        intervals.of_total(rival(level), section.questions(outside), figure).margin,
        None if low is None or high is None else abs(rival(low) - rival(high)) / 2,
    ]
    return intervals.with_questions(gain, seeds, margins)


def over_ceiling(section: Comparison, group: SeedGroup) -> Gain | None:
    """Returns how far the test score lies above the ceiling at each seed's holdout score."""
    if (corners := ceiling_of(section)) is None or not len(corners):
        return None

    def ceiling(holdout: float) -> float:
        return float(np.interp(holdout, *corners.T))

    holdout, test = (intervals.by_seed(group, split, section.headline) for split in section.roles)
    gain = statistics.over_seeds(np.subtract(test, list(map(ceiling, holdout))).tolist())
    return _with_questions(section, group, section.headline, gain, len(test), ceiling)


def lost_to_shuffling(group: SeedGroup, split: str) -> Gain:
    clusters = intervals.clusters_of(group.outcomes(split)[0].questions)
    return statistics.compare(group.scores(split), group.scores(split, "shuffled_images"), clusters)


def curves_of(group: SeedGroup) -> list[Curve]:
    found = (run.results.get("adjustment_curve", {}).get(group.model) for run in group.runs)
    return [curve for curve in found if curve]


def plain_for(section: Comparison, group: SeedGroup) -> SeedGroup | None:
    """Returns the model that does nothing about the prior, on this group's backbone."""

    def is_plain(config: Any) -> bool:
        alone = config.students == ("plain",) and config.use_images
        untouched = not (config.random_image_weight or config.logit_adjustment)
        return alone and untouched and config.backbone == group.runs[0].identity.config.backbone

    return next((own for own in section.trained if is_plain(own.runs[0].identity.config)), None)


def turned_to(curve: Curve, inside: str, score: float, name: str) -> float:
    """Returns the best figure that the dial gives while it keeps the holdout at `score` or above.

    Turned far, the dial ruins test too, and any method would beat that.
    """
    falling = curve[int(np.argmax([point[inside] for point in curve])) :]
    holdout = np.minimum.accumulate([point[inside] for point in falling])
    level = float(np.interp(-score, -holdout, [point[name] for point in falling]))
    return max([level, *(point[name] for point in curve if point[inside] >= score)])


def _over_dial(section: Comparison, group: SeedGroup, plain: SeedGroup, figure: str) -> Gain | None:
    """Returns the lead on a figure of test over the plain model's best at the same holdout."""
    inside, outside = section.roles
    name = outside if figure == section.headline else figure  # As the curves call it.
    curves = [curve for curve in curves_of(plain) if name in curve[0]]
    ours = intervals.by_seed(group, outside, figure)
    if not (ours and curves):
        return None

    def turned(holdout: float) -> list[float]:
        return [turned_to(curve, inside, holdout, name) for curve in curves]

    theirs = turned(float(np.mean(intervals.by_seed(group, inside, section.headline))))
    paired = group.shares_seeds(plain) and len(ours) == len(theirs)
    gain, seeds = statistics.over_seeds(ours, theirs, paired=paired), min(len(ours), len(theirs))
    return _with_questions(
        section, group, figure, gain, seeds, lambda at: float(np.mean(turned(at)))
    )


def _findings(section: Comparison, group: SeedGroup) -> Findings:
    ceiling, plain = over_ceiling(section, group), plain_for(section, group)
    if plain is None or plain == group:
        return Findings(ceiling)
    test = section.roles[1]
    ours, theirs = (g.scores(test) - g.scores(test, "shuffled_images") for g in (group, plain))
    clusters = intervals.clusters_of(section.questions(test))
    return Findings(
        ceiling,
        _over_dial(section, group, plain, section.headline),
        _over_dial(section, group, plain, "other"),
        statistics.compare(ours, theirs, clusters, paired=group.shares_seeds(plain)),
    )


def _corrected(found: Sequence[Findings]) -> list[Findings]:
    """Corrects each question's p for the number of methods."""
    by_question = []
    for gains in zip(*found, strict=True):
        corrected = statistics.holm([gain and gain.p for gain in gains])
        by_question.append([g and g._replace(p=p) for g, p in zip(gains, corrected, strict=True)])
    return [Findings(*gains) for gains in zip(*by_question, strict=True)]


def _shown(gain: Gain | None) -> str:
    return intervals.shown_gain(gain, 1)


def in_words(label: str, found: Findings) -> str:
    parts = [
        f"{verbs[statistics.sign(gain)]} {rival}, at {_shown(gain)}"
        for gain, (verbs, rival) in zip(found, _WORDING, strict=True)
        if gain
    ]
    signs = [statistics.sign(gain) for gain in found if gain]
    if any(gain and gain.p is None for gain in found):
        conclusion = " One seed gives no verdict."
    elif not found.shuffling:
        conclusion = ""
    elif min(signs) > 0:
        conclusion = " It sees more than the plain model."
    elif statistics.sign(found.shuffling) > 0:
        conclusion = " It uses the image more, but does not pass every test."
    else:
        conclusion = " Nothing shows that it sees more than the plain model."
    return f"{label} {'; '.join(parts)}.{conclusion}" if parts else ""


def applies_to(section: Comparison) -> bool:
    benchmark = section.benchmark
    return (
        len(section.roles) == 2
        and benchmark.task.supports_logit_adjustment
        and benchmark.shifted is not False
    )


def verdicts(section: Comparison) -> tuple[list[str], Table | None]:
    """Returns a few sentences on each method and on what could not be judged, and their table."""
    if not applies_to(section):
        return [], None
    found = _corrected([_findings(section, group) for group in section.recipes])
    corners = ceiling_of(section)
    lacking = {
        _NO_PLAIN: any(plain_for(section, group) is None for group in section.recipes),
        _NO_CURVES: any(
            "adjustment_curve" not in run.results for g in section.recipes for run in g.runs
        ),
        _NO_CEILING: corners is not None and not len(corners),
    }
    judged = list(zip(section.recipes, found, strict=True))
    sentences = [in_words(group.label, leads) for group, leads in judged if not group.collapsed]
    sentences = [*filter(None, sentences), *filter(lacking.get, lacking)]
    header = ["method", "above the blind ceiling", "over the dial", 'over the dial, "other"']
    rows = [[group.marked, *map(_shown, leads)] for group, leads in judged]
    note = (
        f"Points on {section.roles[1]}, at equal {section.roles[0]}, with 95% intervals that "
        "cover new seeds and new questions. "
        "The ceiling is the best that one fixed answer for each question type can do. The dial is "
        "the plain model's best under --logit_adjustment, at that score or above. The last column "
        "is what a method loses to shuffled images, less what the plain model loses."
    )
    header.append("more lost to shuffling")
    table = Table("seeing", "Seeing, or a shifted prior?", note, header, rows)
    return sentences, table if any(cell for row in rows for cell in row[1:]) else None


def _draw_rivals(panel: Axes, section: Comparison) -> None:
    if (corners := ceiling_of(section)) is not None and len(corners):
        x, y = np.vstack([[0, corners[0, 1]], corners, [corners[-1, 0], 0]]).T
        panel.fill_between(x, y, color="#E4E4E4", lw=0)
        panel.plot([], [], "s", color="#D0D0D0", markersize=7, **named("a blind guess's reach"))
    plains = {own.label: own for g in section.recipes if (own := plain_for(section, g))}
    for _, group, color in colored(section):
        if group.label in plains and (curves := curves_of(group)):
            points: Any = [
                [[p[s] for s in section.roles] for p in c if p["adjustment"] >= 0] for c in curves
            ]
            panel.plot(
                *np.mean(points, axis=0).T, color=color, **named(f"{group.label}, dial turned")
            )


def tradeoff_figure(section: Comparison) -> Drawing | None:
    if len(section.roles) < 2:
        return None
    figure, (panel,) = panels(1, 3)
    note = intervals.NOTE
    if applies_to(section):
        _draw_rivals(panel, section)
        note += (
            " A method sees more if it lies beyond the grey region and the plain model's curve, "
            "and falls further than the plain model when the images are shuffled."
        )
    for i, group, color in colored(section):
        x, y = (intervals.score(group, split, section.headline) for split in section.roles)
        assert x and y  # The roles are splits with scores.
        marker = MARKERS[i % len(MARKERS)]
        x_bar, y_bar = intervals.error_bar(x), intervals.error_bar(y)
        panel.errorbar(x.value, y.value, y_bar, x_bar, color=color, linewidth=1, alpha=0.6)
        label = named(short_label(group))
        panel.plot(x.value, y.value, marker, color=color, markersize=6, zorder=4, **label)
        blind = [
            intervals.by_seed(group, s, section.headline, "shuffled_images") for s in section.roles
        ]
        if all(blind):
            a, b = (float(np.mean(own)) for own in blind)
            panel.plot([x.value, a], [y.value, b], ":", color=color, linewidth=1.2)
            panel.plot(a, b, marker, color=color, markerfacecolor="white", markersize=4.5, zorder=3)
    if section.results["shuffled_images"]:
        panel.plot([], [], "o:", color=GREY, markerfacecolor="white", **named("images shuffled"))
    (left, right), (low, high) = panel.get_xlim(), panel.get_ylim()
    panel.set(xlim=(max(left, 0), min(right, 101)), ylim=(max(low, 0), min(high, 101)))
    panel.set(xlabel=f"{section.roles[0]} (%)", ylabel=f"{section.roles[1]} (%)")
    legend(figure, [panel])
    return Drawing(
        "tradeoff", f"{section.roles[0].capitalize()} against {section.roles[1]}", note, figure
    )
