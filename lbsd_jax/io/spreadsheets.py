"""Cells under a header, with perhaps a title above it: CSV, TSV, and xlsx as it is shown."""

import bisect
import csv
import datetime
import decimal
import fractions
import io
import itertools
import re
import statistics
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, limits
from lbsd_jax.io.cells import Header, Record, cell_text

Rows = Iterable[tuple[int, Sequence[Any]]]  # Each with its line.
Records = list[tuple[int, Record]]
_HEADER_WITHIN = 50  # Lines that a title may take up.
_DATUM = re.compile(r"[?\uff1f\u061f\u3002]$|^[\d.]+$|\.(jpe?g|png)$|(\S+ ){4}", re.IGNORECASE)
_LITERAL = r""""[^"]*"|\\.|[_*].|\[[^]]*\]"""
_DIGITS = re.compile(rf"{_LITERAL}|(General|[#0?]* *[#0?]+/[?\d]+|[#0?,.]*[#0?],*(?:E[+-]0+)?)")
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_CLOCK = re.compile(rf"{_LITERAL}|AM/PM|y+|m+|d+|h+|s+|.", re.IGNORECASE)
_FIELDS = {"yy": "%y", "yyyy": "%Y", "mm": "%m", "mmm": "%b", "mmmm": "%B", "dd": "%d"}
_FIELDS |= {"ddd": "%a", "dddd": "%A", "hh": "%H", "ss": "%S", "am/pm": "%p"}
# These two follow the reader's own country, so the file does not say how they look.
_LOCAL = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd h:mm"}


def _is_blank(cells: Sequence[Any]) -> bool:
    return not any(cell_text(cell).strip() for cell in cells)


def _header_among(rows: Sequence[Sequence[Any]], header: Header) -> int:
    """Returns the row with the most known names, or else the first that is as wide as most."""
    merits = list(map(header.merit, rows))
    if max(merits) >= 1:
        return merits.index(max(merits))
    width = statistics.mode(map(len, reversed(rows)))
    filled = [sum(bool(cell_text(cell).strip()) for cell in cells) for cells in rows]
    wide = (n for n, cells in enumerate(rows) if len(cells) == width and filled[n] >= min(2, width))
    return next(wide, 0)


def _is_data(first: Sequence[Any], others: Sequence[Sequence[Any]]) -> bool:
    """Tells a first row from a header: by a sentence, a file, a number or a recurring cell."""
    texts = [cell_text(cell).strip() for cell in first]
    if [text for text in texts if text] == [str(n) for n in range(sum(map(bool, texts)))]:
        return False  # As pandas names columns that have no names.
    below = {(place, cell_text(cell).strip()) for row in others for place, cell in enumerate(row)}
    return any(text and (_DATUM.search(text) or (n, text) in below) for n, text in enumerate(texts))


def _under_header(rows: Rows, header: Header, unit: str) -> Records:
    """Names the cells by the first row or, if that is no header, by their places from 1."""
    rows = list(rows)
    line, headers = rows[0]
    if not header.merit(headers) and _is_data(headers, [cells for _, cells in rows[1:1000]]):
        names = [str(place + 1) for place in range(len(headers))]
    else:
        names, rows = header.folded(headers, f"{unit} {line}"), rows[1:]
    width = max((column for column, name in enumerate(names, 1) if name), default=0)
    records = []
    for line, cells in rows:
        if _is_blank(cells):
            continue
        if unit == "line" and (len(cells) < width or not _is_blank(cells[len(names) :])):
            raise UserError(
                f"{header.source}, line {line}: {len(cells)} cells under {len(names)} headers. "
                "Put quotes round text that holds the separator; if the file was cut short, "
                "copy it again."
            )
        named_cells = zip(names, cells, strict=False)
        records.append((line, {name: cell for name, cell in named_cells if name}))
    return records


def _quoted_rows(lines: Sequence[str], start: int, separator: str, header: Header) -> Rows:
    reader = csv.reader(
        lines[start:], delimiter=separator, strict=True, skipinitialspace=not header.verbatim
    )
    line = start + 1
    try:
        for cells in reader:
            yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{header.source}, line {line}: a quotation mark is not closed properly ({error}). "
            "Mend that line, or save the table again."
        ) from error


