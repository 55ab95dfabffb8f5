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
        """`x/a/1` may be `a/1`, seen from further up. It is not `b/1`."""
        return all(a == b for a, b in zip(self.folders[::-1], other.folders[::-1], strict=False))

    def may_be(self, other: "_Name") -> bool:
        return self.shares_folder(other) and len({self.suffix, other.suffix} - {""}) < 2


class ImageIndex:
    """Knows each image by its path below its source, and by the id that annotations gave it.

    `places` are the files' whole paths.
    """

    def __init__(
        self, names: Iterable[str], places: Iterable[str] | None = None, ids: Iterable[str] = ()
    ) -> None:
        self._names = list(names)
        self._places = list(places or self._names)
        self._found = {name: row for row, name in enumerate(self._names)}
        self._rows_by_id = collections.defaultdict(list)
        for row, image_id in enumerate(ids):
            if image_id:
                self._rows_by_id[image_id].append(row)

    @functools.cached_property
    def _rows(self) -> dict[str, list[int]]:
        rows = collections.defaultdict(list)
        for row, name in enumerate(self._names):
            rows[_Name.of(name).key].append(row)
        return rows

    def find(self, name: str) -> int:
        """Returns the nearest image's row, or -1. Refuses a name that fits several equally.

        Data from the first release relies on matches that `missing` would not let through.
        """
        if name not in self._found:
            rows = sorted({self._search(name), *self._rows_by_id.get(name, ())} - {-1})
            if len(rows) > 1:
                raise self._ambiguous(name, rows)
            self._found[name] = rows[0] if rows else -1
        return self._found[name]

    def _ambiguous(self, name: str, rows: list[int]) -> UserError:
        return UserError(
            f"The image id {name!r} fits several images: {some([self._names[r] for r in rows])}. "
            "Use the full name in the table."
        )

    def _search(self, name: str) -> int:
        wanted = _Name.of(name)
        own = {row: _Name.of(self._names[row]) for row in self._rows.get(wanted.key, [])}
        rows = [row for row in own if wanted.shares_folder(own[row])] or list(own)
        if len(rows) < 2:
            return rows[0] if rows else -1
        nearer = [[row for row in rows if own[row].path == wanted.path]]
        for level, spelling in enumerate((wanted.file, wanted.stem), 1):
            if not spelling.isdigit():  # A bare number is no nearer to 42.png than to 042.
                nearer.append([row for row in rows if own[row][level] == spelling])
        nearer.append([row for row in rows if wanted.may_be(_Name.of(self._places[row]))])
        for found in nearer:
            if len(found) == 1:
                return found[0]
        raise self._ambiguous(name, rows)

    def missing(self, ids: Iterable[str]) -> list[str]:
        """Lists the ids that have no image, or only a namesake, which is another id's."""
        claims = collections.defaultdict(list)
        for name in dict.fromkeys(ids):
            claims[self.find(name)].append(name)
        lacking = claims.pop(-1, [])
        wanted = {name: _Name.of(name) for names in claims.values() for name in names}
        places = {row: _Name.of(self._places[row]) for row in claims}
        # Where some id names a folder rightly, one that names it otherwise means another.
        named = {
            places[row].folders
            for row, names in claims.items()
            if any(wanted[n].folders and wanted[n].shares_folder(places[row]) for n in names)
        }
        for row, names in claims.items():
            own, place = _Name.of(self._names[row]), places[row]
            rivals = not all(
                wanted[a].may_be(wanted[b]) for a, b in itertools.combinations(names, 2)
            )
            lacking += [
                name
                for name in names
                if not wanted[name].shares_folder(place if place.folders in named else own)
                or (rivals and not wanted[name].may_be(place))
            ]
        return lacking
