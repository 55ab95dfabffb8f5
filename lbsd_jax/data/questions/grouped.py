"""Tables with a row for each picture, in which all of its questions are listed."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

from lbsd_jax.io.cells import unprinted
from lbsd_jax.io.headers import Record, column_name
from lbsd_jax.io.tables import Table

_THEIRS = {"user": "question", "assistant": "answer", "qa_id": "question_id"}


def _ungrouped(table: Table, lists: Collection[str], asked: Callable[..., list[Record]]) -> Table:
    """Returns a row for each question that `asked` finds in the cells of the columns `lists`."""
    records = []
    for index, (place, record) in enumerate(table.records):
        rest = {name: cell for name, cell in record.items() if name not in lists}
        try:
            questions = asked(*(unprinted(record.get(name)) for name in lists))
        except (TypeError, ValueError, AttributeError):
            message = f"{' and '.join(lists)} should have an entry for each question. Mend them."
            raise table.error(index, message) from None
        records += [(place, rest | question) for question in questions]
    if not records:
        raise table.error(0, "no picture has a question. Is it the right file?")
    return dataclasses.replace(table, records=records)


def _best(weights: Any) -> Any:
    """Returns the answers that have the highest weight."""
    weights = unprinted(weights)
    if not (isinstance(weights, dict) and all(type(w) in (int, float) for w in weights.values())):
        return weights
    return [answer for answer, weight in weights.items() if weight == max(weights.values())]


def _paired(questions: list[Any], answers: list[Any]) -> list[Record]:
    if not (isinstance(questions, list) and isinstance(answers, list)):
        raise TypeError
    return [{"question": q, "answer": _best(a)} for q, a in zip(questions, answers, strict=True)]


def from_lists(table: Table) -> Table:
    return _ungrouped(table, ["questions", "answers"], _paired)


def from_lxmert(table: Table) -> Table:
    """Both lists are kept under each source's name. Sentences without answers are captions."""

    def asked(sentences: Record, labels: Record) -> list[Record]:
        return [pair for name in labels for pair in _paired(sentences.get(name, []), labels[name])]

    return _ungrouped(table, ["sentf", "labelf"], asked)


def from_lxmert_vqa(table: Table) -> Table:
    table = table.taking({"question": "sent", "answer": "label"})
    return table.setting(answer=map(_best, table.cells("answer")))


def _records(cell: list[Record] | None) -> list[Record]:
    folded = ({column_name(key): value for key, value in item.items()} for item in cell or ())
    return [{_THEIRS.get(key, key): value for key, value in item.items()} for item in folded]


def column_of(table: Table) -> str:
    """Returns the column that lists questions as objects, as Visual Genome's `qas` does."""
    for name in table.names:
        match next(filter(None, map(unprinted, table.cells(name))), None):
            case [dict(first), *_] if "question" in _records([first])[0]:
                return name
    return ""


def from_records(table: Table) -> Table:
    return _ungrouped(table, [column_of(table)], _records)
