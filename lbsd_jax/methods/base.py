"""What a method is: its own parameters, a loss per example, and fused and debiased logits."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from lbsd_jax.errors import UserError
from lbsd_jax.losses.objectives import Objective
from lbsd_jax.models.backbone import Batch, Encoded
from lbsd_jax.registry import Registry

Losses = Float[Array, " batch *slots"]


class Heads(NamedTuple):
    fused: Float[Array, "batch *slots classes"]  # With the shortcut: IntroD's ID teacher.
    debiased: Float[Array, "batch *slots classes"]  # Without it: the prediction.


class Teacher(NamedTuple):
    """A frozen teacher's view of the current batch."""

    heads: Heads
    objective: Objective
    weights: str  # "soft" or "hard": the IntroD weights published for this teacher.


jax.tree_util.register_pytree_node(  # Only its heads are arrays.
    Teacher, lambda view: (view[:1], view[1:]), lambda rest, heads: Teacher(*heads, *rest)
)


class Part(NamedTuple):
    """Some of a method's own parameters, with an optimiser and a clipping of their own."""

    names: tuple[str, ...]  # Of its parameters and submodules.
    optimizer: str | None = None  # By default the run's, as `clip_norm` is.
    clip_norm: float | None = None  # 0 for none.
    rate: float = 1.0  # Times the run's learning rate.
    first: bool = False  # Whether it learns from `first_loss`, before `loss` is taken.


@dataclasses.dataclass(frozen=True)
class Context:
    """What a method may use besides its own batch. Nothing in it depends on the devices."""

    encode: Callable[[Batch], Encoded]  # Runs the backbone again, with fresh dropout.
    batch_key: PRNGKeyArray  # The same on every device and for both students.
    teacher: Teacher | None = None
    step: Any = 0  # Both count from 0.
    epoch: Any = 0
    keys: Any = None  # A random key for each example, new at each step and for each student.
    rows: Any = None  # Where this device's examples stand in what `gather` returns.
    mask: Any = None  # `batch["mask"]`.
    gather: Callable[[Any], Any] = lambda tree: tree  # The whole batch's rows, with its padding.

    def mean(self, x: Float[Array, " batch *rest"]) -> Float[Array, "*rest"]:
        """Returns the mean over the whole batch's examples, on all devices and without padding."""
        mask = self.mask.reshape(-1, *[1] * (x.ndim - 1))
        local_sum = x.sum(axis=0, keepdims=True, where=mask)
        return self.gather(local_sum).sum(axis=0) / jnp.maximum(self.gather(self.mask).sum(), 1)


class Method(nn.Module):
    """Plain training, and the base of every other method.

    A subclass's own fields are its options: a field `gamma` of the method registered as `focal`
    is set with `--focal.gamma=2`. `batch["targets"]` and `batch["prior"]` have the logits' shape.
    """

    objective: Objective
    # Another copy of the backbone. What a method calls of it joins the method's own parameters.
    twin: Any = dataclasses.field(default=None, kw_only=True, repr=False)

    needs: ClassVar[frozenset[str]] = frozenset()  # Views that the backbone must offer.
    fuses: ClassVar[bool] = False  # Whether fused and debiased logits differ, so it can teach.
    why_not_teacher: ClassVar[str] = "Its fused and debiased predictions are the same."
    why_not_adjusted: ClassVar[str] = ""  # Why logit adjustment cannot work on it, if it cannot.
    own_head: ClassVar[bool] = False  # Whether `heads` takes the place of the backbone's head.
    parts: ClassVar[tuple[Part, ...]] = ()
    needs_teacher: ClassVar[bool] = False
    introd_weights: ClassVar[str | None] = None  # As a teacher; None leaves it to the objective.

    @classmethod
    def choose_objective(cls, objective: Objective, options: Mapping[str, Any]) -> Objective:
        """Returns the objective to train with, given the run's and the method's options."""
        return objective

    @nn.nowrap
    def cautions(self, tables: Mapping[str, Any]) -> Iterable[str]:
        """Returns what to tell the user before training, given what was counted on the data."""
        return ()

    @nn.nowrap
    def refusal(self, questions: int) -> str | None:
        """Returns why a new run on this many training questions cannot work, and the remedy."""
        return None

    @property
    def trains_body(self) -> bool:
        """If false, the backbone's body is the teacher's, and frozen."""
        return True

    def heads(self, encoded: Encoded, batch: Batch) -> Heads:
        """Returns the fused and the debiased logits, using no labels."""
        return Heads(encoded.logits, encoded.logits)

    def loss(self, encoded: Encoded, batch: Batch, context: Context) -> Losses:
        """Returns each example's loss. A span's two slots are averaged afterwards."""
        return self.objective.loss(self.heads(encoded, batch).fused, batch["targets"])

    def first_loss(self, encoded: Encoded, batch: Batch, context: Context) -> Losses:
        """Returns the loss of the parts that go `first`.

        Its gradient for the method's other parameters adds to that of `loss`. The backbone gets
        none.
        """
        raise UserError(f"{type(self).__name__} has a part with first=True. Define `first_loss`.")

    @nn.nowrap
    def follow_ups(self, before: Context, after: Context, batch: Batch) -> Iterable[Batch]:
        """Returns more batches to update on, without the peer.

        `before` and `after` run the backbone as it was before and after the batch's own update.
        """
        return ()


METHODS: Registry[Method] = Registry("method", Method)
METHODS.register("plain", Method)


def register_method(name: str, method: type[Method] | None = None) -> Any:
    """Makes a `Method` subclass usable as a student called `name`. Also works as a decorator."""
    return METHODS.register(name, method)


def make_method(
    name: str, options: Mapping[str, Any], objective: Objective, twin: nn.Module | None = None
) -> Method:
    """Returns the method called `name`, with those of the run's `options` that belong to it."""
    arguments = METHODS.arguments(name, options)
    objective = METHODS[name].choose_objective(objective, arguments)
    arguments.setdefault("twin", twin)
    return METHODS[name](objective=objective, **arguments)
