"""One split's answers, graded under each rule."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from lbsd_jax import columns
from lbsd_jax.auditing.evidence import Evidence, Key
from lbsd_jax.auditing.guesses import Priors, blind_guesses, folds_of
from lbsd_jax.columns import Columns
from lbsd_jax.evaluation import statistics
from lbsd_jax.evaluation.outcomes import Grades
from lbsd_jax.evaluation.predictions import Predictions
from lbsd_jax.evaluation.statistics import Gain, Interval, Share
from lbsd_jax.tasks.vqa import wording
from lbsd_jax.tasks.vqa.accuracy import Grader, VqaScorer
from lbsd_jax.tasks.vqa.free_form import Extraction

Scores = Float[np.ndarray, " questions"]
HELD_OUT = "held_out_prior"  # That of the annotations' other images, whatever --train is.
BOUND = "best_fixed"  # It reads the labels that it is scored on, so it is no guess.


class Marks(NamedTuple):
    """One pass of one model."""

    written: np.ndarray
    short: np.ndarray  # As the rule `extracted` leaves each answer, in one spelling.
    answered: Bool[np.ndarray, " questions"]
    unknown: Bool[np.ndarray, " questions"]  # Neither a number nor an answer that the split has.
    grades: Grades  # By the official rule.
    normalised: Scores
    extracted: Scores
    right: Bool[np.ndarray, " questions"]

    @property
    def official(self) -> Scores:
        return self.grades["score"]


def _is_number(reply: str) -> bool:
    return wording.answer_type(wording.normalize_answer(reply)) == "number"


class Marked:
    """A split with every model's marks, and the blind guesses' scores."""

    def __init__(self, evidence: Evidence, scorer: VqaScorer, train: Columns | None) -> None:
        self.truth, self.scorer = evidence.truth, scorer
        truth, ids = evidence.truth, evidence.truth["question_id"]
        groups = truth.get("group", truth.get("image_id", ids))
        self.clusters = columns.factorize(np.where(groups == "", "?" + ids, groups))[0]
        self._spell: Callable[[str], str] = (
            wording.normalize_answer if scorer.official else wording.fold_answer
        )
        self._official = scorer.grader(truth)
        self._normalised = Grader(truth["answers"], "normalised")
        self._loose = self._normalised if scorer.official else Grader(truth["answers"], "folded")
        self._extract = Extraction(truth, official=scorer.official)
        self.main = columns.mapped(self._spell, truth["answer"])
        # People agree less on rare answers, and that must not pass for a lean on the prior.
        self._enough = np.clip(self._loose(truth["answer"]), 0.01, 0.5)

        self.marks: dict[Key, Marks] = {k: self._mark(own) for k, own in evidence.said.items()}
        self.priors = Priors(train or truth, truth)
        folds = folds_of(self.clusters)
        guesses, chance = blind_guesses(train or truth, truth, folds)
        self.prior = columns.mapped(self._spell, guesses["prior"])
        held_out = blind_guesses(truth, truth, folds).answers if train else guesses
        guesses = guesses | {HELD_OUT: held_out["prior"], BOUND: self.priors.best_fixed()}
        self.controls = {name: self._official(said)["score"] for name, said in guesses.items()}
        self.controls["chance"] = chance

    def _mark(self, given: Predictions) -> Marks:
        written, answered = given.answers, ~given.missing
        questions = self.truth.get("question", np.full(len(written), "", object))
        found = self._extract(written, questions)
        # A number is a clear reply, even if no question has it.
        counted = columns.mapped(_is_number, written, bool)
        unknown = answered & ~columns.present(found) & ~counted
        short = np.where(columns.present(found), found, written)
        extracted = answered * self._loose(short)
        return Marks(
            written,
            np.where(answered, columns.mapped(self._spell, short), ""),
            answered,
            unknown,
            {name: answered * grades for name, grades in self._official(written).items()},
            answered * self._normalised(written),
            extracted,
            extracted >= self._enough - 1e-6,
        )

    def interval(self, share: Share) -> Interval:
        return statistics.interval(share, self.clusters)

    def difference(self, share: Share, less: Share) -> Gain:
        return statistics.difference(share, less, self.clusters)
