"""Whether a method beats the baseline, and whether a blind control does as well."""

from collections.abc import Iterator, Sequence

import numpy as np

from lbsd_jax import columns
from lbsd_jax.evaluation import statistics
from lbsd_jax.evaluation.statistics import Share
from lbsd_jax.report import intervals
from lbsd_jax.report.collection import Comparison, SeedGroup
from lbsd_jax.report.formats import Table, p_value

_CONTROLS = {"question_only": "question-only control"}


def _subsets(section: Comparison) -> Iterator[tuple[str, str, np.ndarray]]:
    for split in dict.fromkeys([*section.tests, *section.roles[::-1]]):
        questions = section.questions(split)
        yield split, split, np.arange(columns.length(questions))
        others = np.flatnonzero(questions.get("answer_type", np.array([])) == "other")
        if split == section.roles[-1] and 0 < len(others) < columns.length(questions):
            yield f'{split}, "other"', split, others


def _blind_rivals(
    groups: Sequence[SeedGroup], split: str, rows: np.ndarray, clusters: np.ndarray
) -> dict[str, dict[str, tuple[float, int]]]:
    """Returns the controls that each method does not clearly beat, best first: score and sign."""
    found = {}
    for group in groups:
        scores, grades = group.scores(split)[:, rows], group.runs[0].outcomes(split).grades
        rivals = []
        for (view, name), own in grades.items():
            if view == "control":
                theirs = 100 * own["score"][rows].astype(float)
                gain = (
                    statistics.compare(scores, np.tile(theirs, (len(scores), 1)), clusters)
                    if len(scores) > 1
                    else statistics.difference(
                        Share(scores[0] / 100), Share(theirs / 100), clusters
                    )
                )
                rivals.append((float(theirs.mean()), statistics.sign(gain), name))
        ranked = sorted(rivals, reverse=True)
        found[group.label] = {
            _CONTROLS.get(n, n.replace("_", " ")): (s, k) for s, k, n in ranked if k < 1
        }
    return found


def diagnoses(section: Comparison) -> list[str]:
    """Returns a sentence on each method that has collapsed, or has given up much of the holdout."""
    sentences = []
    for group in section.recipes:
        if collapses := group.diagnosed("collapse"):
            seed, signs = next(iter(collapses.items()))
            sentences.append(f"{group.marked}: seed {seed} {', and '.join(signs)}.")
        elif trades := group.diagnosed("trade_off"):
            seed, trade = next(iter(trades.items()))
            sentences.append(f"{group.label}: seed {seed} {trade}.")
    return sentences


def against_the_blind(section: Comparison) -> list[str]:
    """Names each control that does as well as some method."""
    sentences = []
    for split in section.tests:
        clusters = intervals.clusters_of(section.questions(split))
        rivals = _blind_rivals(section.recipes, split, np.arange(len(clusters)), clusters)
        scores = {name: own[0] for found in rivals.values() for name, own in found.items()}
        for name in sorted(scores, key=lambda name: -scores[name]):
            parts = []
            for sign, verb in ((-1, "beats"), (0, "is not clearly behind")):
                labels = [k for k, own in rivals.items() if own.get(name, (0, 1))[1] == sign]
                whom = "every model" if len(labels) == len(rivals) > 1 else ", ".join(labels)
                parts += [f"{verb} {whom}"] * bool(labels)
            sentences.append(
                f"On {split}, the blind {name} ({scores[name]:.2f}) {' and '.join(parts)}."
            )
    return sentences


def _comparisons(
    groups: Sequence[SeedGroup], baseline: SeedGroup, split: str, rows: np.ndarray
) -> Iterator[list[str]]:
    first, theirs = baseline.runs[0].outcomes(split), baseline.scores(split)[:, rows]
    clusters = intervals.clusters_of(first.questions, rows)
    found = [
        statistics.compare(
            g.scores(split)[:, rows], theirs, clusters, paired=g.shares_seeds(baseline)
        )
        for g in groups
    ]
    blind = _blind_rivals(groups, split, rows, clusters)
    corrected = statistics.holm([comparison.p for comparison in found])
    for group, lead, p in zip(groups, found, corrected, strict=True):
        gain, verdict = lead.gain, statistics.verdict(lead.gain, p)
        if group.collapsed and p is not None:
            verdict = "collapsed"
        elif verdict == "worse" and baseline.collapsed:  # That would call the baseline better.
            verdict = "no verdict: the baseline has collapsed"
        elif verdict == "better" and blind[group.label]:
            verdict += f", but not than the {next(iter(blind[group.label]))}"
        row = [group.marked, verdict, intervals.shown_gain(lead), p_value(p)]
        if ("shuffled_images", "student_1") in first.grades:
            ours, base = (
                a.scores(split, "shuffled_images")[:, rows].mean() for a in (group, baseline)
            )
            # A share of a gain that is about zero means nothing.
            share = f"{max(ours - base, 0) / gain:.0%}" if gain >= 0.5 else ""
            row += [f"{ours - base:+.2f}", share]
        yield row


def comparison_table(section: Comparison) -> Table | None:
    baseline = section.baseline_group
    groups = [group for group in section.groups if group.label != baseline.label]
    table = [
        [name, *row]
        for name, split, rows in _subsets(section)
        for row in _comparisons(groups, baseline, split, rows)
    ]
    if not table:
        return None
    header = ["questions", "method", "verdict", "gain", "p"]
    header += ["gain, images shuffled", "share that survives"]
    note = (
        "Paired by question, and by seed where the seeds are the same. The 95% interval covers "
        "both new seeds and new questions, which count as whole images or groups. On each "
        "set of questions, p is corrected for the number of methods (Holm)."
    )
    if len(table[0]) == len(header):
        note += " A gain that survives shuffling the images did not come from seeing."
    return Table(
        "comparison", f"Against {baseline.marked}", note, header[: len(table[0])], table, 3
    )
