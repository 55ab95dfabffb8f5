"""Tables whose rows hold several questions: a picture's list of them, or a conversation's turns."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from lbsd_jax import console
from lbsd_jax.io.cells import cell_text, id_text, unprinted
from lbsd_jax.io.headers import Record, column_name
from lbsd_jax.io.tables import Table

_CONVERSATIONS = ("conversations", "conversation", "messages")
_ASKS, _ANSWERS = ("human", "user"), ("gpt", "assistant", "model")
_THEIRS = {"user": "question", "assistant": "answer", "qa_id": "question_id"}


def _unnested(table: Table, asked: Callable[..., list[Record]], *lists: str) -> Table:
    """Returns a row for each question that `asked` finds in a record and its cells of `lists`."""
    records = []
    for index, (place, record) in enumerate(table.records):
        try:
            questions = asked(record, *(unprinted(record.pop(name, None)) for name in lists))
        except (TypeError, ValueError, AttributeError):
            names = " and ".join(table.origins.get(name, name) for name in lists)
            raise table.error(index, f"{names} should list its questions. Mend that.") from None
        records += [(place, record | question) for question in questions]
    if not records:
        raise table.error(0, "no row has a question. Is it the right file?")
    return dataclasses.replace(table, records=records)


def best_of(weights: Any) -> Any:
    """Returns the answers with the highest weight, if they are an object from answer to weight."""
    weights = unprinted(weights)
    if not (isinstance(weights, dict) and all(type(w) in (int, float) for w in weights.values())):
        return weights
    return [answer for answer, weight in weights.items() if weight == max(weights.values())]


def _paired(record: Record, questions: list[Any], answers: list[Any]) -> list[Record]:
    return [{"question": q, "answer": best_of(a)} for q, a in zip(questions, answers, strict=True)]


def from_lists(table: Table) -> Table | None:
    are_lists = isinstance(unprinted(table.cells("questions")[0]), list)
    return _unnested(table, _paired, "questions", "answers") if are_lists else None


def from_lxmert(table: Table) -> Table:
    """Both lists are kept under each source's name. Sentences without answers are captions."""

    def asked(record: Record, sentences: Any, labels: Record) -> list[Record]:
        sources = (_paired(record, sentences.get(name), labels[name]) for name in labels)
        return list(itertools.chain(*sources))

    return _unnested(table, asked, "sentf", "labelf")


def _objects(record: Record, cell: list[Record] | None) -> list[Record]:
    folded = ({column_name(key): value for key, value in item.items()} for item in cell or ())
    return [{_THEIRS.get(key, key): value for key, value in item.items()} for item in folded]


def from_objects(table: Table) -> Table | None:
    """Some column lists the questions as objects, as Visual Genome's `qas` does."""
    for name in table.names:
        match next(filter(None, map(unprinted, table.cells(name))), None):
            case [dict(first), *_] if "question" in _objects({}, [first])[0]:
                return _unnested(table, _objects, name)
    return None


def _parts(turn: Record) -> list[Record]:
    content = turn.get("value", turn.get("content"))
    items = content if isinstance(content, list) else [content]
    return [item if isinstance(item, dict) else {"text": item} for item in items]


def _text(turn: Record) -> str:
    texts = (cell_text(part.get("text")) for part in _parts(turn))
    return "\n".join(texts).replace("<image>", "").strip()


def _image(record: Record, turns: list[Record]) -> Any:
    images = record.get("image_id") or record.get("images")
    images = images or [
        part.get("image") or part.get("image_url") or part.get("url")
        for turn in turns
        for part in _parts(turn)
        if part.get("type") in ("image", "image_url")
    ]
    image = images[0] if isinstance(images, list) and images else images
    return image.get("url", image) if isinstance(image, dict) else image


def _exchanges(turns: list[Record]) -> Iterator[Record]:
    """A question and its picture may be two messages in a row."""
    asked: list[str] = []
    for turn in turns:
        speaker = cell_text(turn.get("from", turn.get("role"))).lower()
        if speaker in _ASKS:
            asked.append(_text(turn))
        elif speaker in _ANSWERS and asked:
            yield {"question": "\n".join(asked), "answer": _text(turn)}
            asked = []
    if asked:
        yield {"question": "\n".join(asked), "answer": None}


def _turns(record: Record, turns: list[Record]) -> list[Record]:
    """The id of a longer conversation gains the turn's number."""
    if image := _image(record, turns):
        record["image_id"] = image
    record.pop("images", None)
    key = id_text(record.get("question_id", record.pop("id", None)))
    exchanges = [*_exchanges(turns)]
    for number, exchange in enumerate(exchanges if key else (), 1):
        exchange["question_id"] = f"{key}-{number}" if len(exchanges) > 1 else key
    return exchanges


def from_conversations(table: Table) -> Table | None:
    lists = (name for name in table.names if name in _CONVERSATIONS)
    path = table.origins.get("question", "") if "question" in table.names else next(lists, "")
    column, _, turn = path.partition(".")
    if column not in _CONVERSATIONS:
        return None
    if turn:  # --columns has chosen it.
        if any(len(list(_exchanges(unprinted(turns)))) > 1 for turns in table.cells(column)):
            console.warn(f"{table.source}: only {path} is read. Without --columns, every turn is.")
        asked = (text.replace("<image>", "").strip() for text in table.texts("question"))
        return table.setting(question=asked)
    table = _unnested(table, _turns, "question" if "question" in table.names else column)
    if len(set(table.texts("question_id"))) < len(table.records):
        for _, record in table.records:  # LLaVA's own id is the image's, and may come again.
            record.pop("question_id", None)
    return table
