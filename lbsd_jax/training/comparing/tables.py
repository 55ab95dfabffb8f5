"""The tables that only runs can have: they need a holdout, a training history or a second run."""

import csv
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lbsd_jax.analysis import statistics
from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.analysis.tradeoff import LEADS
from lbsd_jax.report.formats import Cell, Table, score_table, shown
from lbsd_jax.report.tables import OVER_SEEDS
from lbsd_jax.scoring.outcomes import DEBIASED, SHUFFLED
from lbsd_jax.training.comparing.collection import Section, SeedGroup

_GAP_RULES = ("extractor", "select", "holdout", "metric")  # What two benchmarks' runs must share.


def _with_labels(group: SeedGroup, titles: Mapping[str, str], headline: str) -> tuple | None:
    """Returns the row of a plain model that was adapted to some labels of each test."""
    stored = [run.results["with_labels"] for run in group.runs if "with_labels" in run.results]
    scores = {}
    for split in titles.keys() & (stored[0] if stored else ()):
        seeds = np.array([seed[split]["scores"][headline] for seed in stored])
        bounds = ([seed[split][bound] for seed in stored] for bound in ("low", "high"))
        score = statistics.Interval(
            seeds.mean(), *(None if None in b else np.mean(b) for b in bounds)
        )
        scores[titles[split]] = statistics.with_seeds(score, seeds)
        name = f"for reference: {group.label} with {stored[0][split]['labels']} labels of test"
    return ([name, str(len(stored))], scores) if scores else None


def headline_table(section: Section, analysis: Analysis) -> Table:
    """Returns the headline figure on the main splits, and the harmonic mean if priors differ."""
    rows, titles = [], {split: split for split in section.main_splits}
    if is_shifted := len(section.roles) == 2 and section.is_ood(section.roles[1]):
        inside, outside = section.roles
        titles |= {inside: f"ID ({inside})", outside: f"OOD ({outside})"}
    for group in section.recipes:
        scores = {titles[split]: analysis.score(split, group.label) for split in titles}
        if is_shifted:
            scores["harmonic mean"] = analysis.balance[group.label]["harmonic_mean"]
        rows.append(([group.marked, str(len(group.runs))], scores))
    note = f"The same weights on each split. {OVER_SEEDS}"
    for group in section.trained:
        if group.is_plain and (row := _with_labels(group, titles, section.benchmark.headline)):
            rows.append(row)
    if len(rows) > len(section.recipes):
        note += (
            " The row for reference is no method, and is not ranked: its priors were adapted to "
            "labelled test questions, which are left out of its score."
        )
    return score_table(["method", "seeds"], rows, "tradeoff", "Scores", note)._replace(labels=1)


def seeing_table(analysis: Analysis) -> Table | None:
    """Returns each method's leads over the rivals that only shift the prior."""
    if not any(analysis.leads.values()):
        return None
    rows = []
    for label, leads in analysis.leads.items():
        rows.append([analysis.models[label].marked, *(shown(leads.get(n), 1) for n in LEADS)])
    inside, outside = analysis.design.roles
    note = (
        f"Points on {outside}, at equal {inside}, with 95% intervals that cover new seeds and new "
        "questions; with one seed, only new questions. The best fixed answers are the most that "
        "one answer for each question type can score. "
        "Logit adjustment is the plain model's best under --logit_adjustment, at that score or "
        "above. The last column is what a method loses to shuffled images, less what the plain "
        "model loses."
    )
    header = ["method", "over the best fixed answers", "over logit adjustment"]
    header += ['over logit adjustment, "other"', "more lost to shuffling"]
    return Table(
        "seeing", "Seeing, or a shifted prior?", note, header, rows
    ).without_empty_columns()


def _step_seconds(group: SeedGroup) -> float:
    """Returns the time of one training step, or 0 if there was only one epoch."""
    histories = [run.history() for run in group.runs]
    # The quickest seed of each epoch was the least disturbed. The first epoch also compiles.
    seconds = np.min([[epoch["seconds"] for epoch in history] for history in histories], axis=0)
    return float(np.mean(seconds[1:])) / histories[0][0]["step"] if seconds[1:].any() else 0


