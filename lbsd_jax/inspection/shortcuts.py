"""Everything that a data set's questions and answers alone tell of its shortcuts."""

import collections
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.analysis import statistics
from lbsd_jax.analysis.controls import blind, priors
from lbsd_jax.analysis.controls.guessers import Rows
from lbsd_jax.analysis.controls.priors import Priors, blind_guesses, folds_of
from lbsd_jax.analysis.summary import prior_shift
from lbsd_jax.columns import Columns, rows_by_value
from lbsd_jax.data import overlap
from lbsd_jax.data.pictures import same_pictures
from lbsd_jax.inspection.rules import Rules
from lbsd_jax.scoring.outcomes import Scorer, Share, percent, rounded
from lbsd_jax.scoring.wording import comparable

FORMAT = 2  # Of inspect.json.
_MOST_TYPES = 100
_STEP, _MOST_ROUNDS = 0.05, 14  # So three tenths of the questions stay after pruning.
NEAR_CHANCE = 2.0  # Points.
_HELD_OUT = 2000  # Questions that are enough to judge learned types by.
_BETTER_TYPES = 1.0  # Points by which learned types' prior must beat that of the table's own.


class Shortcuts(NamedTuple):
    results: dict[str, Any]  # The sections of inspect.json.
    questions: Columns  # For each test question: the blind model's answer and score, and flags.
    subsets: dict[str, Rows]
    learned_types: dict[str, np.ndarray]  # By split; empty unless they are better than the table's.


def _by_type(test: Columns, train: Columns | None, scores: np.ndarray) -> list[dict[str, Any]]:
    """Returns the largest question types, with their commonest answers and the blind score."""
    splits = {"train": train, "test": test} if train else {"test": test}
    rows = {name: rows_by_value(split["question_type"]) for name, split in splits.items()}
    entries = []
    for kind in sorted(rows["test"], key=lambda kind: -len(rows["test"][kind]))[:_MOST_TYPES]:
        asked = rows["test"][kind]
        entry = {"question_type": kind, "questions": len(asked), "blind": percent(scores[asked])}
        for name in (name for name in splits if kind in rows[name]):
            truths = splits[name]["answer"][rows[name][kind]]
            answers = collections.Counter(map(comparable, truths))
            ((answer, count),) = answers.most_common(1)
            entry[name] = {"answer": answer, "share": percent(count, answers.total())}
        entries.append(entry)
    return entries


def _option_biases(test: Columns, chance: np.ndarray) -> dict[str, Any]:
    """Returns how often each letter is true, and what each clue in the options alone scores."""
    rows, table = blind.of_kind(test, multiple_choice=True)
    if not len(rows):
        return {}
    questions, folds = blind.Guessing(table, len(rows)), blind.folds_by_image(test)[rows]
    tried = questions.tried(np.arange(len(rows)), folds)
    clues = {name: percent(guesses.labels == questions.labels) for name, guesses in tried.items()}
    letters = sorted(collections.Counter(mark.strip("()") for mark in table["letter"]).items())
    return {
        "questions": len(rows),
        "chance": percent(chance[rows]),
        "clues": clues,
        "true_letters": {letter: percent(count, len(rows)) for letter, count in letters},
    }


def _learned_types(
    rules: Rules, known: Columns, folds: blind.Folds, stated: bool
) -> dict[str, Any]:
    """Returns the points by which learned types raise the prior, on questions that are held out.

    Types that the table states are kept if they tell anything, so none are learned for it.
    """
    count = len(folds)
    tried = np.unique(folds)[: math.ceil(_HELD_OUT * 5 / count)]
    held_out = np.isin(folds, tried)
    truths = priors.labelled(known, "letter" in known)["answer"][held_out]

    def prior(types_from: Callable[[Rows], np.ndarray]) -> float:
        guesses, types = np.full((2, count), "", object)
        for fold in tried:
            rows = folds == fold
            typed = known | {"question_type": types_from(np.flatnonzero(~rows))[:count]}
            counted = Priors(columns.take(typed, ~rows), columns.take(typed, rows))
            guesses[rows], types[rows] = counted.guesses()["prior"], typed["question_type"][rows]
        guesses, types = guesses[held_out], types[held_out]
        return percent(guesses[priors.steady_rows(guesses, truths, types)] == truths)

    usual = prior(lambda _: known["question_type"])
    if stated and usual > prior(lambda _: np.full(count, "", object)) + _BETTER_TYPES:
        return {}
    gain = rounded(prior(rules.question_types) - usual)
    measured = {"gain": gain, "questions": len(truths)}
    return measured if gain > _BETTER_TYPES else {}


