"""A student's updates within one step, with their random keys."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.random import fold_in
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.methods.base import Context
from lbsd_jax.core.models.backbone import Params
from lbsd_jax.core.models.products import on_cpu
from lbsd_jax.core.parallel import Gradient, Loss, Parallel
from lbsd_jax.core.sharding import gathered
from lbsd_jax.core.student import Student, StudentState

# A key depends on the run's key, its stream and the step alone, so a resumed run draws the same.
_DROPOUT_STREAMS = (0, 1)  # One for each student.
_BATCH_STREAM = 2
_EXAMPLE_STREAMS = (3, 4)  # One for each student.
MAIN, _FOLLOW_UPS, AS_PEER = range(3)  # The passes within a student's dropout stream.


def _for_dropout(key: PRNGKeyArray) -> PRNGKeyArray:
    """Returns the key for the faster generator: Threefry on a CPU, or else the hardware's."""
    if on_cpu():
        return key
    return jax.random.wrap_key_data(jnp.resize(jax.random.key_data(key), (4,)), impl="rbg")


class Draws(NamedTuple):
    """All that the random draws of a step depend on."""

    key: PRNGKeyArray | None
    step: ScalarLike = 0
    epoch: ScalarLike = 0
    dropout: bool = True

    def _stream(self, stream: int) -> PRNGKeyArray:
        key = jax.random.key(0) if self.key is None else self.key
        if stream in _DROPOUT_STREAMS:
            key = _for_dropout(key)
        return fold_in(fold_in(key, stream), self.step)

    @property
    def batch_key(self) -> PRNGKeyArray:
        return self._stream(_BATCH_STREAM)

    def context(self, student: int, batch: Batch, parallel: Parallel, micro: Any = 0) -> Context:
        """Returns a student's keys for one micro-batch. An example's do not depend on the split."""
        shard, size = parallel.shard_number(micro), len(batch["mask"])
        rows = shard * size + jnp.arange(size)  # Padding comes last, so it moves no example.
        drops = self.dropout and self.key is not None
        return Context(
            batch_key=self.batch_key,
            teacher=batch.get("teacher"),
            step=self.step,
            epoch=self.epoch,
            keys=jax.vmap(fold_in, (None, 0))(self._stream(_EXAMPLE_STREAMS[student]), rows),
            rows=rows,
            mask=batch["mask"],
            gather=parallel.gather,
            dropout_key=fold_in(self._stream(_DROPOUT_STREAMS[student]), shard) if drops else None,
        )


@dataclasses.dataclass(frozen=True)
class Updater:
    """One student on one batch. For most methods, `before` and `after` change nothing."""

    student: Student
    number: int
    batch: Batch
    draws: Draws
    parallel: Parallel
    update_scale: ScalarLike

    def context(self, batch: Batch, micro_batch: Any, which_pass: int) -> Context:
        return self.draws.context(self.number, batch, self.parallel, micro_batch).folded(which_pass)

    def before(self, state: StudentState) -> tuple[StudentState, Params | None]:
        """Updates the parts that go first. Also returns the method's gradient of `first_loss`."""
        if not self.student.has_first_loss:
            return state, None

        def loss(params: Sequence[Params], batch: Batch, micro_batch: Any) -> Loss:
            context = self.context(batch, micro_batch, MAIN)
            return Loss(self.student.first_loss(params[0], batch, context), [{}], {})

        (gradient,), _ = self.parallel.gradient(loss, [state], self.batch, ["method"])
        grads: Params = {"body": {}, "head": {}} | gradient.grads
        return self.student.update(state, grads, self.update_scale, first=True), grads["method"]

    def main(
        self, state: StudentState, gradient: Gradient, first_grads: Params | None = None
    ) -> tuple[StudentState, Float[Array, ""]]:
        """Returns the state after the optimiser's update (Eq. 5), and the gradient's norm."""
        student, (grads, method_state) = self.student, gradient
        if first_grads:
            grads = grads | {"method": optax.tree.add(grads["method"], first_grads)}
        updated = student.update(state, grads, self.update_scale, method_state)
        return updated, student.gradient_norm(grads)

    def after(self, previous: StudentState, state: StudentState) -> StudentState:
        """Trains the student alone on the batches that its method makes of the main update."""
        student = self.student
        old_params, new_params = gathered([previous.params, state.params])

        def make_batches(batch: Batch, micro_batch: Any) -> list[Batch]:
            context = self.context(batch, micro_batch, _FOLLOW_UPS)
            before = student.bind(old_params, context.folded(0))
            after = student.bind(new_params, context.folded(1))
            kept = {key: batch[key] for key in ("teacher", "random_image_weight") if key in batch}
            return [kept | edited for edited in student.method.follow_ups(before, after, batch)]

        # `make_batches` used the keys 0 and 1.
        for number, edited in enumerate(self.parallel.map(make_batches, self.batch), 2):

            def loss(params: Sequence[Params], batch: Batch, micro: Any, n: int = number) -> Loss:
                context = self.context(batch, micro, _FOLLOW_UPS).folded(n)
                output = student.apply(params[0], batch, context)
                return Loss(output.cross_entropy, [output.state], {})

            (gradient,), _ = self.parallel.gradient(loss, [state], edited)
            state, _ = self.main(state, gradient)
        return state
