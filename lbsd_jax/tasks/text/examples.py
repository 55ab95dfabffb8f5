"""Batches of texts of about one length, in a few static lengths."""

import abc
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from lbsd_jax.data.batches import EpochSeed, Examples, Plan, Shard, filled

_POOL = 50  # Batches that are sorted together: more pad less, and fewer mix better.
_QUANTILES = (0.35, 0.7, 0.92, 1)
_SHORTEST = 24


def stacked(
    rows: Sequence[Sequence[int] | np.ndarray], length: int, fill: int = 0
) -> Int[np.ndarray, "rows length"]:
    array = np.full((len(rows), length), fill, np.int32)
    for target, row in zip(array, rows, strict=True):
        target[: len(row)] = row
    return array


class TextExamples(Examples):
    """Padded on the right. For XLNet that equals its usual left padding: positions are relative."""

    lengths: Int[np.ndarray, " examples"]
    max_length: int

    def __len__(self) -> int:
        return len(self.lengths)

    def order(self, batch_size: int, draw: EpochSeed | None) -> Int[np.ndarray, " examples"]:
        if draw is None:
            return np.argsort(self.lengths, kind="stable")
        random = draw.generator(0)
        rows, whole = random.permutation(len(self)), len(self) - len(self) % batch_size
        pools = np.arange(whole) // (_POOL * batch_size)
        batches = rows[np.lexsort((self.lengths[rows[:whole]], pools))].reshape(-1, batch_size)
        return np.concatenate([random.permutation(batches).ravel(), rows[whole:]])

    @functools.cached_property
    def _shape_buckets(self) -> Int[np.ndarray, " lengths"]:
        rounded = -(-np.ceil(np.quantile(self.lengths, _QUANTILES)).astype(int) // 8) * 8
        return np.unique(rounded.clip(_SHORTEST, self.max_length))

    def shapes(self, plan: Plan, draw: EpochSeed | None) -> list[int]:
        longest = self.lengths[filled(plan)].max(axis=(1, 2))
        # Evaluation is too short to repay a compilation for every length.
        buckets = self._shape_buckets if draw else self._shape_buckets[::-2][::-1]
        return buckets[np.searchsorted(buckets, longest)].tolist()

    @abc.abstractmethod
    def encode(self, rows: Int[np.ndarray, " rows"], length: int) -> Shard:
        """Returns `tokens`, `segments`, and the task's own arrays."""

    def shard(self, rows: Int[np.ndarray, " rows"], shape: int) -> Shard:
        return self.encode(rows, shape) | {
            "token_mask": np.arange(shape) < self.lengths[rows, None]
        }
