"""The main table of an analysis, as a paper prints it."""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.report.formats import control_title
from lbsd_jax.report.latex import latex_text
from lbsd_jax.scoring.outcomes import CONTROL, Key, rounded

_HEADINGS = {"yes/no": "Yes/No", "exact_match": "EM", "hans": "HANS"}
_FLOAT = r"""% Needs booktabs. With graphicx too, a table that is too wide shrinks to fit.
\begin{FLOAT}[t]
\centering\small\setlength{\tabcolsep}{4pt}\setlength{\belowcaptionskip}{6pt}
\providecommand{\resizebox}[3]{#3}
\caption{CAPTION}
\label{tab:LABEL}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%
TABULAR}
\end{FLOAT}
"""


class Cell(NamedTuple):
    value: float
    spread: float | None = None
    may_be_best: bool = True


class Row(NamedTuple):
    name: str
    cells: Sequence[Cell | None]
    remark: str = ""  # It stands in a last column.


Places = Sequence[tuple[str, str]]  # Each column's split and figure.


def score_cells(analysis: Analysis, key: Key, places: Places, part: str = "value") -> list:
    """Returns the value, or one bound, of a model's or a control's score in each column."""
    scores = [analysis.splits[split].scores.get(key, {}).get(figure) for split, figure in places]
    values = [getattr(score, part) if score else None for score in scores]
    return [None if value is None else Cell(rounded(value)) for value in values]


def control_rows(analysis: Analysis, split: str, places: Places) -> list[Row]:
    return [
        Row(control_title(name).capitalize(), score_cells(analysis, (CONTROL, name), places))
        for name in analysis.controls(split)
    ]


def model_rows(analysis: Analysis, names: Sequence[str], places: Places) -> list[Row]:
    """Returns each judged model's means over seeds, with their standard deviations."""
    rows: list[Row] = []
    for name, model in zip(names, analysis.judged, strict=True):
        cells = []
        for split, figure in places:
            seeds = analysis.splits[split].by_seed[model.label][figure]
            spread = float(seeds.std(ddof=1)) if len(seeds) > 1 else None
            cells.append(Cell(rounded(seeds.mean()), spread, not model.collapse))
        rows.append(Row(name, cells, model.mark))
    return rows


def ranking_caption(analysis: Analysis) -> list[str]:
    sentences = ["The best score is in bold."] if len(analysis.judged) > 1 else []
    if any(model.collapse for model in analysis.judged):
        sentences.append(
            "A collapsed model, such as one that gives nearly all questions the same answer, is "
            "not ranked."
        )
    return sentences


def _heading(name: str) -> str:
    return latex_text(_HEADINGS.get(name) or (name[:1].upper() + name[1:]).replace("_", " "))


def _best(cells: Sequence[Cell | None]) -> float | None:
    return max((cell.value for cell in cells if cell and cell.may_be_best), default=None)


def _number(cell: Cell | None, best: float | None) -> str:
    if cell is None:
        return "--"
    value = f"{cell.value:.2f}"
    if cell.may_be_best and best is not None and value == f"{best:.2f}":
        value = rf"\textbf{{{value}}}"
    return value + ("" if cell.spread is None else rf"{{\scriptsize\,$\pm$\,{cell.spread:.2f}}}")


def paper_table(
    corner: str, places: Places, blocks: Mapping[str, Sequence[Row]], caption: str, label: str
) -> str:
    """Returns a float to \\input. The first block's best are bold, and later ones have headings."""
    names = [figure for _, figure in places]
    spans, rules, start = [""], [], 2
    for split, width in collections.Counter(split for split, _ in places).items():
        spans.append(rf"\multicolumn{{{width}}}{{c}}{{{_heading(split)}}}")
        rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
        start += width
    alignment = "l" + "c" * len(names) + ("l" if any(row.remark for row in blocks[""]) else "")
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", " & ".join(spans) + r" \\"]
    lines += ["".join(rules), " & ".join([corner, *map(_heading, names)]) + r" \\"]
    for heading, rows in ((heading, rows) for heading, rows in blocks.items() if rows):
        best: list[float | None] = [None] * len(names)
        lines.append(r"\midrule")
        if heading:
            title = rf"\emph{{{latex_text(heading)}}}"
            lines.append(rf"\multicolumn{{{len(names) + 1}}}{{l}}{{{title}}} \\")
        elif len(rows) > 1:
            columns = zip(names, zip(*(row.cells for row in rows), strict=True), strict=True)
            best = [None if name == "yes_share" else _best(cells) for name, cells in columns]
        for name, cells, remark in rows:
            remarks = [rf"\emph{{{latex_text(remark)}}}"] if remark else []
            texts = [latex_text(name), *map(_number, cells, best), *remarks]
            lines.append(" & ".join(texts) + r" \\")
    parts = {
        "FLOAT": "table*" if len(names) > 4 else "table",
        "CAPTION": latex_text(caption),
        "LABEL": re.sub(r"[^A-Za-z0-9]+", "-", label),
        "TABULAR": "\n".join([*lines, r"\bottomrule", r"\end{tabular}"]),
    }
    return re.sub("|".join(parts), lambda name: parts[name[0]], _FLOAT)
