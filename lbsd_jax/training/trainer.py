"""Drives the compiled step over epochs of batches. It touches no file."""

import collections
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from lbsd_jax.data.batches import EpochSeed, Examples, Shard
from lbsd_jax.models.pretrained import Params, overlay
from lbsd_jax.training.checkpoints import Progress
from lbsd_jax.training.feed import feed
from lbsd_jax.training.optimizers import learning_rates
from lbsd_jax.training.step import Metrics, Shared, State, Step
from lbsd_jax.training.student import StudentState


class Trainer:
    """Holds the state while it trains.

    The host runs ahead of the device. It reads a step's metrics once they are ready, and waits
    only when its queue is full, so the device always has work.
    """

    def __init__(self, step: Step, examples: Examples, constants: dict[str, Any]) -> None:
        self.step, self.examples, self.constants = step, examples, constants
        self.config, self.devices = step.optimisation, step.devices
        self.steps_per_epoch = math.ceil(len(examples) / self.config.batch_size)
        self._rates = learning_rates(self.config, self.steps_per_epoch)
        self.state: State = ()
        self.progress = Progress()
        self._queue: collections.deque[dict[str, Any]] = collections.deque()
        # A short queue where steps are slow, so that a signal is answered soon.
        self._queue_length = 2 if self.devices.is_cpu else 16

    @property
    def params(self) -> tuple[Params, ...]:
        return tuple(student.params for student in self.state)

    def shared(self) -> Shared:
        config, step = self.config, self.progress.step
        started = step >= config.random_image_start * self.steps_per_epoch
        return Shared(
            self.constants,
            np.uint32(config.seed),
            np.int32(step),
            np.float32(self._rates[min(step, len(self._rates) - 1)]),
            np.float32(config.random_image_weight * started),
        )

    def _initial_arguments(self) -> tuple[Any, Shared]:
        plan = np.zeros((1, 1, 1), int)
        shape = self.examples.shapes(plan, None)[0]
        return self.examples.padded_shard(plan[0, 0], shape), self.shared()

    def _with_optimizers(self, params: tuple[Params, ...]) -> State:
        pairs = zip(self.step.students, params, strict=True)
        return tuple(StudentState(own, student.optimizer.init(own)) for student, own in pairs)

    def state_shapes(self) -> State:
        params = jax.eval_shape(self.step.init, *self._initial_arguments())
        return jax.eval_shape(self._with_optimizers, params)

    def fresh_state(self, bodies: list[Params], origin: str) -> State:
        """Draws new weights, and lays each student's pretrained part of the body over them."""
        drawn = jax.jit(self.step.init)(*self._initial_arguments())
        params = tuple(
            own | {"body": overlay(own["body"], body, origin)}
            for own, body in zip(drawn, bodies, strict=True)
        )
        return jax.device_get(jax.jit(self._with_optimizers)(params))

    def start(self, state: State, progress: Progress) -> None:
        self.state, self.progress = self.devices.replicate(state), progress

    @functools.cached_property
    def _compiled(self) -> Callable[..., tuple[State, Metrics]]:
        return self.devices.compile(self.step, donate=True)

    def _collect(self, keep: int) -> None:
        queue, sums = self._queue, self.progress.sums
        while len(queue) > keep or (queue and queue[0]["examples"].is_ready()):
            for name, value in jax.device_get(queue.popleft()).items():
                if not math.isfinite(value):
                    raise FloatingPointError
                sums[name] = sums.get(name, 0.0) + float(value)

    def wait(self) -> None:
        """Lets the device catch up, so that `progress` describes `state`."""
        self._collect(keep=0)

    def advance(self, shard: Shard) -> None:
        self.state, metrics = self._compiled(self.state, shard, self.shared())
        self._queue.append(metrics)
        self.progress.step += 1
        self._collect(keep=self._queue_length)

    def epoch(self) -> Iterator[None]:
        """Trains to the end of the current epoch, yielding after each step is queued."""
        epoch, start = divmod(self.progress.step, self.steps_per_epoch)
        draw = EpochSeed(self.config.seed, epoch)
        plan = self.examples.plan(self.config.batch_size, self.devices.count, draw)
        for shard in feed(self.examples, plan, draw, self.devices, start):
            self.advance(shard)
            yield
        self.wait()
