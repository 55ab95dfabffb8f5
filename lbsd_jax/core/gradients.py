"""The gradient of a batch that is split over devices, and on each into micro-batches."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.student import TRAINED, StepContext, per_example
from lbsd_jax.encoders.pretrained import Params
from lbsd_jax.errors import UserError
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.parts import gathered

Metrics = dict[str, Float[Array, ""]]  # Sums over the batch's examples.


class Loss(NamedTuple):
    per_example: Float[Array, " batch"]
    method_states: list[Params]  # Each student's untrained state, as its loss leaves it.
    metrics: Metrics


class Gradient(NamedTuple):
    """What a batch gives one student, sharded as its parameters are."""

    grads: Params
    method_state: Params


def masked_sum(values: Float[Array, " batch *slots"], batch: Batch) -> Float[Array, ""]:
    """Returns the sum over the batch's examples, without its padding."""
    return jnp.where(batch["mask"], per_example(values), 0).sum()


@dataclasses.dataclass(frozen=True)
class MicroBatches:
    """Calls a function on each micro-batch. If there are several, they are the first axis."""

    count: int = 1

    @property
    def numbers(self) -> Any:
        return 0 if self.count == 1 else jnp.arange(self.count)

    def map(self, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        if self.count == 1:
            return function(*arguments)
        return jax.lax.map(lambda micro_batch: function(*micro_batch), arguments)

    def sum(self, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        if self.count == 1:
            return function(*arguments)

        def add(total: PyTree, micro_batch: tuple) -> tuple[PyTree, None]:
            return optax.tree.add(total, function(*micro_batch)), None

        shapes = jax.eval_shape(function, *jax.tree.map(lambda array: array[0], arguments))
        return jax.lax.scan(add, optax.tree.zeros_like(shapes), arguments)[0]

    def require_one(self, rows: PyTree) -> PyTree:
        """Returns `rows`, unless they are only one of a device's several micro-batches."""
        if self.count > 1:
            raise UserError(
                "This method looks at the whole batch at once, so it cannot add up micro-batches. "
                "Leave out --micro_batches; if memory is short, lower --batch_size or add devices."
            )
        return rows


def masked_mean_gradient(
    loss_fn: Callable[[list[Params], Batch, Sequence[StepContext]], Loss],
    params: Sequence[Params],
    batch: Batch,
    contexts: Sequence[StepContext],
    devices: Devices,
    micro_batches: MicroBatches,
    with_respect_to: Sequence[str] = TRAINED,
) -> tuple[list[Gradient], Metrics]:
    """Returns each student's gradient of the whole batch's mean loss, and this device's metrics.

    It gathers sharded parameters, adds up the micro-batches, and shards the gradients again.
    """
    # One count for all devices, since padding leaves them with unequal numbers of examples.
    examples = jnp.maximum(devices.sum(batch["mask"].sum()), 1)
    unsharded = gathered(params)

    def mean_loss(trained: list[Params], batch: Batch, contexts: Any) -> tuple[Array, Any]:
        merged = [fixed | free for fixed, free in zip(unsharded, trained, strict=True)]
        losses, method_states, metrics = loss_fn(merged, batch, contexts)
        return masked_sum(losses, batch) / examples, (method_states, metrics)

    trained = [{name: student[name] for name in with_respect_to} for student in unsharded]
    gradient_fn = functools.partial(jax.grad(mean_loss, has_aux=True), trained)
    grads, (method_states, metrics) = micro_batches.sum(gradient_fn, batch, contexts)
    method_states = devices.mean_state(method_states, micro_batches.count)
    return list(map(Gradient, devices.sum_gradients(grads), method_states)), metrics
