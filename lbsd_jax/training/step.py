"""One training step, as a pure function of one device's shard."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from lbsd_jax.batch import Batch
from lbsd_jax.config import Optimisation, Peer
from lbsd_jax.data.batches import Shard
from lbsd_jax.losses.entropy import kl_divergence
from lbsd_jax.losses.lbsd import generalization_uncertainty, mutual_loss
from lbsd_jax.methods.base import Teacher
from lbsd_jax.models.pretrained import Params
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.micro_batches import MicroBatches
from lbsd_jax.training.parts import gathered, global_norm
from lbsd_jax.training.student import Output, StepContext, Student, StudentState, per_example

Metrics = dict[str, Float[Array, ""]]  # Sums over the batch's examples.
State = tuple[StudentState, ...]


class Shared(NamedTuple):
    """What all devices get alike. As arguments, not constants, these never cause a compilation."""

    constants: dict[str, Any]  # The task's tables, and the teacher's parameters.
    seed: ScalarLike
    step: ScalarLike
    learning_rate: ScalarLike
    random_image_weight: ScalarLike


def lbsd_loss(own: Output, peer: Output, c: Peer) -> Float[Array, " batch"]:
    """Eq. 11 and 12: CE + coefficient * GU * KL(peer || own). No gradient reaches peer or GU."""
    options: Any = {"k": c.top_k, "use_gu": c.use_gu, "divergence": c.divergence}
    gu_kl = mutual_loss(own.logits, peer.logits, **options)
    return own.cross_entropy + c.kl_coefficient * per_example(gu_kl)


def joint_loss(outputs: Sequence[Output], c: Peer) -> Float[Array, " batch"]:
    """Both students' losses. Each term trains one student, so one gradient serves the two."""
    if len(outputs) == 1 or not c.kl_coefficient:
        return jnp.stack([own.cross_entropy for own in outputs]).sum(axis=0)
    one, two = outputs
    return lbsd_loss(one, two, c) + lbsd_loss(two, one, c)


def total(values: Float[Array, " batch *slots"], batch: Batch) -> Float[Array, ""]:
    return jnp.where(batch["mask"], per_example(values), 0).sum()


def _metrics(outputs: Sequence[Output], batch: Batch, k: int) -> Metrics:
    metrics = {"examples": batch["mask"].sum()}
    metrics |= {f"loss_{i}": total(own.cross_entropy, batch) for i, own in enumerate(outputs, 1)}
    if len(outputs) == 2:
        one, two = (output.logits for output in outputs)
        metrics["kl"] = total(kl_divergence(one, two) + kl_divergence(two, one), batch) / 2
        metrics["gu"] = total(generalization_uncertainty(one, two, k), batch)
    return metrics


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    students: tuple[Student, ...]
    expand: Callable[[Shard, Any, PRNGKeyArray], Batch]
    peer: Peer
    optimisation: Optimisation
    devices: Devices
    teacher: Student | None = None
    micro_batches: MicroBatches = MicroBatches()

    def __call__(self, states: State, shard: Shard, shared: Shared) -> tuple[State, Metrics]:
        begin = functools.partial(self._begin, shared)
        batch, contexts = self.micro_batches.map(begin, shard, self.micro_batches.numbers)
        params, passes = [own.params for own in states], [own.folded(0) for own in contexts]
        grads, metrics = self.gradients(self.students, params, batch, passes)
        updated: list[StudentState] = []
        for i, student in enumerate(self.students):
            if updated and self.peer.update_order == "sequential":  # Algorithm 1, line 3.
                params[0], passes[0] = updated[0].params, contexts[0].folded(2)
                grads[i] = self.gradients(self.students, params, batch, passes)[0][i]
            own = states[i], grads[i], batch, contexts[i].folded(1), shared.learning_rate
            updated.append(self._update(student, *own))
            metrics[f"grad_norm_{i + 1}"] = global_norm(grads[i]) * metrics["examples"]
        return tuple(updated), self.devices.sum(metrics)

    def gradients(
        self,
        students: Sequence[Student],
        params: list[Params],
        batch: Batch,
        contexts: Sequence[StepContext],
    ) -> tuple[list[Params], Metrics]:
        """Takes this device's parts of the parameters, and returns its parts of the gradients."""
        # Sums over the global count, not means: padding leaves devices with unequal counts.
        count = jnp.maximum(self.devices.sum(batch["mask"].sum()), 1)

        def loss(params: list[Params], batch: Batch, contexts: Any) -> tuple[Array, Metrics]:
            each = zip(students, params, contexts, strict=True)
            outputs = [student.apply(own, batch, context) for student, own, context in each]
            metrics = _metrics(jax.lax.stop_gradient(outputs), batch, self.peer.top_k)
            return total(joint_loss(outputs, self.peer), batch) / count, metrics

        gradient = functools.partial(jax.grad(loss, has_aux=True), gathered(params))
        grads, metrics = self.micro_batches.sum(gradient, batch, contexts)
        return self.devices.sum_gradients(grads), metrics

    def _update(
        self,
        student: Student,
        before: StudentState,
        grads: Params,
        batch: Batch,
        context: StepContext,
        rate: ScalarLike,
    ) -> StudentState:
        """Applies the gradients, then trains the student alone on its method's follow-ups."""
        state = student.update(before, grads, rate)
        old, new = gathered([before.params, state.params])

        def follow_ups(batch: Batch, own: StepContext) -> list[Batch]:
            both = student.context(old, own.folded(0)), student.context(new, own.folded(1))
            return list(student.method.follow_ups(*both, batch))

        for number, extra in enumerate(self.micro_batches.map(follow_ups, batch, context), 2):
            (grads,), _ = self.gradients([student], [state.params], extra, [context.folded(number)])
            state = student.update(state, grads, rate)
        return state

    def _teacher_view(self, constants: dict[str, Any], batch: Batch) -> Teacher | None:
        if self.teacher is None:
            return None
        method = self.teacher.method
        weights = method.introd_weights or method.objective.introd_weights
        return Teacher(self.teacher.predict(constants["teacher"], batch), method.objective, weights)

    def _begin(self, shared: Shared, shard: Shard, turn: Any) -> tuple[Batch, list[StepContext]]:
        """Keys depend on seed, stream and step alone, so a resumed run draws the same."""
        fold_in, config, contexts = jax.random.fold_in, self.optimisation, []
        # Students 0 and 1 have the first two streams, and the batch has the third.
        batch_key = fold_in(fold_in(jax.random.key(shared.seed), 2), shared.step)
        batch = self.expand(shard, shared.constants, batch_key)
        teacher = self._teacher_view(shared.constants, batch)
        weight = shared.random_image_weight if config.random_image_weight else None
        place = self.devices.index * self.micro_batches.count + turn
        for i in range(len(self.students)):
            key = fold_in(fold_in(self.devices.key(shared.seed), i), shared.step)
            dropout = fold_in(key, place) if config.dropout else None
            contexts.append(StepContext(dropout, batch_key, teacher, weight))
        return batch, contexts

    def init(self, shard: Shard, shared: Shared) -> tuple[Params, ...]:
        key = jax.random.key(shared.seed)
        batch = self.expand(shard, shared.constants, key)
        teacher = self._teacher_view(shared.constants, batch)
        return tuple(
            student.init(jax.random.fold_in(key, i), batch, teacher)
            for i, student in enumerate(self.students)
        )
