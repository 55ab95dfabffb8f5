"""Tables in any ordinary form: JSON, JSON Lines, CSV, TSV, xlsx and Parquet, known by content."""

import dataclasses
import functools
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lbsd_jax import console
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import delimited, files, json_files, parquet, workbooks
from lbsd_jax.io.cells import cell_text, id_text
from lbsd_jax.io.delimited import Records
from lbsd_jax.io.headers import Aliases, Header, Record, Renames, field

File = str | Path | files.Source | Any  # Or, in Python, a DataFrame or a list of dictionaries.
_LIST_KEYS = ("questions", "annotations", "data", "rows", "records", "predictions", "results")


@dataclasses.dataclass(frozen=True)
class Table:
    """Records under folded column names, each with its place in the file."""

    source: files.Source
    unit: str  # What the places count: lines, rows or records.
    records: Records
    origins: Mapping[str, str] = dataclasses.field(default_factory=dict)  # The file's own names.
    chosen: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Those from --columns.

    @functools.cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for _, record in self.records for name in record))

    def error(self, index: int, message: str) -> UserError:
        return UserError(f"{self.source}, {self.unit} {self.records[index][0]}: {message}")

    def taking(self, origins: Mapping[str, str], aside: Iterable[str] = ()) -> "Table":
        """Gives columns our names. One that had the name, or is set `aside`, is `original_NAME`."""
        moved = {ours: theirs for ours, theirs in origins.items() if ours != theirs}
        names = {name: f"original_{name}" for name in (*moved, *aside)}
        names |= {
            theirs: ours for ours, theirs in moved.items() if theirs not in origins.keys() - moved
        }
        records = (
            [
                (
                    place,
                    {names.get(name, name): cell for name, cell in record.items()}
                    | {ours: field(record, theirs) for ours, theirs in moved.items()},
                )
                for place, record in self.records
            ]
            if names
            else self.records
        )
        return dataclasses.replace(self, records=records, origins={**self.origins, **origins})

    def having(self, keep: Callable[[Record], bool], without: Collection[str] = ()) -> "Table":
        """Returns the rows that pass `keep`, without some of the columns."""
        records = [
            (place, {name: cell for name, cell in record.items() if name not in without})
            for place, record in self.records
            if keep(record)
        ]
        return dataclasses.replace(self, records=records)

    def announce(self, *names: str) -> None:
        """Prints which column was taken for what."""
        known = (*self.names, *self.origins)
        taken = {n: self.origins.get(n, n) for n in (*names, *self.chosen) if n in known}
        shown = (ours + f" from {theirs}" * (ours != theirs) for ours, theirs in taken.items())
        console.note(f"{self.source}: {len(self.records):,} rows; {', '.join(shown)}.")

    def cells(self, name: str) -> list[Any]:
        return [record.get(name) for _, record in self.records]

    def texts(self, name: str) -> list[str]:
        """Returns a column as text, empty where it has no value."""
        return [cell_text(cell) for cell in self.cells(name)]

    def required(self, name: str) -> list[str]:
        """Returns a column as text, refusing an empty cell or a nested one."""
        found = self.texts(name)
        for index, (text, cell) in enumerate(zip(found, self.cells(name), strict=True)):
            if isinstance(cell, list | dict):
                raise self.error(index, f"the {name} is a list or an object. Give one value.")
            if not text.strip():
                raise self.error(index, f"the {name} is empty. Fill it in, or remove the row.")
        return found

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


