"""A whole table of questions to a trained model."""

from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.api.ask import Answerer
from lbsd_jax.errors import UserError, some
from lbsd_jax.features.extractors.base import Extractor
from lbsd_jax.io import photos
from lbsd_jax.io.cells import id_text
from lbsd_jax.io.tables import read_table
from lbsd_jax.report.examples import Album
from lbsd_jax.tasks.text.task import TextTask
from lbsd_jax.tasks.vqa import wording
from lbsd_jax.tasks.vqa.examples import InMemory, Regions
from lbsd_jax.tasks.vqa.files import questions
from lbsd_jax.tasks.vqa.task import Vqa


def _extracted(extractor: Extractor, album: Album, ids: list[str]) -> Regions:
    parts, size = [], extractor.batch_size
    for start in console.progress("extracting", iterable=range(0, len(ids), size)):
        read = (photos.read_photo(album.source(key)) for key in ids[start : start + size])
        parts.append(np.asarray(extractor([*map(extractor.square, read)]), np.float16))
    return InMemory(np.concatenate(parts))


def predict_table(
    answerer: Answerer, table: Any, images: str | Path | None, model: str | None, features: Any
) -> list[str]:
    task = answerer.task
    if isinstance(task, TextTask):
        read = read_table(table, task.asks)
        return answerer.best(
            task.examples_of({k: columns.texts(read.required(k)) for k in task.asks})
        )
    assert isinstance(task, Vqa)
    read = read_table(table, ["image_id", "question"], aliases=questions.ALIASES)
    ids, asked = columns.texts(map(id_text, read.required("image_id"))), read.required("question")
    stated = map(wording.fold_answer, read.texts("question_type"))
    types = (own or task.vocabulary.type_of(text) for own, text in zip(stated, asked, strict=True))
    split = {"question": columns.texts(asked), "question_type": columns.texts(types)}
    rows, distinct = columns.factorize(ids)
    place = Album(images) if images else answerer.features(features)
    if missing := (place if isinstance(place, Album) else place.index).missing(distinct):
        raise UserError(
            f"{len(missing):,} images are not in {images or 'the feature store'} "
            f"({some(missing)}). Give a folder that has every photograph as `images`."
        )
    if isinstance(place, Album):
        regions = _extracted(answerer.extractor(model), place, distinct)
        return answerer.best(task.examples_about(split, rows, regions))
    return answerer.best(task.examples_about(split, place.require(ids), place))
