"""The gradient of a batch that is spread over devices, and on each over micro-batches."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

from lbsd_jax.core import sharding
from lbsd_jax.core.batch import Batch
from lbsd_jax.core.models.backbone import Params
from lbsd_jax.errors import UserError

Metrics = dict[str, Float[Array, ""]]
TRAINED = ("body", "head", "method")  # A student's parameters. Beside them, `state` is untrained.


class Loss(NamedTuple):
    per_example: Float[Array, " batch"]
    method_states: list[Params]  # Each student's untrained state, as its loss leaves it.
    metrics: Mapping[str, Float[Array, " batch *slots"]]


class Gradient(NamedTuple):
    """What a batch gives one student, sharded as its parameters are."""

    grads: Params
    method_state: Params


def per_example(values: Float[Array, " batch *slots"]) -> Float[Array, " batch"]:
    """Returns the mean over each example's slots, such as a span's start and end."""
    return values.reshape(len(values), -1).mean(axis=1)


@dataclasses.dataclass(frozen=True)
class Parallel:
    """How a batch is spread. By default it is whole, and every function here changes nothing."""

    axis_name: str | None = None
    micro_batches: int = 1  # If there are several, they are the first axis of a device's arrays.

    def sum(self, tree: PyTree) -> PyTree:
        return jax.lax.psum(tree, self.axis_name) if self.axis_name else tree

    def shard_number(self, micro_batch: Any) -> Any:
        device = jax.lax.axis_index(self.axis_name) if self.axis_name else 0
        return device * self.micro_batches + micro_batch

    def gather(self, rows: PyTree) -> PyTree:
        """Returns the whole batch's rows, given this device's."""
        if self.micro_batches > 1:
            raise UserError(
                "This method looks at the whole batch at once, so it cannot add up micro-batches. "
                "Leave out --micro_batches; if memory is short, lower --batch_size or add devices."
            )
        return jax.lax.all_gather(rows, self.axis_name, tiled=True) if self.axis_name else rows

    def map(self, function: Callable[[Any, Any], PyTree], batch: PyTree) -> PyTree:
        """Calls the function on each micro-batch and its number."""
        if self.micro_batches == 1:
            return function(batch, 0)
        return jax.lax.map(lambda pair: function(*pair), (batch, jnp.arange(self.micro_batches)))

    def _add_up(self, function: Callable[[Batch, Any], PyTree], batch: Batch) -> PyTree:
        # `optax.microbatch` cuts rows, and a batch's images and prefix tree have no such axis.
        if self.micro_batches == 1:
            return function(batch, 0)

        def add(total: PyTree, pair: tuple) -> tuple[PyTree, None]:
            return optax.tree.add(total, function(*pair)), None

        shapes = jax.eval_shape(function, jax.tree.map(lambda array: array[0], batch), 0)
        pairs = batch, jnp.arange(self.micro_batches)
        return jax.lax.scan(add, optax.tree.zeros_like(shapes), pairs)[0]

    def gradient(
        self,
        loss_fn: Callable[[Sequence[Params], Batch, Any], Loss],
        states: Sequence[Any],
        batch: Batch,
        with_respect_to: Sequence[str] = TRAINED,
    ) -> tuple[list[Gradient], Metrics]:
        """Returns each student's gradient of the whole batch's mean loss, and the mean metrics.

        It gathers sharded parameters, adds up the micro-batches, and shards the gradients again.
        """
        # One count for all devices, since padding leaves them with unequal numbers of examples.
        examples = self.sum(batch["mask"].sum())
        stored = [state.params for state in states]
        params = sharding.gathered(stored)

        def mean_loss(trained: list[Params], batch: Batch, micro_batch: Any) -> tuple[Array, Any]:
            def share_of_mean(values: Array) -> Array:
                total = jnp.where(batch["mask"], per_example(values), 0).sum()
                return total / jnp.maximum(examples, 1)

            merged = [fixed | free for fixed, free in zip(params, trained, strict=True)]
            losses, method_states, metrics = loss_fn(merged, batch, micro_batch)
            return share_of_mean(losses), (method_states, jax.tree.map(share_of_mean, metrics))

        def gradient_of(batch: Batch, micro_batch: Any) -> PyTree:
            trained = [{name: student[name] for name in with_respect_to} for student in params]
            return jax.grad(mean_loss, has_aux=True)(trained, batch, micro_batch)

        def total(array: Array) -> Any:
            return sharding.sum_and_cut(array) if sharding.is_sharded(stored) else self.sum(array)

        def mean(array: Array) -> Any:
            shards = self.sum(self.micro_batches)
            if jnp.issubdtype(array.dtype, jnp.floating):
                return total(array / shards)
            return (self.sum(array) // shards).astype(array.dtype)  # Counters are never sharded.

        grads, (method_states, metrics) = self._add_up(gradient_of, batch)
        gradients = map(Gradient, jax.tree.map(total, grads), jax.tree.map(mean, method_states))
        return list(gradients), self.sum(metrics) | {"examples": examples}
