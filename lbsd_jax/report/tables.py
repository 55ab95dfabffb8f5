"""The report's tables."""

import csv
import itertools
from collections.abc import Sequence

import numpy as np

from lbsd_jax import columns
from lbsd_jax.evaluation import statistics, uncertainty
from lbsd_jax.evaluation.outcomes import MAIN, Outcomes
from lbsd_jax.report import intervals
from lbsd_jax.report.collection import Comparison, SeedGroup
from lbsd_jax.report.formats import Table
from lbsd_jax.runs.folder import EXTRA_VIEWS

_GAP_RULES = ("extractor", "select", "holdout", "metric")  # What two benchmarks' runs must share.


def _cell(group: SeedGroup, split: str, figure: str, view: str = "debiased") -> str:
    return intervals.shown(intervals.score(group, split, figure, view))


def results_table(section: Comparison, split: str) -> Table:
    names, headline = list(section.results["scores"][split]["student_1"]), section.headline
    groups = [*section.groups, *section.estimates]
    runs = [group.runs[0] for group in groups]
    extras = {k: v for k, v in EXTRA_VIEWS.items() if any(r.results.get(k) for r in runs)}
    rows = []
    for group in groups:
        median = float(np.median(intervals.by_seed(group, split, headline)))
        rows.append(
            [
                group.marked,
                str(len(group.runs)),
                *(_cell(group, split, name) for name in names),
                intervals.shown(statistics.Interval(median, None, None)),
                *(_cell(group, split, headline, view) for view in extras),
            ]
        )
    for control, figures in section.results["controls"].get(split, {}).items():
        cells = [f"{figures[name]:.2f}" for name in names]
        label, blanks = f"control: {control.replace('_', ' ')}", [""] * (1 + len(extras))
        rows.append([label, "", *cells, *blanks])
    note = f"In percent: {section.results['metric']}. A pair is its first student. {intervals.NOTE}"
    note = f"{note} {section.features_note}".strip()
    header = ["method", "seeds", *names, f"median {headline}", *extras.values()]
    count = columns.length(section.questions(split))
    return Table(f"results-{split}", f"Scores on {split} ({count:,} questions)", note, header, rows)


def headline_table(section: Comparison) -> Table:
    splits = [*dict.fromkeys([*section.roles[:-1], *section.tests])]
    rows = [
        [group.marked, str(len(group.runs)), *(_cell(group, s, section.headline) for s in splits)]
        for group in section.recipes
    ]
    return Table("scores", "Scores", intervals.NOTE, ["method", "seeds", *splits], rows)


def tradeoff_table(section: Comparison) -> Table | None:
    if len(section.roles) < 2 or section.benchmark.shifted is False:
        return None
    rows = []
    for group in section.groups:
        both = (_cell(group, split, section.headline) for split in section.roles)
        mean = intervals.harmonic_mean(group, section.roles, section.headline)
        rows.append([group.marked, *both, intervals.shown(mean)])
    (inside, outside), note = section.roles, f"The same weights on both. {intervals.NOTE}"
    title = f"{inside.capitalize()} and {outside}"
    if outside in section.ood:
        title, inside, outside = "In and out of distribution", f"ID ({inside})", f"OOD ({outside})"
    else:
        note += f" The priors of {outside} do not measurably differ from those of {inside}."
    return Table("tradeoff", title, note, ["method", inside, outside, "harmonic mean"], rows)


def gap_table(sections: Sequence[Comparison]) -> Table | None:
    """Pairs each recipe's models on a benchmark of changing priors with those on its twin."""
    rows, note = [], f"Two models for each row, unlike the holdout's ID score. {intervals.NOTE}"
    for changed, usual in itertools.permutations(sections, 2):
        alike = all(changed.data.get(rule) == usual.data.get(rule) for rule in _GAP_RULES)
        if not (alike and changed.benchmark.twin == usual.data["dataset"]):
            continue
        titles = (f"{s.benchmark.title} {s.roles[-1]}" for s in (changed, usual))
        header = ["method", *titles, "gap index", "harmonic mean"]
        for group, twin in itertools.product(changed.recipes, usual.recipes):
            same_recipe = group.runs[0].identity.recipe == twin.runs[0].identity.recipe
            test = intervals.score(group, changed.roles[-1], changed.headline)
            val = intervals.score(twin, usual.roles[-1], usual.headline)
            if same_recipe and group.variant == twin.variant and test and val:
                gap = statistics.gap_index(val.value, test.value)
                mean = statistics.harmonic_mean(val.value, test.value)
                cells = intervals.shown(test), intervals.shown(val), f"{gap:.2f}", f"{mean:.2f}"
                rows.append([group.label + (group.mark or twin.mark), *cells])
    return Table("gap", "Across the two benchmarks", note, header, rows) if rows else None


def published_table(section: Comparison) -> Table | None:
    if not (path := section.benchmark.published):
        return None
    header, *listed = csv.reader(path.read_text("utf-8").splitlines())
    rows = [[f"{method} (published)", *rest] for method, *rest in listed]
    note = (
        "Published figures, not measured here. They compare with the runs above only if those "
        "used the whole benchmark, the same features or encoder, and the paper's protocol."
    )
    if section.features_note:
        note = (
            "Published figures, not measured here. They come from a detector's features, and so do "
            f"not compare with the runs above. {section.features_note}"
        )
    return Table("published", "Published figures", note, header, rows, 2)


def uncertainty_signals(own: Outcomes) -> dict[str, np.ndarray]:
    """Returns the signals by which a run could withhold an answer; higher is less sure."""
    found = {"low confidence": -own.signals["confidence/student_1"]}
    found["C"] = own.signals["uncertainty/student_1"]
    if "gu" in own.signals:
        differ = own.answers[MAIN] != own.answers["debiased", "student_2"]
        found |= {"GU": own.signals["gu"], "disagreement": differ.astype(float)}
    return found


def _theorem_row(group: SeedGroup, split: str) -> list[str]:
    seeds = []
    for own in group.outcomes(split):
        accuracy, signals = own.score(), uncertainty_signals(own)
        ece = uncertainty.calibration(own.signals["confidence/student_1"], accuracy).error
        shares = [1 - accuracy.mean(), signals["disagreement"].mean(), ece]
        aurocs = [uncertainty.error_auroc(signal, accuracy) for signal in signals.values()]
        seeds.append([*(100 * share for share in shares), own.signals["gu"].mean(), *aurocs])
    means = [np.mean(found) if None not in found else None for found in zip(*seeds, strict=True)]
    cells = ("" if m is None else f"{m:.{1 if i < 3 else 3}f}" for i, m in enumerate(means))
    return [split, group.marked, *cells]


def theorem_table(section: Comparison) -> Table | None:
    rows = [_theorem_row(g, s) for s in section.roles[::-1] for g in section.recipes if g.is_pair]
    signals = [f"AUROC {name}" for name in ("confidence", "C", "GU", "disagreement")]
    header = ["split", "method", "error", "disagreement", "calibration error", "mean GU", *signals]
    note = (
        "Theorem 1 of the LBSD paper says that, for calibrated students, their disagreement is "
        "proportional to their error. The first three columns are in percent. AUROC is how well "
        "a signal ranks the first student's wrong answers above its right ones; 0.5 is chance. "
        "Means over seeds."
    )
    return Table("theorem", "Theorem 1, measured", note, header, rows, 2) if rows else None
