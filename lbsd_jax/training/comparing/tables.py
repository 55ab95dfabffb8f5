"""The tables that only runs can have: they need a holdout, a training history or a second run."""

import csv
import itertools
from collections.abc import Mapping, Sequence
from statistics import harmonic_mean

import numpy as np

from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.analysis.comparisons import LEADS
from lbsd_jax.analysis.statistics import Interval, with_seeds
from lbsd_jax.report import latex
from lbsd_jax.report.formats import Figures, Table, score_table, shown
from lbsd_jax.report.latex import Places, Row
from lbsd_jax.report.tables import OVER_SEEDS
from lbsd_jax.scoring.outcomes import DEBIASED
from lbsd_jax.training.comparing.collection import Section, SeedGroup
from lbsd_jax.training.runs.folder import SELECTIONS

_GAP_RULES = ("extractor", "select", "holdout", "metric")  # What two benchmarks' runs must share.


def _with_labels(group: SeedGroup, titles: Mapping[str, str], headline: str) -> tuple | None:
    """Returns the row of a plain model that was adapted to some labels of each test."""
    stored = [run.results["with_labels"] for run in group.runs if "with_labels" in run.results]
    scores = {}
    for split in titles.keys() & (stored[0] if stored else ()):
        seeds = np.array([seed[split]["scores"][headline] for seed in stored])
        bounds = [[seed[split][bound] for seed in stored] for bound in ("low", "high")]
        score = Interval(seeds.mean(), *(None if None in b else np.mean(b) for b in bounds))
        scores[titles[split]] = with_seeds(score, seeds)
        name = f"for reference: {group.label} with {stored[0][split]['labels']} labels of test"
    return ([name, str(len(stored))], scores) if scores else None


def headline_table(section: Section, analysis: Analysis) -> Table:
    """Returns the headline figure on the main splits, and their harmonic mean."""
    rows, titles = [], {split: split for split in section.main_splits}
    may_shift = len(section.roles) == 2 and section.benchmark.shifted is not False
    if may_shift and section.is_ood(section.roles[1]):
        inside, outside = section.roles
        titles |= {inside: f"ID ({inside})", outside: f"OOD ({outside})"}
    for group in section.rows:
        scores: Figures = {titles[split]: analysis.score(split, group.label) for split in titles}
        if may_shift:
            scores["harmonic mean"] = analysis.balance[group.label]["harmonic_mean"]
        if analysis.design.tests_seeing:
            test = analysis.splits[section.roles[-1]].scores[DEBIASED, group.label]
            scores["reweighted holdout"] = analysis.balance[group.label].get("reweighted")
            scores[f'{section.roles[-1]}, "other"'] = test.get("other")
        rows.append(([group.marked, str(len(group.runs))], scores))
    note = f"The same weights on each split. {OVER_SEEDS}"
    for group in section.trained:
        if group.is_plain and (row := _with_labels(group, titles, section.benchmark.headline)):
            rows.append(row)
    if len(rows) > len(section.rows):
        note += (
            " The row for reference is no method, and is not ranked: its priors were adapted to "
            "labelled test questions, which are left out of its score."
        )
    return score_table(["method", "seeds"], rows, "tradeoff", "Scores", note)._replace(labels=1)


def seeing_table(analysis: Analysis) -> Table | None:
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
    table = Table("seeing", "Seeing, or a shifted prior?", note, header, rows)
    return table.without_empty_columns()


def gap_table(analyses: Sequence[tuple[Section, Analysis]]) -> Table | None:
    """Pairs each row's models on a benchmark of changing priors with those on its twin."""
    rows, note = [], f"Two models for each row, unlike the holdout's ID score. {OVER_SEEDS}"
    for (changed, of_changed), (usual, of_usual) in itertools.permutations(analyses, 2):
        alike = all(changed.data.get(rule) == usual.data.get(rule) for rule in _GAP_RULES)
        if not (alike and changed.benchmark.twin == usual.data["dataset"]):
            continue
        titles = (f"{side.benchmark.title} {side.roles[-1]}" for side in (changed, usual))
        header = ["method", *titles, "gap index", "harmonic mean"]
        for group, twin in itertools.product(changed.rows, usual.rows):
            same_settings = group.runs[0].identity.training == twin.runs[0].identity.training
            if same_settings and group.variant == twin.variant:
                test = of_changed.score(changed.roles[-1], group.label)
                val = of_usual.score(usual.roles[-1], twin.label)
                mean = harmonic_mean([val.value, test.value])
                cells = shown(test), shown(val), shown(val.value - test.value), shown(mean)
                rows.append([group.label + (group.mark or twin.mark), *cells])
    return Table("gap", "Across the two benchmarks", note, header, rows) if rows else None


