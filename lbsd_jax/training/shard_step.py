"""What the trainer compiles: it makes a batch of one device's shard, and calls the core's step."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, ScalarLike

from lbsd_jax import core
from lbsd_jax.config import Optimisation, Peer
from lbsd_jax.core.batch import Batch
from lbsd_jax.core.parallel import Parallel
from lbsd_jax.core.step import State
from lbsd_jax.core.updates import Draws
from lbsd_jax.data.batches import Shard
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.packing import Packed, pack


class Shared(NamedTuple):
    """What all devices get alike. As arguments, not constants, these never cause a compilation."""

    constants: dict[str, Any]  # The task's tables, and the teacher's parameters.
    seed: ScalarLike
    step: ScalarLike
    learning_rate: ScalarLike
    random_image_weight: ScalarLike
    epoch: ScalarLike = 0


@dataclasses.dataclass(frozen=True, eq=False)
class ShardStep:
    students: tuple[core.Student, ...]
    expand: Callable[[Shard, Any, PRNGKeyArray], Batch]
    peer: Peer
    optimisation: Optimisation
    devices: Devices
    teacher: core.Student | None = None
    micro_batches: int = 1

    def __call__(self, state: State, shard: Packed, shared: Shared) -> tuple[State, Packed]:
        parallel = Parallel(self.devices.axis_name, self.micro_batches)
        state, metrics = core.train_step(
            state,
            parallel.map(lambda micro_batch, _: self._batch(micro_batch, shared), shard.unpacked()),
            jax.random.key(shared.seed),
            students=self.students,
            **dataclasses.asdict(self.peer),
            axis_name=self.devices.axis_name,
            micro_batches=self.micro_batches,
            step=shared.step,
            epoch=shared.epoch,
            dropout=self.optimisation.dropout,
            update_scale=shared.learning_rate,
        )
        return state, pack(jax.tree.map(lambda value: value.astype(float), metrics), jnp)

    def _batch(self, shard: Shard, shared: Shared) -> Batch:
        key = Draws(jax.random.key(shared.seed), shared.step).batch_key
        batch = self.expand(shard, shared.constants, key)
        if self.optimisation.random_image_weight:
            batch["random_image_weight"] = shared.random_image_weight
        if self.teacher is None:
            return batch
        return core.with_teacher(batch, self.teacher, shared.constants["teacher"])

    def init(self, shard: Shard, shared: Shared) -> State:
        """Returns the students' starting state. It runs on one device."""
        batch = self._batch(shard, shared)
        return core.init_state(jax.random.key(shared.seed), batch, students=self.students)
