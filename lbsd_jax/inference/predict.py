"""A whole table of questions to a trained model."""

import csv
import dataclasses
import functools
import io
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.data.batches import Examples
from lbsd_jax.data.features.extractors.base import Extractor
from lbsd_jax.data.pictures import Album, by_picture
from lbsd_jax.data.questions.reader import NAMES, Questions, read_questions
from lbsd_jax.errors import UserError, some
from lbsd_jax.inference.answerer import Answerer
from lbsd_jax.io import storage
from lbsd_jax.io.headers import Renames
from lbsd_jax.io.photos import read_photo
from lbsd_jax.io.tables import is_file, read_table
from lbsd_jax.report.formats import csv_text
from lbsd_jax.scoring.vqa import official_id
from lbsd_jax.training.tasks.text.task import TextTask
from lbsd_jax.training.tasks.vqa.examples import InMemory
from lbsd_jax.training.tasks.vqa.task import Vqa

FIELDS = ("question_id", "prediction", "confidence", "abstains", "error")
_HELD_IMAGES = 128  # The most photographs whose features are in memory at once.
Part = tuple[Int[np.ndarray, " questions"], Examples]  # Some rows of a table, ready to be answered.


class Predictions(list[str]):
    """A list of a table's answers, in its order. Each attribute is a list in the same order.

    Attributes:
        question_ids: The table's, or else the rows' numbers.
        confidences: The probability of each answer, from 0 to 1.
        abstains: Whether the answer is not to be relied on, as `adapt` with a risk decided.
        errors: Empty, or why the picture could not be read. The answer is then empty, and abstains.
    """

    def __init__(self, table: Columns, threshold: float) -> None:
        super().__init__(table["prediction"].tolist())
        self.question_ids: list[str] = table["question_id"].tolist()
        self.confidences: list[float] = table["confidence"].tolist()
        self.errors: list[str] = table["error"].tolist()
        is_unsure = table["confidence"] < threshold
        self.abstains: list[bool] = (is_unsure | (table["error"] != "")).tolist()

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yields a dictionary for each question, as `lbsd predict` writes it."""
        ids, confidences = map(official_id, self.question_ids), np.round(self.confidences, 6)
        for cells in zip(ids, self, confidences.tolist(), self.abstains, self.errors, strict=True):
            yield dict(zip(FIELDS, cells, strict=True))


@dataclasses.dataclass(frozen=True)
class Sources:
    """Where a table's pictures come from. The fields are arguments of `Run.predict`."""

    images: str | Path | None
    features: str | Path | None
    model: str | None


def _files(table: Any) -> Sequence[Any]:
    return table if isinstance(table, tuple | list) and table and is_file(table[0]) else [table]


def read_table_of_questions(table: Any, renames: Sequence[str], *, labelled: bool) -> Questions:
    """Reads one table, or a tuple of a file of questions and a file of their annotations."""
    chosen = Renames(renames)
    chosen.check_ours(NAMES, others=True)
    needs = ("question", "answer") if labelled else ("question",)
    read = read_questions(_files(table), chosen, needs=needs, with_answers=labelled)
    read.require("image_id")
    chosen.check_used()
    return read


def _extracted(
    extractor: Extractor, album: Album, ids: list[str], errors: dict[str, str]
) -> dict[str, np.ndarray]:
    """Returns the features of those photographs that can be read."""
    regions: dict[str, np.ndarray] = {}
    for start in range(0, len(ids), extractor.batch_size):
        squares = {}
        for image_id in ids[start : start + extractor.batch_size]:
            try:
                squares[image_id] = extractor.square(read_photo(album.source(image_id)))
            except (UserError, OSError) as error:
                errors[image_id] = str(error)
        regions |= zip(squares, extractor([*squares.values()]).astype(np.float16), strict=True)
    return regions


def _from_photographs(
    task: Vqa, split: Columns, extractor: Extractor, album: Album, errors: dict[str, str]
) -> Iterator[Part]:
    rows_about: dict[str, list[int]] = {}
    for row, image_id in enumerate(split["image_id"]):
        if image_id not in errors:
            rows_about.setdefault(image_id, []).append(row)
    ids = list(rows_about)
    for start in console.progress("answering", iterable=range(0, len(ids), _HELD_IMAGES)):
        if regions := _extracted(extractor, album, ids[start : start + _HELD_IMAGES], errors):
            rows = np.concatenate([rows_about[image_id] for image_id in regions])
            part, in_memory = columns.take(split, rows), InMemory(np.stack([*regions.values()]))
            places = columns.factorize(part["image_id"])[0]
            yield rows, task.examples_about(part, places, in_memory).in_one_shape()


