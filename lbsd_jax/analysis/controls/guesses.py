"""The prior and chance of any table of questions, from training or from its other images."""

import collections
import re

import numpy as np
from jaxtyping import Bool, Float, Int

from lbsd_jax import columns
from lbsd_jax.analysis.controls import priors
from lbsd_jax.analysis.controls.priors import (
    UNKNOWN_OPTIONS,
    QuestionOnly,
    kinds_of,
    prior_guesses,
    rarity,
)
from lbsd_jax.columns import Columns, rows_by_value
from lbsd_jax.data import overlap
from lbsd_jax.data.pictures import same_pictures
from lbsd_jax.data.vocabulary import Vocabulary, answer_list, word_list
from lbsd_jax.scoring import choices
from lbsd_jax.scoring.wording import comparable

_FOLDS = 5
_LARGE_TYPE = 10  # Questions.
_LETTER = re.compile(r"\(?[a-j]\)?", re.IGNORECASE)
_SAME_LABELS = 0.9  # Of the questions that two tables share, if one has copied them from the other.
_CELLS = 10**7  # Of the table of types by answers. Beyond that, the rarest answers are left out.
_WORDS, _ANSWERS = 24, 1000  # That the question-only control reads, and chooses among.


def labelled(split: Columns, by_letter: bool) -> Columns:
    """Returns the types and the answers. With options, what has a prior is the letter."""
    if by_letter:
        main = np.where(choices.has_options(split), split["letter"], split["answer"])
        # The prior of questions with four options may be no option of those with two.
        counts = columns.mapped(" of {}".format, columns.present(split["options"]).sum(axis=1))
        split = split | {"answer": main, "answers": main[:, None]}
        split["question_type"] = split["question_type"] + counts
    votes = columns.mapped(lambda vote: vote and comparable(vote), split["answers"])
    return split | {"answer": columns.mapped(comparable, split["answer"]), "answers": votes}


def lacks_options(split: Columns) -> Bool[np.ndarray, " questions"]:
    """Marks the questions whose answer is an option's letter, of we know not how many options."""
    is_free = ~choices.has_options(split)
    marked = is_free & columns.mapped(_LETTER.fullmatch, split["answer"], bool)
    # A few letters are answers like any other, and two letters alone are two options.
    return marked & (2 * marked.sum() > is_free.sum() and len(set(split["answer"][marked])) > 2)


