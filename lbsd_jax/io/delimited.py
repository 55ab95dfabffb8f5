"""CSV and TSV, with any usual separator and perhaps a title above the header."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from lbsd_jax.errors import UserError
from lbsd_jax.io import files, limits
from lbsd_jax.io.cells import cell_text
from lbsd_jax.io.headers import Header, Record

Rows = Iterable[tuple[int, Sequence[Any]]]  # Each with its line.
Records = list[tuple[int, Record]]
HEADER_WITHIN = 50  # Lines that a title may take up.
_DATUM = re.compile(r"[?\uff1f\u061f\u3002]$|^[\d.]+$|\.(jpe?g|png)$|(\S+ ){4}", re.IGNORECASE)


def is_blank(cells: Sequence[Any]) -> bool:
    return not any(cell_text(cell).strip() for cell in cells)


def header_among(rows: Sequence[Sequence[Any]], header: Header) -> int:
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


def under_header(rows: Rows, header: Header, unit: str) -> Records:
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
        if is_blank(cells):
            continue
        if unit == "line" and (len(cells) < width or not is_blank(cells[len(names) :])):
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
    is_regular = all(len(cells) == len(plain[0][1]) or is_blank(cells) for _, cells in plain)
    try:
        quoted = list(_quoted_rows(lines, start, "\t", header))
    except UserError:
        return plain
    return plain if is_regular and len(quoted) != len(plain) else quoted


def _find_header(lines: Sequence[str], header: Header) -> tuple[int, str, list[str]]:
    """Returns the header's line, the separator that suits it best, and its cells."""
    starts = [*itertools.islice((n for n, line in enumerate(lines) if line.strip()), HEADER_WITHIN)]
    readings = []
    for separator in "|\t;,":
        options: Any = {"delimiter": separator, "skipinitialspace": True}
        rows = [next(csv.reader([lines[start]], **options)) for start in starts]
        row = header_among(rows, header)
        cells = rows[row]
        alike = sum(len(other) == len(cells) > 1 for other in rows)
        readings.append(((header.merit(cells), alike), (starts[row], separator, cells)))
    return max(readings, key=lambda reading: reading[0])[1]


def read(text: str, header: Header) -> Records:
    """Returns the records under the header, by any usual separator."""
    csv.field_size_limit(limits.LINE_BYTES)
    lines = io.StringIO(text, newline="").readlines()
    for number, line in enumerate(lines, 1):
        files.check_line(header.source, number, line)
    start, separator, cells = _find_header(lines, header)
    if not header.merit(cells) and len(cells) < 2:
        raise header.missing(cells)
    if separator == "\t":
        return under_header(_tab_rows(lines, start, header), header, "line")
    return under_header(_quoted_rows(lines, start, separator, header), header, "line")
