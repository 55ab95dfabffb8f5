"""One training step, as a pure function of one device's shard."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.random import fold_in
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from lbsd_jax.config import Optimisation, Peer
from lbsd_jax.core.batch import Batch
from lbsd_jax.core.extra_updates import ExtraUpdates
from lbsd_jax.core.gradients import (
    Gradient,
    Loss,
    Metrics,
    MicroBatches,
    masked_mean_gradient,
    masked_sum,
)
from lbsd_jax.core.losses.entropy import kl_divergence
from lbsd_jax.core.losses.lbsd import generalization_uncertainty, mutual_loss
from lbsd_jax.core.methods.base import Teacher
from lbsd_jax.core.student import Given, Output, StepContext, Student, StudentState, per_example
from lbsd_jax.data.batches import Shard
from lbsd_jax.encoders.pretrained import Params
from lbsd_jax.training.devices import Devices

State = tuple[StudentState, ...]

# A key depends on the seed, its stream and the step alone, so a resumed run draws the same.
_DROPOUT_STREAMS = (0, 1)  # One for each student.
_BATCH_STREAM = 2
_EXAMPLE_STREAMS = (3, 4)  # One for each student.
_MAIN_PASS, _FOLLOW_UPS, _PASS_AS_PEER = range(3)  # Within a student's dropout stream.


class Shared(NamedTuple):
    """What all devices get alike. As arguments, not constants, these never cause a compilation."""

    constants: dict[str, Any]  # The task's tables, and the teacher's parameters.
    seed: ScalarLike
    step: ScalarLike
    learning_rate: ScalarLike
    random_image_weight: ScalarLike
    epoch: ScalarLike = 0


def lbsd_loss(student: Output, peer: Output, settings: Peer) -> Float[Array, " batch"]:
    """Returns CE + coefficient * GU * KL(peer || student): Eq. 11 and 12."""
    k, use_gu, divergence = settings.top_k, settings.use_gu, settings.divergence
    gu_kl = mutual_loss(student.logits, peer.logits, k=k, use_gu=use_gu, divergence=divergence)
    return student.cross_entropy + settings.kl_coefficient * per_example(gu_kl)


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    """Trains one student, or two that teach each other, on one batch."""

    students: tuple[Student, ...]
    expand: Callable[[Shard, Any, PRNGKeyArray], Batch]
    peer: Peer
    optimisation: Optimisation
    devices: Devices
    teacher: Student | None = None
    micro_batches: MicroBatches = MicroBatches()

    def loss(self, params: list[Params], batch: Batch, contexts: Sequence[StepContext]) -> Loss:
        """Returns the sum of the students' losses, each of which trains only its student."""
        outputs = [
            student.apply(params[i], batch, contexts[i]) for i, student in enumerate(self.students)
        ]
        metrics = _metrics(jax.lax.stop_gradient(outputs), batch, self.peer.top_k)
        if len(outputs) == 2 and self.peer.kl_coefficient:
            one, two = outputs
            losses = lbsd_loss(one, two, self.peer) + lbsd_loss(two, one, self.peer)
        else:
            losses = jnp.stack([output.cross_entropy for output in outputs]).sum(axis=0)
        return Loss(losses, [output.state for output in outputs], metrics)

    def __call__(self, states: State, shard: Shard, shared: Shared) -> tuple[State, Metrics]:
        """Returns the students' states after one update (Eq. 5), and the batch's metrics."""
        batch, contexts = self._make_batch(shard, shared)
        rate = shared.learning_rate
        extras = [
            ExtraUpdates(student, batch, rate, self.devices, self.micro_batches)
            for student in self.students
        ]
        passes = [context.folded(_MAIN_PASS) for context in contexts]
        # GenB first updates its bias model.
        states, first_grads = zip(*map(ExtraUpdates.before, extras, states, passes), strict=True)
        gradients, metrics = self._gradients(states, batch, passes)

        def update(i: int, gradient: Gradient) -> StudentState:
            student, (grads, method_state) = self.students[i], gradient
            if first_grads[i]:
                grads = grads | {"method": optax.tree.add(grads["method"], first_grads[i])}
            metrics[f"grad_norm_{i + 1}"] = student.gradient_norm(grads) * metrics["examples"]
            updated = student.update(states[i], grads, rate, method_state)
            return extras[i].after(states[i], updated, contexts[i].folded(_FOLLOW_UPS))  # CSS.

        if len(states) == 2 and self.peer.update_order == "sequential":
            updated = self._update_in_turn(update, gradients[0], states[1], batch, contexts)
        else:
            updated = tuple(update(i, gradient) for i, gradient in enumerate(gradients))
        return updated, self.devices.sum(metrics)

    def _update_in_turn(
        self,
        update: Callable[[int, Gradient], StudentState],
        first_gradient: Gradient,
        second: StudentState,
        batch: Batch,
        contexts: Sequence[StepContext],
    ) -> State:
        """Updates the first student, then the second against the updated first (Algorithm 1)."""
        first = update(0, first_gradient)
        passes = [contexts[0].folded(_PASS_AS_PEER), contexts[1].folded(_MAIN_PASS)]
        gradients, _ = self._gradients((first, second), batch, passes)
        return first, update(1, gradients[1])

    def _gradients(
        self, states: State, batch: Batch, contexts: Sequence[StepContext]
    ) -> tuple[list[Gradient], Metrics]:
        inputs = [state.params for state in states], batch, contexts
        return masked_mean_gradient(self.loss, *inputs, self.devices, self.micro_batches)

    def _make_batch(self, shard: Shard, shared: Shared) -> tuple[Batch, list[StepContext]]:
        """Returns this device's batch, and each student's random keys and teacher."""
        make = functools.partial(self._make_micro_batch, shared)
        return self.micro_batches.map(make, shard, self.micro_batches.numbers)

    def _make_micro_batch(
        self, shared: Shared, shard: Shard, number: Any
    ) -> tuple[Batch, list[StepContext]]:
        batch_key = _step_key(jax.random.key(shared.seed), _BATCH_STREAM, shared)
        batch = self.expand(shard, shared.constants, batch_key)
        teacher = self._teacher_view(shared.constants, batch)
        weight = shared.random_image_weight if self.optimisation.random_image_weight else None
        shard_index = self.devices.index * self.micro_batches.count + number
        contexts = []
        for i in range(len(self.students)):
            key = _step_key(self.devices.key(shared.seed), _DROPOUT_STREAMS[i], shared)
            dropout_key = fold_in(key, shard_index) if self.optimisation.dropout else None
            given = _given(shared, i, shard_index, len(batch["mask"]))
            contexts.append(StepContext(dropout_key, batch_key, teacher, weight, given))
        return batch, contexts

    def _teacher_view(self, constants: dict[str, Any], batch: Batch) -> Teacher | None:
        if self.teacher is None:
            return None
        method = self.teacher.method
        weights = method.introd_weights or method.objective.introd_weights
        return Teacher(self.teacher.predict(constants["teacher"], batch), method.objective, weights)

    def __post_init__(self) -> None:
        def whole_batch(rows: Any) -> Any:
            return self.devices.concatenate(self.micro_batches.require_one(rows))

        students = [dataclasses.replace(student, gather=whole_batch) for student in self.students]
        object.__setattr__(self, "students", tuple(students))

    def init(self, shard: Shard, shared: Shared) -> tuple[Params, ...]:
        """Returns each student's random starting parameters. It runs on one device."""
        seed_key = jax.random.key(shared.seed)
        batch = self.expand(shard, shared.constants, seed_key)
        teacher = self._teacher_view(shared.constants, batch)
        given = _given(shared, 0, 0, len(batch["mask"]))
        params = []
        for i, student in enumerate(self.students):
            key = fold_in(seed_key, i)
            student = dataclasses.replace(student, gather=self.micro_batches.require_one)
            params.append(student.init(key, batch, StepContext(None, key, teacher, None, given)))
        return tuple(params)


def _step_key(seed_key: PRNGKeyArray, stream: int, shared: Shared) -> PRNGKeyArray:
    return fold_in(fold_in(seed_key, stream), shared.step)


def _given(shared: Shared, student: int, shard_index: Any, size: int) -> Given:
    """Returns each example's row and random key, independent of the device count."""
    rows = shard_index * size + jnp.arange(size)  # Padding comes last, so it moves no example.
    key = _step_key(jax.random.key(shared.seed), _EXAMPLE_STREAMS[student], shared)
    return Given(shared.step, shared.epoch, jax.vmap(fold_in, (None, 0))(key, rows), rows)


def _metrics(outputs: Sequence[Output], batch: Batch, top_k: int) -> Metrics:
    metrics = {"examples": batch["mask"].sum()}
    for number, output in enumerate(outputs, 1):
        metrics[f"loss_{number}"] = masked_sum(output.cross_entropy, batch)
    if len(outputs) == 2:
        one, two = (output.logits for output in outputs)
        metrics["kl"] = masked_sum(kl_divergence(one, two) + kl_divergence(two, one), batch) / 2
        metrics["gu"] = masked_sum(generalization_uncertainty(one, two, top_k), batch)
    return metrics
