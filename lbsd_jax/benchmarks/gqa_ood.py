"""GQA-OOD (Kervadec et al., 2021): GQA's questions, parted by how usual their answers are."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from lbsd_jax.benchmarks.base import BENCHMARKS, Request, Sources
from lbsd_jax.benchmarks.vqa import VqaBenchmark
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.data.questions.reader import read_splits
from lbsd_jax.scoring.outcomes import Grades, Share
from lbsd_jax.scoring.vqa import VqaScorer, spelled


class GqaScorer(VqaScorer):
    def __init__(self) -> None:
        super().__init__("folded", official=False)
        self.metric = "GQA accuracy (exact, after lower-casing and dropping full stops)"

    def grader(self, split: Columns) -> Callable[[np.ndarray], Grades]:
        def spell(answer: str) -> str:
            return answer.rstrip(".").lower()

        truth = spelled(split["answers"], spell)
        return lambda answers: {"score": 1.0 * (spelled(answers, spell)[:, None] == truth).any(1)}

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
    published_splits = roles
    own_scorer = GqaScorer
    pooled = ignores_extra = True

    @classmethod
    def across(cls, figures: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
        head, tail = (figures.get(name, {}).get("overall") for name in cls.roles)
        return {"delta": 100 * (head - tail) / tail} if head is not None and tail else {}

    def read_questions(self, request: Request, sources: Sources) -> tuple[dict[str, Columns], bool]:
        splits = read_splits(sources, request.renames)
        return {name: split.scored().columns for name, split in splits.items()}, False
