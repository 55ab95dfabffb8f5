"""A task inside the compiled step: from a shard to a batch, and from logits to outputs."""

import abc
import dataclasses
from typing import Any

from jaxtyping import Array, Float, PRNGKeyArray

from lbsd_jax.batch import Batch
from lbsd_jax.data.batches import Shard
from lbsd_jax.losses.objectives import Objective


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

    def read_out(self, logits: Float[Array, "batch *slots classes"]) -> dict[str, Array]:
        """Reduces logits to what the task's `decode` needs."""
        return {"class": logits.argmax(axis=-1)}
