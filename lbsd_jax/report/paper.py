"""The main table of a report or an audit, as a paper prints it."""

import csv
from collections.abc import Sequence

from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.analysis.models import Model
from lbsd_jax.report.formats import control_title
from lbsd_jax.report.latex import Cell, Row, paper_table
from lbsd_jax.report.tables import PRIOR_SOURCES, controls_of
from lbsd_jax.scoring.outcomes import CONTROL, DEBIASED, Key, rounded
from lbsd_jax.training.comparing.collection import Section, SeedGroup
from lbsd_jax.training.runs.folder import SELECTIONS

_TITLES = {  # Of backbones and methods, as the papers write them.
    **{title.lower(): title for title in "UpDn BERT XLNet Reweight LM LMH RUBi CSS GGE".split()},
    **{title.lower(): title for title in "IntroD AdaVQA RMLVQA GenB".split()},
    **{"smrl": "S-MRL", "ssl": "SSL's UpDn", "siglip": "SigLIP 2"},
    **{"bias_product": "Bias Product", "cfvqa": "CF-VQA", "dvqa": "D-VQA"},
}
Places = list[tuple[str, str]]  # Each column's split and figure.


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
    several_backbones = len({group.config.backbone for group in section.recipes}) > 1
    trained, names = [_name(group, several_backbones) for group in section.trained], []
    for group in section.recipes:
        name = _name(group, several_backbones)
        settings = group.label.removeprefix(group.runs[0].name).replace("] [", ", ").strip(" []")
        is_shared = trained.count(name) > 1
        if is_shared and (not settings or settings.startswith("evaluated")):
            settings = group.label
        if group.variant or is_shared:
            name = f"{name} ({settings})"
        names.append(group.label if group.is_renamed else name)
    return names


def _model_cells(analysis: Analysis, model: Model, places: Places) -> list[Cell | None]:
    """Returns the mean over seeds, with their standard deviation, for each column."""
    cells: list[Cell | None] = []
    for split, figure in places:
        seeds = analysis.splits[split].by_seed[model.label][figure]
        spread = float(seeds.std(ddof=1)) if len(seeds) > 1 else None
        cells.append(Cell(rounded(seeds.mean()), spread, not model.collapse))
    return cells


def _cells(analysis: Analysis, key: Key, places: Places, part: str = "value") -> list[Cell | None]:
    """Returns the value, or one bound, of a model's or a control's score in each column."""
    scores = [analysis.splits[split].scores.get(key, {}).get(figure) for split, figure in places]
    values = [getattr(score, part) if score else None for score in scores]
    return [None if value is None else Cell(rounded(value)) for value in values]


def _control_rows(analysis: Analysis, split: str, places: Places) -> list[Row]:
    return [
        (control_title(name).capitalize(), _cells(analysis, (CONTROL, name), places))
        for name in controls_of(analysis, split)
    ]


def _ranking_caption(models: Sequence[Model]) -> list[str]:
    sentences = ["The best score is in bold."] if len(models) > 1 else []
    if any(model.collapse for model in models):
        sentences.append(
            "A collapsed model, such as one that gives nearly all questions the same answer, is "
            "not ranked."
        )
    return sentences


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
            cells.append(Cell(float(value)) if value else None)
        if any(cells):
            blocks.setdefault(f"Published in {row['source']}", []).append((row["method"], cells))
    return blocks


def _caption(section: Section, has_published: bool) -> str:
    counts = sorted({len(group.runs) for group in section.recipes})
    seeds = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
    spread = "One seed" if seeds == "1" else f"Mean ± standard deviation over {seeds} seeds"
    title = section.benchmark.title or section.data["dataset"]
    sentences = [f"Results on {title}, in percent: {section.results['metric']}."]
    sentences.append(f"{spread}; the epoch is {SELECTIONS[section.data['select']]}.")
    sentences += [section.features_note, *_ranking_caption(section.recipes)]
    if any(group.is_pair for group in section.recipes):
        sentences.append("LBSD is scored by its first student.")
    if has_published:
        sentences.append(
            "Published figures were not measured here, and follow their own protocols."
        )
    return " ".join(sentences)


def of_runs(section: Section, analysis: Analysis, label: str) -> str:
    """Returns the LaTeX of a section's methods, blind controls and published figures."""
    places = []
    for split in section.main_splits:
        figures = list(analysis.splits[split].by_seed[section.recipes[0].label])[:4]
        if len(section.main_splits) > 2 and split != section.roles[-1]:
            figures = [analysis.design.headline]
        places += [(split, figure) for figure in figures]
    rows = [_model_cells(analysis, group, places) for group in section.recipes]
    published = _published(section, places)
    blocks: dict[str, Sequence[Row]] = {"": list(zip(_names(section), rows, strict=True))}
    blocks |= {"Blind controls": _control_rows(analysis, section.roles[-1], places), **published}
    marks = [group.mark.strip() for group in section.recipes]
    return paper_table("Method", places, blocks, _caption(section, bool(published)), label, marks)


def of_audit(analysis: Analysis) -> str:
    """Returns the LaTeX of outside models' scores, their intervals and the blind controls."""
    design, models, places = analysis.design, analysis.judged, []
    for split, result in analysis.splits.items():
        figures = list(result.by_seed[models[0].label])
        preferred = sorted(figures, key=lambda figure: figure not in ("overall", "f1"))
        preferred = preferred[: 5 if len(analysis.splits) < 3 else 2]
        places += [(split, figure) for figure in figures if figure in preferred]
    bounds = []
    for label in analysis.models:
        bounds.append((f"{label}, from", _cells(analysis, (DEBIASED, label), places, "low")))
        bounds.append((f"{label}, to", _cells(analysis, (DEBIASED, label), places, "high")))
    blocks: dict[str, Sequence[Row]] = {
        "": [(model.label, _model_cells(analysis, model, places)) for model in models],
        "95% interval": bounds,
        "Without the image": _control_rows(analysis, design.tests[0], places),
    }
    caption = [f"In percent: {design.metric}.", PRIOR_SOURCES[design.priors_from]]
    caption += _ranking_caption(models)
    marks = [model.mark.strip() for model in models]
    return paper_table("Model", places, blocks, " ".join(caption), "audit", marks)
