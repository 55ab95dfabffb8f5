"""One split's answers, graded under each rule."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from lbsd_jax import columns
from lbsd_jax.auditing.evidence import Evidence, Key
from lbsd_jax.auditing.guesses import Priors
from lbsd_jax.columns import Columns
from lbsd_jax.evaluation import statistics
from lbsd_jax.evaluation.predictions import Predictions
from lbsd_jax.evaluation.statistics import Gain, Share
from lbsd_jax.tasks.vqa import wording
from lbsd_jax.tasks.vqa.accuracy import Grader, VqaScorer
from lbsd_jax.tasks.vqa.free_form import Extraction

Scores = Float[np.ndarray, " questions"]


class Marks(NamedTuple):
    """One pass of one model."""

    written: np.ndarray
    short: np.ndarray  # As the rule `extracted` leaves each answer, in one spelling.
    answered: Bool[np.ndarray, " questions"]
    unknown: Bool[np.ndarray, " questions"]  # Neither a number nor an answer that the split has.
    official: Scores
    normalised: Scores
    extracted: Scores
    right: Bool[np.ndarray, " questions"]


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
        guesses = self.priors.guesses()
        self.guesses = {name: columns.mapped(self._spell, own) for name, own in guesses.items()}
        self.controls = {name: self._official(own)["score"] for name, own in guesses.items()}
        self.controls["chance"] = self.priors.chance()

    def _mark(self, given: Predictions) -> Marks:
        written, kept = given.answers, ~given.missing
        found = self._extract(written, self.truth.get("question", np.full(len(kept), "", object)))
        answered = kept & columns.mapped(lambda text: bool(text.strip()), written, bool)
        # A number is a clear reply, even if no question has it.
        counted = columns.mapped(_is_number, written, bool)
        unknown = answered & ~columns.present(found) & ~counted
        short = np.where(columns.present(found), found, written)
        official, normalised = self._official(written)["score"], self._normalised(written)
        extracted = answered * self._loose(short)
        return Marks(
            written,
            np.where(answered, columns.mapped(self._spell, short), ""),
            answered,
            unknown,
            kept * official,
            kept * normalised,
            extracted,
            extracted >= self._enough - 1e-6,
        )

    def estimate(self, share: Share, less: Share | None = None) -> Gain:
        """Returns a figure or a difference in points, with an interval that resamples images."""
        gain, margin, p = statistics.estimate(share, self.clusters, less)
        return Gain(100 * gain, None if margin is None else 100 * margin, p)
