"""Times the real loop against PyTorch, and against its own matrix products."""

import collections
import functools
import itertools
import resource
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.speed import products, workload
from experiments.speed.timing import by_turns, ratio, seconds
from lbsd_jax import Config, columns, console
from lbsd_jax.data.batches import EpochSeed
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.models.regions import unshared
from lbsd_jax.runs.folder import RunFolder
from lbsd_jax.training.assembly import make_trainer
from lbsd_jax.training.checkpoints import Progress, Saver
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.feed import feed
from lbsd_jax.training.predictor import Predictor
from lbsd_jax.training.scoring import Split
from lbsd_jax.training.spec import RunSpec

Turn = Callable[[], None]
Times = dict[tuple[str, str], float]  # By contestant, and `train` or `infer`.
_OURS, _FLOOR = "lbsd-jax", "its matrix products alone"
_EPOCHS = 2  # The data is large enough for all turns to fit into these.
_FULL_EPOCH, _HOLDOUT = workload.QUESTIONS, 8_000


class Ours:
    """The trainer and the predictor, as a run builds them."""

    def __init__(self, config: Config, dataset: Dataset, steps: int) -> None:
        self.config, self.steps, self.devices = config, steps, Devices(config)
        task = workload.full_vocabulary_task(spec := RunSpec.of(config), dataset)
        predictor = Predictor(spec, task, self.devices, dataset)
        self.trainer = make_trainer(predictor, dataset)
        self.trainer.start(self.trainer.fresh_state([{}, {}], ""), Progress())
        self._holdout = Split(predictor, dataset, "holdout")
        self._steps = itertools.chain.from_iterable(self.trainer.epoch() for _ in itertools.count())

    def compile(self) -> float:
        """Meets every shape that the turns will, and returns the seconds spent compiling."""
        trainer, spent, seen = self.trainer, [], set()

        def note(event: str, duration_secs: float, **details: str | int) -> None:
            spent.append(duration_secs * ("/compile/" in event and "trace" not in event))

        jax.monitoring.register_event_duration_secs_listener(note)
        for draw in (EpochSeed(self.config.seed, epoch) for epoch in range(_EPOCHS)):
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
        collections.deque(itertools.islice(self._steps, self.steps), maxlen=0)
        self.trainer.wait()

    def infer(self) -> None:
        self._holdout.headlines(self.trainer.params)

    def shards(self) -> Iterator[dict[str, Any]]:
        """Yields one device's whole batches, straight from the input pipeline."""
        alone, draw = Devices(self.config.replace(devices=1)), EpochSeed(0, 0)
        examples = self.trainer.examples
        return feed(examples, examples.plan(self.config.batch_size, 1, draw), draw, alone)

    def direct_batch(self, shard: dict[str, Any]) -> dict[str, Any]:
        constants = jax.device_put(self.trainer.constants, jax.local_devices()[0])  # As the shard.
        batch: Any = self.trainer.step.expand(shard, constants, jax.random.key(0))
        batch = unshared(batch)
        return {name: batch[name] for name in ("words", "regions", "targets", "prior")}

    def saving_seconds(self, folder: Path) -> float:
        """Times a whole save, although a run may wait only for its first part."""
        trainer, saver = self.trainer, Saver(RunFolder(folder).checkpoints, Progress())
        first_part = seconds(
            lambda: saver.save(trainer.progress, *zip(*trainer.settled(), strict=True))
        )
        return first_part + seconds(saver.close)


def _repeated(
    steps: int, action: Callable[[], Any], wait: Callable[[], Any] = lambda: None
) -> Turn:
    def turn() -> None:
        for _ in range(steps):
            action()
        wait()

    return turn


def _rivals(ours: Ours, settings: tuple[str, ...]) -> dict[tuple[str, str], Turn]:
    try:
        from experiments.speed.pytorch import Baseline
    except ImportError:
        console.warn('PyTorch is not installed, so there is no baseline: pip install ".[parity]"')
        return {}
    batch = ours.direct_batch(next(ours.shards()))
    params = jax.device_get(ours.devices.whole(ours.trainer.params))
    rivals = {}
    for setting in settings:
        rival = Baseline(params, setting)
        if rival.device == "cpu" and not ours.devices.is_cpu:
            console.warn("This PyTorch cannot use the accelerator, so it is left out.")
            return {}
        for work in ("train", "infer") if setting == "eager float32" else ("train",):
            step = functools.partial(getattr(rival, work), rival.load(batch))
            try:
                console.say(f"PyTorch {setting}, {work}: first step {seconds(step):.0f} s.")
                rivals[f"PyTorch {setting}", work] = _repeated(ours.steps, step, rival.wait)
            except RuntimeError as error:  # torch.compile needs a C++ compiler.
                console.warn(f"PyTorch {setting} does not run here: {str(error)[:200]}")
    return rivals


