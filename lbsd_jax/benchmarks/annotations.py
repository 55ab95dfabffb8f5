"""The true answers that anyone's model is judged by: in splits, with their benchmark's rules."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Sequence

import numpy as np

from lbsd_jax import columns
from lbsd_jax.benchmarks.base import BENCHMARKS
from lbsd_jax.benchmarks.rules import Rules, RuleScorer, named, recognised
from lbsd_jax.benchmarks.vqa import VqaBenchmark
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.data.pictures import Album, by_picture, inside
from lbsd_jax.data.predictions import matching, replies
from lbsd_jax.data.predictions.replies import ROW, Replies
from lbsd_jax.data.questions.reader import Questions, read_questions
from lbsd_jax.errors import UserError, some
from lbsd_jax.io.cells import Renames
from lbsd_jax.io.paths import by_name, local
from lbsd_jax.io.tables import File, is_file
from lbsd_jax.scoring import choices
from lbsd_jax.scoring.final_answer import without_reasoning
from lbsd_jax.scoring.vqa import VqaScorer


@dataclasses.dataclass(frozen=True)
class Annotations:
    benchmark: type[VqaBenchmark]
    splits: dict[str, Columns]
    official: bool  # Whether the answers are VQA's own.
    known_as: dict[str, str]  # Each split's name in its benchmark, which files may bear.
    chosen: set[str]  # The columns that --columns took as true answers.
    rules: Rules | None = None  # None where the benchmark has a scorer of its own.
    file: File = None  # The one file that they all came from, if there is one.
    left_out: frozenset[str] = frozenset()  # The ids and rows of questions that are not scored.

    @property
    def title(self) -> str:
        return self.rules.title if self.rules else self.benchmark.title

    def scorer(self, metric: str | None) -> VqaScorer:
        if self.rules and not metric:
            return RuleScorer(self.rules)
        return self.benchmark.scorer(metric or "current", official=self.official or bool(metric))

    def replies(self, paths: Sequence[File], renames: Renames) -> list[Replies]:
        """Returns the ways to read one model's files. Those with no id in common are its shards."""
        by_file = [
            replies.read(path, renames, self.chosen, has_truth=is_same(path, self.file))
            for path in paths
        ]
        readings = []
        for shards in zip(*by_file, strict=False):
            ids = [set(shard.rows["id"].tolist()) for shard in shards]
            if len(shards) > 1 and len(set().union(*ids)) == sum(map(len, ids)):
                rows = columns.stacked([shard.rows for shard in shards])
                origin = ", ".join(shard.origin for shard in shards)
                readings.append(dataclasses.replace(shards[0], origin=origin, rows=rows))
        readings += itertools.chain(*by_file)
        return [part for reading in readings for part in self.benchmark.parts_of(reading)]

    def with_album(self, images: str | None, *, is_needed: bool) -> tuple["Annotations", Album]:
        """Finds the photographs in `images` or, if they are needed, else in the tables."""
        album = Album(images, inside(*self.splits.values()) if is_needed and not images else {})
        splits = {name: by_picture(split, album.has) for name, split in self.splits.items()}
        return dataclasses.replace(self, splits=splits), album

    @functools.cached_property
    def ids(self) -> set[str]:
        return {key for split in self.splits.values() for key in split["question_id"].tolist()}

    def match(
        self,
        readings: Sequence[Replies],
        name: str,
        allow: Collection[str],
        *,
        strict: bool = False,
        partial: bool = False,
        with_marks: bool = True,
    ) -> matching.Predictions:
        """Returns a split's predictions. Other splits' ids may be among them, unless `strict`."""
        split, known_as = self.splits[name], self.known_as[name]
        others = self.left_out if strict else self.left_out | self.ids
        spare = partial or self.benchmark.ignores_extra or others or False  # True excuses any id.
        if EXTRA + "direct_answers" in split and readings[0].column == "direct_answer":
            raise UserError(
                f"{readings[0].origin} has A-OKVQA's direct answers, and no chosen options. Score "
                "them with --columns=answers=direct_answers,prediction=direct_answer."
            )
        hint = "" if strict else " With --only_answered, only answered questions are judged."
        matched = matching.match(
            readings, split, allow, split=known_as, spare=spare, hint=hint, with_marks=with_marks
        )
        return dataclasses.replace(matched, answers=as_answers(matched.answers, split))


def as_answers(replies: np.ndarray, split: Columns) -> np.ndarray:
    """Returns replies without their reasoning, and as an option's text where they name one."""
    # One that never came to an answer stays whole, so that it is not taken for a blank.
    answers = columns.mapped(without_reasoning, replies)
    return np.where(answers == "", replies, choices.chosen(answers, split))


def is_same(path: File, other: File) -> bool:
    if is_file(path) and is_file(other):
        return local(str(path)).resolve() == local(str(other)).resolve()
    return path is other


def benchmark_of(read: Questions) -> type[VqaBenchmark]:
    """Returns the benchmark with a scorer of its own whose layout a table is in, if any."""
    known = (kind for kind in BENCHMARKS.classes.values() if issubclass(kind, VqaBenchmark))
    return next((kind for kind in known if read.is_in(kind.title)), VqaBenchmark)


def read_annotations(
    paths: Sequence[File],
    asked: Sequence[File],
    renames: Renames,
    *,
    numbered: bool = False,
    answered: bool = True,
    rules: str | Rules | None = None,
) -> Annotations:
    """Reads `[SPLIT=]FILE`s. A lone split is `test`; others are named after their files."""
    parts, sources = list[tuple[str, str, Questions]](), []
    needs = ["answer"] if answered else []
    for stated, group in by_name(paths, "", "--annotations").items():
        for path in group:
            sources.append(path)
            read = read_questions([path], renames, needs=needs, worded_in=asked).scored()
            if is_file(path) and not numbered and "question" not in read.columns:
                read.require("question_id")  # Nothing could show that the rows' order is right.
            in_file = benchmark_of(read).splits_in(read).items()
            parts += [(stated if len(in_file) == 1 else "", *part) for part in in_file]
    splits, known_as, kinds = dict[str, Columns](), {}, []
    asked_for = named(rules) if rules else None  # Once, as a user's file makes new ones.
    for stated, published, read in parts:
        benchmark, stem = benchmark_of(read), re.sub(r"\.\w+$", "", read.table.source.name)
        name = stated or ("test" if len(parts) == 1 else published or stem)
        if name in splits or (name == "all" and benchmark.pooled and len(parts) > 1):
            raise UserError(
                f"{read.table.source} cannot be the split {name}, since another is. Give each "
                "split once, and name them as --annotations=NAME=FILE."
            )
        splits[name] = read.with_options() | {ROW: read.rows}
        known_as[name] = stated or published or name
        shown = None
        if not asked_for and benchmark is VqaBenchmark and "answer" in splits[name]:
            shown = recognised(splits[name], read.table.source.name, official=read.official)
        kinds.append((benchmark, read.official, asked_for or shown))
    if any(kind != kinds[0] for kind in kinds):
        raise UserError(
            f"The splits {some([*splits])} are scored by different rules. Audit each on its own."
        )
    benchmark, official, rules = kinds[0]
    if rules:
        splits = {name: split | rules.groupings(split) for name, split in splits.items()}
    chosen, only = replies.truth_columns(renames), sources[0] if len(sources) == 1 else None
    left_out = frozenset().union(*(read.left_out for *_, read in parts))
    return Annotations(benchmark, splits, official, known_as, chosen, rules, only, left_out)
