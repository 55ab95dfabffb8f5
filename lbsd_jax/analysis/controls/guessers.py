"""Models that answer from a question's text or its options alone. `blind.py` chooses among them.

A guesser turns all questions into features once, which needs no labels. It is then fitted on some
rows and asked about others, as often as cross-validation needs.
"""

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from lbsd_jax import columns
from lbsd_jax.scoring.wording import plain_words

Rows = Int[np.ndarray, " rows"]
Labels = Int[np.ndarray, " rows"]  # An answer's number, or an option's place.
Sparse: TypeAlias = scipy.sparse.csr_array

# In a rule's pattern, these stand for the question's start, and for any words in between.
_START, _ANY_WORDS = "^", "..."
_LONGEST_PREFIX = 12
_MOST_WORDS = 40  # Of a question. A longer one is a passage, whose words are mostly noise.
_ANSWERS_OF_A_RULE = 3
_ROWS_AT_ONCE = 1000


class Guesses(NamedTuple):
    labels: Labels
    confidence: Float[np.ndarray, " rows"]  # Higher is surer. Only one guesser's are comparable.


class Guesser(Protocol):
    name: str

    def fit(self, rows: Rows, labels: Labels) -> None: ...
    def predict(self, rows: Rows) -> Guesses: ...


def one_hot(labels: Labels) -> Sparse:
    return Sparse((np.ones(len(labels), np.float32), (np.arange(len(labels)), labels)))


def _best(scores: Float[np.ndarray, "rows labels"]) -> Guesses:
    return Guesses(scores.argmax(axis=1), scores.max(axis=1))


def _elected(votes_for: Callable[[Rows], Sparse], rows: Rows) -> Guesses:
    """Returns each row's answer with the most votes, and that answer's share of them."""
    labels, shares = [], []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        votes = votes_for(rows[start : start + _ROWS_AT_ONCE]).toarray()
        labels.append(votes.argmax(axis=1))
        shares.append(votes.max(axis=1) / np.maximum(votes.sum(axis=1), 1e-30))
    return Guesses(np.concatenate(labels), np.concatenate(shares))


def _vectorized(vectorizer: CountVectorizer, questions: np.ndarray) -> Sparse:
    """Returns each question's features, computing those of a repeated question once."""
    codes, distinct = columns.factorize(questions)
    return Sparse(vectorizer.fit_transform(distinct))[codes]


def rules_matching(question: str) -> list[str]:
    """Returns a question's prefixes, its words, and its first two words with later ones."""
    words = plain_words(question)[:_MOST_WORDS]
    lengths = range(min(len(words), _LONGEST_PREFIX) + 1)  # The empty prefix matches any question.
    prefixes = [" ".join([_START, *words[:length]]) for length in lengths]
    later = [*words[2:], *map(" ".join, itertools.pairwise(words[2:]))]
    opening = " ".join([_START, *words[:2], _ANY_WORDS])
    return [*prefixes, *words, *(f"{opening} {phrase}" for phrase in later)]


def words_in(pattern: str) -> list[str]:
    return [word for word in pattern.split() if word not in (_START, _ANY_WORDS)]


