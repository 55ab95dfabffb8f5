"""VQA's accuracy (Antol et al., 2015) in each version, for people's votes or accepted answers."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.scoring import wording
from lbsd_jax.scoring.outcomes import Grades, Scorer, Share, percent
from lbsd_jax.scoring.priors import balancing_weights

VQA_PEOPLE = 10
_SAMPLE = 2000  # Lists that are enough to tell a table's kind.
_LEAST_AGREEMENT = 0.1  # People agree on most questions. A repeat in fewer lists is a slip.
_NEARLY_ALL = 0.9

Spelling = Callable[[str], str]
ANSWER_TYPES = ("yes/no", "number", "other")
METRIC_NAMES = {
    "current": "VQA accuracy (current version)",
    "legacy": "VQA accuracy (legacy version)",
    "normalised": "VQA accuracy (every answer normalised)",
    "folded": "accuracy (case and spacing folded)",
}
_ABSENT, _UNKNOWN = -1, -2  # The ids of a missing human answer, and of a prediction that none gave.


def soft_score(agreeing: np.ndarray, humans: np.ndarray) -> np.ndarray:
    """Returns VQA's accuracy, a mean over leaving out each human. One human means exact match."""
    k, n = agreeing, humans
    leave_one_out = (k * np.minimum(1, (k - 1) / 3) + (n - k) * np.minimum(1, k / 3)) / n
    return np.where(n == 1, k, leave_one_out)


def spelled(answers: np.ndarray, spell: Spelling) -> np.ndarray:
    """Applies `spell` to every answer of a padded array."""
    return columns.mapped(lambda answer: None if answer is None else spell(answer), answers)


def agreement(ids: Int[np.ndarray, "questions humans"]) -> Int[np.ndarray, "questions humans"]:
    """Returns how many of a question's humans give each one's answer."""
    agreeing = np.zeros(ids.shape, np.int16)
    for human in ids.T:
        agreeing += ids == human[:, None]
    return agreeing


def _most_agreeing(answers: np.ndarray, spell: Spelling) -> Int[np.ndarray, " questions"]:
    """Returns how often each question's commonest answer is given."""
    agreeing = agreement(columns.factorize(spelled(answers, spell))[0]).astype(int)
    return agreeing.max(axis=1, where=columns.present(answers), initial=0)


