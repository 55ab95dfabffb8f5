"""GQA-OOD (Kervadec et al., 2021): GQA's questions, parted by how usual their answers are."""

import re
from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from lbsd_jax import columns
from lbsd_jax.benchmarks.base import BENCHMARKS, Request, Sources
from lbsd_jax.benchmarks.vqa import VqaBenchmark
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.data.questions import reader as questions
from lbsd_jax.io.headers import field
from lbsd_jax.io.tables import Table
from lbsd_jax.scoring.outcomes import Grades, Share
from lbsd_jax.scoring.vqa import VqaScorer

_FIELDS = {
    "question_type": "types.detailed",
    "structure": "types.structural",
    "subject": "types.semantic",
    "global_group": "groups.global",
    "local_group": "groups.local",
}
_CORRUPTED = re.compile(r"R?C[a-z]?$")  # Ends the types whose answer is no, and so gives it away.
_BULKY = ("annotations", "entailed", "equivalent", "full_answer", "semantic", "semantic_str")


class GqaScorer(VqaScorer):
    def __init__(self) -> None:
        super().__init__("folded", official=False)
        self.metric = "GQA accuracy (exact, after lower-casing and dropping full stops)"

    def converted(self, answer: str) -> str:
        return answer.rstrip(".").lower()

    def grader(self, split: Columns) -> Callable[[np.ndarray], Grades]:
        truth = columns.mapped(lambda answer: answer and self.converted(answer), split["answers"])

        def grade(answers: np.ndarray) -> Grades:
            said = columns.mapped(self.converted, answers)
            return {"score": 1.0 * (said[:, None] == truth).any(axis=1)}

        return grade

    def shares(self, questions: Columns, grades: Grades) -> dict[str, Share]:
        is_open = questions[EXTRA + "structure"] == "query"
        kinds = {"binary": ~is_open, "open": is_open}
        by_kind = {name: Share(grades["score"], rows) for name, rows in kinds.items() if rows.any()}
        return super().shares(questions, grades) | by_kind


@BENCHMARKS.register("gqa_ood")
class GqaOod(VqaBenchmark):
    title, roles, private = "GQA", ("head", "tail"), False
    options: ClassVar = VqaBenchmark.options | {"train", "val", "test"}
    how = "--train=FILE --test=head=FILE --test=tail=FILE --features=PATH"
    files_per_split = 1
    pooled = ignores_extra = True

    @classmethod
    def splits_in(cls, table: Table) -> dict[str, Table] | None:
        if "is_balanced" not in table.names or not field(table.records[0][1], "types.structural"):
            return None
        table = table.taking({name: _FIELDS[name] for name in _FIELDS if name not in table.chosen})
        table = table.having(table.cells("is_balanced"), without=_BULKY)
        if "question_type" not in table.chosen:
            for _, record in table.records:
                record["question_type"] = _CORRUPTED.sub("", record["question_type"] or "")
        return {cls.split_named_by(table, cls.roles): table} if table.records else None

    @classmethod
    def scorer(cls, version: str, *, official: bool) -> VqaScorer:
        return super().scorer(version, official=True) if official else GqaScorer()

    @classmethod
    def across(cls, figures: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
        head, tail = (figures.get(name, {}).get("overall") for name in cls.roles)
        return {"delta": 100 * (head - tail) / tail} if head is not None and tail else {}

    def read_questions(self, request: Request, sources: Sources) -> tuple[dict[str, Columns], bool]:
        read, with_ids = {}, []
        for name, files in sources.items():
            table = questions.read_question_table(files[0], request.renames)
            (table,) = (self.splits_in(table) or {"": table}).values()
            read[name] = questions.questions_of(table)
            if "question_id" in table.names:
                with_ids.append(name)
        request.renames.check_used()
        questions.check_answered(read["train"])
        if "train" in with_ids:
            questions.check_ids_apart({name: read[name] for name in with_ids})
        return {name: split.columns for name, split in read.items()}, False
