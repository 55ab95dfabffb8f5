"""The updates that some methods make around a step's main one: GenB's before, and CSS's after."""

import dataclasses
from typing import Any

from jaxtyping import ScalarLike

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.gradients import Loss, MicroBatches, masked_mean_gradient
from lbsd_jax.core.student import StepContext, Student, StudentState
from lbsd_jax.encoders.pretrained import Params
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.parts import gathered


@dataclasses.dataclass(frozen=True)
class ExtraUpdates:
    """One student's extra updates on one batch. For most methods they change nothing."""

    student: Student
    batch: Batch
    learning_rate: ScalarLike
    devices: Devices
    micro_batches: MicroBatches

    def before(
        self, state: StudentState, context: StepContext
    ) -> tuple[StudentState, Params | None]:
        """Updates the parts that go first. Also returns the method's gradient of `first_loss`."""
        if not self.student.has_first_loss:
            return state, None

        def first_loss(params: list[Params], batch: Batch, contexts: Any) -> Loss:
            return Loss(self.student.first_loss(params[0], batch, contexts[0]), [{}], {})

        inputs = [state.params], self.batch, [context]
        (gradient,), _ = masked_mean_gradient(
            first_loss, *inputs, self.devices, self.micro_batches, with_respect_to=["method"]
        )
        grads: Params = {"body": {}, "head": {}} | gradient.grads
        return self.student.update(state, grads, self.learning_rate, first=True), grads["method"]

    def after(
        self, previous: StudentState, state: StudentState, context: StepContext
    ) -> StudentState:
        """Trains the student alone on the batches that its method makes of the main update."""
        student = self.student
        old_params, new_params = gathered([previous.params, state.params])

        def make_batches(batch: Batch, context: StepContext) -> list[Batch]:
            before = student.context(old_params, context.folded(0), batch)
            after = student.context(new_params, context.folded(1), batch)
            return list(student.method.follow_ups(before, after, batch))

        def loss(params: list[Params], batch: Batch, contexts: Any) -> Loss:
            output = student.apply(params[0], batch, contexts[0])
            return Loss(output.cross_entropy, [output.state], {})

        batches = self.micro_batches.map(make_batches, self.batch, context)
        for number, batch in enumerate(batches, 2):  # `make_batches` used the keys 0 and 1.
            inputs = [state.params], batch, [context.folded(number)]
            (gradient,), _ = masked_mean_gradient(loss, *inputs, self.devices, self.micro_batches)
            state = student.update(state, gradient.grads, self.learning_rate, gradient.method_state)
        return state
