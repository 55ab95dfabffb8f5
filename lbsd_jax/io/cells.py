"""What a table's writer meant: by a cell (a text, an id or a printed list), and by a header."""

import ast
import contextlib
import copy
import dataclasses
import difflib
import functools
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lbsd_jax.errors import UserError, did_you_mean, some
from lbsd_jax.io import files

_LIST = re.compile(r"""\s*(\[|\(\s*(np\.\w+\()?['"]|\{\s*['"]|(\w+\.)?array\(\[)""")
_TOKEN = re.compile(
    r"""[bu]?'(?:[^'\\]|\\.)*'|[bu]?"(?:[^"\\]|\\.)*"|,\s*dtype=[^)]*"""
    r"""|[\w.]*\(|[][){}:,]|[^][(){}:,\s]+"""
)
CUT_LIST = re.compile(r"""\s*(\[\s*['"{]|\{\s*['"])""")  # If it could not be read as one.
_INTEGER = re.compile(r"(\d+|\d{1,3}(,\d{3})+)(\.0+)?")
_CONSTANTS = {"nan": "None", "null": "None", "true": "True", "false": "False"}
Record = dict[str, Any]
Aliases = Mapping[str, Sequence[str]]  # Our name, and others that it goes by.
_LONGEST_NAME = 200


def cell_text(value: Any) -> str:
    """Returns a cell as the user typed it. Only an empty cell gives empty text."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-8", "replace").decode()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def composed(text: str) -> str:
    """Spells `é` as one character, as most systems do and a Mac's file names do not."""
    return unicodedata.normalize("NFC", text)


def id_text(value: Any) -> str:
    """Returns an id as text, so that 4200, "4200", 4200.0 and 4,200 are one id."""
    if type(value) is int:  # Most ids, and there may be millions.
        return str(value)
    text = composed(cell_text(value).strip())
    integer = None if text.isalnum() else _INTEGER.fullmatch(text)
    return integer[1].replace(",", "") if integer else text


def _as_python(text: str) -> str:
    """Adds the commas that NumPy leaves out, and drops its `array(`, `np.str_(` and `dtype=`."""
    tokens = [""]
    for token in _TOKEN.findall(text):
        if token.startswith(",") and "dtype=" in token:
            continue
        if tokens[-1] not in ("", *"[({:,") and token not in tuple("])}:,"):
            tokens.append(",")
        tokens.append("(" if token.endswith("(") else _CONSTANTS.get(token, token))
    return "".join(tokens)


