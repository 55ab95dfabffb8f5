"""The controls that follow from how often each question type has each answer.

They are the prior, its inverse, chance and the best fixed answers, with naive Bayes beside them.
They are counted on training, or on a table's other images.
"""

import functools

import numpy as np
import scipy  # It loads its parts when they are first used.
from jaxtyping import Float, Int

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.data.vocabulary import PAD, SPECIAL_WORDS, Vocabulary
from lbsd_jax.scoring.vqa import ANSWER_TYPES
from lbsd_jax.scoring.wording import answer_type, fold_answer

YES_NO, UNKNOWN_OPTIONS = 0, -1  # Answer sets. One of n known options is -n.
Table = Float[np.ndarray, "types answers"]  # Its last row is the prior of all questions.
_CHUNK = 4096
_FEWEST_OF_A_TYPE = 5  # On average. With fewer, the type all but names the question.
_COMMON = 1.2  # Times the mean count of a type's answers, as in GQA-OOD.


def prior_guesses(vocabulary: Vocabulary, priors: Table, split: Columns) -> dict[str, np.ndarray]:
    """Returns the `prior`, which is each type's commonest answer, and the `inverted_prior`.

    That is the guess of one who knows that priors change: no for yes, and a missing number. Of the
    answers of the prior's kind, it is the one that the type lacks most against all questions.
    """
    answers, types = columns.texts(vocabulary.answers), vocabulary.type_ids(split)
    kinds, usual = kinds_of(answers), priors.argmax(axis=1)
    eligible = (kinds == kinds[usual, None]) & (np.arange(len(answers)) != usual[:, None])
    inverted = np.where(eligible, priors[-1] - priors, -np.inf).argmax(axis=1)
    return {"prior": answers[usual[types]], "inverted_prior": answers[inverted[types]]}


def _counts(ids: np.ndarray, weights: np.ndarray, width: int) -> "scipy.sparse.csr_array":
    rows = np.arange(len(ids)).repeat(ids.shape[1])
    cells = (weights.ravel().astype(np.float32), (rows, ids.ravel()))
    return scipy.sparse.csr_array(cells, shape=(len(ids), width))


class QuestionOnly:
    """Naive Bayes over a question's words: a blind model that is cheap enough for every run.

    It reads `length` words, and chooses among the `most_answers` commonest answers.
    """

    def __init__(
        self, vocabulary: Vocabulary, train: Columns, length: int, most_answers: int | None = None
    ) -> None:
        self._encode = functools.partial(vocabulary.encode, length=length, pad_front=False)
        self._answers = columns.texts(vocabulary.answers[:most_answers])
        (ids, scores), classes = vocabulary.targets(train), len(self._answers)
        targets = _counts(np.minimum(ids, classes - 1), np.where(ids < classes, scores, 0), classes)
        words = self._encode(train["question"])
        seen = _counts(words, words != PAD, len(SPECIAL_WORDS) + len(vocabulary.words))
        table = (seen.T @ targets).toarray()
        self._known = table.sum(axis=1) > 0
        # Ten words' worth of smoothing towards the frequencies over all answers.
        table += 10 * (table.sum(axis=1, keepdims=True) + 1) / (table.sum() + len(table))
        table /= table.sum(axis=0)
        self._log_likelihood = np.log(table, out=table)
        self._log_prior = np.log(targets.sum(axis=0) + 1e-6)

    def __call__(self, split: Columns) -> np.ndarray:
        codes, distinct = columns.factorize(split["question"])
        words = self._encode(columns.texts(distinct))
        seen = _counts(words, self._known[words], len(self._known))
        chunks = (seen[start : start + _CHUNK] for start in range(0, len(words), _CHUNK))
        scores = (chunk @ self._log_likelihood + self._log_prior for chunk in chunks)
        return self._answers[np.concatenate([score.argmax(axis=1) for score in scores])][codes]


def kinds_of(answers: np.ndarray) -> Int[np.ndarray, " answers"]:
    """Returns 0 for yes and no, 1 for a number, and 2 for any other answer."""
    return columns.mapped(lambda answer: ANSWER_TYPES.index(answer_type(answer)), answers, int)