def _tab_rows(lines: Sequence[str], start: int, header: Header) -> Rows:
    """Returns a TSV's rows. Spreadsheets quote their cells, and corpora such as MNLI do not."""
    plain = list(enumerate((line.rstrip("\r\n").split("\t") for line in lines[start:]), start + 1))
    is_regular = all(len(cells) == len(plain[0][1]) or _is_blank(cells) for _, cells in plain)
    try:
        quoted = list(_quoted_rows(lines, start, "\t", header))
    except UserError:
        return plain
    return plain if is_regular and len(quoted) != len(plain) else quoted


def _find_header(lines: Sequence[str], header: Header) -> tuple[int, str, list[str]]:
    """Returns the header's line, the separator that suits it best, and its cells."""
    filled = (number for number, line in enumerate(lines) if line.strip())
    starts = list(itertools.islice(filled, _HEADER_WITHIN))
    readings = []
    for separator in "|\t;,":
        options: Any = {"delimiter": separator, "skipinitialspace": True}
        rows = [next(csv.reader([lines[start]], **options)) for start in starts]
        row = _header_among(rows, header)
        cells = rows[row]
        alike = sum(len(other) == len(cells) > 1 for other in rows)
        readings.append(((header.merit(cells), alike), (starts[row], separator, cells)))
    return max(readings, key=lambda reading: reading[0])[1]


def read_text(text: str, header: Header) -> Records:
    """Returns the records under the header, by any usual separator."""
    csv.field_size_limit(limits.LINE_BYTES)
    lines = io.StringIO(text, newline="").readlines()
    for number, line in enumerate(lines, 1):
        files.check_line(header.source, number, line)
    start, separator, cells = _find_header(lines, header)
    if not header.merit(cells) and len(cells) < 2:
        raise header.missing(cells)
    if separator == "\t":
        return _under_header(_tab_rows(lines, start, header), header, "line")
    return _under_header(_quoted_rows(lines, start, separator, header), header, "line")


def _literals(text: str) -> str:
    """Keeps quoted text and a currency's sign, and drops colours and padding."""
    return re.sub(r""""([^"]*)"|\\(.)|\[\$([^]-]*)[^]]*\]|[_*].|\[[^]]*\]""", r"\1\2\3", text)


def _digits(value: decimal.Decimal, pattern: str) -> str:
    """Returns a number under a pattern of digits, such as `#,##0.00`, `0.0E+00` or `# ?/?`."""
    units, _, decimals = pattern.partition("E")[0].rstrip(",").partition(".")
    if pattern == "General":
        return f"{value.normalize():f}"
    if "E" in pattern:
        return f"{float(value):.{len(decimals)}E}"
    if "/" in pattern:
        integer = int(value) if " " in pattern else 0
        largest_denominator = 10 ** len(pattern.partition("/")[2]) - 1
        fraction = fractions.Fraction(value - integer).limit_denominator(largest_denominator)
        return " ".join(str(part) for part in (integer, fraction) if part) or "0"
    value /= 1000 ** (len(pattern) - len(pattern.rstrip(",")))  # A last comma means thousands.
    grouping = "," if "," in units else ""
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        before, _, after = f"{value:{grouping}.{len(decimals)}f}".partition(".")
    before = before.zfill(units.count("0"))
    after = after.rstrip("0").ljust(decimals.count("0"), "0")
    return f"{before}.{after}" if after else before


def _number(value: float, form: str) -> str:
    sign, (form, *others) = "", form.split(";")  # For positive numbers, negative ones, and zero.
    if value < 0:
        sign, form = ("", others[0]) if others else ("-", form)
    elif value == 0 and len(others) > 1:
        form = others[1]
    exact = decimal.Decimal(f"{abs(value):.15g}" if isinstance(value, float) else abs(value))
    exact *= 100 ** re.sub(_LITERAL, "", form).count("%")
    slots = [match for match in _DIGITS.finditer(form) if match[1]]
    if not slots:  # Such as "yes";;"no".
        return sign + _literals(form).replace("@", _digits(exact, "General")).strip()
    digits = _digits(exact, "".join(slot[1] for slot in slots))
    for slot in reversed(slots):  # In 000-0000, they fill the slots from the right.
        width = len(digits) if slot is slots[0] else len(slot[1])
        form = form[: slot.start()] + digits[-width:] + form[slot.end() :]
        digits = digits[:-width]
    return sign + _literals(form).strip()


