"""The look that all figures share, and fonts for the scripts that they and LaTeX lack."""

import collections
import contextlib
import functools
import math
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib import font_manager, ft2font
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from lbsd_jax import console


def script_of(mark: str) -> str:
    return unicodedata.name(mark, "OTHER").split()[0].title().replace("Cjk", "CJK")


@functools.cache
def _installed() -> list[str]:
    """Returns each font's path. Matplotlib's own list misses those installed later."""
    ranked = []
    for path in font_manager.findSystemFonts():
        with contextlib.suppress(RuntimeError, OSError):
            font = ft2font.FT2Font(path)
            if font.scalable and "last resort" not in font.family_name.lower():
                plain = font.style_name in ("Regular", "Book")
                ranked.append((not plain, "Sans" not in font.family_name, font.family_name, path))
    return [path for *_, path in sorted(ranked)]


def is_built_in(mark: str) -> bool:
    return ord(mark) in _letters(font_manager.findfont("DejaVu Sans"))


@functools.cache
def _letters(path: str) -> frozenset[int]:
    return frozenset(ft2font.FT2Font(path).get_charmap())


def path_with(text: str) -> str | None:
    """Returns an installed font that has every character of `text`."""
    return next((path for path in _installed() if _letters(path) >= {*map(ord, text)}), None)


@functools.cache
def family_with(text: str) -> str | None:
    """Returns that font's name, by which Matplotlib then knows it."""
    if path := path_with(text):
        font_manager.fontManager.addfont(path)
    return path and ft2font.FT2Font(path).family_name


# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS, GREY = "osD^v", "#8A8A8A"
_WIDTH, _LINE = 3.3, 0.165  # Inches.


class Drawing(NamedTuple):
    name: str
    title: str
    note: str
    figure: Figure


@contextlib.contextmanager
def style() -> Iterator[None]:
    settings: Any = {
        "text.parse_math": False,  # An answer with two dollar signs is not a formula.
        "text.usetex": False,
        "font.size": 8,
        "axes.titlesize": 8.5,
        "lines.linewidth": 1.2,
        "lines.markersize": 4.5,
        "legend.columnspacing": 1,
        "legend.handlelength": 1.4,
        "legend.handletextpad": 0.5,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "pdf.fonttype": 42,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def make_legible(figure: Figure) -> None:
    """Adds installed fonts for the labels' scripts, and warns of those that have none."""
    texts = figure.findobj(Text)
    scripts: dict[str, str] = collections.defaultdict(str)
    for mark in sorted({mark for text in texts for mark in text.get_text()}):
        if mark.isprintable() and not is_built_in(mark):
            scripts[script_of(mark)] += mark
    families = {script: family_with(marks) for script, marks in scripts.items()}
    for text in texts:
        if not text.get_text().isascii():
            text.set_fontfamily(["DejaVu Sans", *filter(None, families.values())])
            text.set_fontweight("normal" if scripts else text.get_fontweight())
    # Noto's CJK outlines cannot be embedded as TrueType. `style` undoes this.
    matplotlib.rcParams["pdf.fonttype"] = 3 if any(families.values()) else 42
    for script in (script for script in scripts if not families[script]):
        console.warn(
            f"No installed font has {scripts[script][:8]}, so a figure shows boxes. Install Noto "
            f"Sans {script} (on Debian or Colab: apt install fonts-noto-cjk fonts-noto-core)."
        )


def panels(count: int, height: float) -> tuple[Figure, Sequence[Axes]]:
    """Stacks panels, each of `height` inches, at the width of one column of a paper."""
    figure = Figure((_WIDTH, count * height + 0.15), layout="constrained")
    return figure, list(figure.subplots(count, squeeze=False).ravel())


def short(text: str, width: int = 32) -> str:
    """Cuts out a text's middle, since names often differ only at the end."""
    head = (width - 1) // 2
    return text if len(text) <= width else f"{text[:head]}…{text[head + 1 - width :]}"


def named(label: str) -> dict[str, Any]:
    """Marks a line for the legend. Matplotlib's own rule would drop a label that starts with _."""
    return {"label": short(label), "gid": "named"}


def legend(figure: Figure, axes: Sequence[Axes]) -> None:
    """Adds one legend of the `named` lines below the panels, and makes room for it."""
    lines = (line for panel in axes for line in panel.lines if line.get_gid() == "named")
    shown = {str(line.get_label()): line for line in lines}
    ncols = min(len(shown), 56 // (6 + max(map(len, shown), default=0))) or 1
    figure.set_figheight(figure.get_figheight() + _LINE * math.ceil(len(shown) / ncols))
    figure.legend([*shown.values()], [*shown], loc="outside lower center", ncols=ncols)
