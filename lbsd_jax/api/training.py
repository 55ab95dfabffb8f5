"""`train`: from a config to a finished run folder."""

import contextlib
import dataclasses
import importlib.metadata
import platform
from collections.abc import Iterator
from typing import Any

import jax

from lbsd_jax import columns, console, recipes, storage
from lbsd_jax.api import datasets
from lbsd_jax.api.results import write_results
from lbsd_jax.api.run import Run, device_constants
from lbsd_jax.config import Config
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import LbsdError, UserError
from lbsd_jax.methods import registry
from lbsd_jax.runs import RunFolder
from lbsd_jax.tasks import Task, task_of
from lbsd_jax.training import checkpoints, loop
from lbsd_jax.training.backbones import BACKBONES
from lbsd_jax.training.devices import Devices, cache_compilations, join_hosts
from lbsd_jax.training.optimizers import make_optimizer
from lbsd_jax.training.scoring import Predictor, Split
from lbsd_jax.training.step import Step
from lbsd_jax.training.student import StudentState, make_students
from lbsd_jax.training.trainer import Trainer

_PACKAGES = ("lbsd-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def default_workdir(config: Config) -> str:
    """Names a folder after the settings, so that the same command finds it again."""
    usual = Config().identity()
    chosen = {k: v for k, v in config.identity().items() if v != usual.get(k)}
    tag = storage.digest(chosen | {"teacher": config.teacher})[:6]
    return f"runs/{config.dataset}-{'-'.join(config.students)}-seed{config.seed}-{tag}"


def _made_by(devices: Devices) -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    machine = {"python": platform.python_version(), "platform": platform.platform()}
    return versions | machine | {"devices": str(devices)}


@contextlib.contextmanager
def _reporting_memory() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        words = ("RESOURCE_EXHAUSTED", "Out of memory")
        if isinstance(error, MemoryError) or any(word in str(error) for word in words):
            raise LbsdError(
                "The device ran out of memory; the last checkpoint is whole. Continue with "
                "--device_features=false, --precision=bfloat16 or more devices, or start again "
                "with a smaller --batch_size."
            ) from error
        raise


def _watched_splits(task: Task, dataset: Dataset) -> dict[str, Split]:
    """Returns the splits that are scored after each epoch. The test split is never one."""
    names = [name for name in ("holdout", "test_holdout") if name in dataset.splits]
    splits = {name: Split(task, dataset, name) for name in names}
    select = task.config.select
    if select != "last" and not (select in splits and splits[select].has_answers):
        raise UserError(f"--select={select} has no answered questions to go by. Use --select=last.")
    return splits


def _start(trainer: Trainer, folder: RunFolder, dataset: Dataset) -> None:
    """Gives the trainer its newest checkpoint, or else fresh weights."""
    task, config = trainer.step.task, trainer.config
    if (newest := checkpoints.read_newest(folder.checkpoints, "params", "optimizer")) is None:
        body = BACKBONES[config.backbone].pretrained(task, dataset)
        state = trainer.fresh_state([body] * len(config.students), config.backbone)
        trainer.start(state, checkpoints.Progress())
        return
    progress, arrays = newest
    if progress.step > config.epochs * trainer.steps_per_epoch:
        raise UserError(
            f"{folder} has trained past --epochs={config.epochs}. Give at least "
            f"{len(progress.history) + bool(progress.sums)}, or choose another --workdir."
        )
    shapes = zip(*trainer.state_shapes(), strict=True)
    params, optimizers = map(checkpoints.fill, shapes, arrays)
    trainer.start(tuple(map(StudentState, params, optimizers)), progress)
    console.say(f"Resuming from step {progress.step:,}, after {len(progress.history)} epochs.")


def _train(config: Config, folder: RunFolder, devices: Devices, dataset: Dataset) -> None:
    kind = task_of(config.dataset)
    questions = columns.length(dataset.splits["train"])
    config = recipes.resolve(
        config, recipes.suited_to(dataset.name, questions) | kind.suggestions(dataset)
    )
    dataset = datasets.with_holdouts(config, dataset)
    inputs = kind.inputs(config, dataset)
    code = registry.code_fingerprints(config.students)
    inputs |= {f"the code of {name}": value for name, value in code.items()}
    if folder.exists:
        folder.check_same(config, inputs)
        if folder.finished and folder.config.epochs == config.epochs:
            console.say("This run is finished already.")
            return
    resuming = bool(checkpoints.saved_steps(folder.checkpoints))
    task = kind(config, folder.learned() if resuming else kind.learn(config, dataset))
    students = make_students(task)
    sizes = ", ".join(f"{name} {columns.length(s):,}" for name, s in dataset.splits.items())
    console.say("\n".join([f"Data: {dataset.name}; {sizes}.", *task.describe(dataset)]))

    constants = device_constants(task, dataset, devices)
    step = Step(task, students, make_optimizer(config), devices)
    trainer = Trainer(step, task.examples(dataset, "train"), constants)
    predictor = Predictor(task, students, devices, constants)
    watched = _watched_splits(task, dataset)
    _start(trainer, folder, dataset)
    devices.any_host(False)  # Every host has read the folder before the first one writes to it.
    if devices.leads:
        made_by = [*(folder.record["made_by"] if folder.exists else []), _made_by(devices)]
        folder.reopen()
        folder.begin(config, task.learned, {"inputs": inputs, "made_by": made_by})
        folder.write_metrics(trainer.progress.history)
    loop.fit(trainer, predictor, watched, folder)
    devices.any_host(False)  # The last checkpoint is written before any host reads it.
    trainer.state = ()  # Frees the device for scoring.
    write_results(folder, predictor, dataset)


def train(config: Config) -> Run:
    """Trains and scores a run, or continues it, and prints its results.

    Raises:
        UserError: The settings or the files are wrong. Nothing was changed.
        Interrupted: A signal arrived. The state is saved, and the same call continues.
    """
    join_hosts(config)
    config = datasets.with_data(config)
    registry.import_files(config.imports)
    folder = RunFolder(config.workdir or default_workdir(config))
    options = registry.resolve_options(config.students, config.options)
    config = dataclasses.replace(config, workdir=str(folder), options=options)
    cache_compilations()
    devices = Devices(config)
    dataset = datasets.open_dataset(config)
    devices.announce()
    with folder.claimed() if devices.leads else contextlib.nullcontext(), _reporting_memory():
        _train(config, folder, devices, dataset)
    devices.any_host(False)  # The results are written before any host reads them.
    run = Run(folder.path)
    console.say(f"\n{run}\n\nFiles: {folder}")
    return run