def _sample_of_lists(answers: np.ndarray) -> np.ndarray:
    """Returns a sample of the rows that have several answers."""
    rows = np.flatnonzero(columns.present(answers[:, 1:2]).any(axis=1))
    return answers[rows[:: 1 + len(rows) // _SAMPLE]]


def are_votes(answers: np.ndarray) -> bool:
    """Tells whether a table's lists are people's votes, in which answers repeat."""
    repeats = _most_agreeing(_sample_of_lists(answers), str.strip) > 1
    return bool(repeats.sum() > _LEAST_AGREEMENT * len(repeats))


def are_ten_votes(answers: np.ndarray) -> bool:
    """Tells whether a table's lists are the votes of ten people, as in VQA."""
    counts = columns.present(_sample_of_lists(answers)).sum(axis=1)
    return are_votes(answers) and bool(np.mean(counts == VQA_PEOPLE) >= _NEARLY_ALL)


def full_marks(answers: np.ndarray, spell: Spelling) -> Float[np.ndarray, " questions"]:
    """Returns the `soft_score` that counts as wholly right for each question.

    That formula is made for ten people: by it, one of two accepted answers would score 1/6. So
    elsewhere full marks go to each accepted answer, and to the commonest of people's votes.
    """
    if answers.shape[1] == 1 or are_ten_votes(answers):
        return np.ones(len(answers))
    counts = columns.present(answers).sum(axis=1)
    ten_votes = counts == VQA_PEOPLE  # These rows are scored as in VQA.
    if are_votes(answers):
        needed = _most_agreeing(answers, spell)
    else:
        needed = np.ones_like(counts)
        ten_votes &= _most_agreeing(answers, str.strip) > 1
    return np.where(ten_votes, 1, soft_score(needed, counts))


def _normalize(answer: str) -> str:
    return wording.normalize_answer(wording.cleaned(answer))


# How each version spells four things: the human answers if they all agree, those if they differ,
# and the prediction in the same two cases. `folded` is for users' own tables.
_SPELLINGS: dict[str, list[Spelling]] = {
    "current": [wording.cleaned, _normalize, wording.cleaned, _normalize],
    "legacy": [str, wording.strip_punctuation, _normalize, _normalize],
    "normalised": [wording.fully_normalized] * 4,
    "folded": [wording.comparable] * 4,
}


class Grader:
    """Scores predictions against one split's human answers, which it prepares only once."""

    def __init__(self, humans: np.ndarray, version: str, *, scales_lists: bool = True) -> None:
        if_agreed, if_differing, *self._prediction_spellings = _SPELLINGS[version]
        self._ids: dict[str | None, int] = {None: _ABSENT}
        codes, distinct = columns.factorize(humans)
        agreed = self._human_ids(columns.texts(distinct), if_agreed)[codes]
        differing = self._human_ids(columns.texts(distinct), if_differing)[codes]
        self._unanimous = ((agreed == agreed[:, :1]) | (agreed == _ABSENT)).all(axis=1)
        self._humans = np.where(self._unanimous[:, None], agreed, differing)
        self._counts = (agreed != _ABSENT).sum(axis=1)
        self._full_marks = full_marks(humans, if_differing) if scales_lists else 1

    def _human_ids(self, answers: np.ndarray, spell: Spelling) -> np.ndarray:
        ids = [self._ids.setdefault(text, len(self._ids)) for text in spelled(answers, spell)]
        return np.array(ids, np.int32)

    def __call__(self, predictions: np.ndarray) -> Float[np.ndarray, " questions"]:
        """Returns each question's accuracy, from 0 to 1."""
        if_agreed, if_differing = (spelled(predictions, s) for s in self._prediction_spellings)
        texts = np.where(self._unanimous, if_agreed, if_differing)
        predicted = columns.mapped(lambda text: self._ids.get(text, _UNKNOWN), texts, int)
        agreeing = (self._humans == predicted[:, None]).sum(axis=1)
        return np.minimum(1, soft_score(agreeing, self._counts) / self._full_marks)


def official_id(key: str) -> int | str:
    """Returns an id as submissions hold it: as a number, if it is one."""
    return int(key) if re.fullmatch(r"0|[1-9][0-9]{0,17}", key) else key


class VqaScorer(Scorer):
    """VQA accuracy: the given `version` for official answers, and else the `folded` one."""

    forgives_wording = False

    def __init__(self, version: str, *, official: bool, scales_lists: bool = True) -> None:
        self.official, self._scales_lists = official, scales_lists
        self._version = version if official else "folded"
        self.metric = METRIC_NAMES[self._version]
        # The official code normalises "a" to nothing, and so lets a blank reply match it.
        self.grades_blanks = self._version in ("current", "legacy")

    def grader(self, split: Columns) -> Callable[[np.ndarray], Grades]:
        humans = split["answers"]
        # VQA's own answers are votes even in a sample on which no two people agree.
        all_ten = humans.shape[1] == VQA_PEOPLE and columns.present(humans[:, -1]).all()
        scales_lists = self._scales_lists and not (self.official and all_ten)
        accuracy = Grader(humans, self._version, scales_lists=scales_lists)
        return lambda answers: {"score": accuracy(answers)}

    def read(self, replies: np.ndarray, split: Columns) -> np.ndarray:
        """Returns what these rules take as each reply's answer."""
        return replies

    def groups(self, split: Columns) -> np.ndarray | None:
        """Numbers the groups of rows that count as one question, if there are such."""
        return None

    def totals(self, questions: Columns, grades: Grades) -> dict[str, float]:
        """Returns the benchmark's figures that are no percentages."""
        return {}

    def shares(self, questions: Columns, grades: Grades) -> dict[str, Share]:
        """Returns a split's figures before they are averaged, so that they can be resampled."""
        codes, types = columns.factorize(questions["answer_type"])
        shares = {"overall": Share(grades["score"])}
        for name in [*ANSWER_TYPES, *types]:  # The official types come first.
            if name in types and name not in shares:
                shares[name] = Share(grades["score"], codes == types.index(name))
        return shares

    def summarize(self, questions: Columns, grades: Grades) -> dict[str, float]:
        shares = self.shares(questions, grades).items()
        return {name: percent(share.values * share.weights, share.total) for name, share in shares}

    def reweighted(self, questions: Columns, grades: Grades) -> float:
        return percent(grades["score"] * balancing_weights(questions))

    def submission(self, questions: Columns, answers: np.ndarray) -> Any:
        pairs = zip(questions["question_id"], answers, strict=True)
        return [{"question_id": official_id(key), "answer": answer} for key, answer in pairs]
