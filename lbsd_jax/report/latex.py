"""Tables in LaTeX, in which the user's text stays text: bare, as a document, or for a paper."""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lbsd_jax.analysis.analysis import Analysis
from lbsd_jax.report import drawing
from lbsd_jax.report.formats import Table, control_title
from lbsd_jax.scoring.outcomes import CONTROL, Key, rounded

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
_GREEK = "αβγδεζηθκλμνξπρστφχψωΓΔΘΛΣΦΨΩ"
_GREEK_NAMES = """alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma
    tau phi chi psi omega Gamma Delta Theta Lambda Sigma Phi Psi Omega""".split()
_SYMBOL = re.compile(rf"(?<![\u0370-\u03ff])[{_GREEK}](?![\u0370-\u03ff])")  # In no word.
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


def latex_text(text: str) -> str:
    """Returns text that LaTeX prints as it stands."""

    def escape(mark: str) -> str:
        if mark.isprintable() or mark in "\u200c\u200d":
            return _LATEX.get(mark, mark)
        return f"{{[U+{ord(mark):04X}]}}"

    escaped = "".join(map(escape, " ".join(text.split()))).replace("--", "-{}-")
    escaped = _SYMBOL.sub(lambda letter: f"$\\{_GREEK_NAMES[_GREEK.index(letter[0])]}$", escaped)
    return re.sub(r"(?<![^\s(])''(?=\w)", "``", escaped)  # An opening quotation mark.


def as_latex(table: Table) -> str:
    """Returns a tabular to \\input into a paper that loads booktabs."""
    header, *rows = (" & ".join(map(latex_text, row)) + " \\\\\n" for row in table.texts)
    alignment = "l" * table.labels + "r" * (len(table.header) - table.labels)
    return (
        f"\\begin{{tabular}}{{{alignment}}}\n\\toprule\n{header}\\midrule\n{''.join(rows)}"
        "\\bottomrule\n\\end{tabular}\n"
    )


def _in_its_font(run: re.Match[str]) -> str:
    script, family = drawing.script_of(run[0][0]), drawing.family_with(run[0]) or "Noto Sans"
    shaping = f"[Script={script}]" if script in _SHAPED.split() else ""
    return f"\\script{shaping}{{{latex_text(family)}}}{{{run[0]}}}"


def latex_document(tables: list[Table]) -> str:
    body = "".join(
        f"\\subsection*{{{latex_text(table.title)}}}\n\\fit{{{as_latex(table)}}}\n\n"
        f"\\medskip\\noindent {latex_text(table.note)}\n\n"
        for table in tables
    )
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


class Row(NamedTuple):
    name: str
    cells: list[str]  # In LaTeX.
    remark: str = ""  # It stands in a last column.


Places = Sequence[tuple[str, str]]  # Each column's split and figure.


def number(value: float | None) -> str:
    return "--" if value is None else f"{rounded(value):.2f}"


def score_cells(analysis: Analysis, key: Key, places: Places, part: str = "value") -> list[str]:
    """Returns the value, or one bound, of a model's or a control's score in each column."""
    scores = [analysis.splits[split].scores.get(key, {}).get(figure) for split, figure in places]
    return [number(getattr(score, part, None)) for score in scores]


def control_rows(analysis: Analysis, split: str, places: Places) -> list[Row]:
    return [
        Row(control_title(name).capitalize(), score_cells(analysis, (CONTROL, name), places))
        for name in analysis.controls(split)
    ]


def model_rows(analysis: Analysis, names: Sequence[str], places: Places) -> list[Row]:
    """Returns each judged model's means over seeds and standard deviations, the best in bold."""
    models = analysis.judged
    rows = [Row(name, [], model.mark) for name, model in zip(names, models, strict=True)]
    for split, figure in places:
        seeds = {model: analysis.splits[split].by_seed[model.label][figure] for model in models}
        best = max((seeds[model].mean() for model in models if not model.collapse), default=None)
        is_ranked = len(models) > 1 and figure != "yes_share"
        for row, model in zip(rows, models, strict=True):
            cell = number(seeds[model].mean())
            if is_ranked and not model.collapse and cell == number(best):
                cell = rf"\textbf{{{cell}}}"
            if len(seeds[model]) > 1:
                cell += rf"{{\scriptsize\,$\pm$\,{seeds[model].std(ddof=1):.2f}}}"
            row.cells.append(cell)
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


def paper_table(
    corner: str, places: Places, blocks: Mapping[str, Sequence[Row]], caption: str, label: str
) -> str:
    """Returns a float to \\input. Each block after the first has a heading."""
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
        lines.append(r"\midrule")
        if heading:
            title = rf"\emph{{{latex_text(heading)}}}"
            lines.append(rf"\multicolumn{{{len(names) + 1}}}{{l}}{{{title}}} \\")
        for name, cells, remark in rows:
            remarks = [rf"\emph{{{latex_text(remark)}}}"] if remark else []
            lines.append(" & ".join([latex_text(name), *cells, *remarks]) + r" \\")
    parts = {
        "FLOAT": "table*" if len(names) > 4 else "table",
        "CAPTION": latex_text(caption),
        "LABEL": re.sub(r"[^A-Za-z0-9]+", "-", label),
        "TABULAR": "\n".join([*lines, r"\bottomrule", r"\end{tabular}"]),
    }
    return re.sub("|".join(parts), lambda name: parts[name[0]], _FLOAT)