def _protocol_row(analysis: Analysis, group: SeedGroup) -> list[Cell]:
    (inside, outside), label = analysis.design.roles, group.label
    test, balance = analysis.splits[outside], analysis.balance[label]
    figures = [analysis.score(inside, label), balance.get("reweighted")]
    figures += [analysis.score(outside, label), test.scores[DEBIASED, label].get("other")]
    gains = [test.diagnosis[label].get(f"over_{SHUFFLED}"), analysis.leads[label].get("ceiling")]
    seconds, usual = _step_seconds(group), group.plain and _step_seconds(group.plain)
    cost = seconds / usual if seconds and usual else None
    return [group.marked, *(shown(figure, 1) for figure in [*figures, *gains, cost])]


def protocol_tables(section: Section, analysis: Analysis) -> Iterator[Table]:
    """Yields every method in one table, for each backbone."""
    if not analysis.design.tests_seeing:
        return
    inside, outside = section.roles
    header = ["method", inside, "reweighted", outside, '"other"', "lost to shuffling"]
    header += ["over fixed answers", "cost of a step"]
    note = (
        f"{OVER_SEEDS} The reweighted split is the holdout, and the columns after {outside} are of "
        "that too. The cost is in steps of the plain model, by the clock, and so needs a quiet "
        "machine."
    )
    for backbone in dict.fromkeys(group.config.backbone for group in section.recipes):
        groups = [group for group in section.recipes if group.config.backbone == backbone]
        rows = [_protocol_row(analysis, group) for group in groups]
        table = Table(f"methods-{backbone}", f"Scores on {backbone}", note, header, rows)
        yield table.without_empty_columns()


def gap_table(analyses: Sequence[tuple[Section, Analysis]]) -> Table | None:
    """Pairs each row's models on a benchmark of changing priors with those on its twin."""
    rows, note = [], f"Two models for each row, unlike the holdout's ID score. {OVER_SEEDS}"
    for (changed, of_changed), (usual, of_usual) in itertools.permutations(analyses, 2):
        alike = all(changed.data.get(rule) == usual.data.get(rule) for rule in _GAP_RULES)
        if not (alike and changed.benchmark.twin == usual.data["dataset"]):
            continue
        titles = (f"{side.benchmark.title} {side.roles[-1]}" for side in (changed, usual))
        header = ["method", *titles, "gap index", "harmonic mean"]
        for group, twin in itertools.product(changed.recipes, usual.recipes):
            same_settings = group.runs[0].identity.recipe == twin.runs[0].identity.recipe
            if same_settings and group.variant == twin.variant:
                test = of_changed.score(changed.roles[-1], group.label)
                val = of_usual.score(usual.roles[-1], twin.label)
                mean = statistics.harmonic_mean(val.value, test.value)
                cells = shown(test), shown(val), shown(val.value - test.value), shown(mean)
                rows.append([group.label + (group.mark or twin.mark), *cells])
    return Table("gap", "Across the two benchmarks", note, header, rows) if rows else None


def published_table(section: Section) -> Table | None:
    """Returns the papers' figures on the benchmark, marked as not measured here."""
    if not section.benchmark.published:
        return None
    header, *listed = csv.reader(section.benchmark.published.read_text("utf-8").splitlines())
    header = header[:-1]  # The last column is for studies.
    rows = [[f"{method} (published)", *rest] for method, *rest, _ in listed]
    caveat = (
        "They compare with the runs above only if those used the whole benchmark, the same "
        "features or encoder, and the paper's protocol."
    )
    if section.features_note:
        caveat = "They come from a detector's features, and so do not compare with the runs above."
    note = f"Published figures, not measured here. {caveat} {section.features_note}".strip()
    return Table("published", "Published figures", note, header, rows, labels=2)


def theorem_table(analysis: Analysis) -> Table | None:
    """Returns how well each pair's disagreement and uncertainty foretell its errors."""
    rows = []
    for split in reversed(analysis.design.roles):
        for label, measures in analysis.splits[split].theorem.items():
            header, values = ["split", "method", *measures], list(measures.values())
            cells = [shown(value, 1) for value in values[:3]] + [shown(v, 3) for v in values[3:]]
            rows.append([split, analysis.models[label].marked, *cells])
    note = (
        "Theorem 1 of the LBSD paper says that, for calibrated students, their disagreement is "
        "proportional to their error. The first three columns are in percent. AUROC is how well "
        "a signal ranks the first student's wrong answers above its right ones; 0.5 is chance. "
        "Means over seeds."
    )
    return Table("theorem", "Theorem 1, measured", note, header, rows, labels=2) if rows else None
