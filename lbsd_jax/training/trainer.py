"""Drives the compiled step over epochs of batches. It touches no file."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, ScalarLike

from lbsd_jax import core
from lbsd_jax.config import Optimisation, Peer
from lbsd_jax.core.batch import Batch
from lbsd_jax.core.models.backbone import Params
from lbsd_jax.core.parallel import Parallel
from lbsd_jax.core.step import State
from lbsd_jax.core.updates import Draws
from lbsd_jax.encoders.pretrained import overlay
from lbsd_jax.training import heap
from lbsd_jax.training.checkpoints import Progress
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.feed import Packed, feed, pack
from lbsd_jax.training.optimizers import learning_rates
from lbsd_jax.training.tasks.base import EpochSeed, Examples, Plan, Shard


class Shared(NamedTuple):
    """What all devices get alike. As arguments, not constants, these never cause a compilation."""

    constants: dict[str, Any]  # The task's tables, and the teacher's parameters.
    seed: ScalarLike
    step: ScalarLike
    learning_rate: ScalarLike
    random_image_weight: ScalarLike
    epoch: ScalarLike = 0


@dataclasses.dataclass(frozen=True, eq=False)
class ShardStep:
    students: tuple[core.Student, ...]
    expand: Callable[[Shard, Any, PRNGKeyArray], Batch]
    peer: Peer
    optimisation: Optimisation
    devices: Devices
    teacher: core.Student | None = None
    micro_batches: int = 1

    def __call__(self, state: State, shard: Packed, shared: Shared) -> tuple[State, Packed]:
        parallel = Parallel(self.devices.axis_name, self.micro_batches)
        state, metrics = core.train_step(
            state,
            parallel.map(lambda micro_batch, _: self._batch(micro_batch, shared), shard.unpacked()),
            jax.random.key(shared.seed),
            students=self.students,
            **dataclasses.asdict(self.peer),
            axis_name=self.devices.axis_name,
            micro_batches=self.micro_batches,
            step=shared.step,
            epoch=shared.epoch,
            dropout=self.optimisation.dropout,
            update_scale=shared.learning_rate,
        )
        return state, pack(jax.tree.map(lambda value: value.astype(float), metrics), jnp)

    def _batch(self, shard: Shard, shared: Shared) -> Batch:
        key = Draws(jax.random.key(shared.seed), shared.step).batch_key
        batch = self.expand(shard, shared.constants, key)
        if self.optimisation.random_image_weight:
            batch["random_image_weight"] = shared.random_image_weight
        if self.teacher is None:
            return batch
        return core.with_teacher(batch, self.teacher, shared.constants["teacher"])

    def init(self, shard: Shard, shared: Shared) -> State:
        """Returns the students' starting state. It runs on one device."""
        batch = self._batch(shard, shared)
        return core.init_state(jax.random.key(shared.seed), batch, students=self.students)


_STEP_SHARE = 0.95  # Of a device's memory. The rest is for the batches that wait their turn.


class Memory(NamedTuple):
    """The bytes that a step needs on each device, by the compiler's count."""

    resident: float  # The state, the tables and the batch.
    temporary: float


