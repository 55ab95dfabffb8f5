"""A section's runs as a paper's main table, beside the published figures."""

import csv

from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.report import paper
from lbsd_jax.report.paper import Cell, Places, Row
from lbsd_jax.training.comparing.collection import Section, SeedGroup
from lbsd_jax.training.runs.folder import SELECTIONS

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
            blocks.setdefault(f"Published in {row['source']}", []).append(Row(row["method"], cells))
    return blocks


def _caption(section: Section, analysis: Analysis, has_published: bool) -> str:
    counts = sorted({len(group.runs) for group in section.recipes})
    seeds = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
    spread = "One seed" if seeds == "1" else f"Mean ± standard deviation over {seeds} seeds"
    title = section.benchmark.title or section.data["dataset"]
    sentences = [f"Results on {title}, in percent: {section.results['metric']}."]
    sentences.append(f"{spread}; the epoch is {SELECTIONS[section.data['select']]}.")
    sentences += [section.features_note, *paper.ranking_caption(analysis)]
    if any(group.is_pair for group in section.recipes):
        sentences.append("LBSD is scored by its first student.")
    if has_published:
        sentences.append(
            "Published figures were not measured here, and follow their own protocols."
        )
    return " ".join(sentences)


def paper_table(section: Section, analysis: Analysis, label: str) -> str:
    """Returns the LaTeX of a section's methods, blind controls and published figures."""
    places = []
    for split in section.main_splits:
        figures = list(analysis.splits[split].by_seed[section.recipes[0].label])[:4]
        if len(section.main_splits) > 2 and split != section.roles[-1]:
            figures = [analysis.design.headline]
        places += [(split, figure) for figure in figures]
    published = _published(section, places)
    blocks = {
        "": paper.model_rows(analysis, _names(section), places),
        "Blind controls": paper.control_rows(analysis, section.roles[-1], places),
    }
    caption = _caption(section, analysis, bool(published))
    return paper.paper_table("Method", places, blocks | published, caption, label)