def commonest(counts: Sparse, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the row, the column and the count of each row's `most` largest cells."""
    cells = counts.tocoo()
    order = np.lexsort((-cells.data, cells.row))
    kept = order[columns.rank_within(cells.row[order]) < most]
    return cells.row[kept], cells.col[kept], cells.data[kept]


class WordRules:
    """Each rule that `matches` a question votes for the answers that it most often had."""

    name = "word rules"

    def __init__(self, questions: np.ndarray) -> None:
        self._vectorizer = CountVectorizer(analyzer=rules_matching, binary=True, dtype=np.float32)
        self.matches = _vectorized(self._vectorizer, questions)

    def patterns(self, rules: Int[np.ndarray, " rules"]) -> list[str]:
        """Returns these rules as text, such as `^ what is ... color`."""
        return self._vectorizer.get_feature_names_out()[rules].tolist()

    def fit(self, rows: Rows, labels: Labels) -> None:
        counts = Sparse(self.matches[rows].T @ one_hot(labels))
        rules, answers, times = commonest(counts, _ANSWERS_OF_A_RULE)
        # The 2 distrusts a rule that was seldom seen, and the cube lets sure rules outvote vague.
        shares = times / (counts.sum(axis=1)[rules] + 2)
        self._votes = Sparse((shares**3, (rules, answers)), counts.shape)

    def predict(self, rows: Rows) -> Guesses:
        return _elected(lambda some: self.matches[some] @ self._votes, rows)


def _words_and_pairs(question: str) -> list[str]:
    words = [_START, *plain_words(question)]
    return [*words, *map(" ".join, itertools.pairwise(words))]


def tf_idf(questions: np.ndarray) -> Sparse:
    return _vectorized(TfidfVectorizer(analyzer=_words_and_pairs, dtype=np.float32), questions)


class NearestQuestions:
    """Training's questions vote for their answers, the most similar ones by far the most."""

    name = "nearest questions"
    _SHARPNESS = 8

    def __init__(self, features: Sparse) -> None:
        self._features = features

    def fit(self, rows: Rows, labels: Labels) -> None:
        self._known, self._answers = Sparse(self._features[rows].T), one_hot(labels)

    def _votes_for(self, rows: Rows) -> Sparse:
        return (self._features[rows] @ self._known).power(self._SHARPNESS) @ self._answers

    def predict(self, rows: Rows) -> Guesses:
        return _elected(self._votes_for, rows)


class LinearModel:
    name = "a linear model of words"

    def __init__(self, features: Sparse) -> None:
        self._features = features.astype(float)

    def fit(self, rows: Rows, labels: Labels) -> None:
        self._only_label, self._model = labels[0], None
        if np.ptp(labels):
            with warnings.catch_warnings(action="ignore"):  # Of rare classes, and of converging.
                self._model = LinearSVC(C=0.5, tol=0.1, random_state=0)
                self._model.fit(self._features[rows], labels)

    def predict(self, rows: Rows) -> Guesses:
        if self._model is None:
            return Guesses(np.full(len(rows), self._only_label), np.zeros(len(rows)))
        scores = self._model.decision_function(self._features[rows])
        if scores.ndim == 1:  # Two classes share one score.
            scores = np.stack([-scores, scores], axis=1)
        places, confidence = _best(scores)
        return Guesses(self._model.classes_[places], confidence)


# The features of one option, from the question, its options and that option's place.
Clue = Callable[[str, list[str], int], dict[str, float]]


def position(question: str, options: list[str], place: int) -> dict[str, float]:
    return {f"place {place} of {len(options)}": 1}


def length(question: str, options: list[str], place: int) -> dict[str, float]:
    lengths = [len(option) for option in options]
    return {
        f"longer than {sum(other < lengths[place] for other in lengths)} of {len(options)}": 1,
        "share of the letters": lengths[place] / max(sum(lengths), 1),
    }


def text(question: str, options: list[str], place: int) -> dict[str, float]:
    words = plain_words(options[place])
    return {f"has {word}": 1 for word in words} | {f"is {' '.join(words)}": 1}


def question_and_text(question: str, options: list[str], place: int) -> dict[str, float]:
    asked, words = plain_words(question)[:_MOST_WORDS], plain_words(options[place])
    pairs = {f"{word} asks {' '.join(words)}": 0.5 for word in asked}
    return pairs | {"repeats the question": len(set(words) & set(asked)) / max(len(words), 1)}


class OptionModel:
    """Scores each option of a multiple-choice question by some clues, and takes the best."""

    def __init__(
        self, name: str, clues: Sequence[Clue], questions: np.ndarray, options: np.ndarray
    ) -> None:
        self.name, self._offered = name, columns.present(options)
        described = []
        for question, cells in zip(questions, options, strict=True):
            texts = [cell or "" for cell in cells]
            while texts and not texts[-1]:
                texts.pop()
            for place, cell in enumerate(cells):
                features: dict[str, float] = {}
                for clue in clues if cell else ():
                    features |= clue(question, texts, place)
                described.append(features)
        self._features = DictVectorizer().fit_transform(described)

    def _of_options(self, rows: Rows) -> Sparse:
        width = self._offered.shape[1]
        return self._features[(rows[:, None] * width + np.arange(width)).ravel()]

    def fit(self, rows: Rows, labels: Labels) -> None:
        is_true = np.arange(self._offered.shape[1]) == labels[:, None]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self._model = LogisticRegression()
            self._model.fit(self._of_options(rows), is_true.ravel(), self._offered[rows].ravel())

    def predict(self, rows: Rows) -> Guesses:
        scores = self._model.decision_function(self._of_options(rows)).reshape(len(rows), -1)
        return _best(np.where(self._offered[rows], scores, -np.inf))


OPTION_CLUES: dict[str, Sequence[Clue]] = {
    "the options' positions": [position],
    "the options' lengths": [length],
    "the options' texts": [text],
    "the options and the question": [position, length, text, question_and_text],
}
