"""Tables in any ordinary form: JSON, JSON Lines, CSV, TSV and xlsx, recognised by content."""

import csv
import dataclasses
import functools
import io
import itertools
import math
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, json_files, limits

Rows = Iterable[tuple[int, Sequence[Any]]]  # Each with its line.
Records = list[tuple[int, dict[str, Any]]]
_HEADER_WITHIN = 50  # Lines that a title may take up.
_LIST_KEYS = ("questions", "annotations", "data", "rows", "records", "predictions", "results")


class MissingColumn(UserError):
    """The table lacks a required column, so a caller may try another layout."""


@functools.lru_cache(maxsize=4096)
def column_name(header: str) -> str:
    """Folds a header: `Image ID`, `imageId` and ` image-id` are all `image_id`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).lower()
    return re.sub(r"[\s_-]+", "_", words).strip("_")


def cell_text(value: Any) -> str:
    """Returns a cell as the user typed it. Only an empty cell gives empty text."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-8", "replace").decode()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def id_text(value: Any) -> str:
    """Returns an id as text, so that 42, "42" and 42.0 are one id."""
    text = cell_text(value).strip()
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text


@dataclasses.dataclass(frozen=True)
class Table:
    """Records under folded column names, each with its place in the file."""

    source: files.Source
    unit: str  # What the places count: lines, rows or records.
    records: Records

    @functools.cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for _, record in self.records for name in record))

    def error(self, index: int, message: str) -> UserError:
        return UserError(f"{self.source}, {self.unit} {self.records[index][0]}: {message}")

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


@dataclasses.dataclass(frozen=True)
class _Header:
    """Which columns a table must have, and the other names they go by."""

    source: files.Source
    required: Sequence[str]
    aliases: Mapping[str, str]
    chosen: Mapping[str, str]  # By the user; these win over a column that has the name already.

    def names(self, headers: Iterable[Any]) -> list[str]:
        folded = [column_name(cell_text(header)) for header in headers]
        taken = {self.chosen[name] for name in folded if name in self.chosen}
        names = [self.chosen.get(n, f"original_{n}" if n in taken else n) for n in folded]
        for alias, name in self.aliases.items():
            if alias in names and name not in names:
                names[names.index(alias)] = name
        return names

    def fits(self, headers: Iterable[Any]) -> bool:
        return set(self.required) <= set(self.names(headers))

    def missing(self, headers: Sequence[Any]) -> MissingColumn:
        absent = [name for name in self.required if name not in self.names(headers)]
        return MissingColumn(
            f"{self.source} has no column {some(absent)}; it has {some(headers, 12) or 'none'}. "
            f"Rename the column, or map it with --columns={absent[0]}=YOUR_NAME."
        )

    def checked(self, headers: Sequence[Any], place: str) -> list[str]:
        names = self.names(headers)
        repeated = [name for name in dict.fromkeys(names) if name and names.count(name) > 1]
        if repeated:
            raise UserError(f"{self.source}, {place}: two columns are {repeated[0]}. Rename one.")
        return names


def _is_blank(cells: Sequence[Any]) -> bool:
    return not any(cell_text(cell).strip() for cell in cells)


def _under_header(rows: Rows, header: _Header, unit: str) -> Records:
    """Names the cells of every row after the first, which is the header."""
    rows = iter(rows)
    line, headers = next(rows)
    names = header.checked(headers, f"{unit} {line}")
    named = max(i for i, name in enumerate(names) if name) + 1
    records = []
    for line, cells in rows:
        if _is_blank(cells):
            continue
        if unit == "line" and (len(cells) < named or not _is_blank(cells[len(names) :])):
            raise UserError(
                f"{header.source}, line {line}: {len(cells)} cells under {len(names)} headers. "
                "Put quotes round text that holds the separator; if the file was cut short, "
                "copy it again."
            )
        records.append((line, {n: cell for n, cell in zip(names, cells, strict=False) if n}))
    return records


def _quoted_rows(lines: Sequence[str], start: int, separator: str, source: object) -> Rows:
    reader = csv.reader(lines[start:], delimiter=separator, strict=True, skipinitialspace=True)
    line = start + 1
    try:
        for cells in reader:
            yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{source}, line {line}: a quotation mark is not closed properly ({error}). "
            "Mend that line, or save the table again."
        ) from error


def _tab_rows(lines: Sequence[str], start: int, source: object) -> Rows:
    """Spreadsheets quote the cells of a TSV, and corpora such as MNLI do not."""
    plain = [(n, line.rstrip("\r\n").split("\t")) for n, line in enumerate(lines, 1) if n > start]
    whole = all(len(cells) == len(plain[0][1]) or _is_blank(cells) for _, cells in plain)
    try:
        quoted = list(_quoted_rows(lines, start, "\t", source))
    except UserError:
        return plain
    return plain if whole and len(quoted) != len(plain) else quoted


