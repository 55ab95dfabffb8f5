"""The official VQA accuracy (Antol et al., 2015), in its current and legacy versions."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.evaluation.outcomes import Grades, Scorer, percent
from lbsd_jax.evaluation.statistics import Share
from lbsd_jax.tasks.vqa import votes, wording
from lbsd_jax.tasks.vqa.priors import balancing_weights

ANSWER_TYPES = ("yes/no", "number", "other")
METRIC_NAMES = {
    "current": "VQA accuracy (current version)",
    "legacy": "VQA accuracy (legacy version)",
    "normalised": "VQA accuracy (every answer normalised)",
    "folded": "accuracy (case and spacing folded)",
}


def _clean(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


def _normalize(answer: str) -> str:
    return wording.normalize_answer(_clean(answer))


# How a version spells (a human answer when all agree, one when they differ), and likewise the
# prediction. `folded` is for users' own tables.
Spelling = Callable[[str], str]
_SPELLINGS: dict[str, tuple[tuple[Spelling, ...], ...]] = {
    "current": ((_clean, _normalize), (_clean, _normalize)),
    "legacy": ((str, wording.strip_punctuation), (_normalize, _normalize)),
    "normalised": ((_normalize,) * 2,) * 2,
    "folded": ((wording.fold_answer,) * 2,) * 2,
}


class Grader:
    """Scores predictions against one split's human answers, which it prepares only once."""

    def __init__(self, humans: np.ndarray, version: str, *, scales_lists: bool = True) -> None:
        (agreed, differing), self._spell = _SPELLINGS[version]
        self._ids: dict[str, int] = {}
        codes, distinct = columns.factorize(humans)

        def encode(spell: Spelling) -> np.ndarray:
            ids = self._ids
            return np.array(
                [-1 if a is None else ids.setdefault(spell(a), len(ids)) for a in distinct],
                np.int32,
            )[codes]

        plain = encode(agreed)
        self._unanimous = ((plain == plain[:, :1]) | (plain < 0)).all(axis=1)
        self._humans = np.where(self._unanimous[:, None], plain, encode(differing))
        self._counts = (plain >= 0).sum(axis=1)
        self._full_marks = votes.full_marks(humans, differing) if scales_lists else 1

    def _known(self, predictions: np.ndarray, spell: Spelling) -> np.ndarray:
        return columns.mapped(lambda answer: self._ids.get(spell(answer), -2), predictions, int)

    def __call__(self, predictions: np.ndarray) -> Float[np.ndarray, " questions"]:
        """Returns each question's accuracy, from 0 to 1."""
        agreed, differing = (self._known(predictions, spell) for spell in self._spell)
        predicted = np.where(self._unanimous, agreed, differing)
        agreeing = (self._humans == predicted[:, None]).sum(axis=1)
        return np.minimum(1, votes.soft_score(agreeing, self._counts) / self._full_marks)


def official_id(key: str) -> int | str:
    """Returns an id as submissions hold it: as a number, if it is one."""
    return int(key) if re.fullmatch(r"0|[1-9][0-9]{0,17}", key) else key


class VqaScorer(Scorer):
    def __init__(self, version: str, *, official: bool, scales_lists: bool = True) -> None:
        self._version, self.official = version if official else "folded", official
        self.metric, self._scales_lists = METRIC_NAMES[self._version], scales_lists
        # The official code normalises "a" to nothing, and so lets a blank reply match it.
        self.grades_blanks = self._version in ("current", "legacy")

    def grader(self, split: Columns) -> Callable[[np.ndarray], Grades]:
        humans = split["answers"]
        # VQA's own answers are votes even in a sample on which no two people agree.
        all_ten = humans.shape[1] == votes.VQA_PEOPLE and columns.present(humans[:, -1]).all()
        scales_lists = self._scales_lists and not (self.official and all_ten)
        accuracy = Grader(humans, self._version, scales_lists=scales_lists)
        return lambda answers: {"score": accuracy(answers)}

    def shares(self, questions: Columns, grades: Grades) -> dict[str, Share]:
        """Returns a split's figures before they are averaged, so that they can be resampled."""
        codes, types = columns.factorize(questions["answer_type"])
        ordered = [name for name in dict.fromkeys([*ANSWER_TYPES, *types]) if name in types]
        parts = {name: Share(grades["score"], codes == types.index(name)) for name in ordered}
        return {"overall": Share(grades["score"])} | parts | {"overall": Share(grades["score"])}

    def summarize(self, questions: Columns, grades: Grades) -> dict[str, float]:
        shares = self.shares(questions, grades).items()
        return {name: percent(own.values * own.weights, own.total) for name, own in shares}

    def reweighted(self, questions: Columns, grades: Grades) -> float:
        return percent(grades["score"] * balancing_weights(questions))

    def submission(self, questions: Columns, answers: np.ndarray) -> Any:
        pairs = zip(questions["question_id"], answers, strict=True)
        return [{"question_id": official_id(key), "answer": answer} for key, answer in pairs]