def _listed_records(value: Any, header: Header) -> list[Any]:
    """Finds the records in one JSON value: in a list, in pandas' layouts, or under their ids."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        names = [cell_text(name) for name in value["columns"]]
        rows = value["data"]
        return [dict(zip(names, r, strict=False)) if isinstance(r, list) else r for r in rows]
    for key in _LIST_KEYS:
        if isinstance(value.get(key), list):
            return value[key]
    for key in _LIST_KEYS:
        if isinstance(value.get(key), dict) and not header.fits([*value]):
            return _listed_records(value[key], header)
    parts = list(value.values())
    by_index = all(isinstance(part, dict) for part in parts) and {"answer", "prediction"} & {*value}
    if by_index and not header.fits([*value]):  # pandas' columns, with the ids as their index.
        value = {"question_id": {key: key for key in parts[0]}, **value}
        parts = list(value.values())
    if header.fits([*value]) or not parts:
        if not all(isinstance(part, dict | list) for part in parts or [None]):
            return [value]
        columns = [part if isinstance(part, dict) else dict(enumerate(part)) for part in parts]
        keys = dict.fromkeys(key for column in columns for key in column)
        return [dict(zip(value, (c.get(key) for c in columns), strict=True)) for key in keys]
    lists = [p for p in parts if isinstance(p, list) and p and isinstance(p[0], dict)]
    if len(lists) == 1 and header.fits([*lists[0][0]]):
        return lists[0]
    if not all(isinstance(part, dict) for part in parts):
        by_id = [{"question_id": key, "answer": answer} for key, answer in value.items()]
        return by_id if header.fits(["question_id"]) else [value]
    if ("question_id", "key") in header.renames.pairs:
        return [record | {"key": key} for key, record in value.items()]
    # Questions under 0, 1, 2, ... are pandas' rows, which are numbered as any table's are.
    counted = [*value] == [*map(str, range(len(value)))]
    if not header.has(parts[0], "question_id"):
        indexed = counted and header.has(parts[0], "question")
        return parts if indexed else [{"question_id": k} | record for k, record in value.items()]
    stated = dataclasses.replace(header, aliases={"question_id": ["qid"]}).has(
        parts[0], "question_id"
    )
    if not (counted or stated) and [*value] != [id_text(field(part, "id")) for part in parts]:
        raise UserError(
            f"{header.source}: the keys and the field id could each be the question_id. Choose "
            "with --columns=question_id=key or --columns=question_id=id."
        )
    return parts


def _with_folded_names(found: Iterable[tuple[int, Any]], header: Header, unit: str) -> Records:
    renamed: dict[tuple[str, ...], list[str]] = {}
    records = []
    for place, record in found:
        if not isinstance(record, dict):
            raise UserError(
                f"{header.source}, {unit} {place}: expected an object with "
                f"{some(header.required)}. Is it the right file?"
            )
        if (keys := tuple(record)) not in renamed:
            renamed[keys] = header.folded(keys, f"{unit} {place}")
        records.append((place, dict(zip(renamed[keys], record.values(), strict=True))))
        record.clear()  # Otherwise VQA's annotations would be held twice.
    return records


def _is_json(text: str, suffix: str) -> bool:
    if re.match(r"\s*(\{|\[\s*([]{\[\"\d]|$))", text):
        return suffix not in (".csv", ".tsv")
    # Below a comment or a log line it is still JSON, whose error then names that line.
    return suffix in (".json", ".jsonl") and bool(re.search(r"^[ \t[]*\{", text, re.MULTILINE))


def _read(header: Header, unnest: Callable[[Any], Any]) -> tuple[str, Records]:
    source, start = header.source, files.head(header.source, 4)
    if start == b"PK\3\4":
        return "row", workbooks.read(header)
    if start == parquet.START:
        return "row", _with_folded_names(enumerate(parquet.rows(source), 1), header, "row")
    text = files.read_text(source)
    if not text or text.isspace():
        raise UserError(f"{source} is empty. Download or save it again.")
    if not _is_json(text, source.suffix):
        return "line", delimited.read(text, header)
    unit, found = "line", list(json_files.values(source, text))
    if len(found) == 1:
        unit, found = "record", list(enumerate(_listed_records(unnest(found[0][1]), header), 1))
    return unit, _with_folded_names(found, header, unit)


def _held(table: Any, header: Header) -> tuple[str, Records]:
    if hasattr(table, "to_json"):  # It turns pandas' and NumPy's own values into plain ones.
        table = table.reset_index([n for n in table.index.names if n and n not in table])
        table = json.loads(table.to_json(orient="records", default_handler=str))
    rows = (dict(row) if isinstance(row, dict) else row for row in _listed_records(table, header))
    return "row", _with_folded_names(enumerate(rows, 1), header, "row")


def is_file(table: File) -> bool:
    return isinstance(table, str | os.PathLike | files.Source)


def source_of(path: File) -> files.Source:
    return path if isinstance(path, files.Source) else parquet.sources_of([path])[0]


def read_table(
    path: File,
    required: Sequence[str],
    *,
    aliases: Aliases | None = None,
    renames: Renames | None = None,
    unnest: Callable[[Any], Any] = lambda value: value,
    verbatim: bool = False,
) -> Table:
    """Reads a table that has the `required` columns.

    Args:
        path: The file, which may be compressed, or Parquet shards.
        required: Folded names of the columns by which the header is recognised.
        aliases: Usual other names, used only where the column is otherwise missing.
        renames: The user's own choices, which win over both.
        unnest: Turns a JSON file's one value into records, for a layout of the caller's own.
        verbatim: Keeps the spaces that open a cell, for texts with offsets into them.
    """
    source = source_of(path) if is_file(path) else files.Source(Path("The table"))
    header = Header(source, required, aliases or {}, renames or Renames(), verbatim)
    table = Table(source, *(_read(header, unnest) if is_file(path) else _held(path, header)))
    if not table.records:
        raise UserError(f"{table.source} has no rows. Is it the right file?")
    records = [record for _, record in table.records]
    chosen = header.renames.found_in(records, table.names)
    origins = {
        ours: theirs
        for ours in header.aliases
        if ours not in (*chosen, *table.names)
        and (theirs := header.by_alias(records, table.names, ours))
    } | chosen
    if absent := [name for name in required if name not in (*table.names, *origins)]:
        raise header.missing(table.names, absent)
    header.renames.used |= set(chosen.items())
    return dataclasses.replace(table, chosen=chosen).taking(origins)
