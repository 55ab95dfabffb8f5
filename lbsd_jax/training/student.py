"""A student is a backbone with a method, as pure functions of its parameters."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from lbsd_jax.errors import UserError
from lbsd_jax.losses.random_image import random_image_loss
from lbsd_jax.methods import registry
from lbsd_jax.methods.base import Context, Heads, Method, Teacher
from lbsd_jax.models import regions
from lbsd_jax.models.backbone import Backbone, Batch, Encoded
from lbsd_jax.models.pretrained import Params
from lbsd_jax.tasks.base import Task
from lbsd_jax.training.backbones import BACKBONES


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
        key = None if self.dropout_key is None else jax.random.fold_in(self.dropout_key, number)
        return self._replace(dropout_key=key)

    @property
    def rngs(self) -> dict[str, PRNGKeyArray]:
        return {} if self.dropout_key is None else {"dropout": self.dropout_key}


def per_example(values: Float[Array, " batch *slots"]) -> Float[Array, " batch"]:
    return values.reshape(len(values), -1).mean(axis=1)


def _apply(module: nn.Module, *arguments: Any, **options: Any) -> Any:
    """`apply`, without the union that it returns for mutable collections, which we have none of."""
    return module.apply(*arguments, **options)


@dataclasses.dataclass(frozen=True)
class Student:
    backbone: Backbone
    method: Method

    def encode(self, params: Params, batch: Batch, rngs: dict[str, PRNGKeyArray]) -> Encoded:
        variables = {"params": {"body": params["body"], "head": params["head"]}}
        if self.method.trains_body:
            return _apply(self.backbone, variables, batch, rngs=rngs)
        frozen = jax.lax.stop_gradient(_apply(self.backbone, variables, batch, method="encode"))
        return _apply(self.backbone, variables, *frozen, batch, rngs=rngs, method="classify")

    def heads(self, params: Params, encoded: Encoded, batch: Batch) -> Heads:
        return _apply(self.method, {"params": params["method"]}, encoded, batch, method="heads")

    def predict(self, params: Params, batch: Batch) -> Heads:
        return self.heads(params, self.encode(params, batch, {}), batch)

    def context(self, params: Params, step_context: StepContext) -> Context:
        calls = itertools.count(1)
        return Context(
            lambda batch: self.encode(params, batch, step_context.folded(next(calls)).rngs),
            step_context.batch_key,
            step_context.teacher,
        )

    def loss(
        self, params: Params, batch: Batch, step_context: StepContext
    ) -> tuple[Float[Array, " batch"], Float[Array, "batch *slots classes"]]:
        """Returns each example's task loss, and the debiased logits that a peer imitates."""
        context = self.context(params, step_context)
        encoded = context.encode(batch)
        variables, rngs = {"params": params["method"]}, step_context.folded(0).rngs
        loss = _apply(self.method, variables, encoded, batch, context, rngs=rngs, method="loss")
        if loss.shape[:1] != encoded.logits.shape[:1]:
            raise UserError(
                f"{type(self.method).__name__}.loss returned shape {list(loss.shape)}. "
                "Return one value for each example, and leave the mean to the trainer."
            )
        heads = _apply(self.method, variables, encoded, batch, rngs=rngs, method="heads")
        if (weight := step_context.random_image_weight) is not None:

            def regulariser() -> Float[Array, " batch"]:
                logits = context.encode(regions.with_other_images(batch)).logits
                return weight * random_image_loss(logits, batch["targets"])

            loss += jax.lax.cond(weight > 0, regulariser, lambda: jnp.zeros_like(loss))
        return per_example(loss), heads.debiased

    def init(self, key: PRNGKeyArray, batch: Batch, teacher: Teacher | None) -> Params:
        backbone_key, method_key = jax.random.split(key)
        encoded, variables = self.backbone.init_with_output(backbone_key, batch)
        context = self.context(variables["params"], StepContext(None, key, teacher))

        def use_all(method: Method) -> None:
            method.heads(encoded, batch)
            method.loss(encoded, batch, context)

        own = self.method.init(method_key, method=use_all).get("params", {})
        return {**variables["params"], "method": own}


def make_students(task: Task) -> tuple[Student, ...]:
    config, backbone = task.config, BACKBONES[task.config.backbone].build(task)
    students = []
    for name in config.students:
        method = registry.make_method(name, config.options, task.objective)
        if lacking := method.needs - backbone.body.views:
            raise UserError(
                f"{name} needs a backbone with the views {', '.join(sorted(lacking))}, and "
                f"{config.backbone} has {', '.join(sorted(backbone.body.views)) or 'none'}. "
                "Choose another method or --backbone."
            )
        students.append(Student(backbone, method))
    if config.random_image_weight and "image" not in backbone.body.views:
        raise UserError(f"--random_image_weight needs images, and {config.dataset} has none.")
    if config.top_k > task.classes and len(students) == 2:
        raise UserError(
            f"--top_k is {config.top_k}, and there are {task.classes} classes. Lower it."
        )
    return tuple(students)