def parts_of(
    answerer: Answerer, read: Questions, sources: Sources, reasons: np.ndarray
) -> Iterator[Part]:
    """Yields the questions that can be answered. `reasons` gets the error of each other one."""
    task, images = answerer.task, sources.images
    assert isinstance(task, Vqa)
    if images and sources.features:
        raise UserError("--images and --features are two sources of the pictures. Give one.")
    features = None
    if images or (read.pictures and not (sources.features or answerer.stored_only)):
        album = Album(images, {} if images else read.pictures)
        extractor, index, place = answerer.extractor(sources.model), album.index, images
    else:
        features = answerer.features(sources.features)
        index, place = features.index, features.folder
        console.note(f"The image ids are those of {place}.")
    split = answerer.typed(by_picture(read.columns, lambda name: index.find(name) >= 0))
    ids, place = split["image_id"], place or read.origin
    missing = index.missing(ids)
    if len(missing) == len(set(ids)):
        raise UserError(
            f"{len(missing):,} images are not in {place} ({some(missing)}), and the questions ask "
            "about no others. Give their photographs with --images, or their store with --features."
        )
    errors = {image_id: f"The image {image_id!r} is not in {place}." for image_id in missing}
    if features is None:
        yield from _from_photographs(task, split, extractor, album, errors)
    else:
        rows = np.flatnonzero(~columns.mapped(errors.__contains__, ids, bool))
        yield (
            rows,
            task.examples_about(columns.take(split, rows), features.find(ids[rows]), features),
        )
    reasons[:] = columns.mapped(lambda image_id: errors.get(image_id, ""), ids)
    if errors:
        first = next(iter(errors.values()))
        console.warn(f"{np.sum(reasons != ''):,} questions have no picture, so no answer. {first}")
    limit = task.settings.max_words
    dropped = functools.partial(task.text.dropped, task.vocabulary, max_words=limit)
    if long := columns.mapped(dropped, split["question"], bool).sum():
        console.warn(f"{long:,} questions have over {limit} words, and the model reads no more.")


def _texts(answerer: Answerer, table: Any, renames: Sequence[str]) -> tuple[np.ndarray, Part]:
    """Returns the ids and the examples of a table of passages and questions, or of pairs."""
    assert isinstance(answerer.task, TextTask)
    names = answerer.spec.benchmark.asks
    read = read_table(_files(table)[0], names, renames=Renames(renames))
    rows = np.arange(len(read.records))
    ids = read.ids("question_id") if "question_id" in read.names else map(str, rows + 1)
    split = {name: columns.texts(read.required(name)) for name in names}
    return columns.texts(ids), (rows, answerer.task.examples_of(split))


def predict(
    answerer: Answerer,
    table: Any,
    sources: Sources,
    renames: Sequence[str],
    logit_adjustment: float | None,
) -> Predictions:
    """Answers each row. The arguments are those of `Run.predict`."""
    if isinstance(answerer.task, TextTask):
        ids, whole = _texts(answerer, table, renames)
        errors, parts = np.full(len(ids), "", object), iter([whole])
    else:
        read = read_table_of_questions(table, renames, labelled=False)
        ids = read.columns["question_id"]
        errors = np.full(len(ids), "", object)
        parts = parts_of(answerer, read, sources, errors)
    answers, confidences = errors.copy(), np.zeros(len(ids))
    for rows, examples in parts:
        outputs = answerer.outputs(examples, logit_adjustment)
        answers[rows], chosen = answerer.task.decode(examples, outputs)
        confidences[rows] = outputs["confidence"][chosen]
    answered = {"question_id": ids, "prediction": answers, "confidence": confidences}
    return Predictions(answered | {"error": errors}, answerer.threshold)


def check_out(out: Path) -> None:
    """Refuses a file of another format, and any that `write` did not write."""
    if out.suffix.lower() not in (".csv", ".jsonl"):
        raise UserError(f"--out is {out}. Give a name that ends in .csv or .jsonl.")
    if out.exists():
        with out.open(encoding="utf-8", errors="replace") as file:
            first = file.readline(10_000).strip()
        keys = (f'"{name}": ' in first for name in FIELDS)
        if first != ",".join(FIELDS) and not (all(keys) and first.count('": ') == len(FIELDS)):
            raise UserError(f"{out} is not a file of `lbsd predict`. Choose another --out.")


def write(predictions: Predictions, out: Path) -> None:
    with storage.replacing(out) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        if out.suffix.lower() == ".jsonl":
            text.writelines(json.dumps(row) + "\n" for row in predictions.rows())
        else:
            rows = ({**row, "abstains": str(row["abstains"]).lower()} for row in predictions.rows())
            cells = ([csv_text(str(cell)) for cell in row.values()] for row in rows)
            csv.writer(text).writerows(itertools.chain([FIELDS], cells))
        text.detach()
