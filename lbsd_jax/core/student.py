"""A student is a model with a method and an optimiser, as pure functions of its state."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from lbsd_jax.core.batch import KEYS, Batch, check_against, require, without_stale_prefixes
from lbsd_jax.core.losses.objectives import random_image_loss
from lbsd_jax.core.methods.base import Context, Heads, Method, Part
from lbsd_jax.core.models import regions
from lbsd_jax.core.models.backbone import Backbone, Encoded, Params
from lbsd_jax.core.models.products import mixed_precision
from lbsd_jax.core.parallel import per_example
from lbsd_jax.core.sharding import global_norm
from lbsd_jax.errors import UserError


class StudentState(NamedTuple):
    params: Params
    optimizer: optax.OptState


class Output(NamedTuple):
    cross_entropy: Float[Array, " batch"]  # The method's loss.
    logits: Float[Array, "batch *slots classes"]  # Debiased: what a peer imitates.
    state: Any = None  # The method's, as its loss leaves it.


def trained_variables(variables: Mapping[str, Any]) -> Params:
    """Returns a model's parameters, which must be all that it has."""
    if untrained := sorted(variables.keys() - {"params"}):
        raise UserError(
            f"The backbone keeps {untrained[0]}, and only a method can have untrained state. In "
            "place of a batch norm, use nn.LayerNorm."
        )
    return variables.get("params", {})


