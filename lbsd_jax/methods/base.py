"""What a method is: its own parameters, a loss per example, and fused and debiased logits."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
from jaxtyping import Array, Float, PRNGKeyArray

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
    Teacher, lambda own: (own[:1], own[1:]), lambda rest, heads: Teacher(*heads, *rest)
)


@dataclasses.dataclass(frozen=True)
class Context:
    """What a method may use besides its own batch."""

    encode: Callable[[Batch], Encoded]  # Runs the backbone again, with fresh dropout.
    batch_key: PRNGKeyArray  # The same on every device and for both students.
    teacher: Teacher | None = None


class Method(nn.Module):
    """Plain training, and the base of every other method.

    A subclass's own fields are its options: a field `gamma` of the method registered as `focal`
    is set with `--focal.gamma=2`. `batch["targets"]` and `batch["prior"]` have the logits' shape.
    """

    objective: Objective

    needs: ClassVar[frozenset[str]] = frozenset()  # Views that the backbone must offer.
    fuses: ClassVar[bool] = False  # Whether fused and debiased logits differ, so it can teach.
    needs_teacher: ClassVar[bool] = False
    introd_weights: ClassVar[str | None] = None  # As a teacher; None leaves it to the objective.

    @classmethod
    def choose_objective(cls, objective: Objective, options: Mapping[str, Any]) -> Objective:
        """Returns the objective to train with, given the run's and the method's options."""
        return objective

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


def make_method(name: str, options: Mapping[str, Any], objective: Objective) -> Method:
    own = {k.partition(".")[2]: v for k, v in METHODS.options([name], options).items()}
    return METHODS[name](objective=METHODS[name].choose_objective(objective, own), **own)
