"""A table as text, Markdown and CSV, in each of which the user's text stays text."""

import csv
import io
import re
from typing import NamedTuple

from tabulate import tabulate

from lbsd_jax import console

_NUMBER = re.compile(r"[+-]?\d[\d,]*(\.\d+)?%?")
_INTERVAL = re.compile(r"(\S+) \((\S+) to (\S+)\)")


class Table(NamedTuple):
    name: str  # For its files.
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # Leading columns that hold text.


def p_value(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def without_intervals(table: Table, *, but: str) -> Table:
    """Returns the table with bare figures in every column but one."""
    rows = []
    for row in table.rows:
        figures = zip(table.header[table.labels :], row[table.labels :], strict=True)
        bare = [cell if name == but else _INTERVAL.sub(r"\1", cell) for name, cell in figures]
        rows.append([*row[: table.labels], *bare])
    return table._replace(rows=rows)


def as_text(table: Table) -> str:
    return f"{table.title}\n{console.table([table.header, *table.rows], labels=table.labels)}"


def _one_line(text: str) -> str:
    return " ".join(text.split())


def markdown_text(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]|~$#])", r"\\\1", _one_line(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_markdown(table: Table) -> str:
    align = ["left" if i < table.labels else "right" for i in range(len(table.header))]
    header, *rows = ([*map(markdown_text, row)] for row in (table.header, *table.rows))
    lines = tabulate(rows, header, "pipe", colalign=align, disable_numparse=True)
    return f"### {markdown_text(table.title)}\n\n{lines}\n\n{markdown_text(table.note)}\n"


def csv_text(text: str) -> str:
    """Keeps a spreadsheet from running a cell as a formula."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if risky else text


def _csv_columns(name: str, cells: list[str]) -> list[list[str]]:
    """Returns a column of figures as one column for each of its numbers, each under a heading."""
    matches = [_INTERVAL.fullmatch(cell) for cell in cells]
    if any(matches):
        parts = [
            m.groups() if m else (cell, "", "") for m, cell in zip(matches, cells, strict=True)
        ]
        return [
            list(column)
            for column in zip((name, f"{name} low", f"{name} high"), *parts, strict=True)
        ]
    if any(" ± " in cell for cell in cells):
        halves = (cell.partition(" ± ")[::2] for cell in cells)
        return [list(column) for column in zip((name, f"{name} ±"), *halves, strict=True)]
    return [[name, *cells]]


def as_csv(table: Table) -> str:
    """Gives an interval's bounds columns of their own, so that a spreadsheet sees numbers."""
    columns = []
    for i, name in enumerate(table.header):
        cells = [row[i] for row in table.rows]
        columns += [[name, *cells]] if i < table.labels else _csv_columns(name, cells)
    out = io.StringIO()
    csv.writer(out).writerows(map(csv_text, row) for row in zip(*columns, strict=True))
    return out.getvalue()
