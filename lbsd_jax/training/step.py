"""One training step, as a pure function of one device's shard."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, ScalarLike

from lbsd_jax.data.batches import Shard
from lbsd_jax.losses import lbsd
from lbsd_jax.losses.entropy import kl_divergence
from lbsd_jax.methods.base import Teacher
from lbsd_jax.models.backbone import Batch
from lbsd_jax.models.pretrained import Params
from lbsd_jax.models.products import mixed_precision
from lbsd_jax.tasks.base import Task
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.student import StepContext, Student, StudentState, per_example

Logits = Float[Array, "batch *slots classes"]
Metrics = dict[str, Float[Array, ""]]  # Sums over the batch's examples.
State = tuple[StudentState, ...]


class Shared(NamedTuple):
    """What all devices get alike. As arguments, not constants, these never cause a compilation."""

    constants: dict[str, Any]  # The task's tables, and the teacher's parameters.
    seed: ScalarLike
    step: ScalarLike
    learning_rate: ScalarLike
    random_image_weight: ScalarLike


class Forward(NamedTuple):
    """A student's forward pass, waiting for its peer's before the backward one."""

    loss: Float[Array, " batch"]
    logits: Logits
    pullback: Callable[[tuple[Array, Array]], tuple[Params]]


def forward(student: Student, params: Params, batch: Batch, step_context: StepContext) -> Forward:
    (loss, logits), pullback = jax.vjp(lambda p: student.loss(p, batch, step_context), params)
    return Forward(loss, logits, pullback)


def total(values: Float[Array, " batch *slots"], batch: Batch) -> Float[Array, ""]:
    return jnp.where(batch["mask"], per_example(values), 0).sum()


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    task: Task
    students: tuple[Student, ...]
    optimizer: optax.GradientTransformation
    devices: Devices
    teacher: Student | None = None

    def teacher_view(self, constants: dict[str, Any], batch: Batch) -> Teacher | None:
        if self.teacher is None:
            return None
        method = self.teacher.method
        weights = method.introd_weights or method.objective.introd_weights
        return Teacher(self.teacher.predict(constants["teacher"], batch), method.objective, weights)

    def peer_loss(self, logits: Logits, peer_logits: Logits) -> Float[Array, " batch *slots"]:
        config = self.task.config
        return config.kl_coefficient * lbsd.mutual_loss(
            logits, peer_logits, k=config.top_k, use_gu=config.use_gu, divergence=config.divergence
        )

    def update(
        self,
        student: Student,
        state: StudentState,
        passed: Forward,
        peer_logits: Logits | None,
        batch: Batch,
        rate: ScalarLike,
    ) -> tuple[StudentState, Metrics]:
        """The only place where a gradient is taken, summed over devices, clipped and applied."""
        # Sums over the global count, not means: padding leaves devices with unequal counts.
        count = jnp.maximum(self.devices.sum(batch["mask"].sum()), 1)

        def mean_loss(loss: Array, logits: Array) -> Array:
            if peer_logits is not None and self.task.config.kl_coefficient:
                loss += per_example(self.peer_loss(logits, peer_logits))
            return total(loss, batch) / count

        (grads,) = passed.pullback(jax.grad(mean_loss, (0, 1))(passed.loss, passed.logits))
        grads = self.devices.sum(grads)
        direction, optimizer = self.optimizer.update(grads, state.optimizer, state.params)
        params = jax.tree.map(lambda p, d: p - rate * d, state.params, direction)
        if not student.method.trains_body:  # Weight decay moves it even without a gradient.
            params["body"] = state.params["body"]
        norm = optax.tree.norm(grads) * batch["mask"].sum()
        return StudentState(params, optimizer), {
            "loss": total(passed.loss, batch),
            "grad_norm": norm,
        }

    def _follow_up(
        self,
        student: Student,
        before: StudentState,
        state: StudentState,
        batch: Batch,
        step_context: StepContext,
        rate: ScalarLike,
    ) -> StudentState:
        old, new = (
            student.context(s.params, step_context.folded(i)) for i, s in enumerate((before, state))
        )
        for number, extra in enumerate(student.method.follow_ups(old, new, batch), 2):
            passed = forward(student, state.params, extra, step_context.folded(number))
            state, _ = self.update(student, state, passed, None, extra, rate)
        return state

    def _agreement(self, first: Logits, second: Logits, batch: Batch) -> Metrics:
        kl = (kl_divergence(first, second) + kl_divergence(second, first)) / 2
        gu = lbsd.generalization_uncertainty(first, second, self.task.config.top_k)
        return {"kl": total(kl, batch), "gu": total(gu, batch)}

    def _dropout_key(self, student: int, shared: Shared) -> Array | None:
        """From the seed, the student and the step alone, so a resumed run draws the same."""
        key = jax.random.fold_in(self.devices.key(shared.seed), student)
        key = self.devices.fold_in(jax.random.fold_in(key, shared.step))
        return key if self.task.config.dropout else None

    def train(
        self, states: State, batch: Batch, shared: Shared, key: Array
    ) -> tuple[State, Metrics]:
        config, teacher = self.task.config, self.teacher_view(shared.constants, batch)
        weight = shared.random_image_weight if config.random_image_weight else None
        step_contexts, passes = [], []
        for i, (student, state) in enumerate(zip(self.students, states, strict=True)):
            step_contexts.append(StepContext(self._dropout_key(i, shared), key, teacher, weight))
            passes.append(forward(student, state.params, batch, step_contexts[i].folded(0)))
        logits = [passed.logits for passed in passes]
        paired = len(logits) == 2
        metrics = self._agreement(logits[0], logits[1], batch) if paired else {}
        updated = []
        for i, (student, before) in enumerate(zip(self.students, states, strict=True)):
            peer_logits = logits[1 - i] if paired else None
            state, own_metrics = self.update(
                student, before, passes[i], peer_logits, batch, shared.learning_rate
            )
            state = self._follow_up(
                student, before, state, batch, step_contexts[i].folded(1), shared.learning_rate
            )
            if config.update_order == "sequential":  # Algorithm 1, line 3.
                logits[i] = student.loss(state.params, batch, step_contexts[i].folded(2))[1]
            metrics |= {f"{name}_{i + 1}": value for name, value in own_metrics.items()}
            updated.append(state)
        return tuple(updated), self.devices.sum(metrics | {"examples": batch["mask"].sum()})

    def __call__(self, states: State, shard: Shard, shared: Shared) -> tuple[State, Metrics]:
        # Students 0 and 1 have the first two streams, and the batch has the third.
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(shared.seed), 2), shared.step)
        with mixed_precision(self.devices.mixed_precision):
            return self.train(states, self.task.expand(shard, shared.constants, key), shared, key)

    def init(self, shard: Shard, shared: Shared) -> tuple[Params, ...]:
        key = jax.random.key(shared.seed)
        batch = self.task.expand(shard, shared.constants, key)
        teacher = self.teacher_view(shared.constants, batch)
        return tuple(
            student.init(jax.random.fold_in(key, i), batch, teacher)
            for i, student in enumerate(self.students)
        )
