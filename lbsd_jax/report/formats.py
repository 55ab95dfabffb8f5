"""A table as Markdown, CSV and LaTeX, in each of which the user's text stays text."""

import csv
import io
import re
from typing import NamedTuple

from tabulate import tabulate

from lbsd_jax.report import fonts

_LATEX = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a row's end or a rule, these two would be read as options.
    "*": "{*}",
    '"': "''",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
}
# Letters that pdflatex sets without further packages.
_LATIN = re.compile(r"[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]")
_OTHER = re.compile(rf"(?:(?!{_LATIN.pattern})[^\n])+")
_SHAPED = "Arabic Bengali Devanagari Gujarati Gurmukhi Kannada Khmer Malayalam Tamil Telugu Thai"
# Any engine compiles the document. pdflatex has no font for other scripts, and prints numbers.
_SCRIPTS = r"""\usepackage{iftex}
\ifPDFTeX %% For other scripts than Latin, compile with xelatex or lualatex.
\newcommand{\script}[3][]{#3}
%s\else
\usepackage{fontspec}
\newcommand{\script}[3][]{\IfFontExistsTF{#2}{{\fontspec{#2}[#1]#3}}{#3}}
\fi
"""
_NUMBER = re.compile(r"[+-]?\d[\d,]*(\.\d+)?%?")


class Table(NamedTuple):
    name: str  # For its files.
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # Leading columns that hold text.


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


def latex_text(text: str) -> str:
    def escape(mark: str) -> str:
        return _LATEX.get(mark) or (
            mark if mark.isprintable() or mark in "\u200c\u200d" else f"{{[U+{ord(mark):04X}]}}"
        )

    return "".join(map(escape, _one_line(text))).replace("--", "-{}-")


def as_latex(table: Table) -> str:
    """Returns a tabular to \\input into a paper that loads booktabs."""
    header, *rows = (
        " & ".join(map(latex_text, row)) + " \\\\\n" for row in (table.header, *table.rows)
    )
    alignment = "l" * table.labels + "r" * (len(table.header) - table.labels)
    return (
        f"\\begin{{tabular}}{{{alignment}}}\n\\toprule\n{header}\\midrule\n{''.join(rows)}"
        "\\bottomrule\n\\end{tabular}\n"
    )


def _in_its_font(run: re.Match[str]) -> str:
    script, family = fonts.script_of(run[0][0]), fonts.family_with(run[0]) or "Noto Sans"
    shaping = f"[Script={script}]" * (script in _SHAPED.split())
    return f"\\script{shaping}{{{latex_text(family)}}}{{{run[0]}}}"


def latex_document(tables: list[Table]) -> str:
    parts = [
        f"\\subsection*{{{latex_text(table.title)}}}\n\\fit{{{as_latex(table)}}}\n\n"
        f"\\medskip\\noindent {latex_text(table.note)}\n\n"
        for table in tables
    ]
    body = "".join(parts)
    numbers = (f"{ord(mark):04X}" for mark in sorted(set("".join(_OTHER.findall(body)))))
    declared = "".join(f"\\DeclareUnicodeCharacter{{{n}}}{{{{[U+{n}]}}}}\n" for n in numbers)
    return (
        "\\documentclass{article}\n\\usepackage[margin=2cm]{geometry}\n"
        "\\usepackage{booktabs,graphicx}\n"
        "% Shrinks a table only if it is wider than the page.\n"
        "\\newcommand{\\fit}[1]{\\sbox0{#1}\\noindent"
        "\\ifdim\\wd0>\\linewidth\\resizebox{\\linewidth}{!}{\\usebox0}\\else\\usebox0\\fi}\n"
        f"{_SCRIPTS % declared if declared else ''}"
        f"\\begin{{document}}\n{_OTHER.sub(_in_its_font, body)}\\end{{document}}\n"
    )
