"""A table's true answers: one or several for each question, under any of their usual names."""

import re
import sys
from typing import Any

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import limits
from lbsd_jax.io.cells import CUT_LIST, cell_text, composed, lists_among, unprinted
from lbsd_jax.io.tables import Table
from lbsd_jax.tasks.vqa import votes, wording

COLUMN = re.compile(r"answers?|multiple_choice_answer|answer_?\d+")
Answers = list[list[str]]  # For each question.


def with_chosen(table: Table) -> Table:
    """Sets the other answer columns aside, if --columns names one."""
    if not (chosen := set(filter(COLUMN.fullmatch, table.chosen))):
        return table
    kept = chosen | ({"multiple_choice_answer"} if "answer" not in chosen else set())
    if "multiple_choice_answer" in chosen:
        kept.add("answers")
    return table.taking({}, set(filter(COLUMN.fullmatch, table.names)) - kept)


def _texts(table: Table, cells: list[Any]) -> Answers:
    found = []
    for index, cell in enumerate(cells):
        if isinstance(cell, dict):  # Hugging Face's struct of lists.
            cell = cell.get("answer", cell.get("text", [cell]))
        listed = cell if isinstance(cell, list) else [cell]
        listed = [a.get("answer", a.get("text", a)) if isinstance(a, dict) else a for a in listed]
        if len(listed) > limits.ANSWERS or any(isinstance(a, list | dict) for a in listed):
            raise table.error(
                index,
                f"give a flat list of at most {limits.ANSWERS} answers, or name their field, as in "
                "--columns=answers=answers.FIELD.",
            )
        if isinstance(cell, str) and CUT_LIST.match(cell):
            raise table.error(index, f"the list {cell[:60]} is cut short or damaged. Mend it.")
        found.append([sys.intern(composed(a)) for a in map(cell_text, listed) if a.strip()])
    return found


def _separated(cells: list[Any]) -> list[Any]:
    """A cell may also be a|b, a;b or lines. Commas count only if some answer then repeats."""
    cells = list(map(unprinted, cells))
    texts = {cell for cell in cells if isinstance(cell, str) and not CUT_LIST.match(cell)}
    parts = {text: re.split(r",\s*(?!\d{3}\b)", text.strip("[] ")) for text in texts}
    commas = any(len(set(own)) < len(own) for own in parts.values())
    for text in texts:
        mark = next((mark for mark in "|;\n" if mark in text), None)
        parts[text] = text.split(mark) if mark else parts[text] if commas else [text]
    return [parts.get(cell, cell) if isinstance(cell, str) else cell for cell in cells]


def _are_behind(main: Answers, several: Answers) -> bool:
    """People's answers include the main one and often repeat. Options to choose from never do."""
    folded = ([[*map(wording.fold_answer, own)] for own in side] for side in (main, several))
    pairs = [(a, b) for a, b in zip(*folded, strict=True) if a and b]
    if all(a == b for a, b in pairs):
        return True
    repeat = any(len(set(b)) < len(b) for _, b in pairs)
    return repeat and 2 * sum(a[0] in b for a, b in pairs) > len(pairs)


def _human_answers(table: Table) -> Answers:
    numbered = [name for name in table.names if COLUMN.fullmatch(name) and name[-1].isdigit()]
    found = {}
    if "answers" in table.names:
        found["answers"] = _texts(table, _separated(table.cells("answers")))
    if numbered:
        found["answer*"] = _texts(table, [[r.get(n) for n in numbered] for _, r in table.records])
    if "answer" in table.names:
        found["answer"] = _texts(table, lists_among(table.cells("answer")))
    names = list(found)
    for other in names[1:]:
        if other not in table.chosen and not _are_behind(found[other], found[names[0]]):
            first, second = (some(numbered) if n == "answer*" else n for n in (names[0], other))
            raise UserError(
                f"{table.source}: {second} and {first} could each hold the true answers. Choose "
                f"with --columns=answer={other} or --columns=answers={names[0]}."
            )
    stated = ([text] if text.strip() else [] for text in table.texts("multiple_choice_answer"))
    return [next(filter(None, own), []) for own in zip(*found.values(), stated, strict=True)]


def _commonest(answers: list[str]) -> str:
    folded = [wording.fold_answer(answer) for answer in answers]
    return max(folded, key=folded.count)


def _tell_assumptions(table: Table, answers: np.ndarray) -> None:
    """Says how cells were read that could also have been meant otherwise."""
    if assumption := votes.assumption(answers):
        console.note(f"{table.source}: {assumption}")
        return
    if answers.shape[1] > 1:
        return
    if "answers" in table.names:
        mark, remedy = ",", "Put | between several."
    else:
        column = table.origins.get("answer", "answer")
        mark, remedy = "|", f"If it lists several, give --columns=answers={column}."
    if example := next((answer for answer in answers[:, 0] if mark in answer), None):
        console.note(f"{table.source}: {example[:60]!r} is taken as one answer. {remedy}")


def answer_columns(table: Table) -> Columns:
    answers = _human_answers(table)
    if not any(answers):
        return {}
    if not all(answers):
        raise table.error(
            answers.index([]),
            f"the question has no answer ({answers.count([])} have none). Answer every question "
            "or, in a test file, none.",
        )
    padded = columns.padded(answers)
    _tell_assumptions(table, padded)
    stated = table.texts("multiple_choice_answer")
    main = [text or _commonest(listed) for text, listed in zip(stated, answers, strict=True)]
    types = (text.strip().lower() for text in table.texts("answer_type"))
    return {
        "answer": columns.texts(main),
        "answers": padded,
        "answer_type": columns.texts(
            kind or wording.answer_type(answer) for kind, answer in zip(types, main, strict=True)
        ),
    }
