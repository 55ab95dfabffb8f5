"""JSON and JSON Lines, with errors that give the line."""

import json
import sys
from collections.abc import Iterator
from typing import Any

from lbsd_jax.errors import UserError
from lbsd_jax.io import files, limits

_ANSWER_RECORD = frozenset({"answer", "answer_id", "answer_confidence"})


class _Twice(Exception):
    pass


def _compact(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Shrinks VQA's ten answer records to their texts: as dictionaries they take gigabytes."""
    if len(record := dict(pairs)) < len(pairs):
        for key, value in pairs:
            if value != record[key]:
                raise _Twice(key)
    answers = record.get("answers")
    records = answers if isinstance(answers, list) else ()
    if records and all(isinstance(a, dict) and a and a.keys() <= _ANSWER_RECORD for a in records):
        found = [answer.get("answer") for answer in records]
        record["answers"] = [sys.intern(a) if isinstance(a, str) else a for a in found]
    return record


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(limits.NESTING):
        inner = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if not level:
            return False
    return True


def values(source: files.Source, text: str) -> Iterator[tuple[int, Any]]:
    """Yields each top-level value with its line: one for JSON, many for JSON Lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_compact)
    skip_space = json.decoder.WHITESPACE.match  # type: ignore[attr-defined]
    line, start = 1, 0
    position = skip_space(text).end()
    while position < len(text):
        line, start = line + text.count("\n", start, position), position
        try:
            value, position = decoder.raw_decode(text, start)
            if isinstance(value, dict | list) and _too_deep(value):
                raise RecursionError
        except _Twice as key:
            raise UserError(
                f"{source}, from line {line}: one object gives {str(key)[:60]!r} two different "
                "values. Keep one."
            ) from None
        except RecursionError:
            raise UserError(
                f"{source}, line {line}: nested over {limits.NESTING} deep. Is it the right file?"
            ) from None
        except ValueError as error:
            raise UserError(
                f"{source}, line {getattr(error, 'lineno', line)}: this is not valid JSON "
                f"({getattr(error, 'msg', error)}, column {getattr(error, 'colno', 1)}). "
                "If the file was cut short, copy it again; otherwise mend that line."
            ) from error
        yield line, value
        position = skip_space(text, position).end()


def read_json(source: files.Source) -> Any:
    """Reads a file that holds one JSON value."""
    found = list(values(source, files.read_text(source)))
    if not found:
        raise UserError(f"{source} is empty. Download or save it again.")
    if len(found) > 1:
        raise UserError(f"{source}, line {found[1][0]}: a second JSON value. Keep only one.")
    return found[0][1]
