"""What only runs can show: holdouts, seeds, sweeps, learning curves and attention."""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.analysis.comparisons import best_adjusted
from lbsd_jax.analysis.uncertainty import accuracy_at_coverage, calibration, doubts
from lbsd_jax.config import format_value
from lbsd_jax.data.pictures import Album
from lbsd_jax.report import figures
from lbsd_jax.report.attention import draw_attention
from lbsd_jax.report.drawing import COLORS, GREY, MARKERS, Drawing, legend, named, panels
from lbsd_jax.report.figures import Drawings, error_bar, short_label
from lbsd_jax.report.formats import control_title
from lbsd_jax.report.output import Example, Gallery, photo_to_show
from lbsd_jax.report.tables import OVER_SEEDS
from lbsd_jax.scoring.outcomes import CONTROL, MAIN, SHUFFLED
from lbsd_jax.training.comparing.collection import Section, SeedGroup

_LINES = ("-", "--", ":")


def _styled(section: Section) -> Iterator[tuple[SeedGroup, str, str]]:
    return zip(section.rows, itertools.cycle(COLORS), itertools.cycle(MARKERS), strict=False)


def _draw_rivals(panel: Axes, section: Section, corners: np.ndarray | None) -> None:
    """Draws the best fixed answers, and each plain model's best under logit adjustment."""
    if corners is not None and len(corners):
        x, y = np.vstack([[0, corners[0, 1]], corners, [corners[-1, 0], 0]]).T
        panel.fill_between(x, y, color="#E4E4E4", lw=0)
        panel.plot([], [], "s", color="#D0D0D0", markersize=7, **named("best fixed answers"))
    inside, outside = section.roles
    for group, color, _ in _styled(section):
        if group.plain is group and group.curves:
            highest = max(point[inside] for curve in group.curves for point in curve)
            levels = np.linspace(0, highest, 200)
            seeds = [[best_adjusted(c, inside, x, outside) for x in levels] for c in group.curves]
            label = named(f"{group.label}, best adjusted")
            panel.plot(levels, np.mean(seeds, axis=0), color=color, **label)


def tradeoff_figure(section: Section, analysis: Analysis) -> Drawings:
    if len(section.roles) < 2:
        return
    (figure, (panel,)), note = panels(1, 3), OVER_SEEDS
    if analysis.design.tests_seeing:
        _draw_rivals(panel, section, analysis.design.ceiling)
        note += (
            " The grey region is what one fixed answer for each question type can reach. The line "
            "is the plain model's best under logit adjustment, at that holdout or above. A method "
            "sees more if it lies beyond both and beyond the blind model, "
            "and falls further than the plain model when the images are shuffled."
        )
    for name, marker in (("blind_model", "*"), ("question_only", "P")):  # They read all words.
        if all(name in analysis.splits[split].controls for split in section.roles):
            scores = [analysis.score(split, name, CONTROL).value for split in section.roles]
            panel.plot(*scores, marker, color="#444444", ms=6, **named(control_title(name)))
    for group, color, marker in _styled(section):
        x, y = (analysis.score(split, group.label) for split in section.roles)
        panel.errorbar(x.value, y.value, error_bar(y), error_bar(x), color=color, lw=1, alpha=0.6)
        label = named(short_label(group))
        panel.plot(x.value, y.value, marker, color=color, markersize=6, zorder=4, **label)
        if all(SHUFFLED in group.modes(split) for split in section.roles):
            a, b = (analysis.score(split, group.label, SHUFFLED).value for split in section.roles)
            panel.plot([x.value, a], [y.value, b], ":", color=color, linewidth=1.2)
            panel.plot(a, b, marker, color=color, markerfacecolor="white", markersize=4.5, zorder=3)
    if section.results["shuffled_images"]:
        panel.plot([], [], "o:", color=GREY, markerfacecolor="white", **named("images shuffled"))
    (left, right), (low, high) = panel.get_xlim(), panel.get_ylim()
    inside, outside = section.roles
    panel.set(xlim=(max(left, 0), min(right, 101)), ylim=(max(low, 0), min(high, 101)))
    panel.set(xlabel=f"{inside} (%)", ylabel=f"{outside} (%)")
    legend(figure, [panel])
    yield Drawing("tradeoff", f"{inside.capitalize()} against {outside}", note, figure)


def sweep_figures(section: Section, analysis: Analysis) -> Drawings:
    sweeps: dict[str, dict[str, dict[str, str]]] = collections.defaultdict(dict)
    for group in section.trained:
        name = group.runs[0].name
        for flag, value in (vars(group.config) | dict(group.config.options)).items():
            if f"-{flag}=" in name:  # A swept row is called ROW-FLAG=VALUE.
                row = name.replace(f"-{flag}={format_value(value)}", "")
                sweeps[flag].setdefault(row, {})[format_value(value)] = group.label
    for flag, rows in sweeps.items():
        figure, axes = panels(len(section.roles), 1.4)
        for panel, split in zip(axes, section.roles, strict=True):
            for (row, labels), color in zip(rows.items(), itertools.cycle(COLORS), strict=False):
                scores = [analysis.score(split, label) for label in labels.values()]
                panel.plot([*labels], [s.value for s in scores], "o-", color=color, **named(row))
                for value, score in zip(labels, scores, strict=True):
                    panel.errorbar(value, score.value, error_bar(score), color=color, lw=1)
            panel.set(ylabel=f"{split} (%)")
        axes[-1].set_xlabel(flag)
        legend(figure, axes)
        note = f"{OVER_SEEDS} Choose a setting by the holdout, and never by test."
        yield Drawing(f"sweep-{flag}", f"Scores against {flag}", note, figure)


