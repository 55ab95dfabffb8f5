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
from lbsd_jax.io.delimited import HEADER_WITHIN, Records, is_blank, under_header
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
    whole, _, decimals = pattern.partition("E")[0].rstrip(",").partition(".")
    if pattern == "General":
        return f"{value.normalize():f}"
    if "E" in pattern:
        return f"{float(value):.{len(decimals)}E}"
    if "/" in pattern:
        units, below = int(value) * (" " in pattern), pattern.partition("/")[2]
        rest = fractions.Fraction(value - units).limit_denominator(10 ** len(below) - 1)
        return " ".join(str(part) for part in (units, rest) if part) or "0"
    value /= 1000 ** (len(pattern) - len(pattern.rstrip(",")))
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        before, _, after = f"{value:{',' * (',' in whole)}.{len(decimals)}f}".partition(".")
    after = after.rstrip("0").ljust(decimals.count("0"), "0")
    return before.zfill(whole.count("0")) + f".{after}" * bool(after)


def _number(value: float, form: str) -> str:
    sections = form.split(";")
    own = 1 if value < 0 else 2 if value == 0 else 0
    sign, form = ("", sections[own]) if own < len(sections) else ("-" * (value < 0), sections[0])
    exact = decimal.Decimal(f"{abs(value):.15g}" if isinstance(value, float) else abs(value))
    exact *= 100 ** re.sub(_LITERAL, "", form).count("%")
    slots = [found for found in _DIGITS.finditer(form) if found[1]]
    if not slots:  # Such as "yes";;"no".
        return sign + _literals(form).replace("@", _digits(exact, "General")).strip()
    if len(slots) > 1:  # Such as 000-0000: the digits fill the places from the right.
        digits = list(_digits(exact, "".join(found[1] for found in slots)))
        for found in slots[:0:-1]:
            taken = "".join(digits[-len(found[1]) :])
            form, digits = (
                form[: found.start()] + taken + form[found.end() :],
                digits[: -len(taken)],
            )
    shown = "".join(digits) if len(slots) > 1 else _digits(exact, slots[0][1])
    return sign + _literals(form[: slots[0].start()] + shown + form[slots[0].end() :]).strip()


def _moment(value: Any, form: str) -> str:
    hours = None
    if isinstance(value, datetime.timedelta):
        hours, value = value // datetime.timedelta(hours=1), datetime.datetime.min + value
    tokens = _CLOCK.findall(_LOCAL.get(form, form).split(";")[0])
    kinds, shown = [token.lower().strip("[]") for token in tokens], []
    for i, (token, kind) in enumerate(zip(tokens, kinds, strict=True)):
        code = _FIELDS.get(kind) or _FIELDS.get(kind * 2)
        before, after = (re.sub("[^a-z]", "", "".join(k)) for k in (kinds[:i], kinds[i + 1 :]))
        if code == "%m" and (before.endswith("h") or after.startswith("s")):
            code = "%M"
        text = value.strftime("%I" if code == "%H" and "am/pm" in kinds else code or "")
        text = str(hours) if code == "%H" and hours is not None else text
        shown.append((str(int(text)) if len(kind) == 1 else text) if code else _literals(token))
    return "".join(shown)


def shown(value: Any, form: str | None) -> Any:
    """Returns 0.5 under the format `0%` as `50%`."""
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return _moment(value, form or "yyyy-mm-dd")
    if type(value) is float and form == "General":
        return float(f"{value:.15g}")
    return (
        _number(value, form)
        if type(value) in (int, float) and form not in (None, "General")
        else value
    )


def _fill_merged(table: list[tuple[int, list[Any]]], sheet: Any) -> None:
    """A cell merged down several rows is stored only in the first, and shown for all."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:  # In read-only mode, openpyxl does not list them.
        ranges = _MERGED.findall(source.read())
    (_, headers), *body = table
    lines = [line for line, _ in body]
    for left, top, _, bottom in (range_boundaries(own.decode()) for own in ranges):
        within = body[bisect.bisect_left(lines, top) : bisect.bisect_right(lines, bottom)]
        if within and within[0][0] == top and left <= len(headers):
            for _, cells in within:
                cells += [None] * (left - len(cells))
                cells[left - 1] = within[0][1][left - 1]


def read(header: Header) -> Records:
    import openpyxl

    data = io.BytesIO(files.read_bytes(header.source))
    sheets, tables = {}, {}
    quiet = warnings.catch_warnings(action="ignore")  # About styles that it drops.
    with files.decoding(header.source, "Save it again as xlsx or CSV"), quiet:
        for sheet in openpyxl.load_workbook(data, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Some writers record a wrong size.
            rows = ([shown(cell.value, cell.number_format) for cell in row] for row in sheet.rows)
            filled = sheets[sheet.title] = [r for r in enumerate(rows, 1) if not is_blank(r[1])]
            if starts := [i for i, r in enumerate(filled[:HEADER_WITHIN]) if header.fits(r[1])]:
                tables[sheet.title] = filled[starts[0] :]
                _fill_merged(tables[sheet.title], sheet)
    if len(tables) > 1:
        raise UserError(
            f"{header.source} has a table on several sheets ({some(list(tables))}). "
            "Save the one you mean in a file of its own."
        )
    if not tables:
        raise header.missing(next((filled[0][1] for filled in sheets.values() if filled), []))
    return under_header(next(iter(tables.values())), header, "row")