def unprinted(cell: Any) -> Any:
    """Returns the list or object that JSON, Python or NumPy printed, or else the cell itself."""
    if isinstance(cell, str) and _LIST.match(cell):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(cell)
        with (
            contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            value = ast.literal_eval(_as_python(cell))
            if isinstance(value, list | tuple | set | dict):
                return value if isinstance(value, dict) else list(value)
    return cell


def lists_among(cells: Sequence[Any]) -> list[Any]:
    """Reads a column's printed lists. Among plain answers, a bare `[0, 1]` stays text."""
    values = list(map(unprinted, cells))
    if all(isinstance(value, list | dict) or not cell_text(value).strip() for value in values):
        return values
    return [
        value if isinstance(cell, str) and re.search("['\"]", cell) else cell
        for value, cell in zip(values, cells, strict=True)
    ]


@functools.lru_cache(maxsize=4096)
def column_name(header: str) -> str:
    """Folds a header: `Image ID`, `imageId` and ` image-id` are all `image_id`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", composed(header)).lower()
    return re.sub(r"[\s_-]+", "_", words).strip("_")


def field(value: Any, path: str) -> Any:
    """Follows a path such as `types.semantic` or `turns.1.text`. `rater*` is rater1, rater2, ..."""
    step, _, rest = path.partition(".")
    value = unprinted(value)
    if isinstance(value, list):
        if not step.isdecimal():
            fields = [field(item, path) for item in value]
            return fields if any(item is not None for item in fields) else None
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    folded = {column_name(str(name)): item for name, item in value.items()}
    if path.endswith("*"):
        numbered = re.compile(re.escape(path[:-1]) + r"_?\d+")
        if series := [item for name, item in folded.items() if numbered.fullmatch(name)]:
            return series
    return field(folded.get(step), rest) if rest else folded.get(step)


class Renames:
    """`--columns=OURS=YOURS,...`. A pair applies to each file that has YOURS: one at least."""

    def __init__(self, pairs: Iterable[str] = ()) -> None:
        self.pairs: list[tuple[str, str]] = []
        self.used: set[tuple[str, str]] = set()
        self._seen: dict[str, None] = {}
        for pair in pairs:
            name, _, column = map(column_name, pair.partition("="))
            if not (name and column):
                raise UserError(f"--columns has {pair!r}. Write OURS=YOURS, as in question=Frage.")
            self.pairs.append((name, column))

    def with_places_for(self, *names: str) -> "Renames":
        """Drops the other names' places, for a file of another kind than they were meant for."""
        renames = copy.copy(self)  # It shares what has been used and seen.
        renames.pairs = [pair for pair in self.pairs if pair[0] in names or not pair[1].isdecimal()]
        return renames

    def columns_for(self, name: str) -> list[str]:
        return [column for renamed, column in self.pairs if renamed == name]

    def check_ours(self, known: Sequence[str], *, others: bool) -> None:
        """Refuses a name that is not `known`; with `others`, only if it looks misspelt."""
        for name, column in self.pairs:
            is_misspelt = difflib.get_close_matches(name, known, cutoff=0.8)
            if name not in known and (is_misspelt or not others) and not name[-1].isdigit():
                raise UserError(
                    f"--columns has {name}={column}, and nothing reads a column {name}."
                    f"{did_you_mean(name, known)} Write OURS=YOURS, with one of {some(known, 12)}."
                )

    def applying_to(self, records: Sequence[Record], names: Sequence[str]) -> dict[str, str]:
        """Returns the pairs whose column a table has."""
        self._seen |= dict.fromkeys(names)
        return {
            name: column
            for name, column in self.pairs
            if column in names or any(field(record, column) is not None for record in records)
        }

    def check_used(self) -> None:
        used_columns = {column for _, column in self.used}
        for name, column in self.pairs:
            if column not in used_columns:
                raise UserError(
                    f"--columns has {name}={column}, and no file has a column {column}."
                    f"{did_you_mean(column, self._seen)} Leave that pair out, or choose among "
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
    marks: Sequence[str] = ()  # Where none is required, any of these shows a table.

    def has(self, headers: Iterable[Any], name: str) -> bool:
        # An object from ids to answers has 100,000 keys, which need no folding.
        texts = map(cell_text, headers)
        folded = {text if text.isdecimal() else column_name(text) for text in texts}
        chosen = self.renames.columns_for(name)
        outer = (path.partition(".")[0] for path in chosen)
        return not folded.isdisjoint([name, *self.aliases.get(name, ()), *chosen, *outer])

    def fits(self, headers: Sequence[Any]) -> bool:
        if self.marks:
            return any(self.has(headers, name) for name in self.marks)
        return all(self.has(headers, name) for name in self.required)

    def merit(self, cells: Sequence[Any]) -> float:
        """Counts a row's known names. An alias counts half, since a title may have a cell `id`."""
        names = {column_name(text) for text in map(cell_text, cells) if len(text) < _LONGEST_NAME}
        chosen = (path.partition(".")[0] for _, path in self.renames.pairs if not path.isdecimal())
        known = {*self.required, *self.marks, *chosen, "answer", "answers", "prediction"}
        return len(names & known) + len(names & set().union(*self.aliases.values())) / 2

    def missing(
        self, headers: Sequence[Any], absent: Sequence[str] = (), remedy: str = ""
    ) -> UserError:
        absent = absent or self.required or self.marks[:1]
        rivals = [alias for alias in self.aliases.get(absent[0], ()) if alias in headers]
        if len(rivals) > 1:
            return UserError(
                f"{self.source}: {' and '.join(rivals)} could each be the {absent[0]}. "
                f"Choose, as in --columns={absent[0]}={rivals[0]}."
            )
        sought = " or ".join([some(absent), *self.renames.columns_for(absent[0])])
        remedy = remedy or f"Rename the column, or add {absent[0]}=YOUR_NAME to --columns."
        has = some(headers, 30, width=100) or "none"
        return UserError(f"{self.source} has no column {sought}; it has {has}. {remedy}")

    def folded(self, headers: Sequence[Any], place: str) -> list[str]:
        """Returns the columns' names. One that --columns takes by its place is named so."""
        names = [column_name(cell_text(header)) for header in headers]
        pairs = [] if any(map(str.isdecimal, names)) else self.renames.pairs
        places = [(name, int(column)) for name, column in pairs if column.isdecimal()]
        # Places may be meant for another file of the command, if this one has all their names.
        is_named = len(places) > 1 and all(self.has(names, name) for name, _ in places)
        for name, at in places:
            if 0 < at <= len(names) and (not is_named or self.has([names[at - 1]], name)):
                names[at - 1] = str(at)
        if repeated := [name for name in dict.fromkeys(names) if name and names.count(name) > 1]:
            raise UserError(f"{self.source}, {place}: two columns are {repeated[0]}. Rename one.")
        return names

    def by_alias(self, records: Sequence[Record], names: Sequence[str], name: str) -> str | None:
        """Returns the one column that is an alias of `name`. Copies count as one."""
        aliases = [alias for alias in self.aliases[name] if alias in names]
        renamed = dict(self.renames.pairs).values()
        aliases = [alias for alias in aliases if alias not in renamed] or aliases
        if not aliases:
            return None
        first, *others = aliases
        if all(record.get(other) == record.get(first) for other in others for record in records):
            return first
        if name == "question_id":  # Without it, the rows would be numbered.
            raise self.missing(names, [name])
        return None