def pruned(split: Columns, chance: np.ndarray) -> tuple[Rows, list[dict]]:
    """Drops, in rounds, the questions that a blind model is surest of (Brown et al., 2025).

    Returns the rows that stay, and the model's exact match before each round and after the last.
    It is cross-validated anew in each round, since removing questions makes new shortcuts.
    """
    kept, rounds = np.arange(columns.length(split)), []
    step = max(1, round(_STEP * len(kept)))
    for number in console.progress("pruning", iterable=range(_MOST_ROUNDS + 1), unit="round"):
        remaining = columns.take(split, kept)
        guessed = blind.blind_answers(remaining)
        is_right = blind.is_right(guessed.answers, remaining)
        score, even = percent(is_right), percent(chance[kept])
        rounds.append({"questions": len(kept), "blind": score, "chance": even})
        if score <= even + NEAR_CHANCE or number == _MOST_ROUNDS:
            break
        surest_first = np.argsort(-guessed.confidence, kind="stable")
        kept = np.delete(kept, surest_first[is_right[surest_first]][:step])
    return kept, rounds


def _repeats(test: Columns) -> Columns:
    """Marks questions that are asked again of the same picture, and those whose answers differ."""
    asked = columns.factorize(overlap.pairs_of(test, *same_pictures(test)))[0]
    answers = columns.factorize(columns.mapped(comparable, test["answer"]))[0]
    distinct_answers = np.bincount(np.unique(np.stack([asked, answers]), axis=1)[0])
    return {"repeated": np.bincount(asked)[asked] > 1, "conflicting": distinct_answers[asked] > 1}


def _add_leaks(measured: Shortcuts, test: Columns, train: Columns, scorer: Scorer) -> None:
    """Adds what copying from training scores, and the questions that resemble none there."""
    results, questions, subsets, _ = measured
    nearest = overlap.nearest(train, test, same_pictures(train, test))
    scores = scorer.grader(test)(nearest.copied(train))["score"]
    leak, clean = overlap.leak(train, test, nearest), nearest.likeness < overlap.ALIKE
    results["leak"] = {"is_real": leak.is_real, **leak._asdict()}
    on_clean = percent(scores[clean]) if clean.any() else None
    results["copying"] = {"test": percent(scores), "clean": on_clean}
    questions["image_in_train"], questions["repeats_train"] = nearest.rows >= 0, nearest.is_repeat
    questions["training_question"] = nearest.copied(train, "question")
    questions["training_answer"], questions["likeness"] = nearest.copied(train), nearest.likeness
    subsets["clean"] = np.flatnonzero(clean)


def measure(
    test: Columns, train: Columns | None, scorer: Scorer, *, types_are_stated: bool, prune: bool
) -> Shortcuts:
    """Measures one test split's shortcuts. Without `train`, it is cross-validated by image."""
    grade, known, guessed = scorer.grader(test), train or test, blind.blind_answers(test, train)
    grades, clusters = grade(guessed.answers), columns.factorize(blind.images_of(test))[0]
    guesses, chance = blind_guesses(known, test, folds_of(clusters), question_only=False)
    scores = grades["score"]
    rules = Rules(test, train)
    folds = blind.folds_like(train, test) if train else folds_of(clusters)
    interval = statistics.interval(Share(scores), clusters)
    shift = rounded(prior_shift(train, test)) if train else None
    results: dict[str, Any] = {
        "format": FORMAT,
        "questions": {"train": columns.length(train) if train else None, "test": len(scores)},
        "metric": scorer.metric,
        "blind": {"test": scorer.summarize(test, grades)},
        "blind_model": {"name": guessed.model, **interval._asdict()},
        "prior": percent(grade(guesses["prior"])["score"]),
        "chance": None if priors.lacks_options(test).any() else percent(chance),
        "rules": rules.strongest(),
        "options": _option_biases(test, chance),
        "priors_differ": bool(shift) if train else None,
        "prior_shift": shift,
        "question_types": _by_type(test, train, scores),
        "learned_types": _learned_types(rules, known, folds, types_are_stated),
    }
    questions = {"blind_answer": guessed.answers, "blind_score": scores}
    questions["blind_confidence"] = guessed.confidence
    questions["counterexample"] = rules.counterexamples(None if train else folds)
    subsets = {"easy": np.flatnonzero(scores >= 0.5), "hard": np.flatnonzero(scores < 0.5)}
    subsets["counterexamples"] = np.flatnonzero(questions["counterexample"])
    measured = Shortcuts(results, questions, subsets, {})
    if "image_id" in test:
        questions |= _repeats(test)
    if train:
        in_train = set(overlap.wordings(train).tolist()).__contains__
        questions["wording_in_train"] = columns.mapped(in_train, overlap.wordings(test), bool)
        if "image_id" in test and "image_id" in train:
            _add_leaks(measured, test, train, scorer)
    if prune:
        subsets["pruned"], results["pruning"] = pruned(test, chance)
    if results["learned_types"]:
        types = rules.question_types(rules.known)
        measured.learned_types.update(train=types[rules.known], test=types[rules.test])
    results["flags"] = {name: int(c.sum()) for name, c in questions.items() if c.dtype == bool}
    results["subsets"] = {name: len(rows) for name, rows in subsets.items()}
    return measured
