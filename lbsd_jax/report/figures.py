"""The report's figures."""

import collections
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lbsd_jax.evaluation import uncertainty
from lbsd_jax.evaluation.outcomes import MAIN
from lbsd_jax.report import intervals
from lbsd_jax.report.collection import Comparison
from lbsd_jax.report.drawing import (
    COLORS,
    GREY,
    MARKERS,
    Drawing,
    colored,
    legend,
    named,
    panels,
    short,
    short_label,
)
from lbsd_jax.report.seeing import tradeoff_figure
from lbsd_jax.report.tables import uncertainty_signals

_LINES = ("-", "--", ":")
_TYPES_SHOWN, _ANSWERS_SHOWN, _MODELS_SHOWN = 4, 5, 5


def scores_figure(section: Comparison) -> Drawing:
    groups = section.recipes
    figure, axes = panels(len(section.roles), 0.65 + 0.18 * len(groups))
    for panel, split in zip(axes, section.roles, strict=True):
        for row, group in enumerate(groups):
            values = intervals.by_seed(group, split, section.headline)
            mean = intervals.score(group, split, section.headline)
            assert mean  # The roles are splits with scores.
            bar = intervals.error_bar(mean)
            panel.errorbar(mean.value, row, xerr=bar, color=COLORS[0], linewidth=1.5)
            panel.plot(mean.value, row, "o", color=COLORS[0], **named("mean, 95% interval"))
            panel.plot(values, [row] * len(values), "|", color="black", **named("a seed"))
            if blind := intervals.by_seed(group, split, section.headline, "shuffled_images"):
                panel.plot(np.mean(blind), row, "x", color=COLORS[1], **named("images shuffled"))
        if prior := section.results["controls"].get(split, {}).get("prior"):
            panel.axvline(prior[section.headline], color=GREY, ls=":", **named("the prior alone"))
        panel.set(title=split, xlabel="score (%)", ylim=(len(groups) - 0.5, -0.5))
        panel.set_yticks(range(len(groups)), [short_label(group, 20) for group in groups])
    legend(figure, axes)
    note = "Each pair is shown by its first student."
    return Drawing("scores", "Scores, with their controls", note, figure)


