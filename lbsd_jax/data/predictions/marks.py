"""The marks that an evaluation tool has already given to each reply in its file."""

import re
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from lbsd_jax.io.cells import cell_text
from lbsd_jax.io.headers import Record
from lbsd_jax.io.tables import Table

_SURE = ("mark", "hit", "eval_score", "is_correct", "true_false")
_DOUBTFUL = ("score", "correct")  # Either could be a confidence, or the truth.
_NO_METRIC = re.compile(
    r"doc(_id)?|target|arguments|(filtered_)?resps|\w+_hash|input(_\w+)?|metrics|\w*token\w*"
    r"|\w*(cer|wer|distance|error|time|loss|perplexity)"
)
_WORDS = {"true": 1.0, "false": 0.0}


class Marks(NamedTuple):
    values: Float[np.ndarray, " rows"]  # From 0 to 1, or NaN.
    column: str = ""
    doubtful: bool = False  # Whether only the replies can show that these are marks.


def _as_mark(cell: Any) -> float:
    if isinstance(cell, dict):  # lmms-eval's metrics that are averaged in their own way.
        cell = cell.get("score")
    text = cell_text(cell).strip().lower()
    try:
        mark = _WORDS[text] if text in _WORDS else float(text.replace(",", "."))
    except ValueError:
        return np.nan
    return mark if 0 <= mark <= 1 else np.nan


def _first_metric(record: Record) -> tuple[str, float]:
    """lmms-eval logs a task's main metric first. In MME, that differs from row to row."""
    for name, cell in record.items():
        is_metric = not (_NO_METRIC.fullmatch(name) or isinstance(cell, str))
        if is_metric and not np.isnan(mark := _as_mark(cell)):
            return name, mark
    return "", np.nan


def marks_in(table: Table) -> Marks:
    """Returns a table's marks. Without any, every value is NaN."""
    for name in (name for name in (*_SURE, *_DOUBTFUL) if name in table.names):
        values = np.array([_as_mark(cell) for cell in table.cells(name)])
        unread = np.isnan(values) & [bool(text.strip()) for text in table.texts(name)]
        if name in table.chosen and unread.any():
            row = int(unread.argmax())
            raise table.error(row, "the mark is not from 0 to 1. Name another column of marks.")
        has_fractions = np.any((values > 0) & (values < 1))
        # VLMEvalKit's judges give part marks, and log their reasons.
        is_confidence = name in _DOUBTFUL and has_fractions and "log" not in table.names
        if not (unread.any() or is_confidence or np.isnan(values).all()):
            return Marks(values, table.origins.get(name, name), name in _DOUBTFUL)
    if {"doc_id", "filtered_resps"} <= set(table.names):
        names, marks = zip(*(_first_metric(record) for _, record in table.records), strict=True)
        if all(names):
            return Marks(np.array(marks), " and ".join(dict.fromkeys(names)))
    return Marks(np.full(len(table.records), np.nan))
