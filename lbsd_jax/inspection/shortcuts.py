"""Everything that a data set's questions and answers alone tell of its shortcuts."""

import collections
from typing import Any, NamedTuple

import numpy as np

from lbsd_jax import columns
from lbsd_jax.analysis import shift, statistics
from lbsd_jax.analysis.controls import blind
from lbsd_jax.analysis.controls.guessers import Rows
from lbsd_jax.columns import Columns
from lbsd_jax.inspection import pruning, repeats
from lbsd_jax.inspection.rules import Rules
from lbsd_jax.scoring import wording
from lbsd_jax.scoring.outcomes import Scorer, percent

_MOST_TYPES = 100
_BETTER_TYPES = 1.0  # Points by which learned types' prior must beat that of the table's own.


class Inspection(NamedTuple):
    results: dict[str, Any]  # The sections of inspect.json.
    questions: Columns  # For each test question: the blind model's answer and score, and flags.
    subsets: dict[str, Rows]
    learned_types: dict[str, np.ndarray]  # By split; empty unless they are better than the table's.


def _priors(types: np.ndarray, answers: np.ndarray) -> dict[str, collections.Counter[str]]:
    """Counts each question type's answers."""
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for name, answer in zip(types, answers, strict=True):
        counts[name][answer] += 1
    return counts


def _prior_score(types: np.ndarray, answers: np.ndarray, splits: list[tuple[Rows, Rows]]) -> float:
    """Returns how often a type's commonest answer in some rows is right on the others."""
    right = []
    for known, asked in splits:
        priors = _priors(types[known], answers[known])
        usual = {name: counts.most_common(1)[0][0] for name, counts in priors.items()}
        right.append(columns.mapped(usual.get, types[asked]) == answers[asked])
    return percent(np.concatenate(right))


def _folds_as_splits(folds: blind.Folds) -> list[tuple[Rows, Rows]]:
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in np.unique(folds)]


def _main_answers(split: Columns) -> np.ndarray:
    return columns.mapped(wording.fold_answer, split["answer"])


def _by_type(test: Columns, train: Columns | None, scores: np.ndarray) -> list[dict[str, Any]]:
    """Returns the largest question types, with their commonest answers and the blind score."""
    in_test = _priors(test["question_type"], _main_answers(test))
    in_train = _priors(train["question_type"], _main_answers(train)) if train else {}
    entries = []
    for name in sorted(in_test, key=lambda name: -in_test[name].total())[:_MOST_TYPES]:
        entry: dict[str, Any] = {"question_type": name, "questions": in_test[name].total()}
        entry["blind"] = percent(scores[test["question_type"] == name])
        for split, priors in (("train", in_train), ("test", in_test)):
            if name in priors:
                ((answer, count),) = priors[name].most_common(1)
                entry[split] = {"answer": answer, "share": percent(count, priors[name].total())}
        entries.append(entry)
    return entries


def _option_biases(test: Columns) -> dict[str, Any]:
    """Returns how often each letter is true, and what each clue in the options alone scores."""
    rows, table = blind.of_kind(test, multiple_choice=True)
    if not len(rows):
        return {}
    questions, folds = (
        blind.Guessing(table, len(rows)),
        blind.folds_by_image(columns.take(test, rows)),
    )
    clues = {}
    for guesser in questions.guessers:
        guesses = blind.cross_validate(guesser, np.arange(len(rows)), questions.labels, folds)
        clues[guesser.name] = percent(guesses.labels == questions.labels)
    letters = sorted(collections.Counter(table["letter"].tolist()).items())
    return {
        "questions": len(rows),
        "chance": percent(pruning.chance_of(table)),
        "clues": clues,
        "true_letters": {
            letter.strip("()"): percent(count, len(rows)) for letter, count in letters
        },
    }


