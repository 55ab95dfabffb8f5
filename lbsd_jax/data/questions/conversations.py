"""Conversations about an image, as LLaVA and chat models are trained on: a question a turn."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from lbsd_jax import console
from lbsd_jax.io.cells import cell_text, id_text, unprinted
from lbsd_jax.io.headers import Record
from lbsd_jax.io.tables import Table

_COLUMNS = ("conversations", "conversation", "messages")
_ASKS, _ANSWERS = ("human", "user"), ("gpt", "assistant", "model")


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
    speakers = [cell_text(turn.get("from", turn.get("role"))).lower() for turn in turns]
    for place, speaker in enumerate(speakers):
        if speaker in _ASKS:
            is_answered = speakers[place + 1 : place + 2] and speakers[place + 1] in _ANSWERS
            answer = _text(turns[place + 1]) if is_answered else None
            yield {"question": _text(turns[place]), "answer": answer}


def column_of(table: Table) -> str:
    """Returns the column of turns that the questions come from, or the chosen turn's path."""
    if "question" not in table.names:
        return next((name for name in _COLUMNS if name in table.names), "")
    column = table.origins.get("question", "")
    return column if column.partition(".")[0] in _COLUMNS else ""


def as_questions(table: Table) -> Table:
    """Returns a row for each turn. The id of a longer conversation gains the turn's number."""
    column = column_of(table)
    if column not in _COLUMNS:  # --columns has chosen one turn.
        turns = map(unprinted, table.cells(column.partition(".")[0]))
        if any(len(list(_exchanges(listed))) > 1 for listed in turns):
            console.warn(
                f"{table.source}: only {column} is read. Without --columns, every turn is."
            )
        asked = (text.replace("<image>", "").strip() for text in table.texts("question"))
        return table.setting(question=asked)
    if "question" not in table.names:
        table = table.taking({"question": column})
    records = []
    for index, (place, record) in enumerate(table.records):
        turns = unprinted(record["question"])
        if not (isinstance(turns, list) and all(isinstance(turn, dict) for turn in turns)):
            raise table.error(index, f"{column} is not a list of turns. Give each as an object.")
        rest = {name: cell for name, cell in record.items() if name not in ("id", "images")}
        if image := _image(record, turns):
            rest["image_id"] = image
        exchanges = list(_exchanges(turns))
        key = id_text(record.get("question_id", record.get("id")))
        for number, exchange in enumerate(exchanges, 1):
            ids = {"question_id": f"{key}-{number}" if len(exchanges) > 1 else key} if key else {}
            records.append((place, rest | exchange | ids))
    keys = [record.get("question_id") for _, record in records]
    if len(set(keys)) < len(keys):  # LLaVA's own id is the image's, and may come again.
        for _, record in records:
            record.pop("question_id", None)
    return dataclasses.replace(table, records=records)
