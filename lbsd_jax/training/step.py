"""One training step, as a pure function of one device's shard."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from lbsd_jax.batch import Batch
from lbsd_jax.config import Optimisation, Peer
from lbsd_jax.data.batches import Shard
from lbsd_jax.errors import UserError
from lbsd_jax.losses.entropy import kl_divergence
from lbsd_jax.losses.lbsd import generalization_uncertainty, mutual_loss
from lbsd_jax.methods.base import Teacher
from lbsd_jax.models.pretrained import Params
from lbsd_jax.training import groups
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
    epoch: ScalarLike = 0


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


def _given(shared: Shared, student: int, place: Any, size: int) -> dict[str, Any]:
    """Padding comes last, so an example's row, and with it its key, is the same on any devices."""
    fold_in, rows = jax.random.fold_in, place * size + jnp.arange(size)
    key = fold_in(fold_in(jax.random.key(shared.seed), 3 + student), shared.step)
    keys = jax.vmap(fold_in, (None, 0))(key, rows)
    return {"step": shared.step, "epoch": shared.epoch, "keys": keys, "rows": rows}


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    students: tuple[Student, ...]
    expand: Callable[[Shard, Any, PRNGKeyArray], Batch]
    peer: Peer
    optimisation: Optimisation
    devices: Devices
    teacher: Student | None = None
    micro_batches: MicroBatches = MicroBatches()

    def __post_init__(self) -> None:
        joined = (dataclasses.replace(own, gather=self._whole_batch) for own in self.students)
        object.__setattr__(self, "students", tuple(joined))

    def __call__(self, states: State, shard: Shard, shared: Shared) -> tuple[State, Metrics]:
        begin, rate = functools.partial(self._begin, shared), shared.learning_rate
        batch, contexts = self.micro_batches.map(begin, shard, self.micro_batches.numbers)
        passes = [own.folded(0) for own in contexts]
        each = zip(self.students, states, passes, strict=True)
        states, kept = zip(*(self._first_update(*own, batch, rate) for own in each), strict=True)
        params = [own.params for own in states]
        found, metrics = self.gradients(self.students, params, batch, passes)
        updated: list[StudentState] = []
        for i, student in enumerate(self.students):
            if updated and self.peer.update_order == "sequential":  # Algorithm 1, line 3.
                params[0], passes[0] = updated[0].params, contexts[0].folded(2)
                found[i] = self.gradients(self.students, params, batch, passes)[0][i]
            if kept[i]:
                found[i]["method"] = optax.tree.add(found[i]["method"], kept[i])
            own = states[i], found[i], batch, contexts[i].folded(1), rate
            updated.append(self._update(student, *own))
            norm = global_norm(groups.split(found[i], student.method.parts)[0])
            metrics[f"grad_norm_{i + 1}"] = norm * metrics["examples"]
        return tuple(updated), self.devices.sum(metrics)

    def _unsplit(self, tree: Any) -> Any:
        if self.micro_batches.count > 1:
            raise UserError(
                "This method looks at the whole batch at once, so it cannot add up micro-batches. "
                "Leave out --micro_batches; if memory is short, lower --batch_size or add devices."
            )
        return tree

    def _whole_batch(self, tree: Any) -> Any:
        return self.devices.concatenate(self._unsplit(tree))

    def _count(self, batch: Batch) -> Array:
        """Losses are sums over this count, not means: padding leaves devices with unequal ones."""
        return jnp.maximum(self.devices.sum(batch["mask"].sum()), 1)

    def gradients(
        self,
        students: Sequence[Student],
        params: list[Params],
        batch: Batch,
        contexts: Sequence[StepContext],
    ) -> tuple[list[Params], Metrics]:
        """Takes this device's parts of the parameters, and returns its parts of the gradients.

        Under `state` stands not a gradient, but the new state: its mean over the shards.
        """
        count, whole = self._count(batch), gathered(params)

        def loss(trained: list[Params], batch: Batch, contexts: Any) -> tuple[Array, Any]:
            each = zip(students, whole, trained, contexts, strict=True)
            outputs = [
                student.apply(rest | own, batch, context) for student, rest, own, context in each
            ]
            metrics = _metrics(jax.lax.stop_gradient(outputs), batch, self.peer.top_k)
            mean = total(joint_loss(outputs, self.peer), batch) / count
            return mean, (metrics, [own.state for own in outputs])

        trained = [{tree: own[tree] for tree in groups.TREES} for own in whole]
        gradient = functools.partial(jax.grad(loss, has_aux=True), trained)
        grads, (metrics, states) = self.micro_batches.sum(gradient, batch, contexts)
        states = self.devices.mean_state(states, self.micro_batches.count)
        pairs = zip(self.devices.sum_gradients(grads), states, strict=True)
        return [own | ({"state": state} if state else {}) for own, state in pairs], metrics

    def _first_update(
        self, student: Student, state: StudentState, context: StepContext, batch: Batch, rate: Any
    ) -> tuple[StudentState, Params | None]:
        """Steps the parts that go first, and keeps the gradient for the method's others."""
        if not student.has_first_loss:
            return state, None
        count, whole = self._count(batch), gathered(state.params)

        def loss(method: Params, batch: Batch, context: StepContext) -> Array:
            return (
                total(student.first_loss(whole | {"method": method}, batch, context), batch) / count
            )

        gradient = functools.partial(jax.grad(loss), whole["method"])
        grads = self.devices.sum_gradients(self.micro_batches.sum(gradient, batch, context))
        return student.update(
            state, {"body": {}, "head": {}, "method": grads}, rate, first=True
        ), grads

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
            was, now = (student.context(p, own.folded(i), batch) for i, p in enumerate((old, new)))
            return list(student.method.follow_ups(was, now, batch))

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
        # The students have streams 0 and 1, the batch has 2, and their examples have 3 and 4.
        batch_key = fold_in(fold_in(jax.random.key(shared.seed), 2), shared.step)
        batch = self.expand(shard, shared.constants, batch_key)
        teacher = self._teacher_view(shared.constants, batch)
        weight = shared.random_image_weight if config.random_image_weight else None
        place = self.devices.index * self.micro_batches.count + turn
        for i in range(len(self.students)):
            key = fold_in(fold_in(self.devices.key(shared.seed), i), shared.step)
            dropout = fold_in(key, place) if config.dropout else None
            given = _given(shared, i, place, len(batch["mask"]))
            contexts.append(StepContext(dropout, batch_key, teacher, weight, given))
        return batch, contexts

    def init(self, shard: Shard, shared: Shared) -> tuple[Params, ...]:
        key = jax.random.key(shared.seed)
        batch = self.expand(shard, shared.constants, key)
        teacher = self._teacher_view(shared.constants, batch)
        given = _given(shared, 0, 0, len(batch["mask"]))
        students = (dataclasses.replace(own, gather=self._unsplit) for own in self.students)
        keys = (jax.random.fold_in(key, i) for i in range(len(self.students)))
        return tuple(
            student.init(own, batch, StepContext(None, own, teacher, None, given))
            for student, own in zip(students, keys, strict=True)
        )
