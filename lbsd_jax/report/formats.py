"""A table as text, Markdown and CSV, in each of which the user's text stays text."""

import csv
import io
import re
from typing import NamedTuple

from tabulate import tabulate

from lbsd_jax import console

_NUMBER = re.compile(r"[+-]?\d[\d,]*(\.\d+)?%?")


class Table(NamedTuple):
    name: str  # For its files.
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # Leading columns that hold text.


def p_value(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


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


def as_csv(table: Table) -> str:
    """Gives each `mean ± margin` two columns, so that a spreadsheet sees numbers."""
    width = range(len(table.header))
    split = [i >= table.labels and any(" ± " in row[i] for row in table.rows) for i in width]
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(
        csv_text(c) for i, h in enumerate(table.header) for c in [h, f"{h} ±"][: 1 + split[i]]
    )
    for row in table.rows:
        parts = (cell.partition(" ± ")[::2] if split[i] else [cell] for i, cell in enumerate(row))
        writer.writerow(csv_text(cell) for cells in parts for cell in cells)
    return out.getvalue()
