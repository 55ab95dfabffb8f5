"""A comparison's main table, as a paper prints it."""

import csv
from typing import Any

import numpy as np

from lbsd_jax.report import intervals
from lbsd_jax.report.collection import Comparison, SeedGroup
from lbsd_jax.report.latex import Cell, Row, paper_table
from lbsd_jax.runs.folder import SELECTIONS

_BACKBONES = {
    "updn": "UpDn",
    "smrl": "S-MRL",
    "ssl": "SSL's UpDn",
    "siglip": "SigLIP 2",
    "bert": "BERT",
    "xlnet": "XLNet",
}
_METHODS = {
    **{
        name.lower(): name
        for name in "Reweight LM LMH RUBi CSS GGE IntroD AdaVQA RMLVQA GenB".split()
    },
    **{"bias_product": "Bias Product", "cfvqa": "CF-VQA", "dvqa": "D-VQA"},
}
_MOST = 4  # Figures of one split.


def _name(group: SeedGroup, backbones: int) -> str:
    """Returns "UpDn", "LMH + LBSD" or "LMH + IntroD". A user's method keeps its name."""
    run = group.runs[0]
    config, teacher = run.identity.config, run.identity.teacher
    backbone = _BACKBONES.get(config.backbone, config.backbone)

    def named(students: Any) -> str:
        own = (backbone if s == "plain" else _METHODS.get(s, s) for s in dict.fromkeys(students))
        return "/".join(own) + " + LBSD" * (len(students) == 2)

    name = " + ".join(map(named, [*([teacher["students"]] if teacher else []), config.students]))
    return name + f" ({backbone})" * (backbones > 1 and backbone not in name)


def _names(section: Comparison) -> list[str]:
    """Where the papers' names do not tell rows apart, the rows' own are added."""
    backbones = len({group.runs[0].identity.config.backbone for group in section.recipes})
    names = [_name(group, backbones) for group in section.recipes]
    trained = [_name(group, backbones) for group in section.trained]
    shown = []
    for name, group in zip(names, section.recipes, strict=True):
        if group.variant or trained.count(name) > 1:
            settings = (
                group.label.removeprefix(group.runs[0].name).replace("] [", ", ").strip(" []")
            )
            if trained.count(name) > 1 and (not settings or settings.startswith("evaluated")):
                settings = group.label
            name += f" ({settings})"
        shown.append(name)
    return shown


def _cell(group: SeedGroup, split: str, figure: str) -> Cell | None:
    if not (seeds := intervals.by_seed(group, split, figure)):
        return None
    spread = float(np.std(seeds, ddof=1)) if len(seeds) > 1 else None
    return Cell(float(np.mean(seeds)) + intervals.HALF_UP, spread, not group.collapsed)


def _published(section: Comparison, places: list[tuple[str, str]]) -> dict[str, list[Row]]:
    blocks: dict[str, list[Row]] = {}
    path, judged = section.benchmark.published, section.roles[-1]
    for row in csv.DictReader(path.read_text("utf-8").splitlines()) if path else ():
        keys = (
            name if split == judged and name in row else split * (name == section.headline)
            for split, name in places
        )
        cells = [Cell(float(row[key])) if row.get(key) else None for key in keys]
        if any(cells):
            heading = f"Published in {row['source']}"
            blocks.setdefault(heading, []).append((row["method"], cells))
    return blocks


def _caption(section: Comparison, has_published: bool) -> str:
    counts = sorted({len(group.runs) for group in section.recipes})
    seeds = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
    spread = "One seed" if seeds == "1" else f"Mean ± standard deviation over {seeds} seeds"
    title = section.benchmark.title or section.data["dataset"]
    sentences = [
        f"Results on {title}, in percent: {section.results['metric']}.",
        f"{spread}; the epoch is {SELECTIONS[section.data['select']]}.",
        section.features_note,
    ]
    if len(section.recipes) > 1:
        sentences.append("The best mean is in bold.")
    if any(group.collapsed for group in section.recipes):
        sentences.append(
            "A collapsed model, such as one that gives nearly all questions the same answer, is "
            "not ranked."
        )
    if any(group.is_pair for group in section.recipes):
        sentences.append("LBSD is scored by its first student.")
    if has_published:
        sentences.append(
            "Published figures were not measured here, and follow their own protocols."
        )
    return " ".join(filter(None, sentences))


def of_runs(section: Comparison, label: str) -> str:
    results, splits = section.results, [*dict.fromkeys([*section.roles[:-1], *section.tests])]
    groups = {s: [*results["scores"][s]["student_1"]][:_MOST] for s in splits}
    if len(splits) > 2:
        groups = {
            s: own if s == section.roles[-1] else [section.headline] for s, own in groups.items()
        }
    places = [(split, name) for split, names in groups.items() for name in names]
    rows: list[Row] = [
        (name, [_cell(group, *place) for place in places])
        for name, group in zip(_names(section), section.recipes, strict=True)
    ]
    controls = results["controls"]
    blind: list[Row] = [
        (
            control.replace("_", " ").capitalize(),
            [
                Cell(controls[s][control][name]) if control in controls.get(s, ()) else None
                for s, name in places
            ],
        )
        for control in controls.get(section.roles[-1], ())
    ]
    # The papers' scores come from a detector's features, and are no rivals of those from others.
    published = {} if section.features_note else _published(section, places)
    blocks = {"": rows, "Blind controls": blind, **published}
    marks = [group.mark.strip() for group in section.recipes]
    return paper_table("Method", groups, blocks, _caption(section, bool(published)), label, marks)