class _Pooled:
    """Training's questions followed by test's, or test's alone, with the ways to split them."""

    def __init__(self, test: Columns, train: Columns | None) -> None:
        tables = [train, test] if train else [test]
        self.types = np.concatenate([table["question_type"] for table in tables])
        self.answers = np.concatenate([_main_answers(table) for table in tables])
        self.rules = Rules(np.concatenate([table["question"] for table in tables]), self.answers)
        self.known = np.arange(columns.length(train or test))
        self.test = np.arange(len(self.answers) - columns.length(test), len(self.answers))
        folds = blind.folds_like(train, test) if train else blind.folds_by_image(test)
        self.folds = _folds_as_splits(folds)  # Of the known rows.
        self.splits = [(self.known, self.test)] if train else self.folds


def _learned_types(pooled: _Pooled, types_are_given: bool) -> tuple[dict[str, float], np.ndarray]:
    """Returns what each kind of type's prior scores on a held-out fold, and the learned types.

    Types that the table gives are kept if they tell anything, so none are learned for it.
    """
    held_out = pooled.folds[:1]
    one_type = np.full(len(pooled.types), "", object)
    scores = {
        "one": _prior_score(one_type, pooled.answers, held_out),
        "table": _prior_score(pooled.types, pooled.answers, held_out),
    }
    if types_are_given and scores["table"] > scores["one"] + _BETTER_TYPES:
        return scores, np.array([])
    trial = pooled.rules.question_types(held_out[0][0])
    scores["learned"] = _prior_score(trial, pooled.answers, held_out)
    if scores["learned"] <= scores["table"] + _BETTER_TYPES:
        return scores, np.array([])
    return scores, pooled.rules.question_types(pooled.known)


def inspect(
    test: Columns, train: Columns | None, scorer: Scorer, *, types_are_given: bool, prune: bool
) -> Inspection:
    """Measures one test split's shortcuts. Without `train`, it is cross-validated by image."""
    guessed = blind.blind_answers(test, train)
    grades = scorer.grader(test)(guessed.answers)
    scores, clusters = grades["score"], columns.factorize(blind.images_of(test))[0]
    interval = statistics.interval(statistics.Share(scores), clusters)
    pooled = _Pooled(test, train)
    flags = repeats.within(test) | (repeats.across(test, train) if train else {})
    flags["counterexample"] = pooled.rules.counterexamples(pooled.splits)[pooled.test]
    type_scores, types = _learned_types(pooled, types_are_given)
    results = {
        "questions": {"train": columns.length(train) if train else None, "test": len(scores)},
        "metric": scorer.metric,
        "blind": {"test": scorer.summarize(test, grades)},
        "blind_model": {"name": guessed.model, **interval._asdict()},
        "prior": _prior_score(pooled.types, pooled.answers, pooled.splits),
        "chance": percent(pruning.chance_of(test)),
        "rules": pooled.rules.strongest(pooled.known, pooled.test),
        "options": _option_biases(test),
        "flags": {name: int(marks.sum()) for name, marks in flags.items()},
        "priors_differ": bool(shift.priors_differ(train, test)) if train else None,
        "question_types": _by_type(test, train, scores),
        "prior_by_kind_of_type": type_scores,
    }
    subsets = {
        "hard": np.flatnonzero(scores < 0.5),
        "clean": np.flatnonzero(~flags.get("repeats_train", np.zeros(len(scores), bool))),
        "counterexamples": np.flatnonzero(flags["counterexample"]),
    }
    if prune:
        subsets["pruned"], rounds = pruning.prune(test)
        results["pruning"] = [entry._asdict() for entry in rounds]
    results["subsets"] = {name: len(rows) for name, rows in subsets.items()}
    learned = {}
    if len(types):
        learned = {"test": types[pooled.test]} | ({"train": types[pooled.known]} if train else {})
    per_question = {"blind_answer": guessed.answers, "blind_score": scores, **flags}
    return Inspection(results, per_question, subsets, learned)
