"""Tables in any ordinary form: JSON, JSON Lines, CSV, TSV, xlsx and Parquet, known by content."""

import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax import console
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, json_files, parquet, spreadsheets
from lbsd_jax.io.cells import Aliases, Header, Record, Renames, cell_text, field, id_text
from lbsd_jax.io.spreadsheets import Records

File = str | Path | files.Source | Any  # Or, in Python, a DataFrame or a list of dictionaries.
_LIST_KEYS = "questions annotations data rows records predictions results logs".split()


@dataclasses.dataclass(frozen=True)
class Table:
    """Records under folded column names, each with its place in the file."""

    header: Header
    unit: str  # What the places count: lines, rows or records.
    records: Records
    origins: Mapping[str, str] = dataclasses.field(default_factory=dict)  # The file's own names.
    chosen: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Those from --columns.

    @property
    def source(self) -> files.Source:
        return self.header.source

    @functools.cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for _, record in self.records for name in record))

    def error(self, index: int, message: str) -> UserError:
        return UserError(f"{self.source}, {self.unit} {self.records[index][0]}: {message}")

    def missing(self, absent: Sequence[str], remedy: str = "") -> UserError:
        names = [self.origins.get(name, name) for name in self.names]
        if names and all(map(str.isdecimal, names)):
            firsts = (self.texts(name)[0][:30] for name in self.names)
            names = [f"{name} ({first})" for name, first in zip(names, firsts, strict=True)]
            names[0] = f"no names in its first line, only the columns {names[0]}"
        return self.header.missing(names, absent, remedy)

    def taking(self, origins: Mapping[str, str], aside: Iterable[str] = ()) -> "Table":
        """Gives columns our names. One that had the name, or is set `aside`, is `original_NAME`."""
        moved = {name: column for name, column in origins.items() if name != column}
        staying = origins.keys() - moved
        new_names = {name: f"original_{name}" for name in (*moved, *aside)}
        new_names |= {column: name for name, column in moved.items() if column not in staying}

        def renamed(record: Record) -> Record:
            cells = {new_names.get(name, name): cell for name, cell in record.items()}
            return cells | {name: field(record, column) for name, column in moved.items()}

        records = self.records
        if new_names:
            records = [(place, renamed(record)) for place, record in records]
        return dataclasses.replace(self, records=records, origins={**self.origins, **origins})

    def setting(self, **columns: Iterable[Any]) -> "Table":
        """Writes these columns into the records, and returns the table with them."""
        for name, cells in columns.items():
            for (_, record), cell in zip(self.records, cells, strict=True):
                record[name] = cell
        return dataclasses.replace(self)

    def having(self, keep: Iterable[object]) -> "Table":
        """Returns the rows for which `keep` is true."""
        return dataclasses.replace(self, records=list(itertools.compress(self.records, keep)))

    def announce(self, *names: str) -> None:
        """Prints which column was taken for what."""
        shown = []
        for name in dict.fromkeys((*names, *self.chosen)):
            if name in (*self.names, *self.origins):
                column = self.origins.get(name, name)
                shown.append(name if name == column else f"{name} from {column}")
        listed = ", ".join(shown) or "no known column"
        console.note(f"{self.source}: {len(self.records):,} rows; {listed}.")

    def cells(self, name: str) -> list[Any]:
        return [record.get(name) for _, record in self.records]

    def texts(self, name: str) -> list[str]:
        """Returns a column as text, empty where it has no value."""
        return [cell_text(cell) for cell in self.cells(name)]

    def required(self, name: str) -> list[str]:
        """Returns a column as text, refusing an empty cell or a nested one."""
        texts = self.texts(name)
        for index, (text, cell) in enumerate(zip(texts, self.cells(name), strict=True)):
            if isinstance(cell, list | dict):
                raise self.error(index, f"the {name} is a list or an object. Give one value.")
            if not text.strip():
                raise self.error(index, f"the {name} is empty. Fill it in, or remove the row.")
        return texts

    def ids(self, name: str) -> list[str]:
        """Returns a column of ids, refusing a repeated one."""
        ids = [id_text(text) for text in self.required(name)]
        first: dict[str, int] = {}
        for index, key in enumerate(ids):
            if first.setdefault(key, index) != index:
                raise self.error(
                    index,
                    f"{name} {key} is repeated from {self.unit} {self.records[first[key]][0]} "
                    f"({len(ids) - len(set(ids))} repeated in all). Give each row its own id.",
                )
        return ids


