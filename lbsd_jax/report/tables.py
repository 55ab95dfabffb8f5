"""The report's tables."""

from collections.abc import Iterator, Sequence

import numpy as np

from lbsd_jax import columns
from lbsd_jax.evaluation import statistics, uncertainty
from lbsd_jax.report.collection import Comparison, SeedGroup
from lbsd_jax.report.formats import Table
from lbsd_jax.tasks.vqa.questions import column_key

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
    extras = {"fused": "fused", "shuffled_images": "images shuffled"}
    extras = {
        k: v
        for k, v in extras.items()
        if any(a.figures(split, headline, k) for a in section.groups)
    }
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
        rows.append(
            [f"control: {control.replace('_', ' ')}", "", *cells, *[""] * (1 + len(extras))]
        )
    note = f"In percent: {section.results['metric']}. A pair is its first student. {_INTERVALS}"
    header = ["method", "seeds", *names, f"median {headline}", *extras.values()]
    count = columns.length(section.questions(split))
    return Table(f"results-{split}", f"Scores on {split} ({count:,} questions)", note, header, rows)


def _subsets(section: Comparison) -> Iterator[tuple[str, str, np.ndarray]]:
    for split in section.roles[::-1]:
        questions = section.questions(split)
        yield split, split, np.arange(columns.length(questions))
        others = np.flatnonzero(questions.get("answer_type", np.array([])) == "other")
        if split == section.roles[-1] and 0 < len(others) < columns.length(questions):
            yield f'{split}, "other"', split, others


