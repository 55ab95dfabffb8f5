"""Measures how often the verdicts are wrong, on planted models whose habits are known.

    python -m experiments.verdicts [--test=test.jsonl] [--train=train.jsonl] [--sizes=100,1000]

Each trial draws images from the test file, with replacement, and plants every model anew.
Without --test, each makes its own questions: with exactly balanced answers, or with 2 to 4 options.
"""

import argparse
import collections
import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import expit, ndtri
from tabulate import tabulate

from lbsd_jax import columns
from lbsd_jax.analysis import verdicts
from lbsd_jax.analysis.controls.blind import blind_answers
from lbsd_jax.analysis.diagnosis import diagnose
from lbsd_jax.analysis.models import Model
from lbsd_jax.analysis.yes_no import yes_no_gain
from lbsd_jax.auditing import evidence
from lbsd_jax.auditing.marking import outcomes_of
from lbsd_jax.data.questions.reader import fill_question_types, read_questions
from lbsd_jax.scoring.outcomes import CONTROL, DEBIASED, SHUFFLED, Outcomes
from lbsd_jax.scoring.vqa import VqaScorer

Trials = Iterator[tuple[str, str]]  # What was planted, and the verdict.
Rates = dict[str, collections.Counter[str]]
Source = Outcomes | Callable[[int, np.random.Generator], Outcomes]  # Questions, or their maker.
_GUESSES = ("prior", "inverted_prior", "question_only", "blind_model")
_NO_PAIRS = np.zeros((0, 2), int)


