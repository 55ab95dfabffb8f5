"""The report's figures."""

import collections
import contextlib
import itertools
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lbsd_jax.evaluation import statistics, uncertainty
from lbsd_jax.evaluation.outcomes import MAIN
from lbsd_jax.report.collection import Comparison, SeedGroup
from lbsd_jax.report.tables import uncertainty_signals

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS, _LINES, _GREY = "osD^v", ("-", "--", ":"), "#8A8A8A"
_WIDTH, _TYPES_SHOWN, _ANSWERS_SHOWN, _MODELS_SHOWN = 7.5, 6, 5, 5


class Drawing(NamedTuple):
    name: str
    title: str
    note: str
    figure: Figure


@contextlib.contextmanager
def style() -> Iterator[None]:
    settings: Any = {
        "text.parse_math": False,  # An answer with two dollar signs is not a formula.
        "text.usetex": False,
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "pdf.fonttype": 42,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _panels(
    rows: int, columns: int, height: float, sharey: bool = False
) -> tuple[Figure, Sequence[Axes]]:
    figure = Figure((_WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, sharey=sharey).ravel())


def _short(text: str, width: int = 32) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _named(label: str) -> dict[str, Any]:
    """Marks a line for the legend. Matplotlib's own rule would drop a label that starts with _."""
    return {"label": _short(label), "gid": "named"}


def _legend(figure: Figure, axes: Sequence[Axes]) -> None:
    lines = (line for panel in axes for line in panel.lines if line.get_gid() == "named")
    named = {str(line.get_label()): line for line in lines}
    ncols = min(len(named), 4 if max(map(len, named), default=0) > 12 else 6)
    figure.legend([*named.values()], [*named], loc="outside lower center", ncols=ncols)


def _colored(section: Comparison) -> Iterator[tuple[int, SeedGroup, str]]:
    return zip(itertools.count(), section.recipes, itertools.cycle(_COLORS), strict=False)


def scores_figure(section: Comparison) -> Drawing:
    groups = section.recipes
    figure, axes = _panels(1, len(section.roles), 1.3 + 0.32 * len(groups), sharey=True)
    for panel, split in zip(axes, section.roles, strict=True):
        for row, group in enumerate(groups):
            values = group.figures(split, section.headline)
            mean, _, margin = statistics.summarize(values)
            panel.errorbar(mean, row, xerr=margin, color=_COLORS[0], linewidth=1.5)
            panel.plot(mean, row, "o", color=_COLORS[0], **_named("mean, 95% interval"))
            panel.plot(values, [row] * len(values), "|", color="black", **_named("a seed"))
            if blind := group.figures(split, section.headline, "shuffled_images"):
                panel.plot(np.mean(blind), row, "x", color=_COLORS[1], **_named("images shuffled"))
        if prior := section.results["controls"].get(split, {}).get("prior"):
            panel.axvline(prior[section.headline], color=_GREY, ls=":", **_named("the prior alone"))
        low, high = panel.get_xlim()  # Two seeds' interval can reach far beyond any score.
        panel.set_xlim(max(low, -2), min(high, 102))
        panel.set(title=split, xlabel="score (%)", ylim=(len(groups) - 0.5, -0.5))
        panel.set_yticks(range(len(groups)), [_short(group.label) for group in groups])
    _legend(figure, axes)
    note = "Each pair is shown by its first student."
    return Drawing("scores", "Scores, with their controls", note, figure)


def tradeoff_figure(section: Comparison) -> Drawing | None:
    if len(section.roles) < 2:
        return None
    figure, (panel,) = _panels(1, 1, 3.8 + 0.05 * len(section.recipes))
    for i, group, color in _colored(section):
        points = [group.figures(split, section.headline) for split in section.roles]
        marker = _MARKERS[i % len(_MARKERS)]
        panel.plot(*points, marker, color=color, markersize=4, alpha=0.4)
        panel.plot(*map(np.mean, points), marker, color=color, markersize=8, **_named(group.label))
    panel.set(xlabel=f"{section.roles[0]} (%)", ylabel=f"{section.roles[1]} (%)")
    _legend(figure, [panel])
    note = "Large marks are means, and small ones are seeds."
    return Drawing("tradeoff", "ID against OOD", note, figure)


def curves_figure(section: Comparison) -> Drawing:
    titles = {
        "loss_1": "training loss",
        "holdout/student_1": "holdout (%)",
        "kl": "KL between students",
        "gu": "GU",
    }
    histories = [[run.history() for run in group.runs] for group in section.recipes]
    titles = {k: v for k, v in titles.items() if any(k in seeds[0][0] for seeds in histories)}
    rows = (len(titles) + 1) // 2
    figure, axes = _panels(rows, min(2, len(titles)), 0.8 + 2.2 * rows)
    for panel, (key, title) in zip(axes, titles.items(), strict=False):
        for (i, group, color), seeds in zip(_colored(section), histories, strict=True):
            if key in seeds[0][0]:
                curves = np.array([[line[key] for line in history] for history in seeds])
                epochs, low, high = np.arange(len(curves.T)) + 1, curves.min(0), curves.max(0)
                line = "." + _LINES[i // len(_COLORS) % len(_LINES)]
                panel.plot(epochs, curves.mean(0), line, ms=3, color=color, **_named(group.label))
                panel.fill_between(epochs, low, high, color=color, alpha=0.15, lw=0)
        panel.set(title=title, xlabel="epoch")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for spare in axes[len(titles) :]:
        spare.set_axis_off()
    _legend(figure, axes)
    note = "Means over seeds, with their range shaded. Methods' losses are on different scales."
    return Drawing("curves", "Learning curves", note, figure)


def _shares(answers: np.ndarray) -> dict[str, float]:
    return {answer: n / len(answers) for answer, n in collections.Counter(answers.tolist()).items()}


def _stacked(panel: Axes, bars: Sequence[tuple[str, dict[str, float]]]) -> None:
    totals: dict[str, float] = collections.defaultdict(float)
    for weight, (_, shares) in zip([2, 2, *[1] * len(bars)], bars, strict=False):
        for answer, share in shares.items():
            totals[answer] += weight * share
    shown, left = sorted(totals, key=lambda a: -totals[a])[:_ANSWERS_SHOWN], np.zeros(len(bars))
    handles = []
    for answer, color in zip(shown, _COLORS, strict=False):
        widths = np.array([shares.get(answer, 0) for _, shares in bars])
        handles.append(panel.barh(range(len(bars)), widths, left=left, color=color))
        left += widths
    panel.barh(range(len(bars)), 1 - left, left=left, color="#E2E2E2")
    panel.set(xlim=(0, 1), ylim=(len(bars) - 0.5, -0.5), xticks=[])
    panel.set_yticks(range(len(bars)), [_short(name, 16) for name, _ in bars])
    panel.spines["bottom"].set_visible(False)
    labels = [_short(answer, 12) for answer in shown]
    panel.legend(
        handles, labels, loc="center left", bbox_to_anchor=(1, 0.5), handlelength=0.8, fontsize=8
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
    rows = (len(types) + 1) // 2
    figure, axes = _panels(rows, 2, rows * (1.1 + 0.16 * len(groups)))
    for panel, name in zip(axes, types, strict=False):
        asked, prior = questions["question_type"] == name, priors[name]
        train = dict(zip(vocabulary["answers"], prior / max(prior.sum(), 1), strict=True))
        _stacked(panel, [("train", train), *((label, _shares(a[asked])) for label, a in said)])
        title = textwrap.shorten(name, 30, placeholder="…")
        panel.set_title(f"{title} ({counts[name]:,})", loc="left")
    for spare in axes[len(types) :]:
        spare.set_axis_off()
    note = f"True answers in train and {split}, and each method's (first seed). Grey: the rest."
    return Drawing("answers", "Answers by question type", note, figure)


def uncertainty_figure(section: Comparison) -> Drawing:
    split, coverage = section.roles[-1], np.linspace(0.05, 1, 20)
    group = ([group for group in section.recipes if group.is_pair] or section.recipes)[-1]
    figure, (left, right) = _panels(1, 2, 3.3)
    left.plot([0, 100], [0, 100], ":", color=_GREY)
    for name, color in zip(section.roles, _COLORS, strict=False):
        seeds = [(own.signals["confidence/student_1"], own.score()) for own in group.outcomes(name)]
        pooled = np.concatenate(seeds, axis=1)
        claimed, real, _ = uncertainty.calibration(*pooled)
        left.plot(100 * claimed, 100 * real, "o-", color=color, markersize=3, label=name)
    left.set(title="calibration", xlabel="confidence (%)", ylabel="score (%)")
    signals = [(uncertainty_signals(own), own.score()) for own in group.outcomes(split)]
    for name, color in zip(signals[0][0], _COLORS[2:], strict=False):
        curves = [uncertainty.accuracy_at_coverage(s[name], y, coverage) for s, y in signals]
        right.plot(100 * coverage, 100 * np.mean(curves, axis=0), color=color, label=name)
    right.set(
        title=f"withholding answers on {split}", xlabel="questions answered (%)", ylabel="score (%)"
    )
    left.legend()
    right.legend(title="withheld by", loc="center left", bbox_to_anchor=(1, 0.5))
    note = f"The first student of {group.label}, over its seeds. Confidence is the top probability."
    return Drawing("uncertainty", "Calibration and coverage", note, figure)


def position_figure(section: Comparison) -> Drawing | None:
    if "dev" not in section.splits or "answer_sentence" not in section.questions("dev"):
        return None
    sentences = np.minimum(section.questions("dev")["answer_sentence"], 5)
    places = [k for k in range(1, 6) if (sentences == k).any()]
    figure, (panel,) = _panels(1, 1, 3.6)
    for i, group, color in _colored(section):
        scores = group.scores("dev")
        means = [scores[:, sentences == k].mean() for k in places]
        marker = _MARKERS[i % len(_MARKERS)]
        panel.plot(places, means, marker=marker, color=color, **_named(group.label))
    panel.set(xlabel="the sentence that holds the answer", ylabel="F1 (%)", ylim=(0, None))
    panel.set_xticks(places, ["5 and later" if k == 5 else str(k) for k in places])
    _legend(figure, [panel])
    note = "On dev, by each question's earliest gold answer. Means over seeds."
    return Drawing("position", "F1 by answer position", note, figure)


FIGURES = (
    scores_figure,
    position_figure,
    tradeoff_figure,
    curves_figure,
    answers_figure,
    uncertainty_figure,
)
