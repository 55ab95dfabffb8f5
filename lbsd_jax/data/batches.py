"""What every task's examples offer the trainer, and how rows become device shards.

A shard is one device's part of a batch. Its shape is the sizes that its arrays are padded to, in a
form that each task chooses. JAX compiles the step anew for every shape, so there are only a few.
"""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

Shard = dict[str, Any]
Plan = Int[np.ndarray, "steps devices rows"]  # The example in each row; -1 is padding.


class EpochSeed(NamedTuple):
    """All that the order of an epoch's training batches depends on."""

    seed: int
    epoch: int

    def generator(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.epoch, 0])


class Examples(abc.ABC):
    """One split, encoded for a model."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def order(self, batch_size: int, draw: EpochSeed | None) -> Int[np.ndarray, " examples"]:
        """Returns the examples in the order of training, or of evaluation if `draw` is None."""

    @abc.abstractmethod
    def shapes(self, plan: Plan, draw: EpochSeed | None) -> Sequence[Any]:
        """Returns each step's shape: one of a few, and the same on every host."""

    @abc.abstractmethod
    def padded_shard(self, rows: Int[np.ndarray, " rows"], shape: Any) -> Shard:
        """Returns one device's arrays for its rows of a plan. `mask` is false for padding."""

    def quick_to_compile(self) -> "Examples":
        """Returns the same batches in fewer and plainer shapes, for a slow compiler."""
        return self

    def plan(self, batch_size: int, devices: int, draw: EpochSeed | None) -> Plan:
        """Cuts the order into batches and those into shards; devices do not affect the batches."""
        order = self.order(batch_size, draw)
        batches = np.pad(order, (0, -len(order) % batch_size), constant_values=-1)
        batches = batches.reshape(-1, batch_size)
        batches = np.pad(batches, ((0, 0), (0, -batch_size % devices)), constant_values=-1)
        return batches.reshape(len(batches), devices, -1)


def padding_replaced(rows: Int[np.ndarray, "*shards rows"]) -> Int[np.ndarray, "*shards rows"]:
    """Replaces padding by a real example, which keeps every loss finite and counts for nothing."""
    return np.where(rows >= 0, rows, np.maximum(rows[..., :1], 0))


def zero_padded(array: np.ndarray, length: int) -> np.ndarray:
    """Fills an index array up with zeros to a static length."""
    padded = np.zeros(length, np.int32)
    padded[: len(array)] = array
    return padded
