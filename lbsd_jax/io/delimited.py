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
    named = max(i for i, name in enumerate(names) if name) + 1
    records = []
    for line, cells in rows:
        if is_blank(cells):
            continue
        if unit == "line" and (len(cells) < named or not is_blank(cells[len(names) :])):
            raise UserError(
                f"{header.source}, line {line}: {len(cells)} cells under {len(names)} headers. "
                "Put quotes round text that holds the separator; if the file was cut short, "
                "copy it again."
            )
        records.append((line, {n: cell for n, cell in zip(names, cells, strict=False) if n}))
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
    """Spreadsheets quote the cells of a TSV, and corpora such as MNLI do not."""
    plain = [(n, line.rstrip("\r\n").split("\t")) for n, line in enumerate(lines, 1) if n > start]
    whole = all(len(cells) == len(plain[0][1]) or is_blank(cells) for _, cells in plain)
    try:
        quoted = list(_quoted_rows(lines, start, "\t", header))
    except UserError:
        return plain
    return plain if whole and len(quoted) != len(plain) else quoted


def read(text: str, header: Header) -> Records:
    csv.field_size_limit(limits.LINE_BYTES)
    lines = io.StringIO(text, newline="").readlines()
    for number, line in enumerate(lines, 1):
        if len(line) > limits.LINE_BYTES:
            raise files.line_too_long(header.source, number)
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
        nearest = cells if len(nearest) < 2 and len(cells) > len(nearest) else nearest
    raise header.missing(nearest)
