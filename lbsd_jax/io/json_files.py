"""JSON and JSON Lines, with errors that give the line."""

import json
import re
import sys
from collections.abc import Iterator
from typing import Any

from lbsd_jax.errors import UserError
from lbsd_jax.io import files, limits

_NOT_SPACE = re.compile(r"[^ \t\n\r]")
_ANSWER_KEYS = frozenset({"answer", "answer_id", "answer_confidence"})


def _compact(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Shrinks VQA's ten answer records to their texts: as dictionaries they take gigabytes."""
    record = dict(pairs)
    if len(record) < len(pairs) and (keys := [key for key, value in pairs if value != record[key]]):
        raise KeyError(keys[0])
    answers = record.get("answers")
    if isinstance(answers, list) and all(
        isinstance(answer, dict) and answer and answer.keys() <= _ANSWER_KEYS for answer in answers
    ):
        texts = (answer.get("answer") for answer in answers)
        record["answers"] = [sys.intern(text) if isinstance(text, str) else text for text in texts]
    return record


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(limits.NESTING):
        inner = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if not level:
            return False
    return True


def _check_lines(source: files.Source, text: str) -> None:
    """Refuses an endless line, unless it is a whole JSON file, which may have no line breaks."""
    is_lines = source.suffix == ".jsonl" or re.match(r"\s*\{.*\}\s*\n\s*\{", text)
    # A line has no line break in it, and a text no quotation mark.
    mark, step = "\n" if is_lines else '"', limits.LINE_BYTES // 4
    for middle in range(step, len(text), step):
        start, end = text.rfind(mark, 0, middle) + 1, text.find(mark, middle)
        if len(piece := text[start : end if end > 0 else None]) > step:
            files.check_line(source, text.count("\n", 0, start) + 1, piece)


def values(source: files.Source, text: str) -> Iterator[tuple[int, Any]]:
    """Yields each top-level value with its line: one for JSON, many for JSON Lines."""
    _check_lines(source, text)
    decoder = json.JSONDecoder(object_pairs_hook=_compact)
    line, start, position = 1, 0, 0
    while opening := _NOT_SPACE.search(text, position):
        line += text.count("\n", start, opening.start())
        start = opening.start()
        try:
            value, position = decoder.raw_decode(text, start)
            brackets = text.count("[", start, position) + text.count("{", start, position)
            if brackets > limits.NESTING and isinstance(value, dict | list) and _too_deep(value):
                raise RecursionError
        except KeyError as repeated:
            raise UserError(
                f"{source}, from line {line}: one object gives {repeated.args[0][:60]!r} two "
                "different values. Keep one."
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


def read_json(source: files.Source) -> Any:
    """Reads a file that holds one JSON value."""
    by_line = list(values(source, files.read_text(source)))
    if not by_line:
        raise UserError(f"{source} is empty. Download or save it again.")
    if len(by_line) > 1:
        raise UserError(f"{source}, line {by_line[1][0]}: a second JSON value. Keep only one.")
    return by_line[0][1]
