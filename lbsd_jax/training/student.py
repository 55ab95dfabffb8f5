"""A student is a backbone with a method and an optimiser, as pure functions of its state."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from lbsd_jax.batch import Batch, VqaBatch, without_stale_prefixes
from lbsd_jax.errors import UserError
from lbsd_jax.losses.random_image import random_image_loss
from lbsd_jax.methods.base import Context, Heads, Method, Part, Teacher
from lbsd_jax.models import regions
from lbsd_jax.models.backbone import Backbone, Encoded
from lbsd_jax.models.pretrained import Params
from lbsd_jax.models.products import mixed_precision
from lbsd_jax.training import groups


class StudentState(NamedTuple):
    params: Params  # {"body": ..., "head": ..., "method": ...}, and `state` if the method has any.
    optimizer: optax.OptState


class StepContext(NamedTuple):
    """What a step gives a student besides its batch."""

    dropout_key: PRNGKeyArray | None
    batch_key: PRNGKeyArray
    teacher: Teacher | None = None
    random_image_weight: Any = None
    given: Mapping[str, Any] = {}  # The other arrays of a method's `Context`.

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
    state: Any = None  # The method's, as its loss leaves it.


def per_example(values: Float[Array, " batch *slots"]) -> Float[Array, " batch"]:
    return values.reshape(len(values), -1).mean(axis=1)


def trained_variables(variables: Mapping[str, Any]) -> Params:
    """Returns a backbone's parameters, which must be all that it has."""
    if kept := sorted(variables.keys() - {"params"}):
        raise UserError(
            f"The backbone keeps {kept[0]}, and only a method can have untrained state. In place "
            "of a batch norm, use nn.LayerNorm."
        )
    return {"body": {}, "head": {}} | variables.get("params", {})


@dataclasses.dataclass(frozen=True)
class Student:
    backbone: Backbone
    method: Method
    optimizer: optax.GradientTransformation
    mixed_precision: bool = False
    part_optimizers: tuple[optax.GradientTransformation, ...] = ()
    gather: Callable[[Any], Any] = lambda tree: tree

    @property
    def has_first_loss(self) -> bool:
        return any(part.first for part in self.method.parts)

    def _backbone(self, params: Params, *arguments: Any, **options: Any) -> Any:
        with mixed_precision(self.mixed_precision):
            own = {k: params[k] for k in ("body", "head")}
            return self.backbone.apply({"params": own}, *arguments, **options)

    def _method(self, params: Params, *arguments: Any, **options: Any) -> Any:
        with mixed_precision(self.mixed_precision):
            variables = {**params.get("state", {}), "params": params["method"]}
            return self.method.apply(variables, *arguments, **options)

    def encode(self, params: Params, batch: Batch, rngs: dict[str, PRNGKeyArray]) -> Encoded:
        batch = without_stale_prefixes(batch)
        if self.method.trains_body:
            return self._backbone(params, batch, rngs=rngs)
        frozen = jax.lax.stop_gradient(self._backbone(params, batch, method="encode"))
        return self._backbone(params, *frozen, batch, rngs=rngs, method="classify")

    def heads(self, params: Params, encoded: Encoded, batch: Batch, rngs: Any = None) -> Heads:
        return self._method(params, encoded, batch, rngs=rngs, method="heads")

    def predict(self, params: Params, batch: Batch) -> Heads:
        return self.heads(params, self.encode(params, batch, {}), batch)

    def context(self, params: Params, step: StepContext, batch: Any = ()) -> Context:
        calls = itertools.count(1)

        def encode(batch: Batch) -> Encoded:
            return self.encode(params, batch, step.folded(next(calls)).rngs)

        return Context(
            encode,
            step.batch_key,
            step.teacher,
            mask=dict(batch).get("mask"),
            gather=self.gather,
            **step.given,
        )

    def _per_example(self, loss: Any, batch: Batch, name: str) -> Float[Array, " batch"]:
        if jnp.shape(loss)[:1] != batch["targets"].shape[:1]:
            raise UserError(
                f"{type(self.method).__name__}.{name} returned shape {list(jnp.shape(loss))}. "
                "Return one value for each example, and leave the mean to the trainer."
            )
        return per_example(loss)

    def first_loss(self, params: Params, batch: Batch, step: StepContext) -> Float[Array, " batch"]:
        context, rngs = self.context(params, step, batch), step.folded(0).rngs
        loss = self._method(
            params, context.encode(batch), batch, context, rngs=rngs, method="first_loss"
        )
        return self._per_example(loss, batch, "first_loss")

    def apply(self, params: Params, batch: Batch, step: StepContext) -> Output:
        context, rngs = self.context(params, step, batch), step.folded(0).rngs
        encoded, options = (
            context.encode(batch),
            {"rngs": rngs, "mutable": [*params.get("state", ())]},
        )
        loss, state = self._method(params, encoded, batch, context, method="loss", **options)
        loss = self._per_example(loss, batch, "loss")
        if (weight := step.random_image_weight) is not None:

            def regulariser() -> Float[Array, " batch"]:
                encoded = context.encode(other := regions.with_other_images(cast(VqaBatch, batch)))
                logits = encoded.logits
                if self.method.own_head:
                    logits = self.heads(params, encoded, other, rngs).debiased
                return weight * other["mask"] * random_image_loss(logits, batch["targets"])

            loss += jax.lax.cond(weight > 0, regulariser, lambda: jnp.zeros_like(loss))
        return Output(loss, self.heads(params, encoded, batch, rngs).debiased, state)

    def start(self, params: Params) -> StudentState:
        optimizers, each = (
            (self.optimizer, *self.part_optimizers),
            groups.split(params, self.method.parts),
        )
        moments = tuple(
            optimizer.init(own) for optimizer, own in zip(optimizers, each, strict=True)
        )
        return StudentState(params, moments if self.method.parts else moments[0])

    def update(
        self, state: StudentState, grads: Params, rate: ScalarLike, *, first: bool = False
    ) -> StudentState:
        """Steps the parts that go `first`, or else all other parameters."""
        parts = self.method.parts
        each, gradients = (groups.split(tree, parts) for tree in (state.params, grads))
        moments: list[Any] = list(state.optimizer) if parts else [state.optimizer]
        optimizers = zip((Part(()), *parts), (self.optimizer, *self.part_optimizers), strict=True)
        for i, (part, optimizer) in enumerate(optimizers):
            if part.first == first:
                direction, moments[i] = optimizer.update(gradients[i], moments[i], each[i])
                each[i] = optax.tree.add_scale(each[i], rate * -part.rate, direction)
        params = state.params | groups.joined(each) | {k: grads[k] for k in grads if k == "state"}
        return StudentState(params, tuple(moments) if parts else moments[0])

    def init(self, key: PRNGKeyArray, batch: Batch, step: StepContext) -> Params:
        backbone_key, method_key = jax.random.split(key)
        encoded, variables = self.backbone.init_with_output(backbone_key, batch)
        params = trained_variables(variables)
        context = self.context(params, step, batch)

        def use_all(method: Method) -> None:
            method.heads(encoded, batch)
            if self.has_first_loss:
                method.first_loss(encoded, batch, context)
            method.loss(encoded, batch, context)

        own = dict(self.method.init(method_key, method=use_all))
        params["method"] = own.pop("params", {})
        if unknown := [n for p in self.method.parts for n in p.names if n not in params["method"]]:
            raise UserError(
                f"{type(self.method).__name__}.parts names {unknown[0]}, and its parameters are: "
                f"{', '.join(params['method']) or 'none'}. Name those, in a tuple."
            )
        return params | ({"state": own} if own else {})