def _moment(value: Any, form: str) -> str:
    """Returns a date, a time or a duration under its format."""
    hours = None
    if isinstance(value, datetime.timedelta):
        hours, value = value // datetime.timedelta(hours=1), datetime.datetime.min + value
    tokens = _CLOCK.findall(_LOCAL.get(form, form).split(";")[0])
    kinds, shown = [token.lower().strip("[]") for token in tokens], ""
    for i, kind in enumerate(kinds):
        code = _FIELDS.get(kind) or _FIELDS.get(kind * 2)
        if not code:
            shown += _literals(tokens[i])
            continue
        before = re.sub("[^a-z]", "", "".join(kinds[:i]))
        after = re.sub("[^a-z]", "", "".join(kinds[i + 1 :]))
        if code == "%m" and (before.endswith("h") or after.startswith("s")):
            code = "%M"
        text = value.strftime("%I" if code == "%H" and "am/pm" in kinds else code)
        text = str(hours) if code == "%H" and hours is not None else text
        shown += str(int(text)) if len(kind) == 1 else text
    return shown


def shown(value: Any, form: str | None) -> Any:
    """Returns 0.5 under the format `0%` as `50%`."""
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return _moment(value, form or "yyyy-mm-dd")
    if type(value) is float and form == "General":
        return float(f"{value:.15g}")
    if type(value) in (int, float) and form not in (None, "General"):
        return _number(value, form)
    return value


def _fill_merged(table: list[tuple[int, list[Any]]], sheet_xml: bytes) -> None:
    """Copies a cell that is merged down, which only its first row stores, into the others."""
    from openpyxl.utils import range_boundaries

    (_, headers), *body = table
    lines = [line for line, _ in body]
    for merged in _MERGED.findall(sheet_xml):
        left, top, _, bottom = range_boundaries(merged.decode())
        within = body[bisect.bisect_left(lines, top) : bisect.bisect_right(lines, bottom)]
        if within and within[0][0] == top and left <= len(headers):
            for _, cells in within:
                cells += [None] * (left - len(cells))
                cells[left - 1] = within[0][1][left - 1]


def read_workbook(header: Header) -> Records:
    """Returns the records of the one sheet that has the table."""
    from openpyxl.reader.excel import ExcelReader

    data = io.BytesIO(files.read_bytes(header.source))
    tables = {}
    quiet = warnings.catch_warnings(action="ignore")  # About styles that it drops.
    with files.decoding(header.source, "Save it again as xlsx or CSV"), quiet:
        # Only the other mode lists merged cells, but it takes five times the memory.
        reader = ExcelReader(data, read_only=True, data_only=True)
        reader.read()
        members = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        for sheet in reader.wb.worksheets:
            sheet.reset_dimensions()  # Some writers record a wrong size.
            rows = ([shown(cell.value, cell.number_format) for cell in row] for row in sheet.rows)
            filled = [(line, cells) for line, cells in enumerate(rows, 1) if not _is_blank(cells)]
            if filled:
                start = _header_among([cells for _, cells in filled[:_HEADER_WITHIN]], header)
                tables[sheet.title] = filled[start:]
                _fill_merged(tables[sheet.title], reader.archive.read(members[sheet.title]))
    if not tables:
        return []
    merits = {name: header.merit(rows[0][1]) for name, rows in tables.items()}
    best = max(tables, key=lambda name: (merits[name], len(tables[name])))
    # A sheet of notes may have one of the names too.
    rivals = [name for name in tables if merits[name] >= min(merits[best], 1.5) > 0]
    if len(rivals) > 1:
        raise UserError(
            f"{header.source} has a table on several sheets ({some(rivals)}). "
            "Save the one you mean in a file of its own."
        )
    return _under_header(tables[best], header, "row")