def _from_columns(table: dict[str, Any], header: Header) -> list[Any]:
    """Returns the records of an object of columns, each a list or, as pandas has it, an object."""
    columns = [dict(enumerate(c)) if isinstance(c, list) else c for c in table.values()]
    keys = dict.fromkeys(key for column in columns for key in column)
    rows = {str(key): dict(zip(table, [c.get(key) for c in columns], strict=True)) for key in keys}
    is_keyed = rows and isinstance(next(iter(table.values())), dict)
    return _from_keyed(rows, header) if is_keyed else list(rows.values())


def _from_keyed(by_key: dict[str, Record], header: Header) -> list[Any]:
    """Returns the records of an object of records, whose keys may be their question ids."""
    keys, records = list(by_key), list(by_key.values())
    if ("question_id", "key") in header.renames.pairs:
        return [record | {"key": key} for key, record in by_key.items()]
    # Questions under 0, 1, 2, ... are pandas' rows, which are numbered as any table's are.
    are_row_numbers = keys == [str(row) for row in range(len(keys))]
    if not header.has(records[0], "question_id"):
        if are_row_numbers and header.has(records[0], "question"):
            return records
        return [{"question_id": key} | record for key, record in by_key.items()]
    without_id_alias = dataclasses.replace(header, aliases={"question_id": ["qid"]})
    is_clear = are_row_numbers or without_id_alias.has(records[0], "question_id")
    if not is_clear and keys != [id_text(field(record, "id")) for record in records]:
        raise UserError(
            f"{header.source}: the keys and the field id could each be the question_id. Choose "
            "with --columns=question_id=key or --columns=question_id=id."
        )
    return records


def _listed_records(value: Any, header: Header) -> list[Any]:
    """Returns the records in one JSON value: in a list, in pandas' layouts, or under their ids."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        names, rows = [cell_text(name) for name in value["columns"]], value["data"]
        return [dict(zip(names, r, strict=False)) if isinstance(r, list) else r for r in rows]
    for key in _LIST_KEYS:
        if isinstance(value.get(key), list):
            return value[key]
    parts = list(value.values())
    if not parts or header.fits([*value]) or "prediction" in value:
        are_columns = parts and all(isinstance(part, dict | list) for part in parts)
        return _from_columns(value, header) if are_columns else [value]
    for key in _LIST_KEYS:
        if isinstance(value.get(key), dict):
            return _listed_records(value[key], header)
    if all(isinstance(part, dict) for part in parts):
        return _from_columns(value, header) if "answer" in value else _from_keyed(value, header)
    lists = [part for part in parts if part and isinstance(part, list) and type(part[0]) is dict]
    if len(lists) == 1 and (len(parts) == 1 or header.fits([*lists[0][0]])):
        return lists[0]
    if len(lists) > 1 and len(lists) == len(parts) and "answer" in lists[0][0]:
        raise UserError(
            f"{header.source} holds several tables ({some([*value])}). Save the one that you mean "
            f"as a file of its own, as `jq .{next(iter(value))} FILE > NEW.json` does."
        )
    if header.fits(["question_id"]):
        return [{"question_id": key, "answer": answer} for key, answer in value.items()]
    return [value]


def _with_folded_names(numbered: Iterable[tuple[int, Any]], header: Header, unit: str) -> Records:
    folded: dict[tuple[str, ...], list[str]] = {}
    records = []
    for place, record in numbered:
        if not isinstance(record, dict):
            raise UserError(
                f"{header.source}, {unit} {place}: expected an object with "
                f"{some(header.required or header.marks[:2])}. Is it the right file?"
            )
        keys = tuple(record)
        if keys not in folded:
            folded[keys] = header.folded(keys, f"{unit} {place}")
        records.append((place, dict(zip(folded[keys], record.values(), strict=True))))
        record.clear()  # Otherwise VQA's annotations would be held twice.
    return records


def _is_json(text: str, suffix: str) -> bool:
    if re.match(r"\s*(\{|\[\s*([]{\[\"\d]|$))", text):
        return suffix not in (".csv", ".tsv")
    # Below a comment or a log line it is still JSON, whose error then names that line.
    return suffix in (".json", ".jsonl") and bool(re.search(r"^[ \t[]*\{", text, re.MULTILINE))


def _read_file(header: Header, unnest: Callable[[Any], Any]) -> tuple[str, Records]:
    source, start = header.source, files.head(header.source, 4)
    if start == b"PK\3\4":
        return "row", spreadsheets.read_workbook(header)
    if start == parquet.START:
        shards = (dataclasses.replace(source, shards=()), *map(files.Source, source.shards))
        rows = itertools.chain(*map(parquet.rows, shards))
        return "row", _with_folded_names(enumerate(rows, 1), header, "row")
    text = files.read_text(source)
    if not text or text.isspace():
        raise UserError(f"{source} is empty. Download or save it again.")
    if not _is_json(text, source.suffix):
        return "line", spreadsheets.read_text(text, header)
    by_line = list(json_files.values(source, text))
    if len(by_line) != 1:
        return "line", _with_folded_names(by_line, header, "line")
    records = _listed_records(unnest(by_line[0][1]), header)
    return "record", _with_folded_names(enumerate(records, 1), header, "record")


def _plain(value: Any) -> Any:
    """Returns a cell of a DataFrame or a dictionary as JSON would have it, or as a picture."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return list(map(_plain, value)) if isinstance(value, list) else parquet.in_memory(value)


