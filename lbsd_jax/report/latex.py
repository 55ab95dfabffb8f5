"""Tables in LaTeX, in which the user's text stays text: bare, as a document, or for a paper."""

import re

from lbsd_jax.report import fonts
from lbsd_jax.report.formats import Table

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
_GREEK = dict(
    zip(
        "αβγδεζηθκλμνξπρστφχψωΓΔΘΛΣΦΨΩ",
        """alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi
        chi psi omega Gamma Delta Theta Lambda Sigma Phi Psi Omega""".split(),
        strict=True,
    )
)
_SYMBOL = re.compile(rf"(?<![\u0370-\u03ff])[{''.join(_GREEK)}](?![\u0370-\u03ff])")  # In no word.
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
    escaped = _SYMBOL.sub(lambda letter: f"$\\{_GREEK[letter[0]]}$", escaped)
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
    script, family = fonts.script_of(run[0][0]), fonts.family_with(run[0]) or "Noto Sans"
    shaping = f"[Script={script}]" if script in _SHAPED.split() else ""
    return f"\\script{shaping}{{{latex_text(family)}}}{{{run[0]}}}"


def latex_document(tables: list[Table]) -> str:
    """Returns a whole document of tables, which any engine compiles."""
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
