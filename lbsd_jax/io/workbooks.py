"""An xlsx workbook's table, with each cell as the spreadsheet shows it."""

import bisect
import datetime
import decimal
import fractions
import io
import re
import warnings
from typing import Any

from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files
from lbsd_jax.io.delimited import HEADER_WITHIN, Records, header_among, is_blank, under_header
from lbsd_jax.io.headers import Header

_LITERAL = r""""[^"]*"|\\.|[_*].|\[[^]]*\]"""
_DIGITS = re.compile(rf"{_LITERAL}|(General|[#0?]* *[#0?]+/[?\d]+|[#0?,.]*[#0?],*(?:E[+-]0+)?)")
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_CLOCK = re.compile(rf"{_LITERAL}|AM/PM|y+|m+|d+|h+|s+|.", re.IGNORECASE)
_FIELDS = {"yy": "%y", "yyyy": "%Y", "mm": "%m", "mmm": "%b", "mmmm": "%B", "dd": "%d"}
_FIELDS |= {"ddd": "%a", "dddd": "%A", "hh": "%H", "ss": "%S", "am/pm": "%p"}
# These two follow the reader's own country, so the file does not say how they look.
_LOCAL = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd h:mm"}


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


def read(header: Header) -> Records:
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
            filled = [(line, cells) for line, cells in enumerate(rows, 1) if not is_blank(cells)]
            if filled:
                start = header_among([cells for _, cells in filled[:HEADER_WITHIN]], header)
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
    return under_header(tables[best], header, "row")
