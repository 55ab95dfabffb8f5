"""A whole table of questions to a trained model."""

from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.data.features.extractors.base import Extractor
from lbsd_jax.data.pictures import Album
from lbsd_jax.data.questions import reader as questions
from lbsd_jax.errors import UserError, some
from lbsd_jax.inference.ask import Answerer
from lbsd_jax.io import photos
from lbsd_jax.io.cells import id_text
from lbsd_jax.io.tables import read_table
from lbsd_jax.scoring import wording
from lbsd_jax.training.tasks.text.task import TextTask
from lbsd_jax.training.tasks.vqa.examples import InMemory, Regions
from lbsd_jax.training.tasks.vqa.task import Vqa


def _extracted(extractor: Extractor, album: Album, ids: list[str]) -> Regions:
    parts, size = [], extractor.batch_size
    for start in console.progress("extracting", iterable=range(0, len(ids), size)):
        read = (photos.read_photo(album.source(key)) for key in ids[start : start + size])
        parts.append(np.asarray(extractor([*map(extractor.square, read)]), np.float16))
    return InMemory(np.concatenate(parts))


def examples_of(
    answerer: Answerer, table: Any, images: str | Path | None, model: str | None, features: Any
) -> Any:
    task = answerer.task
    if isinstance(task, TextTask):
        rows = read_table(table, answerer.spec.benchmark.asks)
        split = {name: columns.texts(rows.required(name)) for name in answerer.spec.benchmark.asks}
        return task.examples_of(split)
    assert isinstance(task, Vqa)
    rows = read_table(table, ["image_id", "question"], aliases=questions.ALIASES)
    ids, asked = columns.texts(map(id_text, rows.required("image_id"))), rows.required("question")
    types = [
        wording.fold_answer(stated) or task.vocabulary.type_of(question)
        for stated, question in zip(rows.texts("question_type"), asked, strict=True)
    ]
    split = {"question": columns.texts(asked), "question_type": columns.texts(types)}
    codes, distinct = columns.factorize(ids)
    source: Any = Album(images) if images else answerer.features(features)
    if missing := (source if images else source.index).missing(distinct):
        place = images or "the feature store"
        raise UserError(f"{len(missing):,} images are not in {place} ({some(missing)}). Add them.")
    if not images:
        return task.examples_about(split, source.require(ids), source)
    regions = _extracted(answerer.extractor(model), source, distinct)
    return task.examples_about(split, codes, regions)
