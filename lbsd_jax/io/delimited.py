"""CSV and TSV, with any usual separator and perhaps a title above the header."""

import csv
import dataclasses
import io
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from lbsd_jax.errors import UserError
from lbsd_jax.io import files, limits
from lbsd_jax.io.cells import cell_text
from lbsd_jax.io.headers import Header, Record

Rows = Iterable[tuple[int, Sequence[Any]]]  # Each with its line.
Records = list[tuple[int, Record]]
HEADER_WITHIN = 50  # Lines that a title may take up.


def is_blank(cells: Sequence[Any]) -> bool:
    return not any(cell_text(cell).strip() for cell in cells)


def under_header(rows: Rows, header: Header, unit: str) -> Records:
    """Names the cells of every row after the first, which is the header."""
    rows = iter(rows)
    line, headers = next(rows)
    names = header.folded(headers, f"{unit} {line}")
    width = max(column for column, name in enumerate(names, 1) if name)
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


def read(text: str, header: Header) -> Records:
    """Returns the records under the first line that fits `header`, by any usual separator."""
    csv.field_size_limit(limits.LINE_BYTES)
    lines = io.StringIO(text, newline="").readlines()
    for number, line in enumerate(lines, 1):
        files.check_line(header.source, number, line)
    nearest: list[str] = []
    filled = (start for start, line in enumerate(lines) if line.strip())
    # By our own names first, since a title may have a cell such as `id`.
    namings = dataclasses.replace(header, aliases={}), header
    for naming, start, separator in itertools.product(
        namings, itertools.islice(filled, HEADER_WITHIN), "\t,;|"
    ):
        cells = next(csv.reader([lines[start]], delimiter=separator, skipinitialspace=True))
        # A separator that splits nothing is not this table's, unless none does.
        if naming.fits(cells) and (len(cells) > 1 or separator == "|"):
            if separator == "\t":
                return under_header(_tab_rows(lines, start, header), header, "line")
            rows = _quoted_rows(lines, start, separator, header)
            return under_header(rows, header, "line")
        if len(nearest) < min(2, len(cells)):  # The first line that looks like any header.
            nearest = cells
    raise header.missing(nearest)