def _peak_memory(devices: Devices) -> str:
    if not devices.is_cpu:
        peak = jax.local_devices()[0].memory_stats()["peak_bytes_in_use"]
        return f"{peak / 1e9:.1f} GB on the device"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{peak / (1e9 if sys.platform == 'darwin' else 1e9 / 1024):.1f} GB resident"


def _best_product_rate(devices: Devices) -> float:
    shape = (2048 if devices.is_cpu else 8192,) * 2
    dtype, rates = np.dtype("bfloat16" if devices.mixed_precision else "float32"), []
    for axis in (0, 1):
        product: products.Product = (shape, shape, (((1,), (axis,)), ((), ())), dtype)
        twice = collections.Counter({product: 2})
        run = products.runner(twice)
        rates.append(products.flops(twice) / min(seconds(run) for _ in range(4)))
    return max(rates)


def _table(rounds: list[Times], took: Times, batch_size: int) -> str:
    rows = [["", "", "questions/s", "s a batch", "its time over ours (range)"]]
    for name, work in sorted(took, key=lambda key: key[1] != "train"):
        spread = ratio(rounds, (name, work), (_OURS, work))
        rows.append(
            [work, name, f"{batch_size / took[name, work]:,.0f}", f"{took[name, work]:.3f}", spread]
        )
    return console.table(rows, labels=2)


def _full_epoch(ours: Ours, took: Times, folder: Path) -> str:
    """Scales what was timed up to an epoch of VQA-CP v2."""
    batch_size, shards = ours.config.batch_size, ours.shards()
    next(shards)
    reading = seconds(_repeated(20, lambda: next(shards))) / 20
    epoch = took[_OURS, "train"] * _FULL_EPOCH / batch_size
    beside = {
        "preparing input (on another thread)": reading * _FULL_EPOCH / batch_size,
        "the holdout": took[_OURS, "infer"] * _HOLDOUT / batch_size,
        "saving": ours.saving_seconds(folder) * (1 + epoch // ours.config.checkpoint_seconds),
    }
    shares = ", ".join(f"{name} {cost / epoch:.1%}" for name, cost in beside.items())
    return f"A full-size epoch would take {epoch / 60:.1f} minutes; {shares}."


def compare(
    config: Config, folder: Path, *, steps: int, turns: int, settings: tuple[str, ...]
) -> None:
    batch_size, batches = config.batch_size, max(24, steps, -(-steps * (1 + turns) // _EPOCHS))
    dataset = workload.make_dataset(folder / "features", batches * batch_size)
    dataset.splits["holdout"] = columns.take(dataset.splits["train"], slice(steps * batch_size))
    ours = Ours(config, dataset, steps)
    ours.devices.announce()
    compiling, memory = ours.compile(), _peak_memory(ours.devices)  # Before PyTorch adds its own.
    needed = products.products_of(ours.trainer.traced())
    floor = products.runner(needed)
    floor()
    contestants: dict[tuple[str, str], Turn] = {
        (_OURS, "train"): ours.train,
        (_FLOOR, "train"): _repeated(steps, floor),
        (_OURS, "infer"): ours.infer,
        **_rivals(ours, settings),
    }
    rounds = by_turns(contestants, turns)
    took = {key: statistics.median(found[key] for found in rounds) / steps for key in contestants}
    flops, step = products.flops(needed) * ours.devices.count, took[_OURS, "train"]
    overhead = ratio(rounds, (_OURS, "train"), (_FLOOR, "train"))
    best = _best_product_rate(ours.devices) * ours.devices.count
    console.say(
        f"\n{_table(rounds, took, batch_size)}\n\n"
        f"A step takes {overhead} times its products.\n"
        f"{flops / batch_size / 2e9:.3f} GFLOP a question and student, at "
        f"{flops / step / 1e9:,.0f} GFLOP/s: {flops / step / best:.0%} of the best product's "
        f"{best / 1e9:,.0f}.\n"
        f"Compiling: {compiling:.0f} s. Peak memory: {memory}.\n{_full_epoch(ours, took, folder)}"
    )