class Priors:
    """The priors of `source`, counted from its main answers, as they bear on `split`.

    With `reads_questions`, the guesses include the question-only control.
    """

    def __init__(self, source: Columns, split: Columns, reads_questions: bool = False) -> None:
        by_letter = "letter" in source and "letter" in split
        source, self._labels = labelled(source, by_letter), labelled(split, by_letter)
        self._source, self._split = source | {"answers": source["answer"][:, None]}, split
        types = sorted(set(source["question_type"].tolist()))
        answers = answer_list(source["answer"], least=1, most=_CELLS // len(types), normalize=False)
        words = word_list(source["question"].tolist(), "unicode") if reads_questions else []
        self._vocabulary = Vocabulary(words, answers, types, "unicode", official=False)
        self._table = self._vocabulary.priors(self._source)
        self.rarity = rarity(self._vocabulary, self._table, self._labels)
        self.rarity["answer_set"][lacks_options(split)] = UNKNOWN_OPTIONS
        self._has_options = choices.has_options(split)
        if "letter" in split:
            options = columns.present(split["options"]).sum(axis=1)
            self.rarity["alternatives"][self._has_options] = options[self._has_options]
            self.rarity["answer_set"][self._has_options] = -options[self._has_options]

    def guesses(self) -> dict[str, np.ndarray]:
        """Returns each control's answers, of which an option is its letter."""
        guesses = prior_guesses(self._vocabulary, self._table, self._labels)
        if self._vocabulary.words:
            reader = QuestionOnly(self._vocabulary, self._source, _WORDS, _ANSWERS)
            guesses["question_only"] = reader(self._labels)
        return guesses

    def best_fixed(self) -> np.ndarray:
        """Returns each type's best answer. They are chosen by the truth, so they give a bound."""
        return choices.chosen(priors.best_answers(self._labels), self._split)

    def chance(self) -> Float[np.ndarray, " questions"]:
        """Returns the mean score of the type's answers of the right kind, or of the options."""
        ids, scores = self._vocabulary.targets(self._labels)
        kinds = kinds_of(columns.texts(self._vocabulary.answers))[ids]
        drawn = self._table[self._vocabulary.type_ids(self._labels)[:, None], ids] > 0
        drawn |= kinds == 0  # Yes and no are always both possible.
        drawn &= kinds == kinds_of(self._labels["answer"])[:, None]
        total = np.where(self._has_options, 1, (scores * drawn).sum(axis=1))
        return total / self.rarity["alternatives"]


def folds_of(clusters: Int[np.ndarray, " questions"]) -> Int[np.ndarray, " questions"]:
    """Deals whole images out to folds at random, or questions if there is only one image."""
    units = clusters if clusters.any() else np.arange(len(clusters))
    return np.random.default_rng(0).permutation(units.max() + 1)[units] % _FOLDS


def steady_rows(guesses: np.ndarray, truths: np.ndarray, types: np.ndarray) -> np.ndarray:
    """Returns, for each question, the one whose held-out guess it is to take: mostly itself.

    Holding questions out makes their answers the rarer ones in the rest. Where a type's answers
    are balanced, its guesses then score less than any one of them would if it stayed fixed. Such
    a type takes its usual guess throughout. Small types count as one.
    """
    codes, rows = columns.factorize(types)[0], np.arange(len(types))
    small = -1 - kinds_of(columns.mapped(str, guesses))
    pools = np.where(np.bincount(codes)[codes] < _LARGE_TYPE, small, codes)
    for pool in rows_by_value(pools).values():
        true, guessed = (collections.Counter(x[pool].tolist()) for x in (truths, guesses))
        worst_fixed = min(true[guess] for guess in guessed)
        # An answer that comes once is rightly never guessed from the others.
        if worst_fixed > 1 and np.sum(guesses[pool] == truths[pool]) < worst_fixed:
            rows[pool] = pool[np.argmax(guesses[pool] == guessed.most_common(1)[0][0])]
    return rows


def repeated_rows(source: Columns, split: Columns) -> Int[np.ndarray, " source"]:
    """Returns the row of `split` that each row of `source` repeats, or -1."""
    if source is split:
        return np.arange(columns.length(split))
    if {"image_id", "question"} <= source.keys() & split:
        known, asked = map(overlap.pairs_of, (source, split), same_pictures(source, split))
    else:
        known, asked = source["question_id"], split["question_id"]
    places = {question: row for row, question in enumerate(asked)}
    rows = np.array([places.get(question, -1) for question in known])
    agree = (source["answer"] == split["answer"][rows])[rows >= 0]
    # Two files may also just number different things alike.
    return rows if agree.sum() >= _SAME_LABELS * len(agree) else np.full_like(rows, -1)


def blind_guesses(
    source: Columns, split: Columns, folds: np.ndarray, *, question_only: bool = True
) -> tuple[dict[str, np.ndarray], Float[np.ndarray, " questions"]]:
    """Returns each control's guesses, as `source` teaches them, and each question's chance.

    The question-only control needs training's questions. If `source` holds questions of `split`,
    each fold is guessed from the others.
    """
    reads_questions = question_only and source is not split and "question" in source.keys() & split
    repeated = repeated_rows(source, split)
    source_folds = np.where(repeated >= 0, folds[repeated], -1)
    if (repeated < 0).all():
        folds = np.zeros_like(folds)
    answers = {name: np.full(len(folds), "", object) for name in ("prior", "inverted_prior")}
    chance = np.zeros(len(folds))
    keys = source.keys() & {"question", "question_type", "answer", "letter", "options"}
    labels = {key: source[key] for key in keys} | {"answers": source["answer"][:, None]}
    for fold in np.unique(folds):
        rows, others = folds == fold, source_folds != fold
        if others.any():
            known, asked = columns.take(labels, others), columns.take(split, rows)
            priors = Priors(known, asked, reads_questions)
            chance[rows] = priors.chance()
            for name, guessed in priors.guesses().items():
                answers.setdefault(name, np.full(len(folds), "", object))[rows] = guessed
    if folds.any():
        truth = labelled(split, "letter" in source and "letter" in split)
        rows = steady_rows(answers["prior"], truth["answer"], truth["question_type"])
        answers |= {name: answers[name][rows] for name in ("prior", "inverted_prior")}
    return {name: choices.chosen(answers[name], split) for name in answers}, chance
