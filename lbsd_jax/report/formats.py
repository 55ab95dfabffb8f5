"""Figures as text, and a table as text, Markdown and CSV, where the user's text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lbsd_jax import console
from lbsd_jax.analysis.statistics import Gain, Interval
from lbsd_jax.scoring.outcomes import rounded

Figure = Interval | Gain | float | None
Figures = dict[str, Figure]
_NUMBER = re.compile(r"[+-]?\d[\d,]*(\.\d+)?%?")
_INTERVAL = re.compile(r"(\S+) \((\S+) to (\S+)\)")


class Table(NamedTuple):
    name: str  # For its files.
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # Leading columns that hold text.
    examples: Sequence[Sequence[str]] = ()  # For each row, lines that only the page shows.

    @property
    def row_names(self) -> int:
        """The column that names the rows."""
        return next((i for i, name in enumerate(self.header[:2]) if name in ("model", "method")), 0)

    def without_empty_columns(self) -> "Table":
        kept = [i for i in range(len(self.header)) if any(row[i] for row in self.rows)]
        header, *rows = ([row[i] for i in kept] for row in (self.header, *self.rows))
        return self._replace(header=header, rows=rows, labels=sum(i < self.labels for i in kept))


def shown(figure: Figure, digits: int = 2) -> str:
    """Returns text such as `100.0 (83.9 to 100.0)`, with signs for a gain. Give it unrounded."""
    if figure is None:
        return ""
    form = f".{digits}f"
    if isinstance(figure, Gain):
        figure, form = figure.interval, f"+{form}"
    value, low, high = figure if isinstance(figure, Interval) else (figure, None, None)
    text = format(rounded(value, digits) or 0.0, form)  # Never "-0.0".
    return text if low is None else f"{text} ({low:{form}} to {high:{form}})"


def points(gain: Gain) -> str:
    """Returns a difference as it stands between a sentence's brackets."""
    value, _, bounds = shown(gain, 1).partition(" ")
    return f"{value} points, from {bounds.strip('()')}" if bounds else f"{value} points"


def p_value(p: float | None) -> str:
    if p is None:
        return ""
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def control_title(name: str, *, in_sentence: bool = False) -> str:
    title = "prior of other test images" if name == "held_out_prior" else name.replace("_", " ")
    if not in_sentence or name == "chance":
        return title
    return "the question-only control" if name == "question_only" else f"the {title}"


def score_table(
    corner: Sequence[str],
    rows: Sequence[tuple[Sequence[str], Mapping[str, Figure]]],
    name: str = "",
    title: str = "",
    note: str = "",
) -> Table:
    """Returns rows of labels and figures, with a column for each figure that any row has."""
    names = dict.fromkeys(figure for _, figures in rows for figure in figures)
    cells = [[*labels, *(shown(figures.get(n)) for n in names)] for labels, figures in rows]
    return Table(name, title, note, [*corner, *names], cells, len(corner)).without_empty_columns()


def without_intervals(table: Table, *, but: str) -> Table:
    """Returns the table with bare figures in every column but one."""
    rows = []
    for row in table.rows:
        figures = zip(table.header[table.labels :], row[table.labels :], strict=True)
        bare = [cell if name == but else _INTERVAL.sub(r"\1", cell) for name, cell in figures]
        rows.append([*row[: table.labels], *bare])
    return table._replace(rows=rows)


def as_text(table: Table) -> str:
    aligned = console.table([table.header, *table.rows], labels=table.labels)
    return f"{table.title}\n{aligned}" if table.title else aligned


def markdown_text(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]|~$#])", r"\\\1", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_markdown(table: Table) -> str:
    from tabulate import tabulate  # A tenth of a second that --help need not wait.

    align = ["left" if i < table.labels else "right" for i in range(len(table.header))]
    header, *rows = ([*map(markdown_text, row)] for row in (table.header, *table.rows))
    lines = tabulate(rows, header, "pipe", colalign=align, disable_numparse=True)
    return f"### {markdown_text(table.title)}\n\n{lines}\n\n{markdown_text(table.note)}\n"


def csv_text(text: str) -> str:
    """Keeps a spreadsheet from running a cell as a formula."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if risky else text


def _csv_columns(name: str, cells: list[str]) -> list[Sequence[str]]:
    """Returns a column of figures as one column for each of its numbers, each under a heading."""
    if not any(map(_INTERVAL.fullmatch, cells)):
        return [[name, *(c.replace(",", "") if _NUMBER.fullmatch(c) else c for c in cells)]]
    rows: list[Sequence[str]] = [(name, f"{name} low", f"{name} high")]
    for cell in cells:
        match = _INTERVAL.fullmatch(cell)
        rows.append(match.groups() if match else (cell, "", ""))
    return list(zip(*rows, strict=True))


def as_csv(table: Table) -> str:
    """Gives an interval's bounds columns of their own, so that a spreadsheet sees numbers."""
    columns: list[Sequence[str]] = []
    for i, name in enumerate(table.header):
        cells = [row[i] for row in table.rows]
        columns += [[name, *cells]] if i < table.labels else _csv_columns(name, cells)
    out = io.StringIO()
    csv.writer(out).writerows(map(csv_text, row) for row in zip(*columns, strict=True))
    return out.getvalue()
