"""The true answers that anyone's model is judged by: in splits, with their benchmark's rules."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Sequence

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.benchmarks import known_rules
from lbsd_jax.benchmarks.base import BENCHMARKS
from lbsd_jax.benchmarks.rules import Rules, RuleScorer
from lbsd_jax.benchmarks.vqa import VqaBenchmark
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.data.predictions import matching as predictions
from lbsd_jax.data.predictions import replies
from lbsd_jax.data.predictions.matching import Predictions
from lbsd_jax.data.predictions.replies import ROW, Replies
from lbsd_jax.data.questions import reader as questions
from lbsd_jax.data.questions.layouts import LEFT_OUT
from lbsd_jax.errors import UserError, some
from lbsd_jax.io.headers import Renames
from lbsd_jax.io.paths import by_name, local
from lbsd_jax.io.tables import File, Table, is_file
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
                readings.append(replies.merged(shards))
        readings += itertools.chain(*by_file)
        return [part for reading in readings for part in self.benchmark.parts_of(reading)]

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
        with_marks: bool = True,
    ) -> Predictions:
        """Returns a split's predictions. Other splits' ids may be among them, unless `strict`."""
        split, known_as = self.splits[name], self.known_as[name]
        spare: bool | set[str] = partial or self.benchmark.ignores_extra  # True excuses any id.
        if not (spare or strict):
            spare = self.ids | self.left_out
        spare = spare or set(self.left_out) or False
        if EXTRA + "direct_answers" in split and given[0].column == "direct_answer":
            raise UserError(
                f"{given[0].origin} has A-OKVQA's direct answers, and no chosen options. Score "
                "them with --columns=answers=direct_answers,prediction=direct_answer."
            )
        hint = "" if strict else " With --only_answered, only answered questions are judged."
        matched = predictions.match(
            given, split, allow, split=known_as, spare=spare, hint=hint, with_marks=with_marks
        )
        return dataclasses.replace(matched, answers=as_answers(matched.answers, split))


def as_answers(replies: np.ndarray, split: Columns) -> np.ndarray:
    """Returns replies without their reasoning, and as an option's text where they name one."""
    # One that never came to an answer stays whole, so that it is not taken for a blank.
    said = columns.mapped(without_reasoning, replies)
    return np.where(said == "", replies, choices.chosen(said, split))


def is_same(path: File, other: File) -> bool:
    if is_file(path) and is_file(other):
        return local(str(path)).resolve() == local(str(other)).resolve()
    return path is other


def _recognised(table: Table) -> tuple[type[VqaBenchmark], dict[str, Table]]:
    """Returns a table's benchmark, and its splits under the names that they have there, if any."""
    for benchmark in BENCHMARKS.classes.values():
        if issubclass(benchmark, VqaBenchmark) and (splits := benchmark.splits_in(table)):
            return benchmark, splits
    return VqaBenchmark, {"": table}


def _with_questions(split: Columns, asked: Sequence[Columns], origin: object) -> Columns:
    """Adds the text and the images from the file of questions that has these ids."""
    if (split["question_type"] == "").all():  # Then that file's types count.
        split = {key: column for key, column in split.items() if key != "question_type"}
    for file in asked:
        row_of = {key: row for row, key in enumerate(file["question_id"].tolist())}
        rows = np.array([row_of.get(key, -1) for key in split["question_id"].tolist()])
        if (rows >= 0).all():
            return columns.take(file, rows) | split
    lacking = split["question_id"][rows < 0].tolist()
    raise UserError(
        f"--questions lacks {len(lacking):,} questions of {origin} (ids {some(lacking)}). "
        "Give the two files of one split."
    )


def _rules(
    benchmark: type[VqaBenchmark],
    read: questions.Questions,
    split: Columns,
    table: Table,
) -> Rules | None:
    if benchmark is not VqaBenchmark or "answer" not in split:
        return None
    rules = known_rules.recognised(split, table.source.name)
    return None if read.official and not rules.title else rules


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
    parts, sources, left_out = [], [], set[str]()
    for given_name, group in by_name(paths, "", "--annotations").items():
        for path in group:
            sources.append(path)
            file = questions.read_loosely(path, renames, numbered=numbered or not is_file(path))
            all_rows = questions.row_numbers(file)
            benchmark, in_file = _recognised(file)
            for known_name, whole in in_file.items():
                table = questions.without_unanswered(whole) if answered else whole
                if LEFT_OUT in table.names:
                    table = table.having(not cell for cell in table.cells(LEFT_OUT))
                rows = np.array(questions.row_numbers(table))
                if len(table.records) < len(whole.records):
                    left_out |= {*questions.question_ids(whole), *map(str, all_rows)}
                name = given_name if len(in_file) == 1 else ""
                parts.append((benchmark, name, known_name, table, rows))
    splits, known_as, kinds, texts = dict[str, Columns](), {}, [], list[Columns]()
    named = known_rules.named(rules) if rules else None  # Once, as a user's file makes new ones.
    for benchmark, given_name, known_name, table, rows in parts:
        stem = re.sub(r"\.\w+$", "", table.source.name)
        name = given_name or ("test" if len(parts) == 1 else known_name or stem)
        if name in splits or (name == "all" and benchmark.pooled and len(parts) > 1):
            raise UserError(
                f"{table.source} cannot be the split {name}, since another is. Give each split "
                "once, and name them as --annotations=NAME=FILE."
            )
        read = questions.annotations_of(table, answered=answered)
        split = read.columns | {ROW: rows}
        if asked and {"question", "image_id"} <= set(split):
            console.note(f"{table.source} has its own questions, so --questions is not read.")
        elif asked:
            tables = (questions.read_loosely(path, renames) for path in asked)
            texts = texts or list(map(questions.loose_columns, tables))  # Read only once.
            split = _with_questions(split, texts, table.source)
        splits[name] = choices.with_options(split, read.origin)
        known_as[name] = given_name or known_name or name
        kinds.append(
            (benchmark, read.official, named or _rules(benchmark, read, splits[name], table))
        )
    if any(kind != kinds[0] for kind in kinds):
        raise UserError(
            f"The splits {some([*splits])} are scored by different rules. Audit each on its own."
        )
    benchmark, official, rules = kinds[0]
    for split in splits.values():
        if rules and "group" not in split and (linked := rules.linked(split)) is not None:
            split["group"] = columns.mapped(str, linked)
    chosen, only = replies.truth_columns(renames), sources[0] if len(sources) == 1 else None
    return Annotations(
        benchmark, splits, official, known_as, chosen, rules, only, frozenset(left_out)
    )
