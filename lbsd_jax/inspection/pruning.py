"""Removing, in rounds, the questions that a blind model is surest of (Brown et al., 2025)."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from lbsd_jax import columns, console
from lbsd_jax.analysis.controls import blind
from lbsd_jax.analysis.controls.guessers import Rows
from lbsd_jax.columns import Columns
from lbsd_jax.scoring.outcomes import percent

_STEP = 0.05  # Of the questions, in each round.
_MOST_ROUNDS = 14  # So three tenths of the questions stay.
NEAR_CHANCE = 2.0  # Points.


class Round(NamedTuple):
    questions: int
    blind: float  # Exact match, in percent.
    chance: float


def prune(split: Columns, chance: Float[np.ndarray, " questions"]) -> tuple[Rows, list[Round]]:
    """Returns the rows that stay, and the blind model's score before each round and after the last.

    The model is cross-validated anew in each round, since removing questions makes new shortcuts.
    """
    kept, rounds = np.arange(columns.length(split)), list[Round]()
    step = max(1, round(_STEP * len(kept)))
    for number in console.progress("pruning", iterable=range(_MOST_ROUNDS + 1), unit="round"):
        remaining = columns.take(split, kept)
        guessed = blind.blind_answers(remaining)
        is_right = blind.is_right(guessed.answers, remaining)
        rounds.append(Round(len(kept), percent(is_right), percent(chance[kept])))
        if rounds[-1].blind <= rounds[-1].chance + NEAR_CHANCE or number == _MOST_ROUNDS:
            break
        surest_first = np.argsort(-guessed.confidence, kind="stable")
        kept = np.delete(kept, surest_first[is_right[surest_first]][:step])
    return kept, rounds
