"""Times the real loop against PyTorch, and against its own matrix products."""

import collections
import dataclasses
import functools
import itertools
import math
import resource
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from experiments.speed import products, workload
from experiments.speed.timing import by_turns, median, ratio, seconds
from lbsd_jax import columns, console, core
from lbsd_jax.core.models.regions import unshared
from lbsd_jax.training.assembly import make_trainer
from lbsd_jax.training.checkpoints import Progress, Saver
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.feed import Packed, feed
from lbsd_jax.training.predictor import Predictor
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.scoring import Split
from lbsd_jax.training.tasks.base import EpochSeed

Turn = Callable[[], None]
Times = dict[tuple[str, str], float]  # By contestant, and `train` or `infer`.
_OURS, _PRODUCTS = "lbsd-jax", "its matrix products alone"
_EPOCHS = 2  # The data is large enough for all turns to fit into these.


class Ours:
    """The trainer and the predictor, as a run builds them."""

    def __init__(self, work: workload.Workload, steps: int) -> None:
        spec, task, dataset, _ = work
        self.config, self.steps, self.devices = spec.config, steps, Devices(spec.config)
        predictor = Predictor(spec, task, self.devices, dataset)
        self.trainer = make_trainer(predictor, dataset)
        self.trainer.start(
            self.trainer.fresh_state([{}] * len(spec.config.students), ""), Progress()
        )
        asked = columns.take(dataset.splits["train"], slice(steps * spec.config.batch_size))
        answered = dataclasses.replace(dataset, splits={"holdout": asked})
        self._holdout = Split(predictor, answered, "holdout")
        self._steps = itertools.chain.from_iterable(self.trainer.epoch() for _ in itertools.count())

    def compile(self) -> float:
        """Compiles every shape that the turns will meet, and returns the seconds that it took."""
        trainer, spent, seen = self.trainer, [], set()

        def note(event: str, duration_secs: float, **details: str | int) -> None:
            if "/compile/" in event and "trace" not in event:
                spent.append(duration_secs)

        jax.monitoring.register_event_duration_secs_listener(note)
        for epoch in range(_EPOCHS):
            draw = EpochSeed(self.config.seed, epoch)
            plan = trainer.plan(draw)
            for step, shape in enumerate(trainer.examples.shapes(plan, draw)):
                if shape not in seen:
                    seen.add(shape)
                    trainer.advance(next(feed(trainer.examples, plan, draw, self.devices, step)))
        trainer.wait()
        trainer.progress = Progress()
        self.infer()
        return sum(spent)

    def train(self) -> None:
        for _ in range(self.steps):
            next(self._steps)
        self.trainer.wait()

    def infer(self) -> None:
        self._holdout.headlines(self.trainer.params)

    def shards(self) -> Iterator[Packed]:
        """Yields one device's whole batches, straight from the input pipeline."""
        alone, draw = Devices(self.config.replace(devices=1)), EpochSeed(0, 0)
        examples = self.trainer.examples
        return feed(examples, examples.plan(self.config.batch_size, 1, draw), draw, alone)

    def direct_batch(self, shard: dict[str, Any]) -> dict[str, Any]:
        """Returns a shard as PyTorch's code takes it, with an image for each question."""
        constants = jax.device_put(self.trainer.constants, jax.local_devices()[0])  # As the shard.
        batch: Any = self.trainer.step.expand(shard, constants, jax.random.key(0))
        batch = unshared(batch)
        names = {"words", "regions", "region_mask", "targets", "prior"}
        return {name: batch[name] for name in names & batch.keys()}

    def saving_seconds(self, folder: Path) -> float:
        """Times a whole save, although a run may wait only for its first part."""
        trainer, saver = self.trainer, Saver(RunFolder(folder).checkpoints, Progress())
        first_part = seconds(
            lambda: saver.save(trainer.progress, *zip(*trainer.settled(), strict=True))
        )
        return first_part + seconds(saver.close)


def _repeated(steps: int, action: Callable[[], Any], wait: Turn = lambda: None) -> Turn:
    def turn() -> None:
        for _ in range(steps):
            action()
        wait()

    return turn


def _own_loop_turn(ours: Ours, mixed_precision: bool) -> Turn:
    """Returns a turn of `core.train_step` as a user calls it, on the batch that PyTorch gets."""
    config, (student, *_) = ours.config, ours.trainer.step.students
    update = getattr(optax, config.optimizer)(config.learning_rate)
    optimizer = optax.chain(optax.clip_by_global_norm(config.clip_norm), update)
    students = (core.Student(student.model, core.LMH(), optimizer, (), mixed_precision),) * 2
    batch, key = ours.direct_batch(next(ours.shards()).unpacked()), jax.random.key(0)
    step = jax.jit(functools.partial(core.train_step, students=students), donate_argnums=0)
    state = jax.device_put(core.init_state(key, batch, students=students), jax.local_devices()[0])

    def turn() -> None:
        nonlocal state
        for _ in range(ours.steps):
            state, _ = step(state, batch, key if config.dropout else None)
        jax.block_until_ready(state)

    return turn