def curves_figure(section: Section, analysis: Analysis) -> Drawings:
    titles = {"loss_1": "training loss", "holdout/student_1": "holdout (%)"}
    titles |= {"kl": "KL between students", "gu": "GU"}
    histories = [[run.history() for run in group.runs] for group in section.rows]
    keys = [key for key in titles if any(key in seeds[0][0] for seeds in histories)]
    figure, axes = panels(len(keys), 1.35)
    for panel, key in zip(axes, keys, strict=True):
        for i, (group, color, _) in enumerate(_styled(section)):
            if key in histories[i][0][0] and group in section.trained:
                curves = np.array([[epoch[key] for epoch in history] for history in histories[i]])
                epochs, low, high = np.arange(len(curves.T)) + 1, curves.min(0), curves.max(0)
                line = "." + _LINES[i // len(COLORS) % len(_LINES)]
                panel.plot(epochs, curves.mean(0), line, ms=3, color=color, **named(group.label))
                panel.fill_between(epochs, low, high, color=color, alpha=0.15, lw=0)
        panel.set(title=titles[key])
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes[-1].set_xlabel("epoch")
    legend(figure, axes)
    note = "Means over seeds, with their range shaded. Methods' losses are on different scales."
    yield Drawing("curves", "Learning curves", note, figure)


def uncertainty_figure(section: Section, analysis: Analysis) -> Drawings:
    """Draws the last pair's calibration, and its score when unsure answers are withheld."""
    test, coverage = section.roles[-1], np.linspace(0.05, 1, 20)
    group = ([group for group in section.trained if group.is_pair] or section.trained)[-1]
    figure, (top, bottom) = panels(2, 2)
    top.plot([0, 100], [0, 100], ":", color=GREY)
    for split, color in zip(section.roles, COLORS, strict=False):
        confidence = [seed.signals["confidence/student_1"] for seed in group.outcomes(split)]
        scores = group.grades(split)["score"]
        claimed, real, _ = calibration(np.concatenate(confidence), scores.ravel())
        top.plot(100 * claimed, 100 * real, "o-", color=color, markersize=3, label=split)
    top.set_title(f"calibration of {short_label(group, 28)}")
    top.set(xlabel="confidence (%)", ylabel="score (%)")
    seeds = [(doubts(seed), seed.score()) for seed in group.outcomes(test)]
    for name, color in zip(seeds[0][0], COLORS[2:], strict=False):
        curves = [accuracy_at_coverage(doubt[name], scores, coverage) for doubt, scores in seeds]
        bottom.plot(100 * coverage, 100 * np.mean(curves, 0), color=color, **named(f"by {name}"))
    bottom.set_title(f"withholding answers on {test}")
    bottom.set(xlabel="questions answered (%)", ylabel="score (%)")
    top.legend()
    legend(figure, [bottom])
    note = "Its first student, over its seeds. Confidence is the top probability."
    yield Drawing("uncertainty", f"Calibration and coverage of {group.marked}", note, figure)


def position_figure(section: Section, analysis: Analysis) -> Drawings:
    if "dev" not in section.splits or "answer_sentence" not in section.questions("dev"):
        return
    sentences = np.minimum(section.questions("dev")["answer_sentence"], 5)
    places = [place for place in range(1, 6) if (sentences == place).any()]
    figure, (panel,) = panels(1, 2.2)
    for group, color, marker in _styled(section):
        scores = 100 * group.grades("dev")["score"]
        means = [scores[:, sentences == place].mean() for place in places]
        panel.plot(places, means, marker=marker, color=color, **named(short_label(group)))
    panel.set(xlabel="the sentence that holds the answer", ylabel="F1 (%)", ylim=(0, None))
    panel.set_xticks(places, ["5+" if place == 5 else str(place) for place in places])
    legend(figure, [panel])
    note = "On dev, by each question's earliest gold answer. Means over seeds."
    yield Drawing("position", "F1 by answer position", note, figure)


def attention(section: Section, album: Album | None, advice: str) -> Gallery:
    """Returns examples from the last method that attends."""
    split, examples, has_photos = section.roles[-1], [], False
    attending = [group for group in section.trained if group.runs[0].examples(split)]
    group = (attending or section.trained)[-1]
    rivals = [rival for rival in section.trained[:4] if rival is not group]
    outcomes = group.first(split)
    for stored in group.runs[0].examples(split):
        row, asked = stored["row"], outcomes.questions
        photo = photo_to_show(album, asked["image_id"][row], stored["photo"])
        has_photos |= photo is not None
        picture = draw_attention(photo, np.array(stored["boxes"]), np.array(stored["attention"]))
        texts = asked["question"][row], outcomes.answers[MAIN][row], asked["answer"][row]
        others = [f"{rival.label}: {rival.first(split).answers[MAIN][row]}" for rival in rivals]
        examples.append(Example(picture, *texts, outcomes.score()[row] > 0.5, "; ".join(others)))
    note = (
        'Right and wrong answers of the first seed, drawn at random, "other" questions first. '
        f"Bright regions had the attention. {'' if has_photos else advice}"
    )
    return Gallery(f"Examples from {group.marked}", note, {"": examples} if examples else {})


# A report's figures. The first two stand beside its findings.
FIGURES: Sequence[Callable[[Section, Analysis], Drawings]] = (
    tradeoff_figure,
    lambda _, analysis: figures.guessing_figures(analysis, "guessing"),
    sweep_figures,
    position_figure,
    curves_figure,
    uncertainty_figure,
)
