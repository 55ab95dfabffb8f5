"""Builds a run's real step for hardware that is not here, and asks its compiler about it."""

import dataclasses
import importlib.util
import math
import time
import types
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.topologies import get_topology_desc
from jaxtyping import PyTree

from experiments.accelerators.targets import TARGETS, Target
from experiments.speed import products, workload
from lbsd_jax import Config, console, registry
from lbsd_jax.benchmarks.base import benchmark_of
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.runs.folder import RunFolder
from lbsd_jax.tasks.base import Task
from lbsd_jax.tasks.vqa.task import Vqa
from lbsd_jax.training import teachers
from lbsd_jax.training.assembly import make_trainer
from lbsd_jax.training.checkpoints import Progress
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.predictor import Predictor
from lbsd_jax.training.spec import RunSpec, resolve, with_data
from lbsd_jax.training.trainer import Trainer

_COMPILERS = {"gpu": "jax_cuda12_plugin", "tpu": "libtpu"}
_TPU_SLICES = {4: "2x2", 8: "2x4", 16: "4x4"}
HEADER = [
    *("target", "compiles", "fits", "features", "micro-batches"),
    *("resident GB", "temporary GB", "of GB", "GFLOP", "epoch, at least", "compiling, CPU s"),
]


def _hardware(target: Target, count: int) -> list[Any]:
    if target.platform == "gpu":
        options = {"target_config": target.description, "topology": f"1x1x{count}"}
        return get_topology_desc("", "cuda", **options).devices
    if count > max(_TPU_SLICES):
        raise UserError(f"--devices is {count}, and a TPU target takes at most {max(_TPU_SLICES)}.")
    shape = _TPU_SLICES[min(size for size in _TPU_SLICES if size >= count)]
    return get_topology_desc(f"{target.description}:{shape}", "tpu").devices[:count]


class Imagined(Devices):
    """Holds only the shapes of what is sent to it. Without a compiler, CPU devices stand in."""

    def __init__(self, config: Config, target: Target, compiler: bool) -> None:
        self._target, count = target, config.devices or 1
        chip = types.SimpleNamespace(
            platform=target.platform, compute_capability=target.capability, process_index=0
        )
        super().__init__(config, [chip] * count)
        self._all = _hardware(target, count) if compiler else jax.devices("cpu")[:count]

    def _free_bytes(self) -> int:
        return int(self._target.memory)

    def _put(self, tree: PyTree, *axes: str) -> PyTree:
        sharding = self._sharding(*axes)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree
        )

    def _replicate(self, table: Any) -> jax.Array:
        return self._put(table)


@dataclasses.dataclass(frozen=True)
class Job:
    spec: RunSpec
    dataset: Dataset
    task: Task
    questions: int  # In an epoch.

    @classmethod
    def of(cls, config: Config, feature_size: int, folder: Path) -> "Job":
        """Without a data folder, a VQA benchmark gets made-up data of VQA-CP v2's size."""
        registry.import_files(config.imports)
        teachers.check_request(config)
        benchmark = benchmark_of(config.dataset, config.data_dir)
        if not config.data_dir and benchmark.task is Vqa:
            spec = RunSpec.of(resolve(config))
            dataset = workload.make_dataset(folder, 16 * spec.config.batch_size, feature_size)
            task: Task = workload.full_vocabulary_task(spec, dataset, all_images=True)
            return cls(spec, dataset, task, workload.QUESTIONS)
        config = with_data(config)
        spec = RunSpec.of(resolve(config, dataset := benchmark.open(config)))
        dataset = spec.with_holdouts(dataset)
        task = spec.task(spec.learn(dataset))
        return cls(spec, dataset, task, len(task.examples(dataset, "train")))

    def _teacher(self, devices: Devices) -> teachers.FrozenTeacher | None:
        config = self.spec.config
        if config.teacher:
            folder = RunFolder(config.teacher)
            return teachers.FrozenTeacher.open(folder, config.dataset, devices.mixed_precision)
        if not config.train_teacher:
            return None
        spec = self.spec._replace(config=teachers.teacher_config(config))
        own = dataclasses.replace(self, spec=spec).trainer(devices)[0]
        student, state = own.step.students[0], _zeros(own.state_shapes()[0])
        devices.programs = {}
        return teachers.FrozenTeacher(RunFolder(""), student, state.params)

    def trainer(self, devices: Devices) -> tuple[Trainer, bool]:
        """Returns a trainer that is ready to compile, and whether its features are resident."""
        teacher = self._teacher(devices)
        predictor = Predictor(self.spec, self.task, devices, self.dataset)
        trainer = make_trainer(predictor, self.dataset, teacher)
        trainer.start(_zeros(trainer.state_shapes()), Progress())
        return trainer, predictor.resident


def _zeros(shapes: PyTree) -> PyTree:
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)


def examine(job: Job, name: str) -> tuple[list[str], bool]:
    """Returns a row under `HEADER`, and whether the step compiled and fits."""
    target, config = TARGETS[name], job.spec.config
    compiler = bool(importlib.util.find_spec(_COMPILERS[target.platform]))
    devices = Imagined(config, target, compiler)
    trainer, resident = job.trainer(devices)
    began, memory, compiles = time.process_time(), None, "no compiler"
    if not compiler:
        trainer.traced().lower(lowering_platforms=({"gpu": "cuda"}.get(target.platform, "tpu"),))
    else:
        try:
            memory = trainer.memory() if config.micro_batches else trainer.accumulate_to_fit()
            compiles = "yes" if math.isfinite(memory.temporary) else "out of memory"
        except jax.errors.JaxRuntimeError as error:
            compiles = "no"
            console.warn(f"{name}: {error}")
    took, traced = time.process_time() - began, trainer.traced()
    flops, fits = (
        products.flops(products.products_of(traced)),
        bool(memory and trainer.fits(memory)),
    )
    seconds = flops / target.flops[devices.mixed_precision] * job.questions / config.batch_size
    sizes = [f"{size / 1e9:.2f}" for size in memory] if memory else ["", ""]
    row = [
        f"{devices.count} x {name}{' (approximated)' * target.approximated}",
        compiles,
        ("yes" if fits else "no") if memory else "",
        "on the device" if resident else "from the host",
        str(trainer.step.micro_batches.count) if memory else "",
        *sizes,
        f"{target.memory / 1e9:.2f}",
        f"{flops / 1e9:,.0f}",
        f"{seconds:,.1f} s",
        f"{took:.0f}" if memory else "",
    ]
    return row, fits