def published_table(section: Section) -> Table | None:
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


_TITLES = {  # Of backbones and methods, as the papers write them.
    **{title.lower(): title for title in "UpDn BERT XLNet Reweight LM LMH RUBi CSS GGE".split()},
    **{title.lower(): title for title in "IntroD AdaVQA RMLVQA GenB".split()},
    **{"smrl": "S-MRL", "ssl": "SSL's UpDn", "siglip": "SigLIP 2"},
    **{"bias_product": "Bias Product", "cfvqa": "CF-VQA", "dvqa": "D-VQA"},
}


def _name(group: SeedGroup, several_backbones: bool) -> str:
    """Returns "UpDn", "LMH + LBSD" or "LMH + IntroD". A user's method keeps its name."""
    backbone, parts = _TITLES.get(group.config.backbone, group.config.backbone), []
    teacher = group.runs[0].identity.teacher
    for students in (teacher["students"] if teacher else (), group.config.students):
        titles = (backbone if name == "plain" else _TITLES.get(name, name) for name in students)
        if students:
            parts.append("/".join(dict.fromkeys(titles)))
        if len(students) == 2:
            parts.append("LBSD")
    name = " + ".join(parts)
    return f"{name} ({backbone})" if several_backbones and backbone not in name else name


def _names(section: Section) -> list[str]:
    """Returns the papers' names, with the rows' settings where those do not tell them apart."""
    several_backbones = len({group.config.backbone for group in section.rows}) > 1
    trained, names = [_name(group, several_backbones) for group in section.trained], []
    for group in section.rows:
        name = _name(group, several_backbones)
        settings = group.label.removeprefix(group.runs[0].name).replace("] [", ", ").strip(" []")
        is_shared = trained.count(name) > 1
        if is_shared and (not settings or settings.startswith("evaluated")):
            settings = group.label
        if group.variant or is_shared:
            name = f"{name} ({settings})"
        names.append(group.label if group.is_renamed else name)
    return names


def _published(section: Section, places: Places) -> dict[str, list[Row]]:
    """Returns the published figures, in a block for each source."""
    blocks: dict[str, list[Row]] = {}
    # The papers' scores come from a detector's features, and are no rivals of those from others.
    if section.features_note or not section.benchmark.published:
        return blocks
    for row in csv.DictReader(section.benchmark.published.read_text("utf-8").splitlines()):
        cells = []
        for split, figure in places:
            value = row.get(split) if figure == section.benchmark.headline else None
            if split == section.roles[-1]:
                value = row.get(figure, value)
            cells.append(latex.number(float(value) if value else None))
        if set(cells) != {latex.number(None)}:
            blocks.setdefault(f"Published in {row['source']}", []).append(Row(row["method"], cells))
    return blocks


def _caption(section: Section, analysis: Analysis, has_published: bool) -> str:
    counts = sorted({len(group.runs) for group in section.rows})
    seeds = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
    spread = "One seed" if seeds == "1" else f"Mean ± standard deviation over {seeds} seeds"
    title = section.benchmark.title or section.data["dataset"]
    sentences = [f"Results on {title}, in percent: {section.results['metric']}."]
    sentences.append(f"{spread}; the epoch is {SELECTIONS[section.data['select']]}.")
    sentences += [section.features_note, *latex.ranking_caption(analysis)]
    if any(group.is_pair for group in section.rows):
        sentences.append("LBSD is scored by its first student.")
    if has_published:
        sentences += ["Published figures were not measured here, and follow their own protocols."]
    return " ".join(sentences)


def paper_table(section: Section, analysis: Analysis, label: str) -> str:
    places = []
    for split in section.main_splits:
        figures = list(analysis.splits[split].by_seed[section.rows[0].label])[:4]
        if len(section.main_splits) > 2 and split != section.roles[-1]:
            figures = [analysis.design.headline]
        places += [(split, figure) for figure in figures]
    published = _published(section, places)
    blocks = {
        "": latex.model_rows(analysis, _names(section), places),
        "Blind controls": latex.control_rows(analysis, section.roles[-1], places),
    }
    caption = _caption(section, analysis, bool(published))
    return latex.paper_table("Method", places, blocks | published, caption, label)
