"""What a method is: its own parameters, a loss per example, and fused and debiased logits."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.losses.objectives import Objective, Sigmoid
from lbsd_jax.core.models.backbone import Encoded
from lbsd_jax.errors import UserError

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
    """Some of a method's own parameters, with an optimiser and a clipping of their own.

    Attributes:
        names: Those of its parameters and submodules.
        optimizer: By default it is the run's.
        clip_norm: By default it is the run's, and 0 turns clipping off.
        rate: A factor on the run's learning rate.
        first: Whether it steps on `first_loss`, so that `loss` sees its new values.
    """

    names: tuple[str, ...]
    optimizer: str | None = None
    clip_norm: float | None = None
    rate: float = 1.0
    first: bool = False


@dataclasses.dataclass(frozen=True)
class Context:
    """What a method may use besides its own batch. Nothing in it depends on the devices.

    Attributes:
        encode: Runs the backbone again with fresh dropout, on the batch or an edited copy.
        batch_key: A random key that is the same on every device and for both students.
        teacher: The teacher's view of the batch, for a method that needs one.
        step: It counts from 0, as `epoch` does.
        keys: A random key for each example, new at each step and for each student.
        rows: Where this device's examples stand in what `gather` returns.
        mask: `batch["mask"]`, which marks the examples that are not padding.
        gather: Returns all devices' rows, with their padding. It and `mean` rule out
            `--micro_batches`.
        dropout_key: It is None where nothing is dropped.
    """

    encode: Any = None
    batch_key: Any = None
    teacher: Teacher | None = None
    step: Any = 0
    epoch: Any = 0
    keys: Any = None
    rows: Any = None
    mask: Any = None
    gather: Callable[[Any], Any] = lambda tree: tree
    dropout_key: PRNGKeyArray | None = None

    def folded(self, number: int) -> "Context":
        """Returns the context with an independent dropout key for each `number`."""
        if self.dropout_key is None:
            return self
        return dataclasses.replace(self, dropout_key=jax.random.fold_in(self.dropout_key, number))

    @property
    def rngs(self) -> dict[str, PRNGKeyArray]:
        return {} if self.dropout_key is None else {"dropout": self.dropout_key}

    def mean(self, x: Float[Array, " batch *rest"]) -> Float[Array, "*rest"]:
        """Returns the mean over the whole batch's examples, on all devices and without padding."""
        mask = self.mask.reshape(-1, *[1] * (x.ndim - 1))
        local_sum = x.sum(axis=0, keepdims=True, where=mask)
        return self.gather(local_sum).sum(axis=0) / jnp.maximum(self.gather(self.mask).sum(), 1)


class Method(nn.Module):
    """The base of every method. By itself it is plain training.

    A subclass's own fields are its options: a field `gamma` of the method registered as `focal`
    is set with `--focal.gamma=2`. `batch["targets"]` and `batch["prior"]` have the logits' shape.

    Attributes:
        objective: The likelihood: `Sigmoid()` by default, unless the method needs another.
        twin: A second backbone. What a method calls of it, whole or as `twin.head`, gets
            parameters of its own.
        needs: The views that the backbone must offer, and keys of the batch, which
            are checked at the start.
        fuses: Whether the two heads differ. Then both are scored, and it can teach IntroD.
        why_not_teacher: The reason that is given if it cannot.
        why_not_adjusted: Why logit adjustment cannot work on it, which is then refused.
        own_head: Whether it drops the backbone's classifier. `heads` then works from
            `encoded.hidden`, and `encoded.logits` are zeros.
        parts: Parameters or submodules of its own that are optimised apart.
        needs_teacher: Whether it is given `context.teacher.heads`.
        introd_weights: `soft` or `hard`, for it as a teacher. None leaves that to the objective.
    """

    objective: Any = dataclasses.field(default=None, kw_only=True)
    twin: Any = dataclasses.field(default=None, kw_only=True, repr=False)

    needs: ClassVar[frozenset[str]] = frozenset()
    fuses: ClassVar[bool] = False
    why_not_teacher: ClassVar[str] = "Its fused and debiased predictions are the same."
    why_not_adjusted: ClassVar[str] = ""
    own_head: ClassVar[bool] = False
    parts: ClassVar[tuple[Part, ...]] = ()
    needs_teacher: ClassVar[bool] = False
    introd_weights: ClassVar[str | None] = None

    def __post_init__(self) -> None:
        if self.objective is None:
            self.objective = self.choose_objective(Sigmoid(), vars(self))
        super().__post_init__()

    @classmethod
    def choose_objective(cls, objective: Objective, options: Mapping[str, Any]) -> Objective:
        """Returns the objective to train with, given the run's and the method's options."""
        return objective

    @nn.nowrap
    def cautions(self, tables: Mapping[str, Any]) -> Iterable[str]:
        """Returns what to tell the user before training, given `priors` and `answer_counts`."""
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


BY_NAME: dict[str, type[Method]] = {}  # As `--students` names them.
M = TypeVar("M", bound=type[Method])


def named(name: str) -> Callable[[M], M]:
    """Gives a method of this folder its name."""

    def record(method: M) -> M:
        BY_NAME[name] = method
        return method

    return record


@named("plain")
class Plain(Method):
    """Cross-entropy alone, with nothing against the shortcut."""
