"""Premises and hypotheses as token sequences."""

import numpy as np
from jaxtyping import Float, Int

from lbsd_jax import columns
from lbsd_jax.columns import Columns
from lbsd_jax.data.batches import Shard
from lbsd_jax.data.subwords import Subwords
from lbsd_jax.tasks.nli.pairs import LABELS
from lbsd_jax.tasks.text.examples import TextExamples, stacked


def trimmed(
    premise: list[int], hypothesis: list[int], capacity: int
) -> tuple[list[int], list[int]]:
    """Cuts the end off the longer text, and off the hypothesis on a tie, until both fit."""
    kept = min(len(hypothesis), max(capacity // 2, capacity - len(premise)))
    return premise[: capacity - kept], hypothesis[:kept]


class Pairs(TextExamples):
    def __init__(
        self,
        split: Columns,
        priors: Float[np.ndarray, "pairs 3"],
        subwords: Subwords,
        max_length: int,
    ) -> None:
        texts = zip(split["premise"], split["hypothesis"], strict=True)
        self._texts = [trimmed(subwords.ids(p), subwords.ids(h), max_length - 3) for p, h in texts]
        self._subwords, self._arrays = subwords, {"prior": priors}
        self.two_way = "heuristic" in split
        if "answer" in split and not self.two_way:
            self._arrays["label"] = columns.mapped(LABELS.index, split["answer"], np.int32)
        self.lengths = np.array([len(first) + len(second) + 3 for first, second in self._texts])
        self.max_length = max_length

    def encode(self, rows: Int[np.ndarray, " rows"], length: int) -> Shard:
        laid = [self._subwords.lay_out(*self._texts[row]) for row in rows]
        return columns.take(self._arrays, rows) | {
            "tokens": stacked([one.tokens for one in laid], length),
            "segments": stacked([one.segments for one in laid], length),
        }
