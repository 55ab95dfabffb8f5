"""The two benchmarks beside VQA that are scored exactly as their own code does.

POPE (Li et al., 2023) asks whether an object is in the image. GQA-OOD (Kervadec et al., 2021) has
GQA's questions, parted by how usual their answers are.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from lbsd_jax import columns
from lbsd_jax.benchmarks.base import BENCHMARKS, Request, Sources
from lbsd_jax.benchmarks.vqa import VqaBenchmark
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.data.predictions.replies import ROW, Replies
from lbsd_jax.data.questions.reader import Questions, read_splits
from lbsd_jax.errors import UserError
from lbsd_jax.scoring.final_answer import final_answer
from lbsd_jax.scoring.outcomes import Grades, Share
from lbsd_jax.scoring.vqa import VqaScorer, spelled

# Ids begin again in each file, so LLaVA adds 0, 1 and 2 times this to them.
_SPLITS, _OFFSET = ("adversarial", "random", "popular"), 10_000_000


class PopeScorer(VqaScorer):
    def __init__(self) -> None:
        super().__init__("folded", official=False)
        self.metric = 'POPE (a first sentence without "No", "no" or "not" means yes)'

    def converted(self, answer: str) -> str:
        answer = final_answer(answer)
        if not any(map(str.isalnum, answer)):
            return ""  # The official rule would take silence for a yes.
        words = answer.partition(".")[0].replace(",", "").split(" ")
        return "no" if {"No", "no", "not"}.intersection(words) else "yes"

    def grader(self, split: Columns) -> Callable[[np.ndarray], Grades]:
        def grade(answers: np.ndarray) -> Grades:
            labels = columns.mapped(self.converted, answers)
            return {"score": 1.0 * (labels == split["answer"]), "yes": 1.0 * (labels == "yes")}

        return grade

    def shares(self, questions: Columns, grades: Grades) -> dict[str, Share]:
        right, is_yes = grades["score"], questions["answer"] == "yes"
        # Chance and the looser rules have only scores: there, a wrong answer is the other one.
        inferred = np.where(is_yes, right, 1 - right) * grades.get("answered", 1)
        answered_yes = grades.get("yes", inferred)
        either = answered_yes + is_yes
        return {
            "overall": Share(right),
            "precision": Share(1.0 * is_yes, answered_yes),
            "recall": Share(right, is_yes),
            "f1": Share(2 * right * is_yes / np.maximum(either, 1), either),
            "yes_share": Share(answered_yes),
        }


@BENCHMARKS.register("pope")
class Pope(VqaBenchmark):
    title, stand_in, published_splits = "POPE", None, _SPLITS
    own_scorer = PopeScorer
    pooled = ignores_extra = True

    def find(self, request: Request) -> Sources:
        raise UserError("POPE has no training split. Judge predictions on it with `lbsd audit`.")

    @classmethod
    def splits_in(cls, read: Questions) -> dict[str, Questions]:
        # VLMEvalKit lists every split that a question is in, and counts it in each.
        listed = [text.replace(" ", "").lower().split(",") for text in read.table.texts("category")]
        names = dict.fromkeys(name for row in listed for name in row)
        if names.keys() <= set(_SPLITS):
            return {name: read.take([name in row for row in listed]) for name in names}
        return super().splits_in(read)

    @classmethod
    def parts_of(cls, replies: Replies) -> list[Replies]:
        if replies.key == ROW or not all(map(str.isdecimal, replies.rows["id"])):
            return [replies]
        blocks, ids = np.divmod(columns.mapped(int, replies.rows["id"], np.int64), _OFFSET)
        if blocks.any():
            parts = [(name, blocks == n) for n, name in enumerate(_SPLITS) if n in blocks]
        else:
            again = np.flatnonzero(ids[1:] == ids[0]) + 1  # Where lmms-eval begins the next split.
            parts = [(replies.split, rows) for rows in np.split(np.arange(len(ids)), again)]
        whole = replies.rows | {"id": columns.mapped(str, ids)}
        return [replace(replies, rows=columns.take(whole, at), split=name) for name, at in parts]

    @classmethod
    def across(cls, figures: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
        if not all("f1" in figures.get(name, {}) for name in _SPLITS):
            return {}
        return {"mean_f1": float(np.mean([figures[name]["f1"] for name in _SPLITS]))}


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
