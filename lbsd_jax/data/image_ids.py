"""Matching the images that questions name to the images that a store holds."""

import collections
import functools
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from lbsd_jax.errors import UserError, some
from lbsd_jax.io.cells import composed

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_SUFFIX = re.compile("(?:" + "|".join(map(re.escape, PHOTO_SUFFIXES)) + ")$", re.IGNORECASE)
_NUMBERED = re.compile(r"(COCO_[a-z-]+\d{4}_)?0*(\d+?)(?:\.0+)?", re.IGNORECASE | re.ASCII)
_SLASH = re.compile(r"[/\\]")


class _Name(NamedTuple):
    """A name in ever looser forms, and what else tells it from others."""

    path: str
    file: str
    stem: str
    key: str  # The stem as a number, or else in lower case.
    folders: tuple[str, ...]
    suffix: str

    @classmethod
    def of(cls, name: str) -> "_Name":
        path = composed(name).replace("\\", "/")
        *folders, file = re.sub(r"\.(npy|npz|pth)$", "", path).split("/")
        number = _NUMBERED.fullmatch(stem := _SUFFIX.sub("", file))
        if number and number[1]:  # COCO's names are unique wherever they lie.
            folders = []
        inside = tuple(folder.casefold() for folder in folders if folder not in ("", ".", ".."))
        key = number[2] if number else stem.casefold()
        return cls(path, file, stem, key, inside, file[len(stem) :].lower())

    def shares_folder(self, other: "_Name") -> bool:
        """Tells whether one path's folders end in the other's: `x/a/1` and `a/1`, not `b/1`."""
        return all(a == b for a, b in zip(self.folders[::-1], other.folders[::-1], strict=False))

    def may_be(self, other: "_Name") -> bool:
        return self.shares_folder(other) and len({self.suffix, other.suffix} - {""}) < 2


def fullest_names(ids: Iterable[str]) -> dict[str, str]:
    """Returns each id's fullest spelling: `val/42.jpg` for `42`, if no other image fits it."""
    names = {name: _Name.of(name) for name in dict.fromkeys(ids)}
    fullest, images = {}, collections.defaultdict[tuple, list[str]](list)
    for name in sorted(names, key=lambda name: (-len(names[name].folders), not names[name].suffix)):
        key, folder = names[name].key, names[name].folders[-1:]
        fitting = [image for image in images[key, folder] if names[name].may_be(names[image])]
        fullest[name] = fitting[0] if len(fitting) == 1 else name
        if not fitting:
            for place in {folder, ()}:
                images[key, place].append(name)
    return fullest


class ImageIndex:
    """Finds an image by its name below its source, its file's whole path, or its annotated id."""

    def __init__(
        self, names: Iterable[str], places: Iterable[str] | None = None, ids: Iterable[str] = ()
    ) -> None:
        self.names = list(names)
        self._places = list(places or self.names)
        self._matches = {name: row for row, name in enumerate(self.names)}
        self._rows_by_id = collections.defaultdict(list)
        for row, image_id in enumerate(ids):
            if image_id:
                self._rows_by_id[image_id].append(row)

    @functools.cached_property
    def _rows(self) -> dict[str, list[int]]:
        rows = collections.defaultdict(list)
        for row, name in enumerate(self.names):
            rows[_Name.of(name).key].append(row)
        return rows

    def find(self, name: str) -> int:
        """Returns the nearest image's row, or -1. Refuses a name that fits several equally."""
        if name not in self._matches:
            rows = sorted({self._search(name), *self._rows_by_id.get(name, ())} - {-1})
            if len(rows) > 1:
                raise self._ambiguous(name, rows)
            self._matches[name] = rows[0] if rows else -1
        return self._matches[name]

    def has(self, name: str) -> bool:
        return self.find(name) >= 0

    def _ambiguous(self, name: str, rows: list[int]) -> UserError:
        names = some([self.names[row] for row in rows])
        return UserError(
            f"The image id {name!r} fits several images: {names}. Use the full name in the table."
        )

    def _search(self, name: str) -> int:
        wanted = _Name.of(name)
        rows = self._rows.get(wanted.key, [-1])
        if len(rows) == 1:
            return rows[0]
        stored = {row: _Name.of(self.names[row]) for row in rows}
        rows = [row for row in rows if wanted.shares_folder(stored[row])] or rows
        nearer = [rows, [row for row in rows if stored[row].path == wanted.path]]
        if not wanted.file.isdigit():  # A bare number is no nearer to 42.png than to 042.
            nearer.append([row for row in rows if stored[row].file == wanted.file])
        if not wanted.stem.isdigit():
            nearer.append([row for row in rows if stored[row].stem == wanted.stem])
        nearer.append([row for row in rows if wanted.may_be(_Name.of(self._places[row]))])
        for candidates in nearer:
            if len(candidates) == 1:
                return candidates[0]
        raise self._ambiguous(name, rows)

    def missing(self, ids: Iterable[str]) -> list[str]:
        """Lists the ids that have no image, or only a namesake, which is another id's."""
        claims = collections.defaultdict(list)
        for name in dict.fromkeys(ids):
            claims[self.find(name)].append(name)
        lacking = claims.pop(-1, [])
        # An image's only id cannot be wrong unless it names a folder.
        doubtful = [row for row, names in claims.items() if names[1:] or _SLASH.search(names[0])]
        wanted = {row: {name: _Name.of(name) for name in claims[row]} for row in doubtful}
        places = {row: _Name.of(self._places[row]) for row in doubtful}
        # Where some id names a folder rightly, one that names it otherwise means another.
        named_folders = {
            place.folders
            for row, place in places.items()
            if any(name.folders and name.shares_folder(place) for name in wanted[row].values())
        }
        for row, place in places.items():
            stored = place if place.folders in named_folders else _Name.of(self.names[row])
            pairs = itertools.combinations(wanted[row].values(), 2)
            are_rivals = not all(first.may_be(second) for first, second in pairs)
            for name, parsed in wanted[row].items():
                if not parsed.shares_folder(stored) or (are_rivals and not parsed.may_be(place)):
                    lacking.append(name)
        return lacking