def _p_value(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def _comparisons(
    groups: Sequence[SeedGroup], baseline: SeedGroup, split: str, rows: np.ndarray
) -> Iterator[list[str]]:
    details = baseline.runs[0].details(split)
    clusters, theirs = columns.factorize(details["cluster"][rows])[0], baseline.scores(split)
    found = [
        statistics.compare(a.scores(split)[:, rows], theirs[:, rows], clusters) for a in groups
    ]
    corrected = statistics.holm([comparison.p for comparison in found])
    for group, (gain, margin, _), p in zip(groups, found, corrected, strict=True):
        shown = f"{gain:+.2f}" + ("" if margin is None else f" ± {margin:.2f}")
        row = [group.label, statistics.verdict(gain, p), shown, _p_value(p)]
        if "score/shuffled_images/student_1" in details:
            ours, base = (
                a.scores(split, "shuffled_images")[:, rows].mean() for a in (group, baseline)
            )
            # A share of a gain that is about zero means nothing.
            row += [
                f"{ours - base:+.2f}",
                f"{max(ours - base, 0) / gain:.0%}" if gain >= 0.5 else "",
            ]
        yield row


def comparison_table(section: Comparison) -> Table | None:
    baseline = next((a for a in section.groups if a.label == section.baseline), section.groups[0])
    groups = [group for group in section.groups if group.label != baseline.label]
    table = [
        [name, *row]
        for name, split, rows in _subsets(section)
        for row in _comparisons(groups, baseline, split, rows)
    ]
    if not table:
        return None
    header = [
        "questions",
        "method",
        "verdict",
        "gain",
        "p",
        "gain, images shuffled",
        "share that survives",
    ]
    note = (
        "Paired by question. The 95% interval covers both new seeds and new questions, which are "
        "resampled as whole images or groups. On each set of questions, p is corrected for the "
        "number of methods (Holm)."
    )
    if len(table[0]) == len(header):
        note += " A gain that survives shuffling the images did not come from seeing."
    return Table("comparison", f"Against {baseline.label}", note, header[: len(table[0])], table, 3)


def tradeoff_table(section: Comparison) -> Table | None:
    if len(section.roles) < 2 or section.ground["dataset"] == "vqa_v2":
        return None
    rows = []
    for group in section.groups:
        inside, outside = (group.figures(split, section.headline) for split in section.roles)
        means = list(map(statistics.harmonic_mean, inside, outside))
        rows.append([group.label, *map(interval, (inside, outside, means))])
    header = ["method", f"ID ({section.roles[0]})", f"OOD ({section.roles[1]})", "harmonic mean"]
    return Table(
        "tradeoff",
        "In and out of distribution",
        f"The same weights on both. {_INTERVALS}",
        header,
        rows,
    )


def gap_table(sections: Sequence[Comparison]) -> Table | None:
    """Pairs each recipe's VQA-CP v2 models with its VQA v2 models."""
    rows = []
    for changed in (s for s in sections if s.ground["dataset"] == "vqacp_v2"):
        for usual in (s for s in sections if s.ground["dataset"] == "vqa_v2"):
            if any(changed.ground[rule] != usual.ground[rule] for rule in _GAP_RULES):
                continue
            twins = {str(group.runs[0].folder.identity.recipe): group for group in usual.recipes}
            for group in changed.recipes:
                if twin := twins.get(str(group.runs[0].folder.identity.recipe)):
                    val, test = twin.figures("val", "overall"), group.figures("test", "overall")
                    pair = float(np.mean(val)), float(np.mean(test))
                    both = statistics.gap_index(*pair), statistics.harmonic_mean(*pair)
                    rows.append(
                        [group.label, interval(test), interval(val), *(f"{x:.2f}" for x in both)]
                    )
    header = ["method", "VQA-CP v2 test", "VQA v2 val", "gap index", "harmonic mean"]
    note = (
        f"Two separately trained models for each row, unlike the holdout's ID score. {_INTERVALS}"
    )
    return Table("gap", "Across the two benchmarks", note, header, rows) if rows else None


def uncertainty_signals(details: columns.Columns) -> dict[str, np.ndarray]:
    """Returns the signals by which a run could withhold an answer; higher is less sure."""
    found = {
        "low confidence": -details["confidence/student_1"],
        "C": details["uncertainty/student_1"],
    }
    if "gu" in details:
        differ = details["answer/debiased/student_1"] != details["answer/debiased/student_2"]
        found |= {"GU": details["gu"], "disagreement": differ.astype(float)}
    return found


def _theorem_row(group: SeedGroup, split: str) -> list[str]:
    seeds = []
    for details in (run.details(split) for run in group.runs):
        accuracy, signals = details["score/debiased/student_1"], uncertainty_signals(details)
        ece = uncertainty.calibration(details["confidence/student_1"], accuracy).error
        shares = [1 - accuracy.mean(), signals["disagreement"].mean(), ece]
        aurocs = [uncertainty.error_auroc(signal, accuracy) for signal in signals.values()]
        seeds.append([*(100 * share for share in shares), details["gu"].mean(), *aurocs])
    means = [np.mean(found) if None not in found else None for found in zip(*seeds, strict=True)]
    return [
        split,
        group.label,
        *("" if m is None else f"{m:.{1 if i < 3 else 3}f}" for i, m in enumerate(means)),
    ]


def theorem_table(section: Comparison) -> Table | None:
    rows = [
        _theorem_row(group, s)
        for s in section.roles[::-1]
        for group in section.recipes
        if group.is_pair
    ]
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
    codes, values = columns.factorize(
        questions[column_key(questions, column, section.title, "--by")]
    )
    counts, scores = np.bincount(codes), [group.scores(split) for group in section.recipes]
    rows = [
        [
            str(values[i]),
            str(counts[i]),
            *(interval(s[:, codes == i].mean(axis=1).tolist()) for s in scores),
        ]
        for i in np.argsort(-counts, kind="stable")[:_MOST_GROUPS]
    ]
    note = f"The {len(rows)} largest of {len(values):,} groups. {_INTERVALS}"
    header = [column, "questions", *(group.label for group in section.recipes)]
    return Table(f"by-{column}", f"Scores on {split} by {column}", note, header, rows)
