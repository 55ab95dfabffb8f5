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
from lbsd_jax.training import teachers
from lbsd_jax.training.assembly import make_trainer
from lbsd_jax.training.checkpoints import Progress
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.predictor import Predictor
from lbsd_jax.training.recipes import resolve, with_data
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.spec import RunSpec
from lbsd_jax.training.tasks.base import Task
from lbsd_jax.training.trainer import Trainer

_COMPILERS = {"gpu": "jax_cuda12_plugin", "tpu": "libtpu"}
_TPU_SLICES = {4: "2x2", 8: "2x4", 16: "4x4"}
HEADER = [
    *("target", "compiles", "fits", "features", "micro-batches"),
    *("resident GB", "temporary GB", "of GB", "GFLOP", "epoch, at least", "compiling, CPU s"),
]


def _hardware(target: Target, count: int) -> list[Any]:
    """Returns devices that the target's compiler accepts, although they do not exist."""
    if target.platform == "gpu":
        options = {"target_config": target.description, "topology": f"1x1x{count}"}
        return get_topology_desc("", "cuda", **options).devices
    if count > max(_TPU_SLICES):
        raise UserError(f"--devices is {count}, and a TPU target takes at most {max(_TPU_SLICES)}.")
    shape = _TPU_SLICES[min(size for size in _TPU_SLICES if size >= count)]
    return get_topology_desc(f"{target.description}:{shape}", "tpu").devices[:count]


class AbsentDevices(Devices):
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
    """A run with its data, from which a trainer can be built for any devices."""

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
        if not config.data_dir and benchmark.task == "vqa":
            spec = RunSpec.of(resolve(config))
            dataset = workload.make_dataset(folder, 16 * spec.config.batch_size, feature_size)
            task: Task = workload.full_vocabulary_task(spec, dataset, all_images=True)
            return cls(spec, dataset, task, workload.QUESTIONS)
        config = with_data(config)
        dataset = benchmark.open(config)
        spec = RunSpec.of(resolve(config, dataset))
        dataset = spec.with_holdouts(dataset)
        task = spec.task(spec.learn(dataset))
        return cls(spec, dataset, task, len(task.examples(dataset, "train")))

    def _teacher(self, devices: Devices) -> teachers.FrozenTeacher | None:
        """Returns the run's teacher, if any. One that is yet to be trained has zeros as weights."""
        config = self.spec.config
        if config.teacher:
            folder = RunFolder(config.teacher)
            return teachers.FrozenTeacher.open(folder, config.dataset, devices.mixed_precision)
        if not config.train_teacher:
            return None
        spec = self.spec._replace(config=teachers.teacher_config(config))
        teacher_trainer = dataclasses.replace(self, spec=spec).trainer(devices)[0]
        student, state = teacher_trainer.step.students[0], _zeros(teacher_trainer.state_shapes()[0])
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


def _compiled_cells(trainer: Trainer, name: str, micro_batches: int | None) -> dict[str, str]:
    """Compiles the step, and returns the cells of the table that need the compiler."""
    began = time.process_time()
    try:
        memory = trainer.memory() if micro_batches else trainer.accumulate_to_fit()
    except jax.errors.JaxRuntimeError as error:
        console.warn(f"{name}: {error}")
        return {"compiles": "no"}
    resident, temporary = memory
    return {
        "compiles": "yes" if math.isfinite(temporary) else "out of memory",
        "fits": "yes" if trainer.fits(memory) else "no",
        "micro-batches": str(trainer.step.micro_batches),
        "resident GB": f"{resident / 1e9:.2f}",
        "temporary GB": f"{temporary / 1e9:.2f}",
        "compiling, CPU s": f"{time.process_time() - began:.0f}",
    }


def examine(job: Job, name: str) -> tuple[list[str], bool]:
    """Returns a target's row under `HEADER`, and whether the step compiled and fits."""
    target, config = TARGETS[name], job.spec.config
    has_compiler = bool(importlib.util.find_spec(_COMPILERS[target.platform]))
    devices = AbsentDevices(config, target, has_compiler)
    trainer, resident = job.trainer(devices)
    row = dict.fromkeys(HEADER, "")
    row["target"] = f"{devices.count} x {name}"
    if target.approximated:
        row["target"] += " (approximated)"
    row["features"] = "on the device" if resident else "from the host"
    row["of GB"] = f"{target.memory / 1e9:.2f}"
    if has_compiler:
        row |= _compiled_cells(trainer, name, config.micro_batches)
    else:
        row["compiles"] = "no compiler"
        platform = "cuda" if target.platform == "gpu" else "tpu"
        trainer.traced().lower(lowering_platforms=(platform,))
    flops = products.flops(products.products_of(trainer.traced()))
    float32_rate, bfloat16_rate = target.flops
    step_seconds = flops / (bfloat16_rate if devices.mixed_precision else float32_rate)
    row["GFLOP"] = f"{flops / 1e9:,.0f}"
    row["epoch, at least"] = f"{step_seconds * job.questions / config.batch_size:,.1f} s"
    return list(row.values()), row["fits"] == "yes"
