"""A table's true answers: one or several for each question, under any of their usual names."""

import functools
import re
import statistics
import sys
from typing import Any

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import limits
from lbsd_jax.io.cells import CUT_LIST, cell_text, composed, lists_among, unprinted
from lbsd_jax.io.tables import Table
from lbsd_jax.scoring import vqa, wording

COLUMN = re.compile(r"answers?|multiple_choice_answer|answer_?\d+")
_HASH = re.compile(r"(?<=\S)#(?=[^\W\d])| # ")  # But not in "C#" or "room#1".
Answers = list[list[str]]  # For each question.


def columns_in(table: Table) -> list[str]:
    return list(filter(COLUMN.fullmatch, table.names))


def chosen_in(table: Table) -> set[str]:
    return set(filter(COLUMN.fullmatch, table.chosen))


def are_likely_in(table: Table) -> tuple[bool, ...]:
    """Sorts a file of annotations after its file of questions, even if no column is known."""
    asks = any(cell_text(cell).endswith("?") for cell in table.records[0][1].values())
    return bool(columns_in(table)), "question" not in table.names, not asks


def with_chosen(table: Table) -> Table:
    """Sets the other answer columns aside, if --columns names one."""
    kept = chosen_in(table)
    if not kept:
        return table
    if "multiple_choice_answer" in kept:
        kept.add("answers")
    if "answer" not in kept:
        kept.add("multiple_choice_answer")
    return table.taking({}, set(columns_in(table)) - kept)


def _texts(table: Table, cells: list[Any]) -> Answers:
    """Returns each cell's answers, be it one answer, a list, or a list of records."""
    answers = []
    for index, cell in enumerate(cells):
        if isinstance(cell, dict):  # Hugging Face's struct of lists.
            cell = cell.get("answer", cell.get("text", [cell]))
        items = cell if isinstance(cell, list) else [cell]
        items = [x.get("answer", x.get("text", x)) if isinstance(x, dict) else x for x in items]
        if len(items) > limits.ANSWERS or any(isinstance(item, list | dict) for item in items):
            raise table.error(
                index,
                f"give a flat list of at most {limits.ANSWERS} answers, or name their field, as in "
                "--columns=answers=answers.FIELD.",
            )
        if isinstance(cell, str) and CUT_LIST.match(cell):
            raise table.error(index, f"the list {cell[:60]} is cut short or damaged. Mend it.")
        texts = map(cell_text, items)
        answers.append([sys.intern(composed(text)) for text in texts if text.strip()])
    return answers


def _separated(cells: list[Any]) -> list[Any]:
    """Splits cells such as a|b, a;b, a#b or lines, and at commas if some answer then repeats."""
    cells = list(map(unprinted, cells))
    texts = {cell for cell in cells if isinstance(cell, str) and not CUT_LIST.match(cell)}
    parts = {text: re.split(r",\s*(?!\d{3}\b)", text.strip("[] ")) for text in texts}
    if all(len(set(answers)) == len(answers) for answers in parts.values()):
        parts = {text: [text] for text in texts}
    for text in texts:
        if marks := [mark for mark in "|;\n" if mark in text]:
            parts[text] = text.split(marks[0])
        elif _HASH.search(text):
            parts[text] = _HASH.split(text)
    return [parts.get(cell, cell) if isinstance(cell, str) else cell for cell in cells]


def _parted_at_hashes(cells: list[Any]) -> list[Any]:
    """Splits `head#neck`, as VQA-Med lists accepted answers, if such parts also stand alone."""
    texts = {cell for cell in cells if isinstance(cell, str)}
    parts = {text: _HASH.split(text) for text in texts if _HASH.search(text)}
    if texts.isdisjoint(part for listed in parts.values() for part in listed):
        return cells
    return [parts.get(cell, cell) if isinstance(cell, str) else cell for cell in cells]


def _are_votes_for(main: Answers, lists: Answers) -> bool:
    """Tells whether lists include the main answer and often repeat, which options never do."""
    fold = functools.cache(wording.fold_answer)
    both = (pair for pair in zip(main, lists, strict=True) if all(pair))
    pairs = [([*map(fold, answer)], [*map(fold, listed)]) for answer, listed in both]
    if all(answer == listed for answer, listed in pairs):
        return True
    some_repeat = any(len(set(listed)) < len(listed) for _, listed in pairs)
    return some_repeat and 2 * sum(answer[0] in listed for answer, listed in pairs) > len(pairs)


def human_answers(table: Table) -> Answers:
    """Returns each question's answers from the first of the answer columns that has any."""
    numbered = [name for name in columns_in(table) if name[-1].isdigit()]
    by_column = {}
    if "answers" in table.names:
        by_column["answers"] = _texts(table, _separated(table.cells("answers")))
    if numbered:
        series = [[record.get(name) for name in numbered] for _, record in table.records]
        by_column["answer*"] = _texts(table, series)
    if "answer" in table.names:
        by_column["answer"] = _texts(table, _parted_at_hashes(lists_among(table.cells("answer"))))
    names = list(by_column)
    for other in names[1:]:
        if other not in table.chosen and not _are_votes_for(by_column[other], by_column[names[0]]):
            rivals = f"{other} and {names[0]}".replace("answer*", some(numbered))
            raise UserError(
                f"{table.source}: {rivals} could each hold the true answers. Choose with "
                f"--columns=answer={other} or --columns=answers={names[0]}."
            )
    answers = [[text] if text.strip() else [] for text in table.texts("multiple_choice_answer")]
    for column in reversed(by_column.values()):
        answers = [listed or fallback for listed, fallback in zip(column, answers, strict=True)]
    return answers


def _tell_assumptions(table: Table, answers: np.ndarray) -> None:
    """Says how cells were read that could also have been meant otherwise."""
    if answers.shape[1] == 1:
        column = table.origins.get("answer", "answer")
        mark = rf"\||{_HASH.pattern}"
        remedy = f"If it lists several, give --columns=answers={column}."
        if "answers" in table.names:
            mark, remedy = ",", "Put | between several."
        if examples := [answer for answer in answers[:, 0] if re.search(mark, answer)]:
            console.warn(f"{table.source}: {examples[0][:60]!r} is taken as one answer. {remedy}")
    elif not vqa.are_votes(answers):
        console.note(
            f"{table.source}: Its lists are taken as accepted answers, each of which is right, "
            "since people's votes would repeat."
        )
    elif not vqa.are_ten_votes(answers):
        console.note(
            f"{table.source}: Answers repeat within its lists, so they are taken as people's "
            "votes: the commonest is right, and the others get a share."
        )


def answer_columns(table: Table, answers: Answers) -> Columns:
    """Returns `answer`, `answers` and `answer_type`, or nothing if no question is answered."""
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
    stated, fold = table.texts("multiple_choice_answer"), functools.cache(wording.fold_answer)
    rows = zip(stated, answers, strict=True)
    main = [text or statistics.mode(map(fold, listed)) for text, listed in rows]
    derived = columns.mapped(wording.answer_type, columns.texts(main))
    typed = zip(table.texts("answer_type"), derived, strict=True)
    types = (kind.strip().lower() or derived_kind for kind, derived_kind in typed)
    return {"answer": columns.texts(main), "answers": padded, "answer_type": columns.texts(types)}
