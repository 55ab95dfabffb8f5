"""Fonts for the scripts that Matplotlib's own, and LaTeX's, do not have."""

import contextlib
import functools
import unicodedata

from matplotlib import font_manager, ft2font


def script_of(mark: str) -> str:
    return unicodedata.name(mark, "OTHER").split()[0].title().replace("Cjk", "CJK")


@functools.cache
def _installed() -> list[tuple[str, str]]:
    """Returns each font's family and path. Matplotlib's own list misses those installed later."""
    ranked = []
    for path in font_manager.findSystemFonts():
        with contextlib.suppress(RuntimeError, OSError):
            font = ft2font.FT2Font(path)
            if font.scalable and "last resort" not in font.family_name.lower():
                plain = font.style_name in ("Regular", "Book")
                ranked.append((not plain, "Sans" not in font.family_name, font.family_name, path))
    return [(family, path) for _, _, family, path in sorted(ranked)]


def is_built_in(mark: str) -> bool:
    return ord(mark) in _letters(font_manager.findfont("DejaVu Sans"))


@functools.cache
def _letters(path: str) -> frozenset[int]:
    return frozenset(ft2font.FT2Font(path).get_charmap())


@functools.cache
def _registered(family: str, path: str) -> str:
    font_manager.fontManager.addfont(path)
    return family


def family_with(text: str) -> str | None:
    """Returns an installed font that has every character of `text`."""
    for family, path in _installed():
        if _letters(path).issuperset(map(ord, text)):
            return _registered(family, path)
    return None


def path_with(text: str) -> str | None:
    """Returns the file of that font."""
    return next((path for _, path in _installed() if _letters(path) >= {*map(ord, text)}), None)