def _read_in_memory(table: Any, header: Header) -> tuple[str, Records]:
    if hasattr(table, "to_json"):
        levels = [name for name in table.index.names if name and name not in table]
        table = table.reset_index(levels)
        table = table.astype(object).where(table.notna(), None).to_dict("records")
    rows = (
        {name: _plain(cell) for name, cell in row.items()} if isinstance(row, dict) else row
        for row in _listed_records(table, header)
    )
    return "row", _with_folded_names(enumerate(rows, 1), header, "row")


def is_file(table: File) -> bool:
    return isinstance(table, str | os.PathLike | files.Source)


def read_table(
    path: File,
    required: Sequence[str] = (),
    *,
    marks: Sequence[str] = (),
    aliases: Aliases | None = None,
    renames: Renames | None = None,
    unnest: Callable[[Any], Any] = lambda value: value,
    verbatim: bool = False,
) -> Table:
    """Reads a table that has the `required` columns.

    Args:
        path: The file, which may be compressed, or Parquet shards.
        required: Folded names of the columns by which the header is recognised.
        marks: In their place, names of which any one will do, or even none.
        aliases: Usual other names, used only where the column is otherwise missing.
        renames: The user's own choices, which win over both.
        unnest: Turns a JSON file's one value into records, for a layout of the caller's own.
        verbatim: Keeps the spaces that open a cell, for texts with offsets into them.
    """
    source = path if is_file(path) else files.Source(Path("The table"))
    if not isinstance(source, files.Source):
        source = parquet.sources_of([source])[0]
    header = Header(source, required, aliases or {}, renames or Renames(), verbatim, marks)
    unit, rows = _read_file(header, unnest) if is_file(path) else _read_in_memory(path, header)
    table = Table(header, unit, rows)
    if not table.records:
        raise UserError(f"{table.source} has no rows. Is it the right file?")
    records = [record for _, record in table.records]
    chosen = header.renames.applying_to(records, table.names)
    lacking = [name for name in header.aliases if name not in (*chosen, *table.names)]
    by_alias = {name: header.by_alias(records, table.names, name) for name in lacking}
    origins = {name: column for name, column in by_alias.items() if column} | chosen
    if absent := [name for name in required if name not in (*table.names, *origins)]:
        raise table.missing(absent)
    header.renames.used |= set(chosen.items())
    return dataclasses.replace(table, chosen=chosen).taking(origins)
