"""A whole table of questions to a trained model."""

import csv
import functools
import json
import re
from collections.abc import Iterator, Sequence
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.config import parse_value
from lbsd_jax.data.features.extractors.base import Extractor
from lbsd_jax.data.pictures import Album, by_picture, read_photo
from lbsd_jax.data.questions.reader import NAMES, Questions, read_questions
from lbsd_jax.errors import UserError, some
from lbsd_jax.inference.answerer import Answerer
from lbsd_jax.io import files, storage
from lbsd_jax.io.cells import Renames
from lbsd_jax.io.tables import is_file, read_table
from lbsd_jax.report.formats import csv_text
from lbsd_jax.scoring.vqa import official_id
from lbsd_jax.training.tasks.base import Examples
from lbsd_jax.training.tasks.text import TextTask
from lbsd_jax.training.tasks.vqa import Vqa
from lbsd_jax.training.tasks.vqa_examples import InMemory

_FIELDS = ("question_id", "prediction", "confidence", "abstains", "error")
_PICTURES = 96  # At a time: about a batch of questions, and under 100 MB of pixels.
Part = tuple[Int[np.ndarray, " questions"], Examples]  # Some rows of a table, ready to be answered.


class Predictions(list[str]):
    """A list of a table's answers, in its order. Each attribute is a list in the same order.

    Attributes:
        question_ids: The table's, or else the rows' numbers.
        confidences: The probability of each answer, from 0 to 1.
        abstains: Whether the answer is not to be relied on, as `adapt` with a risk decided.
        errors: Empty, or why the picture could not be read. The answer is then empty, and abstains.
    """

    question_ids: list[str]
    confidences: list[float]
    abstains: list[bool]
    errors: list[str]


def _files(table: Any) -> Sequence[Any]:
    return table if isinstance(table, tuple | list) and table and is_file(table[0]) else [table]


def read_table_of_questions(table: Any, renames: Sequence[str], *, labelled: bool) -> Questions:
    """Reads one table, or a tuple of a file of questions and a file of their annotations."""
    chosen = Renames(parse_value("columns", renames, tuple[str, ...]))
    chosen.check_ours(NAMES, others=True)
    needs = ("question", "answer") if labelled else ("question",)
    read = read_questions(_files(table), chosen, needs=needs, with_answers=labelled)
    read.require("image_id")
    chosen.check_used()
    return read


def _from_photographs(
    task: Vqa, split: Columns, extractor: Extractor, album: Album, errors: dict[str, str]
) -> Iterator[Part]:
    """Yields a few photographs' questions at a time, and adds to `errors` those it cannot read."""
    rows_about: dict[str, list[int]] = {}
    for row, image_id in enumerate(split["image_id"]):
        if image_id not in errors:
            rows_about.setdefault(image_id, []).append(row)
    ids, size = list(rows_about), _PICTURES
    for start in console.progress("answering", iterable=range(0, len(ids), size)):
        squares = {}
        for image_id in ids[start : start + size]:
            try:
                squares[image_id] = extractor.square(read_photo(album.source(image_id)))
            except (UserError, OSError) as error:
                errors[image_id] = str(error)
        if squares:
            rows = np.concatenate([rows_about[image_id] for image_id in squares])
            regions = InMemory(extractor([*squares.values()]).astype(np.float16))
            places = columns.factorize(split["image_id"][rows])[0]
            examples = task.examples_about(columns.take(split, rows), places, regions)
            yield rows, examples.in_one_shape()


