"""A student is a backbone with a method and an optimiser, as pure functions of its state."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, ScalarLike

from lbsd_jax.core.batch import Batch, VqaBatch, without_stale_prefixes
from lbsd_jax.core.losses.random_image import random_image_loss
from lbsd_jax.core.methods.base import Context, Heads, Method, Part, Teacher
from lbsd_jax.core.models import regions
from lbsd_jax.core.models.backbone import Backbone, Encoded
from lbsd_jax.core.models.products import mixed_precision
from lbsd_jax.encoders.pretrained import Params
from lbsd_jax.errors import UserError
from lbsd_jax.training.parts import global_norm

TRAINED = ("body", "head", "method")  # A student's parameters. Beside them, `state` is untrained.


class StudentState(NamedTuple):
    params: Params
    optimizer: optax.OptState


class Given(NamedTuple):
    """The arrays that a step passes on to a method's `Context`, which describes them."""

    step: ScalarLike = 0
    epoch: ScalarLike = 0
    keys: PRNGKeyArray | None = None
    rows: Int[Array, " batch"] | None = None


class StepContext(NamedTuple):
    """What a step gives a student besides its batch."""

    dropout_key: PRNGKeyArray | None
    batch_key: PRNGKeyArray
    teacher: Teacher | None = None
    random_image_weight: Any = None
    given: Given = Given()

    def folded(self, number: int) -> "StepContext":
        """Returns the context with an independent dropout key for each `number`."""
        if self.dropout_key is None:
            return self
        fold_in = jax.random.fold_in
        if self.dropout_key.ndim:  # Each micro-batch has a key.
            fold_in = jax.vmap(fold_in, (0, None))
        return self._replace(dropout_key=fold_in(self.dropout_key, number))

    @property
    def rngs(self) -> dict[str, PRNGKeyArray]:
        return {} if self.dropout_key is None else {"dropout": self.dropout_key}


class Output(NamedTuple):
    cross_entropy: Float[Array, " batch"]  # The method's loss.
    logits: Float[Array, "batch *slots classes"]  # Debiased: what a peer imitates.
    state: Any = None  # The method's, as its loss leaves it.


def per_example(values: Float[Array, " batch *slots"]) -> Float[Array, " batch"]:
    """Returns the mean over each example's slots, such as a span's start and end."""
    return values.reshape(len(values), -1).mean(axis=1)


def trained_variables(variables: Mapping[str, Any]) -> Params:
    """Returns a backbone's parameters, which must be all that it has."""
    if untrained := sorted(variables.keys() - {"params"}):
        raise UserError(
            f"The backbone keeps {untrained[0]}, and only a method can have untrained state. In "
            "place of a batch norm, use nn.LayerNorm."
        )
    return {"body": {}, "head": {}} | variables.get("params", {})