def _read_delimited(text: str, header: _Header) -> Records:
    csv.field_size_limit(limits.LINE_BYTES)
    lines = io.StringIO(text, newline="").readlines()
    for number, line in enumerate(lines, 1):
        if len(line) > limits.LINE_BYTES:
            raise files.line_too_long(header.source, number)
    nearest: list[str] = []
    filled = (start for start, line in enumerate(lines) if line.strip())
    for start, separator in itertools.product(itertools.islice(filled, _HEADER_WITHIN), "\t,;|"):
        cells = next(csv.reader([lines[start]], delimiter=separator, skipinitialspace=True))
        # A separator that splits nothing is not this table's, unless none does.
        if header.fits(cells) and (len(cells) > 1 or separator == "|"):
            if separator == "\t":
                return _under_header(_tab_rows(lines, start, header.source), header, "line")
            rows = _quoted_rows(lines, start, separator, header.source)
            return _under_header(rows, header, "line")
        nearest = cells if len(nearest) < 2 and len(cells) > len(nearest) else nearest
    raise header.missing(nearest)


def _read_workbook(header: _Header) -> Records:
    import openpyxl

    data = io.BytesIO(files.read_bytes(header.source))
    sheets, quiet = {}, warnings.catch_warnings(action="ignore")  # About styles that it drops.
    with files.decoding(header.source, "Save it again as xlsx or CSV"), quiet:
        for sheet in openpyxl.load_workbook(data, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Some writers record a wrong size.
            rows = enumerate(sheet.iter_rows(values_only=True), 1)
            sheets[sheet.title] = [row for row in rows if not _is_blank(row[1])]
    tables = {}
    for title, filled in sheets.items():
        starts = [i for i, row in enumerate(filled[:_HEADER_WITHIN]) if header.fits(row[1])]
        if starts:
            tables[title] = filled[starts[0] :]
    if len(tables) > 1:
        raise UserError(
            f"{header.source} has a table on several sheets ({some(list(tables))}). "
            "Save the one you mean in a file of its own."
        )
    if not tables:
        raise header.missing(next((filled[0][1] for filled in sheets.values() if filled), []))
    return _under_header(next(iter(tables.values())), header, "row")


def _listed_records(value: Any) -> list[Any]:
    """Finds the records in one JSON value, in the official layouts or any of pandas'."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        names = [cell_text(name) for name in value["columns"]]
        rows = value["data"]
        return [dict(zip(names, r, strict=False)) if isinstance(r, list) else r for r in rows]
    for key in _LIST_KEYS:
        if isinstance(value.get(key), list):
            return value[key]
    return [value]


def _transposed(record: dict[str, Any], header: _Header) -> list[Any]:
    """Reads a lone object of columns, or of records by index, as records."""
    parts = list(record.values())
    if not parts or not all(isinstance(part, dict | list) for part in parts):
        return [record]
    if not header.fits(record):
        return parts
    columns = [part if isinstance(part, dict) else dict(enumerate(part)) for part in parts]
    keys = dict.fromkeys(key for column in columns for key in column)
    return [dict(zip(record, (c.get(key) for c in columns), strict=True)) for key in keys]


def _read_json(text: str, header: _Header) -> tuple[str, Records]:
    unit, found = "line", list(json_files.values(header.source, text))
    if len(found) == 1:
        listed = _listed_records(found[0][1])
        if listed and listed[0] is found[0][1] and isinstance(listed[0], dict):
            listed = _transposed(listed[0], header)
        unit, found = "record", list(enumerate(listed, 1))
    renamed: dict[tuple[str, ...], list[str]] = {}
    for index, (place, record) in enumerate(found):
        if not isinstance(record, dict):
            raise UserError(
                f"{header.source}, {unit} {place}: expected an object with "
                f"{some(header.required)}. Is it the right file?"
            )
        keys = tuple(record)
        if keys not in renamed:
            renamed[keys] = header.checked(keys, f"{unit} {place}")
        found[index] = (place, dict(zip(renamed[keys], record.values(), strict=True)))
    if found and not any(header.fits(keys) for keys in renamed):
        raise header.missing(next(iter(renamed)))
    return unit, found


def parse_renames(pairs: Iterable[str]) -> dict[str, str]:
    """Reads `--columns=question=Frage,...` as a map from the user's names to ours."""
    renames = {}
    for pair in pairs:
        ours, equals, theirs = pair.partition("=")
        if not (ours and equals and theirs):
            raise UserError(f"--columns has {pair!r}. Write OURS=YOURS, as in question=Frage.")
        renames[column_name(theirs)] = column_name(ours)
    return renames


def read_table(
    path: str | Path | files.Source,
    required: Sequence[str],
    *,
    aliases: Mapping[str, str] | None = None,
    renames: Mapping[str, str] | None = None,
) -> Table:
    """Reads a table that has the `required` columns.

    Args:
        path: The file, which may be compressed.
        required: Folded names of the columns by which the header is recognised.
        aliases: Usual other names, used only where the column is otherwise missing.
        renames: The user's own map from their names to ours.
    """
    source = files.single(path)
    header = _Header(source, required, aliases or {}, renames or {})
    if files.head(source, 4) == b"PK\3\4":
        unit, records = "row", _read_workbook(header)
    else:
        text = files.read_text(source)
        if not text or text.isspace():
            raise UserError(f"{source} is empty. Download or save it again.")
        if re.match(r"\s*(\{|\[\s*([]{\[\"\d]|$))", text) and source.suffix not in (".csv", ".tsv"):
            unit, records = _read_json(text, header)
        else:
            unit, records = "line", _read_delimited(text, header)
    if not records:
        raise UserError(f"{source} has no rows. Is it the right file?")
    return Table(source, unit, records)
