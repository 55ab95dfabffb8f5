"""Matching the images that questions name to the images that a store holds."""

import collections
import functools
import re
from collections.abc import Iterable

from lbsd_jax.errors import UserError, some

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_SUFFIX = re.compile("(?:" + "|".join(map(re.escape, PHOTO_SUFFIXES)) + ")$", re.IGNORECASE)
_NUMBERED = re.compile(r"(?:COCO_[a-z-]+\d{4}_)?0*(\d+?)(?:\.0+)?", re.IGNORECASE | re.ASCII)


def _spellings(name: str) -> tuple[str, str, str, str]:
    """Returns a name in ever looser forms: whole, without folders, bare, and as a number."""
    path = name.replace("\\", "/")
    file = path.rpartition("/")[2]
    stem = _SUFFIX.sub("", file)
    number = _NUMBERED.fullmatch(stem)
    return path, file, stem, number[1] if number else stem.casefold()


class ImageIndex:
    """Finds an image by the strictest spelling that matches any."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)
        self._found = {name: row for row, name in enumerate(self._names)}

    @functools.cached_property
    def _rows(self) -> dict[str, list[int]]:
        rows = collections.defaultdict(list)
        for row, name in enumerate(self._names):
            rows[_spellings(name)[-1]].append(row)
        return rows

    def find(self, name: str) -> int:
        """Returns the image's row, or -1. Refuses a name that fits several images."""
        if name not in self._found:
            self._found[name] = self._search(name)
        return self._found[name]

    def _search(self, name: str) -> int:
        wanted = _spellings(name)
        rows = self._rows.get(wanted[-1], [])
        if len(rows) < 2:
            return rows[0] if rows else -1
        for level, spelling in enumerate(wanted[:-1]):
            if level and spelling.isdigit():  # A bare number is no nearer to 42.png than to 042.
                continue
            exact = [row for row in rows if _spellings(self._names[row])[level] == spelling]
            if len(exact) == 1:
                return exact[0]
        raise UserError(
            f"The image id {name!r} fits several images: {some([self._names[r] for r in rows])}. "
            "Use the full name in the table."
        )
