"""The blind model: the best of several that see no image, chosen by cross-validation.

No guesser is fitted to, or chosen by, the label of the question that it answers.
"""

import collections
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from lbsd_jax import columns
from lbsd_jax.analysis.controls import guessers
from lbsd_jax.analysis.controls.guessers import Guesser, Guesses, Rows
from lbsd_jax.analysis.controls.priors import folds_of, repeated_rows, steady_rows
from lbsd_jax.columns import Columns
from lbsd_jax.data.pictures import same_pictures
from lbsd_jax.scoring.choices import LETTERS, has_options
from lbsd_jax.scoring.wording import comparable

# Beyond these sizes, only the word rules are quick enough for a control.
_MOST_PAIRS = 3e8  # Of a training question and a question, for the nearest questions.
_MOST_CELLS = 2e6  # Of a training question and an answer, for the linear model.
_MOST_WEIGHTS = 1e7  # Of the linear model, which has one for each feature and answer.
_FEWEST_NEW = 0.5  # Of the training questions. With fewer, that file is mostly test itself.
Folds = Int[np.ndarray, " rows"]


class BlindAnswers(NamedTuple):
    answers: np.ndarray
    confidence: Float[np.ndarray, " questions"]
    model: str  # The guesser that gave most of the answers.


def images_of(split: Columns) -> np.ndarray:
    """Returns what each question is about: its group, its image, or only itself."""
    key = next(key for key in ("group", "image_id", "question_id") if key in split)
    return np.where(split[key] == "", "?" + split["question_id"], split[key])


def folds_by_image(split: Columns) -> Folds:
    return folds_of(columns.factorize(images_of(split))[0])


def folds_like(train: Columns, test: Columns) -> Folds:
    """Splits training as test is split from it: by question if they share images, else by image."""
    known, asked = same_pictures(*({"image_id": images_of(split)} for split in (train, test)))
    shares_images = np.isin(asked, known).mean() > 0.5
    return folds_of(np.arange(columns.length(train))) if shares_images else folds_by_image(train)


class Guessing:
    """Questions of one kind, free or multiple-choice, with the guessers that suit them."""

    def __init__(self, table: Columns, known: int) -> None:
        """The first `known` rows of `table` are those that guessers may be fitted to."""
        self._options = table.get("options")
        if self._options is None:
            self.labels, answers = columns.factorize(columns.mapped(comparable, table["answer"]))
            self._answers = columns.texts(answers)
            count = int(self.labels[:known].max()) + 1  # As an int32, its products would overflow.
            self.guessers = _text_guessers(table["question"], known, count)
        else:
            self.labels = np.array([LETTERS.find(mark.strip("()")) for mark in table["letter"]])
            self.guessers = {
                name: guessers.OptionModel(clues, table["question"], self._options)
                for name, clues in guessers.OPTION_CLUES.items()
            }

    def _spelled(self, rows: Rows, guesses: Guesses, model: str) -> BlindAnswers:
        if self._options is None:
            answers = self._answers[guesses.labels]
        else:
            answers = self._options[rows, guesses.labels]
        return BlindAnswers(np.where(guesses.labels >= 0, answers, ""), guesses.confidence, model)

    def tried(self, rows: Rows, folds: Folds) -> dict[str, Guesses]:
        """Has each guesser answer each fold from the others. With one fold, every label is -1."""
        tried, truths = {}, self.labels[rows]
        for name, guess in self.guessers.items():
            labels, confidence = tried[name] = Guesses(np.full(len(rows), -1), np.zeros(len(rows)))
            for known in (folds != fold for fold in np.unique(folds) if np.ptp(folds)):
                labels[~known], confidence[~known] = guess(rows[known], truths[known], rows[~known])
        return tried

    def learned(self, train: Rows, folds: Folds, asked: Rows) -> BlindAnswers:
        """Answers with the guesser that does best on the folds of `train`, fitted to all of it."""
        best, truths = next(iter(self.guessers)), self.labels[train]
        if len(self.guessers) > 1:
            tried = self.tried(train, folds)
            best = max(tried, key=lambda name: np.sum(tried[name].labels == truths))
        return self._spelled(asked, self.guessers[best](train, truths, asked), best)

    def cross_validated(self, folds: Folds, types: np.ndarray) -> BlindAnswers:
        """Answers each fold with the guesser that does best on the other folds."""
        rows = np.arange(len(folds))
        tried = self.tried(rows, folds)
        labels, confidence = (np.array(part) for part in zip(*tried.values(), strict=True))
        hits, chosen = labels == self.labels[rows], np.zeros(len(rows), int)
        for fold in np.unique(folds):
            chosen[folds == fold] = hits[:, folds != fold].sum(axis=1).argmax()
        steady = steady_rows(labels[chosen, rows], self.labels, types)
        places, name = (chosen[steady], steady), list(tried)[np.bincount(chosen).argmax()]
        return self._spelled(rows, Guesses(labels[places], confidence[places]), name)


