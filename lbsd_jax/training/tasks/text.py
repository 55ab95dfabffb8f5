"""What the two text tasks share: an encoder's tokeniser, and batches in a few static lengths."""

import abc
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
from jaxtyping import Int

from lbsd_jax.columns import Columns
from lbsd_jax.config import Optimisation, TextSettings
from lbsd_jax.data import subwords
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.data.subwords import EncoderInput
from lbsd_jax.training.tasks.base import EpochSeed, Examples, Plan, Shard, Task, padding_replaced

SPECIAL_TOKENS = 3  # An input has two separators and a classification token.
_POOL = 50  # Batches that are sorted together: more pad less, and fewer mix better.
_QUANTILES = (0.35, 0.7, 0.92, 1)  # Of the texts' lengths, which become the static lengths.
_SHORTEST = 24


def stacked(rows: Sequence[list[int]], length: int, fill: int = 0) -> Int[np.ndarray, "rows n"]:
    """Returns the rows as one array, padded on the right."""
    array = np.full((len(rows), length), fill, np.int32)
    for target, row in zip(array, rows, strict=True):
        target[: len(row)] = row
    return array


def token_arrays(inputs: Sequence[EncoderInput], length: int) -> Shard:
    tokens = stacked([text.tokens for text in inputs], length)
    return {"tokens": tokens, "segments": stacked([text.segments for text in inputs], length)}


class TextExamples(Examples):
    """Texts padded on the right. XLNet's positions are relative, so that equals left padding."""

    lengths: Int[np.ndarray, " examples"]
    max_length: int

    def __len__(self) -> int:
        return len(self.lengths)

    def order(self, batch_size: int, draw: EpochSeed | None) -> Int[np.ndarray, " examples"]:
        if draw is None:
            return np.argsort(self.lengths, kind="stable")
        random = draw.generator()
        in_full_batches = len(self) - len(self) % batch_size
        rows, left_over = np.split(random.permutation(len(self)), [in_full_batches])
        pools = np.arange(len(rows)) // (_POOL * batch_size)
        batches = rows[np.lexsort((self.lengths[rows], pools))].reshape(-1, batch_size)
        return np.concatenate([random.permutation(batches).ravel(), left_over])

    @functools.cached_property
    def _shape_buckets(self) -> Int[np.ndarray, " lengths"]:
        rounded = 8 * np.ceil(np.quantile(self.lengths, _QUANTILES) / 8).astype(int)
        return np.unique(rounded.clip(_SHORTEST, self.max_length))

    def shapes(self, plan: Plan, draw: EpochSeed | None) -> list[int]:
        longest = self.lengths[padding_replaced(plan)].max(axis=(1, 2))
        # Evaluation is too short to repay every length's compilation, so it takes every second one.
        buckets = self._shape_buckets if draw else self._shape_buckets[::-2][::-1]
        return buckets[np.searchsorted(buckets, longest)].tolist()

    @abc.abstractmethod
    def encode(self, rows: Int[np.ndarray, " rows"], length: int) -> Shard:
        """Returns `tokens`, `segments`, and the task's own arrays."""

    def padded_shard(self, rows: Int[np.ndarray, " rows"], shape: int) -> Shard:
        is_real, rows = rows >= 0, padding_replaced(rows)
        token_mask = np.arange(shape) < self.lengths[rows, None]
        return self.encode(rows, shape) | {"token_mask": token_mask, "mask": is_real}


class Encoder(Protocol):
    """What a text task asks of its backbone."""

    embedding: ClassVar[str]  # The published name of its table of tokens.

    def read(self, settings: TextSettings) -> dict[str, Any]:
        """Returns its sizes as `encoder` and its tokeniser as `subwords`, for the run to keep."""


class TextTask(Task):
    settings_group = TextSettings
    settings: TextSettings
    pooled: ClassVar[bool]  # Whether the head reads one vector, or every token's.

    @functools.cached_property
    def subwords(self) -> subwords.Subwords:
        return subwords.subwords_of(self.statistics.vocabulary["subwords"])

    def describe(self, dataset: Dataset, optimisation: Optimisation) -> list[str]:
        sizes = f"--batch_size={optimisation.batch_size} --epochs={optimisation.epochs}"
        return [f"Encoder: {self.settings.encoder}; {sizes}."]

    def examples(self, dataset: Dataset, split: str, resident: bool = False) -> Examples:
        return self.examples_of(dataset.splits[split])

    @abc.abstractmethod
    def examples_of(self, split: Columns) -> Examples: ...
