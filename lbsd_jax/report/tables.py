"""The report's tables."""

import csv
import itertools
from collections.abc import Sequence

import numpy as np

from lbsd_jax import columns
from lbsd_jax.benchmarks.base import Benchmark
from lbsd_jax.evaluation import statistics, uncertainty
from lbsd_jax.evaluation.outcomes import MAIN, Outcomes
from lbsd_jax.report.collection import Comparison, SeedGroup
from lbsd_jax.report.formats import Table
from lbsd_jax.runs.folder import EXTRA_VIEWS
from lbsd_jax.tasks.vqa.questions import values_of

_INTERVALS = "Mean over seeds ± half its 95% interval (Student's t); one seed has no interval."
_MOST_GROUPS = 40
_GAP_RULES = ("extractor", "select", "holdout", "metric")  # What two benchmarks' runs must share.


def interval(values: Sequence[float], digits: int = 2) -> str:
    if not values:
        return ""
    mean, _, margin = statistics.summarize(values)
    return f"{mean:.{digits}f}" + ("" if margin is None else f" ± {margin:.{digits}f}")


def results_table(section: Comparison, split: str) -> Table:
    names, headline = list(section.results["scores"][split]["student_1"]), section.headline
    runs = [group.runs[0] for group in section.recipes]
    extras = {k: v for k, v in EXTRA_VIEWS.items() if any(r.results.get(k) for r in runs)}
    rows = [
        [
            group.label,
            str(len(group.runs)),
            *(interval(group.figures(split, name)) for name in names),
            f"{np.median(group.figures(split, headline)):.2f}",
            *(interval(group.figures(split, headline, view)) for view in extras),
        ]
        for group in section.groups
    ]
    for control, figures in section.results["controls"].get(split, {}).items():
        cells = [f"{figures[name]:.2f}" for name in names]
        label, blanks = f"control: {control.replace('_', ' ')}", [""] * (1 + len(extras))
        rows.append([label, "", *cells, *blanks])
    note = f"In percent: {section.results['metric']}. A pair is its first student. {_INTERVALS}"
    header = ["method", "seeds", *names, f"median {headline}", *extras.values()]
    count = columns.length(section.questions(split))
    return Table(f"results-{split}", f"Scores on {split} ({count:,} questions)", note, header, rows)


def headline_table(section: Comparison) -> Table:
    splits = [*dict.fromkeys([*section.roles[:-1], *section.tests])]
    rows = [
        [g.label, str(len(g.runs)), *(interval(g.figures(s, section.headline)) for s in splits)]
        for g in section.recipes
    ]
    return Table("scores", "Scores", _INTERVALS, ["method", "seeds", *splits], rows)


def tradeoff_table(section: Comparison) -> Table | None:
    if len(section.roles) < 2 or section.benchmark.shifted is False:
        return None
    rows = []
    for group in section.groups:
        both = [group.figures(split, section.headline) for split in section.roles]
        means = list(map(statistics.harmonic_mean, *both))
        rows.append([group.label, *map(interval, (*both, means))])
    (inside, outside), note = section.roles, f"The same weights on both. {_INTERVALS}"
    title = f"{inside.capitalize()} and {outside}"
    if outside in section.ood:
        title, inside, outside = "In and out of distribution", f"ID ({inside})", f"OOD ({outside})"
    else:
        note += f" The priors of {outside} do not measurably differ from those of {inside}."
    return Table("tradeoff", title, note, ["method", inside, outside, "harmonic mean"], rows)


def gap_table(sections: Sequence[Comparison]) -> Table | None:
    """Pairs each recipe's models on a benchmark of changing priors with those on its twin."""
    rows, note = [], f"Two models for each row, unlike the holdout's ID score. {_INTERVALS}"
    for changed, usual in itertools.permutations(sections, 2):
        alike = all(changed.data.get(rule) == usual.data.get(rule) for rule in _GAP_RULES)
        if not (alike and changed.benchmark.twin == usual.data["dataset"]):
            continue
        titles = (f"{s.benchmark.title} {s.roles[-1]}" for s in (changed, usual))
        header = ["method", *titles, "gap index", "harmonic mean"]
        for group, twin in itertools.product(changed.recipes, usual.recipes):
            if group.runs[0].identity.recipe == twin.runs[0].identity.recipe:
                test = group.figures(changed.roles[-1], changed.headline)
                val = twin.figures(usual.roles[-1], usual.headline)
                pair = float(np.mean(val)), float(np.mean(test))
                both = statistics.gap_index(*pair), statistics.harmonic_mean(*pair)
                rows.append([group.label, *map(interval, (test, val)), *map("{:.2f}".format, both)])
    return Table("gap", "Across the two benchmarks", note, header, rows) if rows else None


def published_table(benchmark: type[Benchmark]) -> Table | None:
    if not benchmark.published:
        return None
    header, *listed = csv.reader(benchmark.published.read_text("utf-8").splitlines())
    rows = [[f"{method} (published)", *rest] for method, *rest in listed]
    note = (
        "Published figures, not measured here. They compare with the runs above only if those "
        "used the whole benchmark, the same features or encoder, and the paper's protocol."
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
    return [split, group.label, *cells]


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


def breakdown_table(section: Comparison, column: str) -> Table:
    split = section.roles[-1]
    questions = section.questions(split)
    codes, values = columns.factorize(values_of(questions, column, section.title, "--by"))
    counts, scores = np.bincount(codes), [group.scores(split) for group in section.recipes]
    rows = []
    for i in np.argsort(-counts, kind="stable")[:_MOST_GROUPS]:
        cells = (interval(own[:, codes == i].mean(axis=1).tolist()) for own in scores)
        rows.append([str(values[i]), str(counts[i]), *cells])
    note = f"The {len(rows)} largest of {len(values):,} groups. {_INTERVALS}"
    header = [column, "questions", *(group.label for group in section.recipes)]
    return Table(f"by-{column}", f"Scores on {split} by {column}", note, header, rows)
