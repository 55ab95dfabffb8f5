"""A task inside the compiled step: from a shard to a batch, and from logits to outputs."""

import abc
import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.losses.objectives import Objective
from lbsd_jax.data.batches import Shard


def best_class(logits: Float[Array, "*batch classes"]) -> Int[Array, "*batch"]:
    """Returns `logits.argmax(axis=-1)`, over which a CPU takes ten times as long."""
    classes = jnp.arange(logits.shape[-1], dtype=jnp.float32)  # Its fast minimum is for floats.
    is_best = logits == logits.max(axis=-1, keepdims=True)
    return jnp.where(is_best, classes, classes[-1]).min(axis=-1).astype(jnp.int32)


@dataclasses.dataclass(frozen=True)
class OnDevice(abc.ABC):
    settings: Any
    classes: int

    @property
    @abc.abstractmethod
    def objective(self) -> Objective: ...

    @abc.abstractmethod
    def expand(self, shard: Shard, constants: Shard, key: PRNGKeyArray | None) -> Batch:
        """Adds `prior`, and with a `key`, `targets`. `constants` are the run's tables."""

    def adjusted(self, logits: Array, strength: Array, batch: Batch, constants: Shard) -> Array:
        """Applies logit adjustment, and any `ruled_out`, or `offsets` with their `temperature`."""
        return logits

    def read_out(self, logits: Float[Array, "batch *slots classes"]) -> dict[str, Array]:
        """Reduces logits to what the task's `decode` needs."""
        return {"class": best_class(logits)}
