"""Models that answer from a question's text or its options alone. `blind.py` chooses among them.

All questions are turned into features once, which needs no labels. A guesser then learns from some
rows and answers others, as often as cross-validation needs.
"""

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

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
_SHARPNESS = 8  # The power of its similarity that a question's vote weighs.


class Guesses(NamedTuple):
    labels: Labels
    confidence: Float[np.ndarray, " rows"]  # Higher is surer. Only one guesser's are comparable.


Guesser = Callable[[Rows, Labels, Rows], Guesses]  # From the known rows, for those asked.


def one_hot(labels: Labels) -> Sparse:
    return Sparse((np.ones(len(labels), np.float32), (np.arange(len(labels)), labels)))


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

    def __init__(self, questions: np.ndarray) -> None:
        self._vectorizer = CountVectorizer(analyzer=rules_matching, binary=True, dtype=np.float32)
        self.matches = _vectorized(self._vectorizer, questions)

    def patterns(self, rules: Int[np.ndarray, " rules"]) -> list[str]:
        """Returns these rules as text, such as `^ what is ... color`."""
        return self._vectorizer.get_feature_names_out()[rules].tolist()

    def __call__(self, known: Rows, labels: Labels, asked: Rows) -> Guesses:
        counts = Sparse(self.matches[known].T @ one_hot(labels))
        rules, answers, times = commonest(counts, _ANSWERS_OF_A_RULE)
        # The 2 distrusts a rule that was seldom seen, and the cube lets sure rules outvote vague.
        shares = times / (counts.sum(axis=1)[rules] + 2)
        votes = Sparse((shares**3, (rules, answers)), counts.shape)
        return _elected(lambda some: self.matches[some] @ votes, asked)


def _words_and_pairs(question: str) -> list[str]:
    words = [_START, *plain_words(question)]
    return [*words, *map(" ".join, itertools.pairwise(words))]


def tf_idf(questions: np.ndarray) -> Sparse:
    return _vectorized(TfidfVectorizer(analyzer=_words_and_pairs, dtype=np.float32), questions)


def nearest_questions(features: Sparse, known: Rows, labels: Labels, asked: Rows) -> Guesses:
    """The known questions vote for their answers, the most similar ones by far the most."""
    voters, answers = Sparse(features[known].T), one_hot(labels)
    return _elected(lambda some: (features[some] @ voters).power(_SHARPNESS) @ answers, asked)


def linear_model(features: Sparse, known: Rows, labels: Labels, asked: Rows) -> Guesses:
    if not np.ptp(labels):
        return Guesses(np.full(len(asked), labels[0]), np.zeros(len(asked)))
    features = features.astype(float)
    with warnings.catch_warnings(action="ignore"):  # Of rare classes, and of converging.
        model = LinearSVC(C=0.5, tol=0.1, random_state=0).fit(features[known], labels)
    scores = model.decision_function(features[asked])
    if scores.ndim == 1:  # Two classes share one score.
        scores = np.stack([-scores, scores], axis=1)
    return Guesses(model.classes_[scores.argmax(axis=1)], scores.max(axis=1))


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

    def __init__(self, clues: Sequence[Clue], questions: np.ndarray, options: np.ndarray) -> None:
        self._offered = columns.present(options)
        described = []
        for question, cells in zip(questions, options, strict=True):
            texts = [cell or "" for cell in cells]
            while texts and not texts[-1]:
                texts.pop()
            for place, cell in enumerate(cells):
                features = [clue(question, texts, place) for clue in clues if cell]
                described.append({name: part[name] for part in features for name in part})
        self._features = DictVectorizer().fit_transform(described)

    def _of_options(self, rows: Rows) -> Sparse:
        width = self._offered.shape[1]
        return self._features[(rows[:, None] * width + np.arange(width)).ravel()]

    def __call__(self, known: Rows, labels: Labels, asked: Rows) -> Guesses:
        is_true = np.arange(self._offered.shape[1]) == labels[:, None]
        model = LogisticRegression()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(self._of_options(known), is_true.ravel(), self._offered[known].ravel())
        scores = model.decision_function(self._of_options(asked)).reshape(len(asked), -1)
        scores = np.where(self._offered[asked], scores, -np.inf)
        return Guesses(scores.argmax(axis=1), scores.max(axis=1))


OPTION_CLUES: dict[str, Sequence[Clue]] = {
    "the options' positions": [position],
    "the options' lengths": [length],
    "the options' texts": [text],
    "the options and the question": [position, length, text, question_and_text],
}