def curves_figure(section: Comparison) -> Drawing:
    titles = {
        "loss_1": "training loss",
        "holdout/student_1": "holdout (%)",
        "kl": "KL between students",
        "gu": "GU",
    }
    histories = [[run.history() for run in group.runs] for group in section.recipes]
    titles = {k: v for k, v in titles.items() if any(k in seeds[0][0] for seeds in histories)}
    figure, axes = panels(len(titles), 1.35)
    for panel, (key, title) in zip(axes, titles.items(), strict=False):
        for (i, group, color), seeds in zip(colored(section), histories, strict=True):
            if key in seeds[0][0] and group in section.trained:
                curves = np.array([[line[key] for line in history] for history in seeds])
                epochs, low, high = np.arange(len(curves.T)) + 1, curves.min(0), curves.max(0)
                line = "." + _LINES[i // len(COLORS) % len(_LINES)]
                panel.plot(epochs, curves.mean(0), line, ms=3, color=color, **named(group.label))
                panel.fill_between(epochs, low, high, color=color, alpha=0.15, lw=0)
        panel.set(title=title)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes[-1].set_xlabel("epoch")
    legend(figure, axes)
    note = "Means over seeds, with their range shaded. Methods' losses are on different scales."
    return Drawing("curves", "Learning curves", note, figure)


def _shares(answers: np.ndarray) -> dict[str, float]:
    return {answer: n / len(answers) for answer, n in collections.Counter(answers.tolist()).items()}


def _stacked(panel: Axes, bars: Sequence[tuple[str, dict[str, float]]]) -> None:
    totals: dict[str, float] = collections.defaultdict(float)
    for weight, (_, shares) in zip([2, 2, *[1] * len(bars)], bars, strict=False):
        for answer in filter(shares.get, shares):
            totals[answer] += weight * shares[answer]
    shown, left = sorted(totals, key=lambda a: -totals[a])[:_ANSWERS_SHOWN], np.zeros(len(bars))
    handles = []
    for answer, color in zip(shown, COLORS, strict=False):
        widths = np.array([shares.get(answer, 0) for _, shares in bars])
        handles.append(panel.barh(range(len(bars)), widths, left=left, color=color))
        left += widths
    panel.barh(range(len(bars)), 1 - left, left=left, color="#E2E2E2")
    panel.set(xlim=(0, 1), ylim=(len(bars) - 0.5, -0.5), xticks=[])
    panel.set_yticks(range(len(bars)), [short(name, 14) for name, _ in bars])
    panel.spines["bottom"].set_visible(False)
    labels = [short(answer, 10) for answer in shown]
    panel.legend(
        handles,
        labels,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        handlelength=0.8,
        labelspacing=0.1,
    )


def answers_figure(section: Comparison) -> Drawing | None:
    split = section.roles[-1]
    questions, groups = section.questions(split), section.recipes[:_MODELS_SHOWN]
    vocabulary, arrays = groups[0].runs[0].statistics()
    if "question_types" not in vocabulary:
        return None
    priors = dict(zip(vocabulary["question_types"], arrays["priors"], strict=False))
    counts = collections.Counter(t for t in questions["question_type"].tolist() if t in priors)
    if not (types := [name for name, _ in counts.most_common(_TYPES_SHOWN)]):
        return None
    said = [(split, questions["answer"])]
    said += [(a.label, a.runs[0].outcomes(split).answers[MAIN]) for a in groups]
    figure, axes = panels(len(types), 0.3 + 0.14 * max(len(groups) + 2, _ANSWERS_SHOWN))
    for panel, name in zip(axes, types, strict=False):
        asked, prior = questions["question_type"] == name, priors[name]
        train = dict(zip(vocabulary["answers"], prior / max(prior.sum(), 1), strict=True))
        _stacked(panel, [("train", train), *((label, _shares(a[asked])) for label, a in said)])
        title = textwrap.shorten(name, 30, placeholder="…")
        panel.set_title(f"{title} ({counts[name]:,})", loc="left")
    note = f"True answers in train and {split}, and each method's (first seed). Grey: the rest."
    return Drawing("answers", "Answers by question type", note, figure)


def uncertainty_figure(section: Comparison) -> Drawing:
    split, coverage = section.roles[-1], np.linspace(0.05, 1, 20)
    group = ([group for group in section.trained if group.is_pair] or section.trained)[-1]
    figure, (left, right) = panels(2, 2)
    left.plot([0, 100], [0, 100], ":", color=GREY)
    for name, color in zip(section.roles, COLORS, strict=False):
        seeds = [(own.signals["confidence/student_1"], own.score()) for own in group.outcomes(name)]
        pooled = np.concatenate(seeds, axis=1)
        claimed, real, _ = uncertainty.calibration(*pooled)
        left.plot(100 * claimed, 100 * real, "o-", color=color, markersize=3, label=name)
    left.set(title="calibration", xlabel="confidence (%)", ylabel="score (%)")
    signals = [(uncertainty_signals(own), own.score()) for own in group.outcomes(split)]
    for name, color in zip(signals[0][0], COLORS[2:], strict=False):
        curves = [uncertainty.accuracy_at_coverage(s[name], y, coverage) for s, y in signals]
        right.plot(
            100 * coverage, 100 * np.mean(curves, axis=0), color=color, **named(f"by {name}")
        )
    right.set(
        title=f"withholding answers on {split}", xlabel="questions answered (%)", ylabel="score (%)"
    )
    left.legend()
    legend(figure, [right])
    note = (
        f"The first student of {group.marked}, over its seeds. Confidence is the top probability."
    )
    return Drawing("uncertainty", "Calibration and coverage", note, figure)


def position_figure(section: Comparison) -> Drawing | None:
    if "dev" not in section.splits or "answer_sentence" not in section.questions("dev"):
        return None
    sentences = np.minimum(section.questions("dev")["answer_sentence"], 5)
    places = [k for k in range(1, 6) if (sentences == k).any()]
    figure, (panel,) = panels(1, 2.2)
    for i, group, color in colored(section):
        scores = group.scores("dev")
        means = [scores[:, sentences == k].mean() for k in places]
        marker = MARKERS[i % len(MARKERS)]
        panel.plot(places, means, marker=marker, color=color, **named(short_label(group)))
    panel.set(xlabel="the sentence that holds the answer", ylabel="F1 (%)", ylim=(0, None))
    panel.set_xticks(places, ["5+" if k == 5 else str(k) for k in places])
    legend(figure, [panel])
    note = "On dev, by each question's earliest gold answer. Means over seeds."
    return Drawing("position", "F1 by answer position", note, figure)


FIGURES = (
    tradeoff_figure,
    scores_figure,
    position_figure,
    curves_figure,
    answers_figure,
    uncertainty_figure,
)
