"""`inspect` and `lbsd inspect`: a data set's shortcuts and leaks, without its pictures."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax.benchmarks.annotations import benchmark_of
from lbsd_jax.columns import Columns
from lbsd_jax.config import parse_value
from lbsd_jax.data.questions import reader
from lbsd_jax.errors import UserError
from lbsd_jax.inspection import page, shortcuts
from lbsd_jax.io import files
from lbsd_jax.io.headers import Renames
from lbsd_jax.io.paths import local
from lbsd_jax.io.tables import is_file
from lbsd_jax.report import folder, formats, output
from lbsd_jax.scoring.vqa import official_id

_FEWEST_QUESTIONS = 10  # Fewer could not be cross-validated.


@dataclasses.dataclass(frozen=True, repr=False)
class Inspection:
    """The contents of inspect.json, each subset's question ids, and the page, if written."""

    results: dict[str, Any]
    subsets: dict[str, list[int | str]]
    page: Path | None

    def __repr__(self) -> str:
        findings = formats.as_bullets(page.findings(self.results))
        return f"{findings}\n\nPage: {self.page}" if self.page else findings


def _read(name: str, source: Any, renames: Renames) -> reader.Questions:
    is_several = isinstance(source, list | tuple) and source and all(map(is_file, source))
    tables, prefix = source if is_several else [source], "train-" if name == "train" else ""
    read = reader.read_questions(tables, renames, needs=("question", "answer"), id_prefix=prefix)
    if len(read.scored().rows) < _FEWEST_QUESTIONS:
        raise UserError(f"--{name} has under {_FEWEST_QUESTIONS} questions. Give more.")
    return read.scored()


def _with_pictures(name: str, questions: reader.Questions) -> Columns:
    """Returns a split's columns. Questions with a blank image id are not about one picture."""
    split = {**questions.with_options()}
    ids = split.pop("image_id", "")
    if np.any(ids != ""):
        split["image_id"] = np.where(ids == "", f"?{name}-" + split["question_id"], ids)
    return split


def inspect(
    *,
    test: Any,
    train: Any = None,
    out: str | Path | None = None,
    prune: bool = False,
    columns: str | Sequence[str] = (),
    encoding: str | None = None,
) -> Inspection:
    """Tells whether a test leaks, and which of its questions need no picture.

    Args:
        test: A file or DataFrame of questions with their answers, or a list of two files: the
            questions and their annotations.
        train: The training questions, likewise. Without them, test is cross-validated by image.
        out: The folder for the page, inspect.json, questions.csv and the subsets.
        prune: Whether to also drop questions until a blind model is near chance.
        columns: Your column names, as in "question=Frage,answer=label.text".
        encoding: That of text files which are not UTF-8, such as cp1251.
    """
    renames = Renames(parse_value("columns", columns, tuple[str, ...]))
    renames.check_ours(reader.NAMES, others=True)
    if out:
        folder.check_free(local(out), page.FIXED_NAMES, "inspect")
    with files.encoding(encoding):
        read = {} if train is None else {"train": _read("train", train, renames)}
        read["test"] = _read("test", test, renames)
    renames.check_used()
    splits = {name: _with_pictures(name, questions) for name, questions in read.items()}
    stated = reader.fill_question_types(splits) == "as given"
    scorer = benchmark_of(read["test"]).scorer("current", official=read["test"].official)
    measured = shortcuts.measure(
        splits["test"], splits.get("train"), scorer, types_are_stated=stated, prune=prune
    )
    ids = splits["test"]["question_id"]
    subsets = {name: [*map(official_id, ids[rows])] for name, rows in measured.subsets.items()}
    if out:
        written = page.files_of(measured, splits["test"], subsets)
        for name in read.keys() & measured.learned_types:
            types = measured.learned_types[name]
            lines = read[name].as_json_lines(local(out) / "typed", question_type=types)
            written[f"typed/{name}.jsonl"] = output.encoded("".join(lines))
        folder.write(local(out), written, "inspect")
    return Inspection(measured.results, subsets, local(out) / "index.html" if out else None)
