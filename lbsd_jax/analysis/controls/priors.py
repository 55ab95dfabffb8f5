"""Answers that follow from training's priors, and which true answers those make common."""

import numpy as np
import scipy  # It loads its parts when they are first used.
from jaxtyping import Float, Int

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.data.vocabulary import PAD, SPECIAL_WORDS, Vocabulary
from lbsd_jax.scoring.vqa import ANSWER_TYPES
from lbsd_jax.scoring.wording import answer_type

YES_NO, UNKNOWN_OPTIONS = 0, -1  # Answer sets. One of n known options is -n.
_CHUNK = 4096
_COMMON = 1.2  # Times the mean count of a type's answers, as in GQA-OOD.


def prior_answers(priors: Float[np.ndarray, "types answers"]) -> Int[np.ndarray, " types"]:
    """Returns each question type's commonest training answer."""
    return priors.argmax(axis=1)


def inverted_prior_answers(
    priors: Float[np.ndarray, "types answers"], answers: np.ndarray
) -> Int[np.ndarray, " types"]:
    """Returns the guess of one who knows that priors change: no for yes, and a missing number.

    It is of the same kind as the type's commonest answer, and of those, the one that the type
    lacks most against all questions, whose prior is the last row.
    """
    kinds, usual = columns.mapped(answer_type, answers), prior_answers(priors)
    eligible = (kinds == kinds[usual, None]) & (np.arange(len(answers)) != usual[:, None])
    return np.where(eligible, priors[-1] - priors, -np.inf).argmax(axis=1)


def _counts(ids: np.ndarray, weights: np.ndarray, width: int) -> "scipy.sparse.csr_array":
    rows = np.arange(len(ids)).repeat(ids.shape[1])
    cells = (weights.ravel().astype(np.float32), (rows, ids.ravel()))
    return scipy.sparse.csr_array(cells, shape=(len(ids), width))


class QuestionOnly:
    """Naive Bayes over a question's words: a blind model that is cheap enough for every run."""

    def __init__(
        self,
        words: Int[np.ndarray, "questions length"],
        answer_ids: Int[np.ndarray, "questions humans"],
        scores: Float[np.ndarray, "questions humans"],
        shape: tuple[int, int],
    ) -> None:
        targets = _counts(answer_ids, scores, shape[1])
        seen = _counts(words, words != PAD, shape[0])
        table = (seen.T @ targets).toarray()
        self._known = table.sum(axis=1) > 0
        # Ten words' worth of smoothing towards the frequencies over all answers.
        table += 10 * (table.sum(axis=1, keepdims=True) + 1) / (table.sum() + len(table))
        table /= table.sum(axis=0)
        self._log_likelihood = np.log(table, out=table)
        self._log_prior = np.log(targets.sum(axis=0) + 1e-6)

    def __call__(self, words: Int[np.ndarray, "questions length"]) -> Int[np.ndarray, " questions"]:
        seen = _counts(words, self._known[words], len(self._known))
        chunks = (seen[start : start + _CHUNK] for start in range(0, len(words), _CHUNK))
        scores = (chunk @ self._log_likelihood + self._log_prior for chunk in chunks)
        return np.concatenate([score.argmax(axis=1) for score in scores])


class Controls:
    """The one list of blind controls. Called with a split, it returns each one's answers."""

    def __init__(self, vocabulary: Vocabulary, priors: Float[np.ndarray, "types answers"]) -> None:
        self._vocabulary, self._priors = vocabulary, priors
        self._labels = columns.texts(vocabulary.answers)
        self._question_only: QuestionOnly | None = None

    def _words(self, split: Columns) -> Int[np.ndarray, "questions length"]:
        return self._vocabulary.encode(split["question"], self._length, pad_front=False)

    def learn_questions(self, train: Columns, length: int, most_answers: int | None = None) -> None:
        """Adds the control that reads `length` words and chooses among the commonest answers."""
        self._length, classes = length, len(self._labels[:most_answers])
        ids, scores = self._vocabulary.targets(train)
        ids, scores = np.minimum(ids, classes - 1), np.where(ids < classes, scores, 0)
        shape = (len(SPECIAL_WORDS) + len(self._vocabulary.words), classes)
        self._question_only = QuestionOnly(self._words(train), ids, scores, shape)

    def __call__(self, split: Columns) -> dict[str, np.ndarray]:
        types = self._vocabulary.type_ids(split)
        classes = {
            "prior": prior_answers(self._priors)[types],
            "inverted_prior": inverted_prior_answers(self._priors, self._labels)[types],
        }
        if self._question_only:
            codes, distinct = columns.factorize(split["question"])
            words = self._words({"question": columns.texts(distinct)})
            classes["question_only"] = self._question_only(words)[codes]
        return {name: self._labels[ids] for name, ids in classes.items()}


def kinds_of(answers: np.ndarray) -> Int[np.ndarray, " answers"]:
    """Returns 0 for yes and no, 1 for a number, and 2 for any other answer."""
    return columns.mapped(lambda answer: ANSWER_TYPES.index(answer_type(answer)), answers, int)


def rarity(
    vocabulary: Vocabulary, priors: Float[np.ndarray, "types answers"], split: Columns
) -> Columns:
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
