"""A comparison's main table, as a paper prints it."""

import csv
from typing import Any

import numpy as np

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
    return [
        name
        + f" ({group.label.removeprefix(group.runs[0].name).strip(' []') or group.label})"
        * (names.count(name) > 1)
        for name, group in zip(names, section.recipes, strict=True)
    ]


def _cell(values: list[float]) -> Cell:
    return Cell(float(np.mean(values)), float(np.std(values, ddof=1)) if values[1:] else None)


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


def of_runs(section: Comparison, label: str) -> str:
    results, splits = section.results, [*dict.fromkeys([*section.roles[:-1], *section.tests])]
    groups = {s: [*results["scores"][s]["student_1"]][:_MOST] for s in splits}
    if len(splits) > 2:
        groups = {
            s: own if s == section.roles[-1] else [section.headline] for s, own in groups.items()
        }
    places = [(split, name) for split, names in groups.items() for name in names]
    rows: list[Row] = [
        (name, [_cell(group.figures(*place)) for place in places])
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
    published = _published(section, places)
    counts = sorted({len(group.runs) for group in section.recipes})
    seeds = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
    caption = (
        f"Results on {section.benchmark.title or section.data['dataset']}, in percent: "
        f"{results['metric']}. "
        + ("One seed" if seeds == "1" else f"Mean ± standard deviation over {seeds} seeds")
        + f"; the epoch is {SELECTIONS[section.data['select']]}."
        + " The best mean is in bold." * (len(rows) > 1)
        + " LBSD is scored by its first student." * any(g.is_pair for g in section.recipes)
        + " Published figures were not measured here, and follow their own protocols."
        * bool(published)
    )
    blocks = {"": rows, "Blind controls": blind, **published}
    return paper_table("Method", groups, blocks, caption, label)
