"""Premises and hypotheses as token sequences."""

import numpy as np
from jaxtyping import Float, Int

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.data.batches import Shard
from lbsd_jax.data.text.nli import LABELS
from lbsd_jax.data.text.subwords import Subwords
from lbsd_jax.training.tasks.text.examples import SPECIAL_TOKENS, TextExamples, token_arrays


def trimmed(
    premise: list[int], hypothesis: list[int], capacity: int
) -> tuple[list[int], list[int]]:
    """Cuts the end off the longer text, and off the hypothesis on a tie, until both fit."""
    kept = min(len(hypothesis), max(capacity // 2, capacity - len(premise)))
    return premise[: capacity - kept], hypothesis[:kept]


class Pairs(TextExamples):
    """A split's pairs, each with the bias model's three probabilities as its prior."""

    def __init__(
        self,
        split: Columns,
        priors: Float[np.ndarray, "pairs 3"],
        subwords: Subwords,
        max_length: int,
    ) -> None:
        premises = map(subwords.ids, split["premise"])
        pairs = zip(premises, map(subwords.ids, split["hypothesis"]), strict=True)
        self._pairs = [trimmed(*pair, max_length - SPECIAL_TOKENS) for pair in pairs]
        self._subwords, self._arrays = subwords, {"prior": priors}
        self.two_way = "heuristic" in split
        if "answer" in split and not self.two_way:
            self._arrays["label"] = columns.mapped(LABELS.index, split["answer"], np.int32)
        self.lengths = np.array([sum(map(len, pair)) for pair in self._pairs]) + SPECIAL_TOKENS
        self.max_length = max_length

    def encode(self, rows: Int[np.ndarray, " rows"], length: int) -> Shard:
        inputs = [self._subwords.lay_out(*self._pairs[row]) for row in rows]
        return columns.take(self._arrays, rows) | token_arrays(inputs, length)
