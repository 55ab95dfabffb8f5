"""Which of a table's columns stands for what: by its name, by a usual other one, or on request."""

import dataclasses
import difflib
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lbsd_jax.errors import UserError, did_you_mean, some
from lbsd_jax.io import files
from lbsd_jax.io.cells import cell_text, composed, unprinted

Record = dict[str, Any]
Aliases = Mapping[str, Sequence[str]]  # Our name, and others that it goes by.


class MissingColumn(UserError):
    """The table lacks a required column, so a caller may try another layout."""


@functools.lru_cache(maxsize=4096)
def column_name(header: str) -> str:
    """Folds a header: `Image ID`, `imageId` and ` image-id` are all `image_id`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", composed(header)).lower()
    return re.sub(r"[\s_-]+", "_", words).strip("_")


def _is_in_series(name: str, pattern: str) -> bool:
    return bool(pattern.endswith("*") and re.fullmatch(re.escape(pattern[:-1]) + r"_?\d+", name))


def field(value: Any, path: str) -> Any:
    """Follows a path such as `types.semantic` or `turns.1.text`. `rater*` is rater1, rater2, ..."""
    step, _, rest = path.partition(".")
    if isinstance(value := unprinted(value), list):
        if not step.isdecimal():
            found = [field(item, path) for item in value]
            return found if any(item is not None for item in found) else None
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    folded = {column_name(str(name)): item for name, item in value.items()}
    if series := [item for name, item in folded.items() if _is_in_series(name, path)]:
        return series
    return field(folded.get(step), rest) if rest else folded.get(step)


class Renames:
    """`--columns=OURS=YOURS,...`. A pair applies to each file that has YOURS: one at least."""

    def __init__(self, pairs: Iterable[str] = ()) -> None:
        self.pairs: list[tuple[str, str]] = []
        self.used: set[tuple[str, str]] = set()
        self._seen: dict[str, None] = {}
        for pair in pairs:
            ours, _, theirs = map(column_name, pair.partition("="))
            if not (ours and theirs):
                raise UserError(f"--columns has {pair!r}. Write OURS=YOURS, as in question=Frage.")
            self.pairs.append((ours, theirs))

    def check_ours(self, known: Sequence[str], *, others: bool) -> None:
        """With `others`, a new name is the user's own, unless it is a slip for one of ours."""
        for ours, theirs in self.pairs:
            slip = difflib.get_close_matches(ours, known, cutoff=0.8)
            if ours not in known and (slip or not others) and not ours[-1].isdigit():
                raise UserError(
                    f"--columns has {ours}={theirs}, and nothing reads a column {ours}."
                    f"{did_you_mean(ours, known)} Write OURS=YOURS, with one of {some(known, 12)}."
                )

    def found_in(self, records: Sequence[Record], names: Sequence[str]) -> dict[str, str]:
        self._seen |= dict.fromkeys(names)
        return {
            ours: theirs
            for ours, theirs in self.pairs
            if theirs in names or any(field(record, theirs) is not None for record in records)
        }

    def check_used(self) -> None:
        for ours, theirs in self.pairs:
            if theirs not in {name for _, name in self.used}:
                raise UserError(
                    f"--columns has {ours}={theirs}, and no file has a column {theirs}."
                    f"{did_you_mean(theirs, self._seen)} Leave that pair out, or choose among "
                    f"{some([*self._seen], 20)}."
                )


@dataclasses.dataclass(frozen=True)
class Header:
    """Which columns a table must have, and the other names they go by."""

    source: files.Source
    required: Sequence[str]
    aliases: Aliases
    renames: Renames
    verbatim: bool = False  # Whether a space that opens a cell is part of it.

    def has(self, headers: Iterable[Any], name: str) -> bool:
        # An object from ids to answers has 100,000 keys, which need no folding.
        folded = {h if h.isdecimal() else column_name(h) for h in map(cell_text, headers)}
        chosen = [theirs for ours, theirs in self.renames.pairs if ours == name]
        outer = (path.partition(".")[0] for path in chosen)
        return not folded.isdisjoint([name, *self.aliases.get(name, ()), *chosen, *outer])

    def fits(self, headers: Sequence[Any]) -> bool:
        return all(self.has(headers, name) for name in self.required)

    def missing(self, headers: Sequence[Any], absent: Sequence[str] = ()) -> MissingColumn:
        absent = absent or [name for name in self.required if not self.has(headers, name)]
        tried = [theirs for ours, theirs in self.renames.pairs if ours == absent[0]]
        return MissingColumn(
            f"{self.source} has no column {some(absent)}{''.join(f' or {n}' for n in tried)}; it "
            f"has {some(headers, 12) or 'none'}. Rename the column, or add {absent[0]}=YOUR_NAME "
            "to --columns."
        )

    def folded(self, headers: Sequence[Any], place: str) -> list[str]:
        names = [column_name(cell_text(header)) for header in headers]
        if repeated := [name for name in dict.fromkeys(names) if name and names.count(name) > 1]:
            raise UserError(f"{self.source}, {place}: two columns are {repeated[0]}. Rename one.")
        return names

    def by_alias(self, records: Sequence[Record], names: Sequence[str], ours: str) -> str | None:
        """Returns the one column that goes by another name for ours. Copies count as one."""
        found = [name for name in self.aliases[ours] if name in names]
        found = [name for name in found if name not in dict(self.renames.pairs).values()] or found
        if any(
            record.get(name) != record.get(found[0]) for name in found[1:] for record in records
        ):
            if ours not in self.required:
                return None
            raise UserError(
                f"{self.source}: {' and '.join(found)} could each be the {ours}. "
                f"Choose, as in --columns={ours}={found[0]}."
            )
        return found[0] if found else None