def _text_guessers(questions: np.ndarray, known: int, answers: int) -> dict[str, Guesser]:
    suitable: dict[str, Guesser] = {"word rules": guessers.WordRules(questions)}
    has_few_pairs = known * len(questions) <= _MOST_PAIRS
    has_few_cells = known * answers <= _MOST_CELLS
    if has_few_pairs or has_few_cells:
        features = guessers.tf_idf(questions)
    if has_few_pairs:
        suitable["nearest questions"] = functools.partial(guessers.nearest_questions, features)
    if has_few_cells and features.shape[1] * answers <= _MOST_WEIGHTS:
        suitable["a linear model of words"] = functools.partial(guessers.linear_model, features)
    return suitable


def is_right(answers: np.ndarray, split: Columns) -> np.ndarray:
    """Marks the answers that are their question's main one."""
    return columns.mapped(comparable, answers) == columns.mapped(comparable, split["answer"])


def of_kind(split: Columns, multiple_choice: bool) -> tuple[Rows, Columns]:
    """Returns the rows with options or those without, and what guessers read of them."""
    rows = np.flatnonzero(has_options(split) == multiple_choice)
    unanswered = {"answer": np.full(columns.length(split), "", object)}
    keys = ["question", "answer"]
    if multiple_choice and len(rows):
        keys += ["options", "letter"]
    return rows, {key: (unanswered | split)[key][rows] for key in keys}


def blind_answers(test: Columns, train: Columns | None = None) -> BlindAnswers:
    """Returns the blind model's answers to `test`.

    It learns from those questions of `train` that `test` does not repeat. Without any of a kind,
    those of `test` are cross-validated by image.
    """
    count = columns.length(test)
    if train is not None and "question" not in train:
        train = None
    if train is not None and "answer" in test:
        is_new = repeated_rows(train, test) < 0
        train = columns.take(train, is_new) if is_new.mean() > _FEWEST_NEW else None
    answers, models = np.full(count, "", object), collections.Counter[str]()
    confidence = np.zeros(count)
    for multiple_choice in np.unique(has_options(test)).tolist():
        rows, asked = of_kind(test, multiple_choice)
        if train is None or not np.any(has_options(train) == multiple_choice):
            folds = folds_by_image(columns.take(test, rows))
            types = test.get("question_type", test["question"])[rows]
            guessed = Guessing(asked, len(rows)).cross_validated(folds, types)
        else:
            train_rows, known = of_kind(train, multiple_choice)
            numbers = np.split(np.arange(len(train_rows) + len(rows)), [len(train_rows)])
            guessing = Guessing(columns.stacked([known, asked]), len(train_rows))
            guessed = guessing.learned(numbers[0], folds_like(train, test)[train_rows], numbers[1])
        answers[rows], confidence[rows] = guessed.answers, guessed.confidence
        models[guessed.model] += len(rows)
    return BlindAnswers(answers, confidence, models.most_common(1)[0][0])


def answers_by_split(splits: Mapping[str, Columns], train: Columns) -> dict[str, np.ndarray]:
    """Returns the blind model's answers to several splits of one data set, fitting it once."""
    keys = {"question_id", "image_id", "group", "question"}.intersection(train, *splits.values())
    asked = {key: np.concatenate([split[key] for split in splits.values()]) for key in keys}
    ends = np.cumsum([columns.length(split) for split in splits.values()])
    answers = np.split(blind_answers(asked, train).answers, ends[:-1])
    return dict(zip(splits, answers, strict=True))