class _Whole(Backbone):
    """Any Flax module as a backbone, all of whose parameters count as the body's."""

    body: nn.Module

    def __call__(self, batch: Batch) -> Encoded:
        encoded = self.body(batch)
        if not isinstance(encoded, Encoded):
            raise UserError(
                f"{type(self.body).__name__} returned {type(encoded).__name__}. Return "
                "core.Encoded(logits, hidden), where hidden is what the classifier reads."
            )
        return encoded

    def encode(self, batch: Batch) -> tuple[Any, Any]:
        return self(batch)[1:]

    def head(self, hidden: Any, batch: Batch) -> Array:
        raise UserError(
            f"This method runs the classifier alone, and {type(self.body).__name__} is in one "
            "piece. Choose another method, or a built-in model."
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Student:
    """A model, the method that debiases it, and its optimiser. It holds no parameters.

    Attributes:
        model: A Flax module from a batch to `Encoded`, such as `UpDn`. It drops units only if it
            is given a `dropout` key.
        method: Such as `LMH()` or `Plain()`.
        optimizer: Any Optax transformation.
        part_optimizers: One for each of the method's `parts`. By default each has `optimizer`.
        mixed_precision: Whether the built-in layers multiply in bfloat16.
    """

    model: Any
    method: Method
    optimizer: optax.GradientTransformation
    part_optimizers: tuple[optax.GradientTransformation, ...] = ()
    mixed_precision: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.model, nn.Module) and isinstance(self.method, Method)):
            raise UserError(
                "A Student takes a Flax module, a method and an optimiser, as in "
                "Student(UpDn(words, answers), LMH(), optax.adamax(2e-3))."
            )
        if not isinstance(self.model, Backbone):
            object.__setattr__(self, "model", _Whole(self.model))
        if self.method.twin is None:
            object.__setattr__(self, "method", self.method.clone(twin=self.model))

    @property
    def has_first_loss(self) -> bool:
        return any(part.first for part in self.method.parts)

    # Forward passes.

    def _model(self, params: Params, *arguments: Any, **options: Any) -> Any:
        with mixed_precision(self.mixed_precision):
            variables = {"params": {"body": params["body"], "head": params["head"]}}
            return self.model.apply(variables, *arguments, **options)

    def _method(self, params: Params, *arguments: Any, **options: Any) -> Any:
        with mixed_precision(self.mixed_precision):
            variables = {**params.get("state", {}), "params": params["method"]}
            return self.method.apply(variables, *arguments, **options)

    def logits_shape(self, batch: Batch) -> tuple[int, ...]:
        return jax.eval_shape(self.model.init_with_output, jax.random.key(0), batch)[0].logits.shape

    def encode(self, params: Params, batch: Batch, rngs: Any = None) -> Encoded:
        """Runs the model. A frozen body has no dropout and gets no gradient."""
        batch = without_stale_prefixes(batch)
        if self.method.own_head:  # Its logits only have the right shape.
            hidden, views = self._model(params, batch, rngs=rngs, method="encode")
            like = batch["targets"] if "targets" in batch else require(batch, "prior")
            return Encoded(jnp.zeros_like(like), hidden, views)
        if self.method.trains_body:
            return self._model(params, batch, rngs=rngs)
        frozen = jax.lax.stop_gradient(self._model(params, batch, method="encode"))
        return self._model(params, *frozen, batch, rngs=rngs, method="classify")

    def heads(self, params: Params, encoded: Encoded, batch: Batch, rngs: Any = None) -> Heads:
        return self._method(params, encoded, batch, rngs=rngs, method="heads")

    def predict(self, params: Params, batch: Batch) -> Heads:
        """Returns the fused and the debiased logits, without dropout."""
        return self.heads(params, self.encode(params, batch), batch)

    def bind(self, params: Params, context: Context) -> Context:
        """Returns the context with an `encode` that runs the model with these parameters."""
        calls = itertools.count(1)  # The method's dropout has the key 0.

        def encode(batch: Batch) -> Encoded:
            return self.encode(params, batch, context.folded(next(calls)).rngs)

        return dataclasses.replace(context, encode=encode)

    # Losses.

    def _check(self, encoded: Encoded, batch: Batch) -> None:
        """Refuses a model or a batch that lacks what the method needs."""
        check_against(batch, encoded.logits)
        for name in sorted(self.method.needs & KEYS.keys()):
            require(batch, name)
        if self.method.needs_teacher:
            require(batch, "teacher")
        if lacking := self.method.needs - KEYS.keys() - encoded.views.keys() - {"masking"}:
            raise UserError(
                f"{type(self.method).__name__} needs the views {', '.join(sorted(lacking))}. "
                "Return them from the model, as in Encoded(logits, hidden, {'question': vectors})."
            )

    def _per_example(self, loss: Any, batch: Batch, name: str) -> Float[Array, " batch"]:
        if jnp.shape(loss)[:1] != batch["targets"].shape[:1]:
            raise UserError(
                f"{type(self.method).__name__}.{name} returned shape {list(jnp.shape(loss))}. "
                "Return one value for each example, and leave the mean to the trainer."
            )
        return per_example(loss)

    def first_loss(self, params: Params, batch: Batch, context: Context) -> Float[Array, " batch"]:
        """Returns each example's loss for the method's parts that go first."""
        context, rngs = self.bind(params, context), context.folded(0).rngs
        encoded = context.encode(batch)
        self._check(encoded, batch)
        loss = self._method(params, encoded, batch, context, rngs=rngs, method="first_loss")
        return self._per_example(loss, batch, "first_loss")

    def apply(self, params: Params, batch: Batch, context: Context) -> Output:
        """Returns each example's loss without the peer, and the logits that the peer imitates."""
        context, rngs = self.bind(params, context), context.folded(0).rngs
        encoded, mutable = context.encode(batch), list(params.get("state", ()))
        self._check(encoded, batch)
        loss, state = self._method(
            params, encoded, batch, context, rngs=rngs, mutable=mutable, method="loss"
        )
        loss = self._per_example(loss, batch, "loss")
        if (weight := batch.get("random_image_weight")) is not None:

            def regulariser() -> Float[Array, " batch"]:
                shuffled = regions.with_other_images(batch)
                encoded = context.encode(shuffled)
                logits = encoded.logits
                if self.method.own_head:
                    logits = self.heads(params, encoded, shuffled, rngs).debiased
                return weight * shuffled["mask"] * random_image_loss(logits, batch["targets"])

            loss += jax.lax.cond(weight > 0, regulariser, lambda: jnp.zeros_like(loss))
        return Output(loss, self.heads(params, encoded, batch, rngs).debiased, state)

    # Parameters and their updates.

    def init(self, key: PRNGKeyArray, batch: Batch, context: Context) -> Params:
        """Returns random starting parameters, with the method's `state` if it has any."""
        model_key, method_key = jax.random.split(key)
        encoded, model_variables = self.model.init_with_output(model_key, batch)
        self._check(encoded, batch)
        params: Params = {"body": {}, "head": {}} | trained_variables(model_variables)
        if self.method.own_head:
            params["head"] = {}
        context = self.bind(params, context)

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

    @property
    def _optimizers(self) -> tuple[optax.GradientTransformation, ...]:
        return self.optimizer, *(self.part_optimizers or [self.optimizer] * len(self.method.parts))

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
        pairs = zip(self._optimizers, self._by_optimizer(params), strict=True)
        return self._state(params, [optimizer.init(group) for optimizer, group in pairs])

    def update(
        self,
        state: StudentState,
        grads: Params,
        scale: ScalarLike,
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
                updates, moments[i] = self._optimizers[i].update(
                    group_grads[i], moments[i], groups[i]
                )
                groups[i] = optax.tree.add_scale(groups[i], scale * part.rate, updates)
            method |= groups[i]["method"]
        params = state.params | groups[0] | {"method": method}
        if not self.method.trains_body:  # Weight decay would move it.
            params["body"] = state.params["body"]
        if method_state:
            params["state"] = method_state
        return self._state(params, moments)
