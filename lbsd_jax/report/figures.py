"""The figure that any analysis has: scores against blind guesses, and the lean on the prior."""

import textwrap
from collections.abc import Iterator, Sequence

from matplotlib.axes import Axes

from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.analysis.models import Model
from lbsd_jax.analysis.statistics import Interval
from lbsd_jax.report.drawing import COLORS, GREY, Drawing, legend, named, panels, short
from lbsd_jax.report.formats import control_title
from lbsd_jax.report.output import file_name
from lbsd_jax.scoring.outcomes import BLANK, BOUND, CONTROL, SHUFFLED

_CONTROLS = {"prior": (GREY, ":"), "blind_model": (COLORS[1], "--")}
_WITHOUT = {SHUFFLED: ("x", "images shuffled"), BLANK: ("+", "blank image")}
Drawings = Iterator[Drawing]


def short_label(model: Model, width: int = 32) -> str:
    """Returns a model's name, cut so that what marks a variant or a collapse stays in sight."""
    mark = " (collapsed)" if model.collapse else ""
    label = (model.label + model.remark).replace("evaluated with logit_adjustment", "t")
    return short(label, width - len(mark)) + mark


def error_bar(score: Interval) -> list[list[float]] | None:
    if score.low is None or score.high is None:
        return None
    return [[max(score.value - score.low, 0)], [max(score.high - score.value, 0)]]


def _list_models(panel: Axes, models: Sequence[Model]) -> None:
    panel.set_ylim(len(models) - 0.5, -0.5)
    labels = [short_label(model) for model in models]
    if len(set(labels)) < len(labels):  # Their middles differ.
        labels = [f"{number}. {label}" for number, label in enumerate(labels, 1)]
    panel.set_yticks(range(len(models)), [textwrap.fill(label, 18) for label in labels])


def _draw_against_guesses(panel: Axes, analysis: Analysis, split: str) -> None:
    result = analysis.splits[split]
    coarse = result.about.get("types_are_coarse")
    if coarse and (BOUND, "best_fixed") in result.scores:
        panel.axvspan(0, analysis.score(split, "best_fixed", BOUND).value, color="#E4E4E4", lw=0)
        panel.plot([], [], "s", color="#D0D0D0", **named("best fixed answers"))
    rivals = {verdicts.beats_blind.against for verdicts in result.verdicts.values()}
    if coarse or analysis.design.priors_from == "train":
        rivals.add("prior")
    for name in (name for name in result.controls if name in {*rivals, "blind_model"}):
        color, line = _CONTROLS.get(name, (COLORS[3], "-."))
        entry = named(control_title(name, in_sentence=True))
        panel.axvline(analysis.score(split, name, CONTROL).value, color=color, ls=line, **entry)
    for row, (label, diagnosis) in enumerate(result.diagnosis.items()):
        score = analysis.final_score(split, label)
        panel.errorbar(score.value, row, xerr=error_bar(score), color="black")
        panel.plot(score.value, row, "o", color="black", **named("score"))
        if len(seeds := result.by_seed[label][analysis.design.headline]) > 1:
            panel.plot(seeds, [row] * len(seeds), "|", color=COLORS[0], **named("a seed"))
        for mode, (marker, title) in _WITHOUT.items():
            if mode in diagnosis:
                kept = diagnosis[mode].value
                panel.plot([kept, score.value], [row, row], ":", color="black", lw=0.6)
                panel.plot(kept, row, marker, color=COLORS[2], ms=6, **named(title))
    panel.set(xlim=(-2, 102), xlabel="score (%)")
    panel.set_title("Against blind guesses", loc="left")


def _draw_lean(panel: Axes, analysis: Analysis, split: str) -> None:
    panel.axvline(0, color=GREY, lw=0.8)
    for row, verdicts in enumerate(analysis.splits[split].verdicts.values()):
        if lean := verdicts.leans_on_prior.effect:
            panel.errorbar(lean.value, row, xerr=error_bar(lean.interval), fmt="D", color=COLORS[0])
    panel.set_xlim(min(panel.get_xlim()[0], -10), max(panel.get_xlim()[1], 25))
    panel.set_xlabel("points")
    panel.set_title("Lean on the prior", loc="left")


def guessing_figures(analysis: Analysis, name: str) -> Drawings:
    names: list[str] = []
    for split in analysis.design.tests:
        result, drawn = analysis.splits[split], [_draw_against_guesses]
        if any(verdicts.leans_on_prior.effect for verdicts in result.verdicts.values()):
            drawn.append(_draw_lean)
        figure, axes = panels(len(drawn), 0.75 + 0.28 * len(analysis.judged))
        for panel, draw in zip(axes, drawn, strict=True):
            draw(panel, analysis, split)
            _list_models(panel, analysis.judged)
        legend(figure, axes)
        names.append(file_name(split, names))
        note = "Each figure has its 95% interval."
        if result.changes:
            note = f"Extracted answers. {note}"
        yield Drawing(f"{name}-{names[-1]}", f"Seeing or guessing, on {split}", note, figure)