def balanced(size: int, random: np.random.Generator) -> Outcomes:
    """Returns questions of three types, in each of which all answers are equally common."""
    answers = {"Is it?": ["yes", "no"] * 6, "What color?": ["red", "blue", "green"] * 4}
    answers["How many?"] = [*"1234"] * 3
    rows = [{"question": text, "answer": answer} for text in answers for answer in answers[text]]
    return _on_images(rows * (size // len(rows)), random)


def mixed_options(size: int, random: np.random.Generator) -> Outcomes:
    """Returns questions with two, three or four options, of which the last is most often true."""
    offers = [["cat", "dog", "cow", "hen"][:count] for count in random.integers(2, 5, size)]
    rows = [{"options": o, "answer": str(random.choice([*o, o[-1]]))} for o in offers]
    return _on_images([row | {"question": "Which?"} for row in rows], random)


def _on_images(rows: list[dict], random: np.random.Generator) -> Outcomes:
    images = random.permutation(len(rows)) // 2
    with contextlib.redirect_stderr(io.StringIO()):  # The reader names the columns that it took.
        return population([r | {"image_id": int(n)} for r, n in zip(rows, images, strict=True)])


def population(test_file: Any, train_file: str | None = None) -> Outcomes:
    """Returns the test questions with their controls, and a weaker blind model's answers."""
    test = read_questions([test_file], needs=["answer"]).with_options()
    train = read_questions([train_file], needs=["answer"]).with_options() if train_file else None
    fill_question_types({"train": train, "test": test} if train else {"test": test})
    test["answers"] = test["answer"][:, None]  # Planted models are right or wrong.
    outcomes = outcomes_of(evidence.Evidence(test, {}), VqaScorer("folded", official=False), train)
    tenth = columns.take(train, slice(None, None, 10)) if train else None
    outcomes.questions["weaker"] = blind_answers(test, tenth).answers
    prior = outcomes.answers[CONTROL, "prior"]
    sets: dict[int, dict[str, None]] = collections.defaultdict(dict)
    for key, answer in zip(outcomes.questions["answer_set"], outcomes.truths, strict=True):
        sets[key][answer] = None
    for key, answer in zip(outcomes.questions["answer_set"], prior, strict=True):
        if key:  # Set 0 has only yes and no.
            sets[key][answer] = None
    possible = {key: [*sets[key], "?"][: max(len(sets[key]), 2)] for key in sets}
    outcomes.questions["possible"] = columns.mapped(possible.get, outcomes.questions["answer_set"])
    return outcomes


def resampled(whole: Outcomes, size: int, random: np.random.Generator) -> Outcomes:
    images = whole.questions["cluster"]
    counts, order = np.bincount(images), np.argsort(images, kind="stable")
    drawn = random.integers(len(counts), size=size)
    draws = np.repeat(np.arange(size), counts[drawn])[:size]
    rows = order[(np.cumsum(counts) - counts)[drawn][draws] + columns.rank_within(draws)]
    sample = whole.take(rows)
    sample.questions["cluster"] = draws
    return sample


class Trial:
    """One sample of questions, and models that are planted on it."""

    def __init__(self, source: Source, size: int, random: np.random.Generator) -> None:
        self._sample = source(size, random) if callable(source) else resampled(source, size, random)
        self._whole, self._random = self._sample if callable(source) else source, random
        self._truths, self._prior = self._sample.truths, self._sample.answers[CONTROL, "prior"]

    def _chance(self, share: float) -> np.ndarray:
        """Marks that share of the questions. Those of one image tend to be marked together."""
        return self._noise() < ndtri(share)

    def _noise(self) -> np.ndarray:
        images = self._sample.questions["cluster"]
        shared = self._random.normal(size=images.max() + 1)[images]
        return 0.5 * shared + np.sqrt(0.75) * self._random.normal(size=len(images))

    def _seer(self, accuracy: float) -> np.ndarray:
        """Returns answers whose mistakes fall evenly on the other possible answers."""
        said = self._truths.copy()
        for row in np.flatnonzero(~self._chance(accuracy)):
            possible = self._sample.questions["possible"][row]
            step = self._random.integers(1, len(possible))
            said[row] = possible[(possible.index(said[row]) + step) % len(possible)]
        return said

    def _model(self, label: str, modes: dict[str, np.ndarray], **signals: np.ndarray) -> Model:
        questions, answers, grades, _ = self._sample
        answers = {**answers, **{(mode, "m"): said for mode, said in modes.items()}}
        planted = {(mode, "m"): {"score": 1.0 * (modes[mode] == self._truths)} for mode in modes}
        named = {f"{name}/m": values for name, values in signals.items()}
        outcomes = Outcomes(questions, answers, {**grades, **planted}, named)
        return Model(label, {0: {"test": outcomes}}, "m")

    def _judged(self, said: np.ndarray, shuffled: np.ndarray | None = None) -> verdicts.Verdicts:
        modes = {DEBIASED: said} if shuffled is None else {DEBIASED: said, SHUFFLED: shuffled}
        return verdicts.judge(diagnose(self._model("m", modes), "test", _NO_PAIRS), _GUESSES)

    def of_one_model(self) -> Trials:
        scores = [self._whole.grades.get((CONTROL, name)) for name in _GUESSES]
        best = max(grades["score"].mean() for grades in scores if grades)
        for points in (0, 5, 10):
            judged = self._judged(self._seer(best + points / 100), self._seer(best))
            yield f"beats blind: {points} points above", judged.beats_blind.answer
            yield f"uses image: loses {points} points", judged.uses_image.answer
        weaker = self._judged(self._sample.questions["weaker"])
        yield "beats blind: another blind model", weaker.beats_blind.answer
        for percent in (0, 5, 10, 30, 90):
            said = np.where(self._chance(percent / 100), self._prior, self._seer(0.8))
            yield f"leans: {percent}% the prior's", self._judged(said).leans_on_prior.answer

    def of_two_models(self) -> Trials:
        """Each model says yes where its noisy score is above 0. The baseline is right 77%."""
        is_yes, types = self._truths == "yes", self._sample.questions["question_type"]
        if not (is_yes.any() and (self._truths == "no").any()):
            return
        truth, noise = np.where(is_yes, 0.74, -0.74), self._noise()
        by_type = columns.mapped(lambda _: self._random.choice([-0.5, 0.5]), types, float)
        unequal = truth + noise * np.where(is_yes, 1.3, 0.8)
        pairs = {
            "equal": (truth + noise, truth + self._noise()),
            "shift": (truth + noise - 0.6, truth + noise),
            "shift by type": (truth + noise + by_type, truth + noise),
            "shift, unequal spread": (unequal - 0.6, unequal),
            "gain of 10 points": (truth + noise, 1.52 * truth + self._noise()),
        }
        for name, scores in pairs.items():
            answers = [np.where(score > 0, "yes", "no").astype(object) for score in scores]
            modes = [{DEBIASED: answered} for answered in answers]
            for given in ("answers", "p_yes"):
                signals = [{given: expit(score)} for score in scores]
                first, second = (self._model(str(i), modes[i], **signals[i]) for i in (0, 1))
                gain = yes_no_gain(second, first, "test")
                yield f"yes/no from {given}: {name}", gain.kind if gain else "unknown"


def rates(whole: Source, size: int, trials: int) -> Rates:
    """Counts the verdicts that each planted model gets."""
    counts: Rates = collections.defaultdict(collections.Counter)
    random = np.random.default_rng(0)
    for _ in range(trials):
        trial = Trial(whole, size, random)
        for planted, verdict in (*trial.of_one_model(), *trial.of_two_models()):
            counts[planted][verdict] += 1
    return counts


def table(whole: Source, sizes: Sequence[int], trials: int) -> str:
    rows = collections.defaultdict(list)
    for size in sizes:
        repeats = min(trials, max(10, 1000 * trials // size))  # Large samples vary less.
        for planted, counts in rates(whole, size, repeats).items():
            shares = (
                f"{name} {count / counts.total():.0%}" for name, count in counts.most_common()
            )
            rows[planted].append(", ".join(shares))
    return tabulate([[name, *cells] for name, cells in rows.items()], ["planted", *map(str, sizes)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--test")
    parser.add_argument("--train")
    parser.add_argument("--sizes", default="100,1000,10000")
    parser.add_argument("--trials", type=int, default=200)
    flags = parser.parse_args()
    sizes = [int(size) for size in flags.sizes.split(",")]
    sources = [population(flags.test, flags.train)] if flags.test else [balanced, mixed_options]
    for source in sources:
        print(getattr(source, "__name__", flags.test), table(source, sizes, flags.trials), sep="\n")