def _pytorch_turns(ours: Ours, settings: tuple[str, ...]) -> dict[tuple[str, str], Turn]:
    """Returns a turn for each of PyTorch's settings that runs here."""
    try:
        from experiments.speed.pytorch import Baseline
    except ImportError:
        console.warn('PyTorch is not installed, so there is no baseline: pip install ".[parity]"')
        return {}
    batch = ours.direct_batch(next(ours.shards()).unpacked())
    params = jax.device_get(ours.devices.whole(ours.trainer.params))
    turns = {}
    for setting in settings:
        baseline = Baseline(params, setting, ours.config)
        if baseline.device == "cpu" and not ours.devices.is_cpu:
            console.warn("This PyTorch cannot use the accelerator, so it is left out.")
            return {}
        works = ("train", "infer") if setting == "eager float32" else ("train",)
        for work in works:
            step = functools.partial(getattr(baseline, work), baseline.load(batch))
            try:
                console.say(f"PyTorch {setting}, {work}: first step {seconds(step):.0f} s.")
                turns[f"PyTorch {setting}", work] = _repeated(ours.steps, step, baseline.wait)
            except RuntimeError as error:  # torch.compile needs a C++ compiler.
                console.warn(f"PyTorch {setting} does not run here: {str(error)[:200]}")
    return turns


def _peak_memory(devices: Devices) -> str:
    if not devices.is_cpu:
        peak = jax.local_devices()[0].memory_stats()["peak_bytes_in_use"]
        return f"{peak / 1e9:.1f} GB on the device"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform != "darwin":  # Only macOS counts it in bytes.
        peak *= 1024
    return f"{peak / 1e9:.1f} GB resident"


def _best_product_rate(devices: Devices) -> float:
    """Returns the FLOP/s of a large square product, in the faster of two layouts."""
    shape = (2048, 2048) if devices.is_cpu else (8192, 8192)
    dtype = np.dtype("bfloat16" if devices.mixed_precision else "float32")
    rates = []
    for axis in (0, 1):
        product = products.Product(shape, shape, (((1,), (axis,)), ((), ())), dtype)
        twice = collections.Counter({product: 2})
        run = products.runner(twice, devices)
        rates.append(products.flops(twice) / min(seconds(run) for _ in range(4)))
    return max(rates)


def _table(rounds: list[Times], step_seconds: Times, batch_size: int) -> str:
    rows = [["", "", "questions/s", "ms a batch", "its time over ours (range)"]]
    for name, work in sorted(step_seconds, key=lambda key: key[1] != "train"):
        step, spread = step_seconds[name, work], ratio(rounds, (name, work), (_OURS, work))
        rows.append([work, name, f"{batch_size / step:,.0f}", f"{1000 * step:,.2f}", spread])
    return console.table(rows, labels=2)


def _full_epoch(ours: Ours, step_seconds: Times, questions: int, folder: Path) -> str:
    """Scales what was timed up to an epoch of this many questions."""
    batch_size, shards = ours.config.batch_size, ours.shards()
    next(shards)
    reading = seconds(_repeated(20, lambda: next(shards))) / 20
    epoch = step_seconds[_OURS, "train"] * questions / batch_size
    side_costs = {
        "preparing input (on another thread)": reading * questions / batch_size,
        "the holdout": step_seconds[_OURS, "infer"] * workload.HOLDOUT / batch_size,
        "saving": ours.saving_seconds(folder) * (1 + epoch // ours.config.checkpoint_seconds),
    }
    shares = ", ".join(f"{name} {cost / epoch:.1%}" for name, cost in side_costs.items())
    return f"A full-size epoch would take {epoch:,.0f} s; {shares}."


def batches_for(steps: int, turns: int) -> int:
    """Returns how many batches made-up data needs."""
    return max(24, steps, math.ceil(steps * (1 + 2 * turns) / _EPOCHS))


def compare(
    work: workload.Workload, folder: Path, *, steps: int, turns: int, pytorch: tuple[str, ...]
) -> None:
    """Times every contestant for `turns` turns of `steps` steps, and prints the comparison."""
    ours, batch_size = Ours(work, steps), work.spec.config.batch_size
    ours.devices.announce()
    compiling = ours.compile()
    ours.train()
    memory = _peak_memory(ours.devices)  # Before PyTorch adds its own.
    step_products = products.products_of(ours.trainer.traced())
    run_products = products.runner(step_products, ours.devices, steps)
    run_products()
    contestants: dict[tuple[str, str], Turn] = {
        (_OURS, "train"): ours.train,
        (_PRODUCTS, "train"): run_products,
        ("core.train_step, float32", "train"): _own_loop_turn(ours, False),
        ("core.train_step, bfloat16", "train"): _own_loop_turn(ours, True),
        (_OURS, "infer"): ours.infer,
        **_pytorch_turns(ours, pytorch),
    }
    rounds = by_turns(contestants, turns)
    step_seconds = {name: median(rounds, name) / steps for name in contestants}
    flops = products.flops(step_products) * ours.devices.count
    rate = flops / step_seconds[_OURS, "train"]
    best_rate = _best_product_rate(ours.devices) * ours.devices.count
    overhead = ratio(rounds, (_OURS, "train"), (_PRODUCTS, "train"))
    console.say(
        f"\n{_table(rounds, step_seconds, batch_size)}\n\n"
        f"A step takes {overhead} times its products.\n"
        f"{flops / batch_size / 2e9:.3f} GFLOP a question and student, at {rate / 1e9:,.0f} "
        f"GFLOP/s: {rate / best_rate:.0%} of the best product's {best_rate / 1e9:,.0f}.\n"
        f"Compiling: {compiling:.0f} s. Peak memory: {memory}.\n"
        f"{_full_epoch(ours, step_seconds, work.epoch, folder)}"
    )
