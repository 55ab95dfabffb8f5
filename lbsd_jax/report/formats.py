"""Figures as text, and a table as text, Markdown and CSV, where the user's text stays text."""

import csv
import dataclasses
import io
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lbsd_jax import console
from lbsd_jax.analysis.statistics import Gain, Interval
from lbsd_jax.errors import missing_extra
from lbsd_jax.scoring.outcomes import SHUFFLED, rounded

Figure = Interval | Gain | float | None
Figures = dict[str, Figure]
# Other ways to score a model, whose headline figures stand beside its own, with their headings.
EXTRA_MODES = {
    "fused": "fused",
    SHUFFLED: "images shuffled",
    "estimated_priors": "priors from this split's inputs",
}
_NUMBER = re.compile(r"[+-]?\d[\d,]*(\.\d+)?%?")


@dataclasses.dataclass(frozen=True)
class Number:
    """A figure that reads as `100.0 (83.9 to 100.0)`, and is rounded only when it is written."""

    interval: Interval
    digits: int
    sign: str = ""

    def parts(self, thousands: str = "") -> list[str]:
        """Returns the value, and the two bounds if it has them."""
        parts = [rounded(part, self.digits) or 0.0 for part in self.interval if part is not None]
        return [f"{part:{self.sign}{thousands}.{self.digits}f}" for part in parts]

    def __str__(self) -> str:
        value, *bounds = self.parts("" if self.digits else ",")
        return f"{value} ({' to '.join(bounds)})" if bounds else value


Cell = str | Number


class Linked(NamedTuple):
    """A sentence that ends with the name of a file beside the page."""

    text: str
    file: str

    def __str__(self) -> str:
        return f"{self.text} {self.file}."


class Table(NamedTuple):
    name: str  # For its files.
    title: str
    note: str
    header: list[str]
    rows: Sequence[Sequence[Cell]]
    labels: int = 1  # Leading columns that hold text.
    examples: Sequence[Sequence[Any]] = ()  # For each row, answers that only the page shows.

    @property
    def row_names(self) -> int:
        """The column that names the rows."""
        return next((i for i, name in enumerate(self.header[:2]) if name in ("model", "method")), 0)

    @property
    def texts(self) -> list[list[str]]:
        """The header, and then each row."""
        return [[*map(str, row)] for row in (self.header, *self.rows)]

    def without_empty_columns(self) -> "Table":
        kept = [i for i in range(len(self.header)) if any(row[i] for row in self.rows)]
        header, rows = [self.header[i] for i in kept], [[row[i] for i in kept] for row in self.rows]
        return self._replace(header=header, rows=rows, labels=sum(i < self.labels for i in kept))


def shown(figure: Figure, digits: int = 2) -> Cell:
    """Returns an unrounded figure as a cell, or for a sentence. A gain has signs."""
    if figure is None:
        return ""
    if isinstance(figure, Gain):
        return Number(figure.interval, digits, "+")
    return Number(figure if isinstance(figure, Interval) else Interval(figure), digits)


def points(gain: Gain) -> str:
    """Returns a difference as it stands between a sentence's brackets."""
    value, *bounds = Number(gain.interval, 1, "+").parts()
    return f"{value} points, from {' to '.join(bounds)}" if bounds else f"{value} points"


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

    def bare(cell: Cell, column: str) -> Cell:
        if isinstance(cell, str) or column == but:
            return cell
        return dataclasses.replace(cell, interval=Interval(cell.interval.value))

    return table._replace(rows=[[*map(bare, row, table.header)] for row in table.rows])


def as_text(table: Table) -> str:
    aligned = console.table(table.texts, labels=table.labels)
    return f"{console.visible(table.title)}\n{aligned}" if table.title else aligned


def as_bullets(findings: Mapping[str, Sequence[object]]) -> str:
    """Returns sentences under their headings, for a terminal."""
    wrapper = textwrap.TextWrapper(100, initial_indent="- ", subsequent_indent="  ")
    wrapper.break_on_hyphens = False  # Names and paths stay whole.
    lines = []
    for heading, sentences in findings.items():
        lines += [f"{heading}:", *(wrapper.fill(str(sentence)) for sentence in sentences), ""]
    return console.visible("\n".join(lines[:-1]))


def markdown_text(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]|~$#])", r"\\\1", console.visible(" ".join(text.split())))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_markdown(table: Table) -> str:
    from tabulate import tabulate  # A tenth of a second that --help need not wait.

    align = ["left" if i < table.labels else "right" for i in range(len(table.header))]
    header, *rows = ([*map(markdown_text, row)] for row in table.texts)
    lines = tabulate(rows, header, "pipe", colalign=align, disable_numparse=True)
    return f"### {markdown_text(table.title)}\n\n{lines}\n\n{markdown_text(table.note)}\n"


def csv_text(text: str) -> str:
    """Keeps a spreadsheet from running a cell as a formula."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return console.visible(f"'{text}" if risky else text)


def as_csv(table: Table) -> str:
    """Gives an interval's bounds columns of their own, so that a spreadsheet sees numbers."""
    lines: list[list[str]] = [[] for _ in range(1 + len(table.rows))]
    for name, *cells in zip(table.header, *table.rows, strict=True):
        column = [cell.parts() if isinstance(cell, Number) else [csv_text(cell)] for cell in cells]
        width = max(map(len, column), default=1)
        headings = [csv_text(name + end) for end in ("", " low", " high")]
        for line, parts in zip(lines, [headings, *column], strict=True):
            line += [*parts, "", ""][:width]
    out = io.StringIO()
    csv.writer(out).writerows(lines)
    return out.getvalue()


def as_frame(results: Mapping[str, Any], sections: Sequence[str]) -> Any:
    """Returns sections that go by split and model as a DataFrame, with a column for each figure."""
    try:
        import pandas
    except ImportError:
        raise missing_extra("A DataFrame", "pandas") from None
    return pandas.DataFrame(
        {"section": section, "split": split, "model": model, **figures}
        for section in sections
        for split, models in results.get(section, {}).items()
        for model, figures in models.items()
    )
