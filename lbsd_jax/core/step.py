"""LBSD's training step (Yuan et al., 2022), with the functions that come before and after it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from lbsd_jax.core.batch import Batch, for_prediction, for_training
from lbsd_jax.core.losses.entropy import kl_divergence
from lbsd_jax.core.losses.lbsd import generalization_uncertainty, mutual_loss
from lbsd_jax.core.methods.base import Teacher
from lbsd_jax.core.models.backbone import Params
from lbsd_jax.core.parallel import Loss, Metrics, Parallel, per_example
from lbsd_jax.core.student import Output, Student, StudentState
from lbsd_jax.core.updates import AS_PEER, MAIN, Draws, Updater
from lbsd_jax.errors import UserError

State = tuple[StudentState, ...]  # Each student's parameters and optimiser state.


def lbsd_loss(
    outputs: Sequence[Output], kl_coefficient: ScalarLike, **peer_term: Any
) -> Float[Array, " batch"]:
    """Returns L1 + L2, each of which is CE + coefficient * GU * KL(peer || student).

    No gradient reaches a peer, so one gradient of the sum trains each student on its own loss.
    """
    if len(outputs) == 1:
        return outputs[0].cross_entropy
    one, two = outputs
    gu_kl_1 = per_example(mutual_loss(one.logits, two.logits, **peer_term))
    gu_kl_2 = per_example(mutual_loss(two.logits, one.logits, **peer_term))
    loss_1 = one.cross_entropy + kl_coefficient * gu_kl_1  # Eq. 11
    loss_2 = two.cross_entropy + kl_coefficient * gu_kl_2  # Eq. 12
    return loss_1 + loss_2


def train_step(
    state: State,
    batch: Batch,
    key: PRNGKeyArray | None,
    *,
    students: Sequence[Student],
    kl_coefficient: ScalarLike = 2.0,
    top_k: int = 3,
    use_gu: bool = True,
    divergence: Literal["kl", "js"] = "kl",
    update_order: Literal["simultaneous", "sequential"] = "simultaneous",
    axis_name: str | None = None,
    micro_batches: int = 1,
    step: ScalarLike = 0,
    epoch: ScalarLike = 0,
    dropout: bool = True,
    update_scale: ScalarLike = 1.0,
) -> tuple[State, Metrics]:
    """Trains one student, or two that teach each other, on one batch.

    Args:
        state: From `init_state`, or from the step before.
        batch: `targets`, and what the model and the method read: see `batch.py`.
        key: For dropout and a method's own draws. None turns dropout off.
        students: The same as for `init_state`.
        kl_coefficient: The weight of the peer term.
        top_k: How many of the top answers GU looks at.
        use_gu: If false, every question weighs 1, as in deep mutual learning.
        divergence: That of the peer term.
        update_order: With `sequential`, the second student imitates the updated first.
        axis_name: That of the `jax.pmap` around the step, if there is one.
        micro_batches: If there are several, they are the first axis of every array of the batch.
        step: It is folded into the key, so one key can serve a whole run.
        epoch: D-VQA and RMLVQA change with it.
        dropout: If false, the key serves only a method's own draws.
        update_scale: A factor on the optimisers' updates, for a schedule of your own.

    Returns:
        The new state, and the means over the whole batch of `loss_1`, `loss_2`, `kl` and `gu`,
        with `grad_norm_1`, `grad_norm_2` and the number of `examples`. The losses are the
        methods' own, without the peer term. A lone student has only its own figures.
    """
    _check_students(students, state)
    parallel = Parallel(axis_name, micro_batches)
    batch, draws = for_training(batch, micro_batches), Draws(key, step, epoch, dropout)
    updaters = [Updater(s, i, batch, draws, parallel, update_scale) for i, s in enumerate(students)]

    def loss(passes: Sequence[int], params: Sequence[Params], batch: Batch, micro: Any) -> Loss:
        outputs = [
            student.apply(params[i], batch, updaters[i].context(batch, micro, passes[i]))
            for i, student in enumerate(students)
        ]
        k = min(top_k, outputs[0].logits.shape[-1])  # Yes and no are only two.
        losses = lbsd_loss(outputs, kl_coefficient, k=k, use_gu=use_gu, divergence=divergence)
        return Loss(losses, [output.state for output in outputs], _metrics(outputs, k))

    started, first_grads = zip(*map(Updater.before, updaters, state), strict=True)  # GenB's.
    gradients, metrics = parallel.gradient(partial(loss, (MAIN, MAIN)), started, batch)
    states = list(started)
    for i, updater in enumerate(updaters):
        if i == 1 and update_order == "sequential":  # Algorithm 1.
            gradients, _ = parallel.gradient(partial(loss, (AS_PEER, MAIN)), states, batch)
        updated, norm = updater.main(states[i], gradients[i], first_grads[i])
        metrics[f"grad_norm_{i + 1}"] = norm
        states[i] = updater.after(states[i], updated)  # CSS's.
    return tuple(states), metrics


def _metrics(outputs: Sequence[Output], top_k: int) -> dict[str, Float[Array, " batch *slots"]]:
    outputs = jax.lax.stop_gradient(outputs)
    metrics = {f"loss_{n}": output.cross_entropy for n, output in enumerate(outputs, 1)}
    if len(outputs) == 2:
        one, two = (output.logits for output in outputs)
        metrics["kl"] = (kl_divergence(one, two) + kl_divergence(two, one)) / 2
        metrics["gu"] = generalization_uncertainty(one, two, top_k)
    return metrics


def _check_students(students: Sequence[Student], state: Sequence[Any]) -> None:
    if len(students) not in (1, 2) or len(students) != len(state):
        raise UserError(
            f"There are {len(students)} students, and a state for {len(state)}. Give one student "
            "or two, and the same ones to `init_state` and to each later call."
        )


def init_state(key: PRNGKeyArray, batch: Batch, *, students: Sequence[Student]) -> State:
    """Returns each student's random parameters and fresh optimiser state, as a tree of arrays.

    The batch is one device's, and gives only the shapes.
    """
    _check_students(students, students)
    return _init_state(key, for_training(batch), tuple(students))


@partial(jax.jit, static_argnums=2)
def _init_state(key: PRNGKeyArray, batch: Batch, students: tuple[Student, ...]) -> State:
    def start(number: int, student: Student) -> StudentState:
        context = Draws(key, dropout=False).context(number, batch, Parallel())
        return student.start(student.init(jax.random.fold_in(key, number), batch, context))

    return tuple(start(number, student) for number, student in enumerate(students))


def predict(
    state: State, batch: Batch, *, students: Sequence[Student]
) -> Float[Array, "students batch answers"]:
    """Returns each student's debiased logits, without dropout. It needs no targets or prior."""
    _check_students(students, state)
    return _predict([student.params for student in state], batch, tuple(students))


@partial(jax.jit, static_argnums=2)
def _predict(params: Sequence[Params], batch: Batch, students: tuple[Student, ...]) -> Array:
    batch = for_prediction(batch, students[0].logits_shape(batch))
    pairs = zip(students, params, strict=True)
    return jnp.stack([student.predict(weights, batch).debiased for student, weights in pairs])


def with_teacher(batch: Batch, teacher: Student, params: Params) -> Batch:
    """Returns the batch with a frozen teacher's predictions for it, which IntroD distils."""
    method = teacher.method
    if not method.fuses:
        raise UserError(f"{type(method).__name__} cannot teach. {method.why_not_teacher}")
    weights = method.introd_weights or method.objective.introd_weights
    return batch | {"teacher": Teacher(teacher.predict(params, batch), method.objective, weights)}
