"""`train`: from a config to a finished run folder."""

import contextlib
import importlib.metadata
import platform
from collections.abc import Iterator
from typing import Any

import jax

from lbsd_jax import columns, console, recipes
from lbsd_jax.api import datasets, teachers
from lbsd_jax.api.results import write_results
from lbsd_jax.api.run import Run, device_constants
from lbsd_jax.api.teachers import FrozenTeacher
from lbsd_jax.config import Config
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import LbsdError, UserError
from lbsd_jax.io import files, storage
from lbsd_jax.methods import registry
from lbsd_jax.runs.folder import RunFolder
from lbsd_jax.runs.identity import RunIdentity, default_workdir, first_options
from lbsd_jax.tasks.base import Task
from lbsd_jax.tasks.table import task_of
from lbsd_jax.training import checkpoints, loop
from lbsd_jax.training.backbones import BACKBONES
from lbsd_jax.training.devices import Devices, cache_compilations, join_hosts
from lbsd_jax.training.optimizers import make_optimizer
from lbsd_jax.training.scoring import Predictor, Split
from lbsd_jax.training.step import Step
from lbsd_jax.training.student import StudentState, make_students
from lbsd_jax.training.trainer import Trainer

_PACKAGES = ("lbsd-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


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


def _validation_splits(task: Task, dataset: Dataset) -> dict[str, Split]:
    """Returns the splits that are scored after each epoch. The test split is never one."""
    names = [name for name in ("holdout", "test_holdout") if name in dataset.splits]
    splits: dict[str, Split] = {name: Split(task, dataset, name) for name in names}
    select = task.config.select
    if select != "last" and not (select in splits and splits[select].has_answers):
        raise UserError(f"--select={select} has no answered questions to go by. Use --select=last.")
    return splits


def _start(
    trainer: Trainer, folder: RunFolder, dataset: Dataset, teacher: FrozenTeacher | None
) -> None:
    """Gives the trainer its newest checkpoint, or else fresh weights."""
    step, config = trainer.step, trainer.config
    if (newest := checkpoints.read_newest(folder.checkpoints, "params", "optimizer")) is None:
        pretrained = BACKBONES[config.backbone].pretrained(step.task, dataset)
        bodies = [
            teacher.params["body"] if teacher and not student.method.trains_body else pretrained
            for student in step.students
        ]
        origin = "the teacher" if teacher else config.encoder or config.skip_thoughts or "GloVe"
        trainer.start(trainer.fresh_state(bodies, origin), checkpoints.Progress())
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


def resolved(config: Config, dataset: Dataset, teacher: Config | None = None) -> Config:
    """Returns the config with nothing left to a recipe or to a method's defaults."""
    questions = columns.length(dataset.splits["train"])
    suited = recipes.suited_to(dataset.name, questions)
    suggested = task_of(dataset.name).suggestions(config, dataset)
    settled = RunFolder(config.workdir).settled() if config.workdir else {}
    config = recipes.resolve(config, {**suited, **suggested}, teacher, settled)
    methods, first = config.students + config.train_teacher, first_options(config)
    usual, options = (registry.resolve_options(methods, given) for given in ({}, config.options))
    listed = first.keys() | {k for k in options if k.partition(".")[0] not in registry.BUILT_IN}
    return config.replace(
        options={k: v for k, v in options.items() if k in listed or v != usual[k]}
    )


def _teacher(
    config: Config, folder: RunFolder, devices: Devices, dataset: Dataset
) -> FrozenTeacher | None:
    if config.teacher:
        return FrozenTeacher.open(RunFolder(config.teacher), dataset.name)
    if not config.train_teacher:
        return None
    own = RunFolder(folder.teacher)
    if not (folder.exists and own.finished):  # Once a student has begun, its teacher is fixed.
        planned = resolved(config, dataset)
        kind = task_of(config.dataset)
        make_students(kind(planned, kind.learn(planned, datasets.with_holdouts(planned, dataset))))
        console.say(f"First the teacher, {','.join(config.train_teacher)}.")
        _train(teachers.teacher_config(config), own, devices, dataset)
        console.say(f"\n{Run(own.path)}\n\nNow the student.")
    return FrozenTeacher.open(own, dataset.name)


def _own_inputs(config: Config, teacher: FrozenTeacher | None) -> dict[str, Any]:
    """Returns fingerprints of what only training reads."""
    code = registry.code_fingerprints(config.students)
    inputs: dict[str, Any] = {f"the code of {name}": value for name, value in code.items()}
    if config.hints:
        inputs["hints"] = storage.file_digest(files.single(config.hints).path)
    if config.skip_thoughts:
        inputs["skip-thought weights"] = True
    return inputs | ({"teacher": teacher.fingerprint()} if teacher else {})


def _train(config: Config, folder: RunFolder, devices: Devices, dataset: Dataset) -> None:
    teacher = _teacher(config, folder, devices, dataset)
    registry.import_files(config.imports)  # Again: the teacher's copy may be an older one.
    typed = config.replace(workdir=folder.path)
    config = resolved(typed, dataset, teacher.folder.config if teacher else None)
    kind = task_of(dataset.name)
    dataset = datasets.with_holdouts(config, dataset)
    inputs = kind.inputs(config, dataset)
    if teacher:
        teacher.check_data(config, inputs)
    inputs |= _own_inputs(config, teacher)
    if folder.exists:
        folder.check_same(RunIdentity(config, inputs))
        if folder.finished and folder.config.epochs == config.epochs:
            console.say("This run is finished already.")
            return
    counted = folder if checkpoints.saved_steps(folder.checkpoints) else teacher and teacher.folder
    task = kind(config, counted.statistics() if counted else kind.learn(config, dataset))
    students = make_students(task)
    sizes = ", ".join(f"{name} {columns.length(s):,}" for name, s in dataset.splits.items())
    console.say("\n".join([f"Data: {dataset.name}; {sizes}.", *task.describe(dataset)]))

    constants = device_constants(task, dataset, devices)
    predictor = Predictor(task, students, devices, constants)
    step = Step(
        task, students, make_optimizer(config), devices, teacher.student if teacher else None
    )
    frozen = {"teacher": devices.replicate(teacher.params)} if teacher else {}
    trainer = Trainer(step, task.examples(dataset, "train"), constants | frozen)
    validation = _validation_splits(task, dataset)
    _start(trainer, folder, dataset, teacher)
    devices.barrier()  # Every host has read the folder before the first one writes to it.
    if devices.is_main_host:
        made_by = [*(folder.record["made_by"] if folder.exists else []), _made_by(devices)]
        folder.reopen()
        taught_by = teacher and teacher.folder.identity.recipe
        record = {"inputs": inputs, "teacher": taught_by, "made_by": made_by}
        unset = (k for k, v in vars(typed).items() if v is None and getattr(config, k) is not None)
        record["recipe"] = folder.settled() | {name: getattr(config, name) for name in unset}
        folder.begin(config, task.statistics, record)
        folder.write_metrics(trainer.progress.history)
    loop.fit(trainer, predictor, validation, folder)
    trainer.state = ()  # Frees the device for scoring.
    devices.barrier()  # The last checkpoint is written before any host reads it.
    write_results(folder, predictor, dataset)
    devices.barrier()  # And so are the results.


def complete(config: Config, *, wait: bool = False) -> Run:
    """Brings a run to its end. With `wait`, a folder in use is waited for instead of refused."""
    join_hosts(config)
    config = datasets.with_data(config)
    registry.import_files(config.imports)
    teachers.check_request(config)
    folder = RunFolder(config.workdir or default_workdir(config))
    cache_compilations()
    devices = Devices(config)
    dataset = datasets.open_dataset(config)
    devices.announce()
    with (
        folder.claimed(wait=wait) if devices.is_main_host else contextlib.nullcontext(),
        _reporting_memory(),
    ):
        _train(config, folder, devices, dataset)
    return Run(folder.path)


def train(config: Config) -> Run:
    """Trains and scores a run, or continues it, and prints its results.

    Raises:
        UserError: The settings or the files are wrong. Nothing was changed.
        Interrupted: A signal arrived. The state is saved, and the same call continues.
    """
    run = complete(config)
    console.say(f"\n{run}\n\nFiles: {run.workdir}")
    return run