class Trainer:
    """Holds the state while it trains.

    The host runs ahead of an accelerator. It reads a step's metrics once they are ready, and waits
    only when its queue is full, so the device always has work.
    """

    def __init__(self, step: ShardStep, examples: Examples, constants: dict[str, Any]) -> None:
        self.examples, self.constants = examples, constants
        self._use(step)
        self.settings, self.devices = step.optimisation, step.devices
        self.steps_per_epoch = math.ceil(len(examples) / self.settings.batch_size)
        self.total_steps = self.settings.epochs * self.steps_per_epoch
        self._rates = learning_rates(self.settings, self.steps_per_epoch)
        self.state: State = ()
        self.progress = Progress()
        self._queue: collections.deque[Packed] = collections.deque()
        # On a CPU, every queued step would hold scratch memory of its own.
        self._queue_length = 0 if self.devices.is_cpu else 16

    def _use(self, step: ShardStep) -> None:
        self.step = step
        self._compiled = step.devices.compile(step, ("step", step.micro_batches), updates=True)

    @property
    def params(self) -> tuple[Params, ...]:
        """The students' parameters, sharded as the devices hold them."""
        return tuple(student.params for student in self.state)

    def shared(self) -> Shared:
        """Returns the numbers that the next step needs, beside the state and the batch."""
        settings, step = self.settings, self.progress.step
        epoch = step // self.steps_per_epoch
        return Shared(
            self.constants,
            np.uint32(settings.seed),
            np.int32(step),
            np.float32(self._rates[min(step, len(self._rates) - 1)]),
            np.float32(settings.random_image_weight if epoch >= settings.random_image_start else 0),
            np.int32(epoch),
        )

    def _initial_arguments(self) -> tuple[Any, Shared]:
        plan = np.zeros((1, 1, 1), int)
        shape = self.examples.shapes(plan, None)[0]
        return self.examples.padded_shard(plan[0, 0], shape), self.shared()

    def state_shapes(self) -> State:
        return jax.eval_shape(self.step.init, *self._initial_arguments())

    def fresh_state(self, bodies: list[Params], origin: str) -> State:
        """Draws new weights, and lays each student's pretrained part of the body over them."""
        draw = self.devices.programs.setdefault("init", jax.jit(self.step.init))
        state = jax.device_get(draw(*self._initial_arguments()))
        for (params, _), body in zip(state, bodies, strict=True):
            for model in (params, params["method"].get("twin", {})):
                if "body" in model:
                    model["body"] = overlay(model["body"], body, origin)
        return state

    def start(self, state: State, progress: Progress) -> None:
        self.state, self.progress = self.devices.scatter(state), progress

    def plan(self, draw: EpochSeed) -> Plan:
        shards = self.devices.count * self.step.micro_batches
        return self.examples.plan(self.settings.batch_size, shards, draw)

    def largest_shard(self) -> Packed:
        draw = EpochSeed(self.settings.seed, 0)
        plan = self.plan(draw)
        shapes = self.examples.shapes(plan, draw)
        return next(feed(self.examples, plan, draw, self.devices, shapes.index(max(shapes))))

    def lowered(self) -> jax.stages.Lowered:
        return self._compiled.lower(self.state, self.largest_shard(), self.shared())

    def traced(self) -> jax.stages.Traced:
        return jax.jit(self._compiled).trace(self.state, self.largest_shard(), self.shared())

    def memory(self) -> Memory:
        """Returns what the step needs for an epoch's largest batch, by compiling it."""
        try:
            usage: Any = self.lowered().compile().memory_analysis()
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            return Memory(0, math.inf)  # A TPU's compiler refuses what does not fit.
        new_outputs = usage.output_size_in_bytes - usage.alias_size_in_bytes
        return Memory(usage.argument_size_in_bytes, usage.temp_size_in_bytes + new_outputs)

    def fits(self, memory: Memory) -> bool:
        return not self.devices.exceeds(sum(memory), _STEP_SHARE)

    def accumulate_to_fit(self) -> Memory:
        """Doubles the micro-batches until the step fits, or each has one example."""
        rows = math.ceil(self.settings.batch_size / self.devices.count)
        while not self.fits(memory := self.memory()) and self.step.micro_batches < rows:
            more = min(2 * self.step.micro_batches, rows)
            self._use(dataclasses.replace(self.step, micro_batches=more))
        return memory

    def _collect(self, keep: int) -> None:
        """Adds up the metrics that are ready, and waits until at most `keep` steps are queued."""
        queue, sums = self._queue, self.progress.sums
        while len(queue) > keep or (queue and jax.tree.leaves(queue[0])[0].is_ready()):
            metrics = {name: float(x) for name, x in queue.popleft().fetched().items()}
            if not all(map(math.isfinite, metrics.values())):
                raise FloatingPointError
            examples = metrics["examples"]
            for name, mean in (metrics | {"examples": 1}).items():
                sums[name] = sums.get(name, 0.0) + mean * examples

    def wait(self) -> None:
        """Lets the device catch up, so that `progress` describes `state`."""
        self._collect(keep=0)

    def settled(self) -> State:
        """Waits, and returns the state as whole arrays. With several hosts, all must ask."""
        self.wait()
        return self.devices.whole(self.state)

    def advance(self, shard: Packed) -> None:
        """Queues one step."""
        heap_end = heap.end()
        self.state, metrics = self._compiled(self.state, shard, self.shared())
        # The step's scratch memory fitted into no free block, so those would only lie idle.
        if heap.end() > heap_end and heap.is_large_on_cpu(self.state):
            heap.return_freed_memory()
        self._queue.append(metrics)
        self.progress.step += 1
        self._collect(keep=self._queue_length)

    def epoch(self) -> Iterator[None]:
        """Trains to the end of the current epoch, yielding after each step is queued."""
        epoch, start = divmod(self.progress.step, self.steps_per_epoch)
        draw = EpochSeed(self.settings.seed, epoch)
        for shard in feed(self.examples, self.plan(draw), draw, self.devices, start):
            self.advance(shard)
            yield
        self.wait()