def rarity(vocabulary: Vocabulary, priors: Table, split: Columns) -> Columns:
    """Returns the columns by which the analysis sets a model's answers against the priors.

    `is_common` marks the true answers that are common for their type. Common and rare compare
    within a `stratum`: one type and one kind of answer. It has so many `alternatives`. An
    `answer_set` has the same possible answers: it is a stratum, or all yes/no questions.
    """
    types, kinds = vocabulary.type_ids(split), kinds_of(split["answer"])
    known_kinds = kinds_of(columns.texts(vocabulary.answers))
    of_kind = np.eye(len(ANSWER_TYPES), dtype=np.float32)[known_kinds]
    # At least two, so that a lone answer is a common one.
    alternatives = np.maximum(((priors > 0) @ of_kind)[types, kinds], 2)
    mean = (priors @ of_kind)[types, kinds] / alternatives
    true_ids = vocabulary.human_ids({"answers": split["answer"][:, None]})[:, 0]
    share = np.where(true_ids >= 0, priors[types, true_ids], 0)
    strata = len(ANSWER_TYPES) * columns.factorize(split["question_type"])[0] + kinds
    return {
        "is_common": share > _COMMON * mean,
        "stratum": strata,
        "answer_set": np.where(kinds == 0, YES_NO, strata),
        "alternatives": alternatives.astype(int),
    }


def types_are_coarse(questions: Columns) -> bool:
    """Tells whether the question types are few enough for a fixed guess to mean something."""
    types = set(questions["question_type"].tolist())
    return len(types) * _FEWEST_OF_A_TYPE <= columns.length(questions)


def _everything(*splits: Columns) -> Vocabulary:
    """Returns a vocabulary of all the splits' answers and question types."""
    answers, types = set(), set()
    for split in splits:
        answers.update(split["answers"][columns.present(split["answers"])].tolist())
        types.update(split["question_type"].tolist())
    folded = sorted(set(map(fold_answer, answers)))
    return Vocabulary([], folded, sorted(types), "updn", official=False)


def best_answers(split: Columns) -> np.ndarray:
    """Returns, for each question, the one answer that would score most on its whole type."""
    everything = _everything(split)
    (ids, scores), types = everything.targets(split), everything.type_ids(split)
    totals = scipy.sparse.csr_array((scores.ravel(), (types.repeat(ids.shape[1]), ids.ravel())))
    return columns.texts(everything.answers)[totals.argmax(axis=1)][types]


def _gains(splits: tuple[Columns, Columns]) -> list[Float[np.ndarray, "answers 2"]]:
    """Returns, for each type, what each of its answers would add to the two splits' scores."""
    everything = _everything(*splits)
    cells, gains = [], []
    for side, split in zip(np.eye(2), splits, strict=True):
        (ids, scores), types = everything.targets(split), everything.type_ids(split)
        cells.append((types[:, None].astype(int) * len(everything.answers) + ids)[scores > 0])
        gains.append(100 / len(ids) * scores[scores > 0, None] * side)
    distinct, places = np.unique(np.concatenate(cells), return_inverse=True)
    sums = np.stack([np.bincount(places, side) for side in np.concatenate(gains).T], axis=1)
    return np.split(sums, np.flatnonzero(np.diff(distinct // len(everything.answers))) + 1)


def blind_ceiling(train: Columns, test: Columns) -> Float[np.ndarray, "corners 2"]:
    """Returns the corners, as scores on train and on test, from the best on train to that on test.

    It reads test's labels, so it is a bound and no model. It is empty if it would bound nothing.
    """
    if not types_are_coarse(test):
        return np.zeros((0, 2))
    share = np.linspace(1e-6, 1 - 1e-6, 201)  # Of test, in what each type's answer is chosen by.
    weights = np.array([1 - share, share])
    best = sum(gains[(gains @ weights).argmax(axis=0)] for gains in _gains((train, test)))
    return np.unique(np.round(best, 2), axis=0)[::-1]
