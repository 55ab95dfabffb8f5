"""A student is a backbone with a method and an optimiser, as pure functions of its state."""

import dataclasses
import itertools
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from lbsd_jax.batch import Batch, VqaBatch, without_stale_prefixes
from lbsd_jax.errors import UserError
from lbsd_jax.losses.random_image import random_image_loss
from lbsd_jax.methods.base import Context, Heads, Method, Teacher
from lbsd_jax.models import regions
from lbsd_jax.models.backbone import Backbone, Encoded
from lbsd_jax.models.pretrained import Params
from lbsd_jax.models.products import mixed_precision


class StudentState(NamedTuple):
    params: Params  # {"body": ..., "head": ..., "method": ...}
    optimizer: optax.OptState


class StepContext(NamedTuple):
    """What a step gives a student besides its batch."""

    dropout_key: PRNGKeyArray | None
    batch_key: PRNGKeyArray
    teacher: Teacher | None = None
    random_image_weight: Any = None

    def folded(self, number: int) -> "StepContext":
        if (key := self.dropout_key) is None:
            return self
        fold_in = jax.random.fold_in  # With micro-batches, there is a key for each.
        return self._replace(
            dropout_key=(jax.vmap(fold_in, (0, None)) if key.ndim else fold_in)(key, number)
        )

    @property
    def rngs(self) -> dict[str, PRNGKeyArray]:
        return {} if self.dropout_key is None else {"dropout": self.dropout_key}


class Output(NamedTuple):
    cross_entropy: Float[Array, " batch"]  # The method's own loss.
    logits: Float[Array, "batch *slots classes"]  # Debiased: what a peer imitates.


def per_example(values: Float[Array, " batch *slots"]) -> Float[Array, " batch"]:
    return values.reshape(len(values), -1).mean(axis=1)


@dataclasses.dataclass(frozen=True)
class Student:
    backbone: Backbone
    method: Method
    optimizer: optax.GradientTransformation
    mixed_precision: bool = False

    def _run(self, module: nn.Module, params: Params, *arguments: Any, **options: Any) -> Any:
        with mixed_precision(self.mixed_precision):
            return module.apply({"params": params}, *arguments, **options)

    def encode(self, params: Params, batch: Batch, rngs: dict[str, PRNGKeyArray]) -> Encoded:
        batch, own = without_stale_prefixes(batch), {k: params[k] for k in ("body", "head")}
        if self.method.trains_body:
            return self._run(self.backbone, own, batch, rngs=rngs)
        frozen = jax.lax.stop_gradient(self._run(self.backbone, own, batch, method="encode"))
        return self._run(self.backbone, own, *frozen, batch, rngs=rngs, method="classify")

    def heads(self, params: Params, encoded: Encoded, batch: Batch, rngs: Any = None) -> Heads:
        return self._run(self.method, params["method"], encoded, batch, rngs=rngs, method="heads")

    def predict(self, params: Params, batch: Batch) -> Heads:
        return self.heads(params, self.encode(params, batch, {}), batch)

    def context(self, params: Params, step: StepContext) -> Context:
        calls = itertools.count(1)

        def encode(batch: Batch) -> Encoded:
            return self.encode(params, batch, step.folded(next(calls)).rngs)

        return Context(encode, step.batch_key, step.teacher)

    def apply(self, params: Params, batch: Batch, step: StepContext) -> Output:
        context, rngs = self.context(params, step), step.folded(0).rngs
        encoded, own = context.encode(batch), params["method"]
        loss = self._run(self.method, own, encoded, batch, context, rngs=rngs, method="loss")
        if loss.shape[:1] != encoded.logits.shape[:1]:
            raise UserError(
                f"{type(self.method).__name__}.loss returned shape {list(loss.shape)}. "
                "Return one value for each example, and leave the mean to the trainer."
            )
        if (weight := step.random_image_weight) is not None:

            def regulariser() -> Float[Array, " batch"]:
                logits = context.encode(regions.with_other_images(cast(VqaBatch, batch))).logits
                return weight * random_image_loss(logits, batch["targets"])

            loss += jax.lax.cond(weight > 0, regulariser, lambda: jnp.zeros_like(loss))
        return Output(per_example(loss), self.heads(params, encoded, batch, rngs).debiased)

    def update(self, state: StudentState, grads: Params, rate: ScalarLike) -> StudentState:
        direction, optimizer = self.optimizer.update(grads, state.optimizer, state.params)
        params = jax.tree.map(lambda p, d: p - rate * d, state.params, direction)
        return StudentState(params, optimizer)

    def init(self, key: PRNGKeyArray, batch: Batch, teacher: Teacher | None) -> Params:
        backbone_key, method_key = jax.random.split(key)
        encoded, variables = self.backbone.init_with_output(backbone_key, batch)
        context = self.context(variables["params"], StepContext(None, key, teacher))

        def use_all(method: Method) -> None:
            method.heads(encoded, batch)
            method.loss(encoded, batch, context)

        own = self.method.init(method_key, method=use_all).get("params", {})
        return {**variables["params"], "method": own}
