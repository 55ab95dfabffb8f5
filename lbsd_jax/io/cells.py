"""What a cell's writer meant: a text, an id, or a list in whatever way it was printed."""

import ast
import contextlib
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any

_LIST = re.compile(r"""\s*(\[|\(\s*(np\.\w+\()?['"]|\{\s*['"]|(\w+\.)?array\(\[)""")
_TOKEN = re.compile(
    r"""[bu]?'(?:[^'\\]|\\.)*'|[bu]?"(?:[^"\\]|\\.)*"|,\s*dtype=[^)]*"""
    r"""|[\w.]*\(|[][){}:,]|[^][(){}:,\s]+"""
)
CUT_LIST = re.compile(r"""\s*(\[\s*['"{]|\{\s*['"])""")  # If it could not be read as one.
_INTEGER = re.compile(r"(\d+|\d{1,3}(,\d{3})+)(\.0+)?")
_CONSTANTS = {"nan": "None", "null": "None", "true": "True", "false": "False"}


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