def parts_of(
    answerer: Answerer, read: Questions, reasons: np.ndarray, images: Any, features: Any, model: Any
) -> Iterator[Part]:
    """Yields the questions that can be answered. `reasons` gets the error of each other one."""
    task, store = answerer.task, None
    assert isinstance(task, Vqa)
    if images and features:
        raise UserError("--images and --features are two sources of the pictures. Give one.")
    if images or (read.pictures and not (features or answerer.stored_only)):
        extractor, album = answerer.extractor(model), Album(images, {} if images else read.pictures)
        index, place = album.index, images or read.origin
    else:
        store = answerer.features(features)
        index, place = store.index, store.folder
        console.note(f"The image ids are those of {place}.")
    split = answerer.typed(by_picture(read.columns, index.has))
    ids = split["image_id"]
    errors = {name: f"The image {name!r} is not in {place}." for name in index.missing(ids)}
    if len(errors) == len(set(ids)):
        raise UserError(
            f"{len(errors):,} images are not in {place} ({some([*errors])}), and the questions ask "
            "about no others. Give their photographs with --images, or their store with --features."
        )
    if store:
        rows = np.flatnonzero(~columns.mapped(errors.__contains__, ids, bool))
        yield rows, task.examples_about(columns.take(split, rows), store.find(ids[rows]), store)
    else:
        yield from _from_photographs(task, split, extractor, album, errors)
    reasons[:] = columns.mapped(lambda image_id: errors.get(image_id, ""), ids)
    if len(failed := reasons[reasons != ""]):
        console.warn(f"{len(failed):,} questions have no picture, and so no answer. {failed[0]}")
    limit = task.settings.max_words
    dropped = functools.partial(task.text.dropped, task.vocabulary, max_words=limit)
    if long := columns.mapped(dropped, split["question"], bool).sum():
        console.warn(f"{long:,} questions have over {limit} words, and the model reads no more.")


def predict(
    answerer: Answerer, table: Any, renames: Sequence[str], adjustment: float | None, *sources: Any
) -> Predictions:
    """Answers each row. `sources` are the `images`, `features` and `model` of `Run.predict`."""
    task, names = answerer.task, answerer.spec.benchmark.asks
    if isinstance(task, TextTask):
        texts = read_table(
            _files(table)[0],
            names,
            renames=Renames(parse_value("columns", renames, tuple[str, ...])),
        )
        rows, errors = np.arange(len(texts.records)), np.full(len(texts.records), "", object)
        ids = texts.ids("question_id") if "question_id" in texts.names else [*map(str, rows + 1)]
        split = {name: columns.texts(texts.required(name)) for name in names}
        parts = iter([(rows, task.examples_of(split))])
    else:
        read = read_table_of_questions(table, renames, labelled=False)
        ids, errors = read.columns["question_id"].tolist(), np.full(len(read.rows), "", object)
        parts = parts_of(answerer, read, errors, *sources)
    answers, confidences = errors.copy(), np.zeros(len(ids))
    for rows, examples in parts:
        outputs = answerer.outputs(examples, adjustment)
        answers[rows], chosen = task.decode(examples, outputs)
        confidences[rows] = outputs["confidence"][chosen]
    result = Predictions(answers)
    result.question_ids, result.confidences, result.errors = ids, confidences.tolist(), [*errors]
    result.abstains = ((confidences < answerer.threshold) | (errors != "")).tolist()
    return result


def check_out(out: Path) -> None:
    """Refuses a file of another format, and any that `write` did not write."""
    if out.suffix.lower() not in (".csv", ".jsonl"):
        raise UserError(f"--out is {out}. Give a name that ends in .csv or .jsonl.")
    if out.exists():
        first = files.head(files.Source(out), 4096).decode(errors="replace").partition("\n")[0]
        if (re.findall(r'"(\w+)": ', first) or first.strip().split(",")) != list(_FIELDS):
            raise UserError(f"{out} is not a file of `lbsd predict`. Choose another --out.")


def write(answers: Predictions, out: Path) -> None:
    ids, sure = map(official_id, answers.question_ids), np.round(answers.confidences, 6).tolist()
    rows, text = zip(ids, answers, sure, answers.abstains, answers.errors, strict=True), StringIO()
    if out.suffix.lower() == ".jsonl":
        text.writelines(json.dumps(dict(zip(_FIELDS, row, strict=True))) + "\n" for row in rows)
    else:  # JSON spells numbers and truth values.
        cells = (
            [csv_text(c) if isinstance(c, str) else json.dumps(c) for c in row] for row in rows
        )
        csv.writer(text).writerows([_FIELDS, *cells])
    storage.write_text(out, text.getvalue())
