"""The true answers that anyone's model is judged by: in splits, with their benchmark's rules."""

import dataclasses
import functools
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.benchmarks.base import BENCHMARKS
from lbsd_jax.benchmarks.vqa import VqaBenchmark
from lbsd_jax.columns import Columns
from lbsd_jax.errors import UserError, some
from lbsd_jax.evaluation import predictions, replies
from lbsd_jax.evaluation.predictions import Predictions
from lbsd_jax.evaluation.replies import ROW, Replies
from lbsd_jax.io import files
from lbsd_jax.io.headers import Renames
from lbsd_jax.io.paths import by_name
from lbsd_jax.io.tables import File, Table, is_file
from lbsd_jax.tasks.vqa.files import choices, questions


@dataclasses.dataclass(frozen=True)
class Annotations:
    benchmark: type[VqaBenchmark]
    splits: dict[str, Columns]
    official: bool  # Whether the answers are VQA's own.
    known_as: dict[str, str]  # Each split's name in its benchmark, which files may bear.
    chosen: set[str]  # The columns that --columns took as true answers.

    def replies(self, paths: Sequence[File], renames: Renames) -> list[Replies]:
        """Returns the ways to read one model's files. Those with no id in common are its shards."""
        read = [replies.read(path, renames, self.chosen) for path in paths]
        shards = []
        for alike in zip(*read, strict=False):
            ids = [set(own.rows["id"].tolist()) for own in alike]
            apart = len(set().union(*ids)) == sum(map(len, ids))
            shards += [replies.merged(alike)] * (len(alike) > 1 and apart)
        found = [*shards, *(own for ways in read for own in ways)]
        return [part for own in found for part in self.benchmark.parts_of(own)]

    @functools.cached_property
    def ids(self) -> set[str]:
        return {key for split in self.splits.values() for key in split["question_id"].tolist()}

    def match(
        self,
        given: Sequence[Replies],
        name: str,
        allow: Collection[str],
        *,
        strict: bool = False,
        partial: bool = False,
    ) -> Predictions:
        """With `strict`, only the benchmark can excuse extra ids; a `partial` split excuses any."""
        split = self.splits[name]
        found = predictions.match(
            given,
            split,
            allow,
            split=self.known_as[name],
            spare=partial or self.benchmark.ignores_extra or (not strict and self.ids),
            hint=" With --only_answered, only answered questions are judged." * (not strict),
        )
        return dataclasses.replace(found, answers=choices.chosen(found.answers, split))


def _recognised(table: Table) -> tuple[type[VqaBenchmark], dict[str, Table]]:
    for benchmark in BENCHMARKS.classes.values():
        if issubclass(benchmark, VqaBenchmark) and (found := benchmark.splits_in(table)):
            return benchmark, found
    return VqaBenchmark, {"": table}


def _stem(source: files.Source) -> str:
    return re.sub(r"\.\w+$", "", source.name)


def _with_questions(split: Columns, asked: Sequence[Columns], origin: object) -> Columns:
    """Adds the text and the images from the file of questions that has these ids."""
    for own in asked:
        places = {key: row for row, key in enumerate(own["question_id"].tolist())}
        rows = np.array([places.get(key, -1) for key in split["question_id"].tolist()])
        if (rows >= 0).all():
            typed = {"question_type"} if (split["question_type"] == "").all() else set()
            return columns.take(own, rows) | {k: split[k] for k in split if k not in typed}
    lacking = split["question_id"][rows < 0].tolist()
    raise UserError(
        f"--questions lacks {len(lacking):,} questions of {origin} (ids {some(lacking)}). "
        "Give the two files of one split."
    )


def _tables(
    paths: Sequence[File], renames: Renames, numbered: bool
) -> Iterator[tuple[type[VqaBenchmark], str, str, Table, np.ndarray]]:
    """Yields each split's benchmark, given name, known name, table, and rows in its file."""
    for name, own in by_name(paths, "", "--annotations").items():
        for path in own:
            whole = questions.read_loosely(path, renames, numbered=numbered or not is_file(path))
            benchmark, parts = _recognised(whole)
            rows = {place: row for row, (place, _) in enumerate(whole.records)}
            for known, table in parts.items():
                places = np.array([rows[place] for place, _ in table.records])
                yield benchmark, name * (len(parts) == 1), known, table, places


def read_annotations(
    paths: Sequence[File],
    asked: Sequence[File],
    renames: Renames,
    *,
    numbered: bool = False,
    answered: bool = True,
) -> Annotations:
    """Reads `[SPLIT=]FILE`s. A lone split is `test`; others are named after their files."""
    found = list(_tables(paths, renames, numbered))
    texts = functools.cache(
        lambda: [questions.loose_columns(questions.read_loosely(own, renames)) for own in asked]
    )
    splits, known_as, rules = dict[str, Columns](), {}, set()
    for benchmark, given, known, table, rows in found:
        name = given or ("test" if len(found) == 1 else known or _stem(table.source))
        if name in splits or (name == "all" and benchmark.pooled and len(found) > 1):
            raise UserError(
                f"{table.source} cannot be the split {name}, since another is. Give each split "
                "once, and name them as --annotations=NAME=FILE."
            )
        read = questions.annotations_of(table, answered=answered)
        split = read.columns | {ROW: rows}
        if asked and {"question", "image_id"} <= set(split):
            console.note(f"{table.source} has its own questions, so --questions is not read.")
        elif asked:
            split = _with_questions(split, texts(), table.source)
        splits[name], known_as[name] = (
            choices.with_options(split, read.origin),
            given or known or name,
        )
        rules.add((benchmark, read.official))
    if len(rules) > 1:
        raise UserError(
            f"The splits {some([*splits])} are scored by different rules. Audit each on its own."
        )
    ((benchmark, official),) = rules
    return Annotations(benchmark, splits, official, known_as, replies.truth_columns(renames))