@dataclasses.dataclass(frozen=True)
class Student:
    backbone: Backbone
    method: Method
    optimizers: tuple[optax.GradientTransformation, ...]  # The main one, then one for each part.
    mixed_precision: bool = False
    gather: Callable[[Any], Any] = lambda rows: rows  # As in a method's `Context`.

    @property
    def has_first_loss(self) -> bool:
        return any(part.first for part in self.method.parts)

    # Forward passes.

    def _backbone(self, params: Params, *arguments: Any, **options: Any) -> Any:
        with mixed_precision(self.mixed_precision):
            variables = {"params": {"body": params["body"], "head": params["head"]}}
            return self.backbone.apply(variables, *arguments, **options)

    def _method(self, params: Params, *arguments: Any, **options: Any) -> Any:
        with mixed_precision(self.mixed_precision):
            variables = {**params.get("state", {}), "params": params["method"]}
            return self.method.apply(variables, *arguments, **options)

    def encode(self, params: Params, batch: Batch, rngs: dict[str, PRNGKeyArray]) -> Encoded:
        """Runs the backbone. A frozen body has no dropout and gets no gradient."""
        batch = without_stale_prefixes(batch)
        if self.method.trains_body:
            return self._backbone(params, batch, rngs=rngs)
        frozen = jax.lax.stop_gradient(self._backbone(params, batch, method="encode"))
        return self._backbone(params, *frozen, batch, rngs=rngs, method="classify")

    def heads(self, params: Params, encoded: Encoded, batch: Batch, rngs: Any = None) -> Heads:
        return self._method(params, encoded, batch, rngs=rngs, method="heads")

    def predict(self, params: Params, batch: Batch) -> Heads:
        """Returns the fused and the debiased logits, without dropout."""
        return self.heads(params, self.encode(params, batch, {}), batch)

    def context(self, params: Params, step: StepContext, batch: Any = None) -> Context:
        """Returns the method's view of the step, with a backbone that has these parameters."""
        calls = itertools.count(1)  # The method's dropout has the key 0.

        def encode(batch: Batch) -> Encoded:
            return self.encode(params, batch, step.folded(next(calls)).rngs)

        mask, given = batch.get("mask") if batch else None, step.given._asdict()
        return Context(encode, step.batch_key, step.teacher, mask=mask, gather=self.gather, **given)

    # Losses.

    def _per_example(self, loss: Any, batch: Batch, name: str) -> Float[Array, " batch"]:
        if jnp.shape(loss)[:1] != batch["targets"].shape[:1]:
            raise UserError(
                f"{type(self.method).__name__}.{name} returned shape {list(jnp.shape(loss))}. "
                "Return one value for each example, and leave the mean to the trainer."
            )
        return per_example(loss)

    def first_loss(self, params: Params, batch: Batch, step: StepContext) -> Float[Array, " batch"]:
        """Returns each example's loss for the method's parts that go first."""
        context, rngs = self.context(params, step, batch), step.folded(0).rngs
        encoded = context.encode(batch)
        loss = self._method(params, encoded, batch, context, rngs=rngs, method="first_loss")
        return self._per_example(loss, batch, "first_loss")

    def apply(self, params: Params, batch: Batch, step: StepContext) -> Output:
        """Returns each example's loss without the peer, and the logits that the peer imitates."""
        context, rngs = self.context(params, step, batch), step.folded(0).rngs
        encoded, mutable = context.encode(batch), list(params.get("state", ()))
        loss, state = self._method(
            params, encoded, batch, context, rngs=rngs, mutable=mutable, method="loss"
        )
        loss = self._per_example(loss, batch, "loss")
        if (weight := step.random_image_weight) is not None:

            def regulariser() -> Float[Array, " batch"]:
                shuffled = regions.with_other_images(cast(VqaBatch, batch))
                encoded = context.encode(shuffled)
                logits = encoded.logits
                if self.method.own_head:
                    logits = self.heads(params, encoded, shuffled, rngs).debiased
                return weight * shuffled["mask"] * random_image_loss(logits, batch["targets"])

            loss += jax.lax.cond(weight > 0, regulariser, lambda: jnp.zeros_like(loss))
        return Output(loss, self.heads(params, encoded, batch, rngs).debiased, state)

    # Parameters and their updates.

    def init(self, key: PRNGKeyArray, batch: Batch, step: StepContext) -> Params:
        """Returns random starting parameters, with the method's `state` if it has any."""
        backbone_key, method_key = jax.random.split(key)
        encoded, backbone_variables = self.backbone.init_with_output(backbone_key, batch)
        params = trained_variables(backbone_variables)
        context = self.context(params, step, batch)

        def use_every_parameter(method: Method) -> None:
            method.heads(encoded, batch)
            if self.has_first_loss:
                method.first_loss(encoded, batch, context)
            method.loss(encoded, batch, context)

        variables = dict(self.method.init(method_key, method=use_every_parameter))
        params["method"] = variables.pop("params", {})
        for name in self._names_in_parts():
            if name not in params["method"]:
                raise UserError(
                    f"{type(self.method).__name__}.parts names {name}, and its parameters are: "
                    f"{', '.join(params['method']) or 'none'}. Name those, in a tuple."
                )
        if variables:
            params["state"] = variables
        return params

    def _names_in_parts(self) -> list[str]:
        return [name for part in self.method.parts for name in part.names]

    def _by_optimizer(self, params: Params) -> list[Params]:
        """Splits parameters or gradients into a tree for each optimiser, laid out alike."""
        method, in_parts = params["method"], self._names_in_parts()
        rest = {name: value for name, value in method.items() if name not in in_parts}
        groups = [{"body": params["body"], "head": params["head"], "method": rest}]
        for part in self.method.parts:
            groups.append({"body": {}, "head": {}, "method": {n: method[n] for n in part.names}})
        return groups

    def gradient_norm(self, grads: Params) -> Float[Array, ""]:
        """Returns the norm that the main optimiser clips."""
        return global_norm(self._by_optimizer(grads)[0])

    def _state(self, params: Params, moments: list[optax.OptState]) -> StudentState:
        # Checkpoints name a lone optimiser's moments without a number.
        return StudentState(params, tuple(moments) if self.method.parts else moments[0])

    def start(self, params: Params) -> StudentState:
        """Returns the parameters with fresh optimiser state."""
        pairs = zip(self.optimizers, self._by_optimizer(params), strict=True)
        return self._state(params, [optimizer.init(group) for optimizer, group in pairs])

    def update(
        self,
        state: StudentState,
        grads: Params,
        rate: ScalarLike,
        method_state: Params | None = None,
        *,
        first: bool = False,
    ) -> StudentState:
        """Steps the parts that go `first`, or else all other parameters."""
        groups, group_grads = self._by_optimizer(state.params), self._by_optimizer(grads)
        moments: list[Any] = list(state.optimizer) if self.method.parts else [state.optimizer]
        method: Params = {}
        for i, part in enumerate([Part(names=()), *self.method.parts]):
            if part.first == first:
                direction, moments[i] = self.optimizers[i].update(
                    group_grads[i], moments[i], groups[i]
                )
                groups[i] = optax.tree.add_scale(groups[i], rate * -part.rate, direction)
            method |= groups[i]["method"]
        params = state.params | groups[0] | {"method": method}
        if method_state:
            params["state"] = method_state
        return self._state(params, moments)
