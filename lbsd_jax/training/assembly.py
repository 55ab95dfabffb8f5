"""Puts a run together: its teacher, its task, its state and its folder."""

import contextlib
import dataclasses
import importlib.metadata
import platform
from typing import Any

from lbsd_jax import columns, console, registry
from lbsd_jax.config import Config, Optimisation, Peer
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.io import hub, storage
from lbsd_jax.methods.base import METHODS
from lbsd_jax.runs.folder import RunFolder
from lbsd_jax.runs.identity import RunIdentity
from lbsd_jax.tasks.base import Task
from lbsd_jax.training import checkpoints, loop
from lbsd_jax.training.devices import Devices, Programs
from lbsd_jax.training.inputs import code_inputs, used_imports, weights_fingerprint
from lbsd_jax.training.micro_batches import MicroBatches
from lbsd_jax.training.predictor import Predictor
from lbsd_jax.training.results import results_table, write_results
from lbsd_jax.training.scoring import Split
from lbsd_jax.training.spec import RunSpec, check_adjustable, file_inputs, identity_of, resolve
from lbsd_jax.training.step import Step
from lbsd_jax.training.student import StudentState
from lbsd_jax.training.teachers import FrozenTeacher, teacher_config
from lbsd_jax.training.trainer import Trainer

_PACKAGES = ("lbsd-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def made_by(devices: Devices) -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    machine = {"python": platform.python_version(), "platform": platform.platform()}
    return versions | machine | {"devices": str(devices)}


def make_trainer(
    predictor: Predictor, dataset: Dataset, teacher: FrozenTeacher | None = None
) -> Trainer:
    task, devices, config = predictor.task, predictor.devices, predictor.config
    frozen = teacher.student if teacher else None
    expand, turns = task.on_device().expand, MicroBatches(config.micro_batches or 1)
    top_k = min(config.top_k, task.classes)  # Yes and no are only two.
    peer = dataclasses.replace(config.group(Peer), top_k=top_k)
    step = Step(
        predictor.students, expand, peer, config.group(Optimisation), devices, frozen, turns
    )
    constants = predictor.constants | {"teacher": devices.replicate(teacher and teacher.params)}
    return Trainer(step, predictor.examples(dataset, "train"), constants)


def _validation_splits(predictor: Predictor, dataset: Dataset, select: str) -> dict[str, Split]:
    """Returns the splits that are scored after each epoch. The test split is never one."""
    wanted = ("holdout", "test_holdout", *["val"] * (select == "val"))
    names = [name for name in wanted if name in dataset.splits]
    split = select.removeprefix("reweighted_")
    if select != "last" and not (split in names and "answer" in dataset.splits[split]):
        raise UserError(f"--select={select} has no answered questions to go by. Use --select=last.")
    return {name: Split(predictor, dataset, name) for name in names}


def _resume(trainer: Trainer, folder: RunFolder) -> bool:
    """Gives the trainer its newest checkpoint, and tells whether there was one."""
    if (newest := checkpoints.read_newest(folder.checkpoints, "params", "optimizer")) is None:
        return False
    (progress, arrays), epochs = newest, trainer.config.epochs
    if progress.step > epochs * trainer.steps_per_epoch:
        raise UserError(
            f"{folder} has trained past --epochs={epochs}. Give at least "
            f"{len(progress.history) + bool(progress.sums)}, or choose another --workdir."
        )
    shapes = zip(*trainer.state_shapes(), strict=True)
    params, optimizers = map(checkpoints.fill, shapes, arrays)
    trainer.start(tuple(map(StudentState, params, optimizers)), progress)
    console.say(f"Resuming from step {progress.step:,}, after {len(progress.history)} epochs.")
    return True


def _teacher(
    config: Config, folder: RunFolder, devices: Devices, dataset: Dataset
) -> FrozenTeacher | None:
    if not (config.teacher or config.train_teacher):
        return None
    own = RunFolder(config.teacher or folder.teacher)
    # Once a student has begun, its teacher is fixed.
    if config.train_teacher and not (folder.exists and own.finished):
        planned = RunSpec.of(resolve(config, dataset))  # What cannot work is refused first.
        planned.students(planned.task(planned.learn(planned.with_holdouts(dataset))))
        console.say(f"First the teacher, {','.join(config.train_teacher)}.")
        train_in(own, teacher_config(config), devices, dataset, {})
        console.say(f"\n{results_table(own.explained_results())}\n\nNow the student.")
    elif changed := own.exists and own.identity.other_inputs(
        METHODS.fingerprints(config.train_teacher)
    ):
        raise UserError(
            f"The teacher in {own} was trained with other code:\n  "
            + "\n  ".join(changed)
            + "\nChoose another --workdir, or bring back the file that it began with."
        )
    return FrozenTeacher.open(own, dataset.name, devices.mixed_precision)


def _own_inputs(config: Config, teacher: FrozenTeacher | None) -> dict[str, Any]:
    """Returns fingerprints of what only training reads."""
    inputs: dict[str, Any] = {**code_inputs(config)}
    inputs |= {name: value for name, value in file_inputs(config).items() if value}
    return inputs | ({"teacher": teacher.fingerprint()} if teacher else {})


def _program_name(identity: RunIdentity, task: Task) -> str:
    """Equal for runs whose compiled functions are: seeds and weights are their arguments."""
    config = identity.config.replace(seed=0, workdir=None, teacher=None)
    return storage.digest([config.to_flags(), identity.recipe, task.statistics.vocabulary])


def _is_finished(folder: RunFolder, config: Config) -> bool:
    """Tells whether the folder has all the results that `config` asks for, and as it asks."""
    if not folder.finished or folder.config.epochs != config.epochs:
        return False
    if config.estimate_priors and not folder.config.estimate_priors:
        return False
    return "logit_adjustment" not in folder.changes_in(folder.results())


def _check_can_work(predictor: Predictor, config: Config, dataset: Dataset) -> None:
    """Refuses a new run that is known to collapse."""
    check_adjustable(config, config.logit_adjustment)
    for student in predictor.students:
        if reason := student.method.refusal(columns.length(dataset.splits["train"])):
            raise UserError(reason)


def train_in(
    folder: RunFolder, typed: Config, devices: Devices, dataset: Dataset, known: dict[str, Programs]
) -> None:
    """Brings the run in `folder` to its end. It uses and adds to the `known` compilations."""
    typed = typed.replace(workdir=folder.path)
    teacher = _teacher(typed, folder, devices, dataset)
    registry.import_files(typed.imports)  # Again: the teacher's copy may be an older one.
    config = resolve(typed, dataset, teacher.folder.config if teacher else None)
    if teacher:  # The backbone may be known only from the teacher's copy of its file.
        config = config.replace(imports=(*teacher.folder.imported_files(), *config.imports))
    spec = RunSpec.of(config := config.replace(imports=used_imports(config)))
    dataset = spec.with_holdouts(dataset)
    inputs = spec.benchmark.task.inputs(dataset)
    if teacher:
        teacher.check_data(config, inputs)
    taught_by = teacher.folder.identity.recipe if teacher else None
    identity = identity_of(config, inputs | _own_inputs(config, teacher), taught_by)
    identity = dataclasses.replace(identity, weights=weights_fingerprint(config))
    if folder.exists:
        folder.check_same(identity)
        if _is_finished(folder, config):
            console.say("This run is finished already.")
            return
    counted = folder if checkpoints.saved_steps(folder.checkpoints) else teacher and teacher.folder
    task = spec.task(counted.statistics() if counted else spec.learn(dataset))
    sizes = ", ".join(f"{name} {columns.length(s):,}" for name, s in dataset.splits.items())
    description = task.describe(dataset, config.group(Optimisation))
    console.say("\n".join([f"Data: {dataset.name}; {sizes}.", *description]))

    for flag in sorted(
        set(config.options).intersection(spec.benchmark.recipe) - set(typed.options)
    ):
        console.say(f"The recipe of {dataset.name} sets --{flag}={config.options[flag]}.")
    devices.programs = known.setdefault(_program_name(identity, task), {})
    predictor = Predictor(spec, task, devices, dataset)
    if not folder.exists:
        _check_can_work(predictor, config, dataset)
    trainer = make_trainer(predictor, dataset, teacher)
    for student in predictor.students:
        for warning in student.method.cautions(task.statistics.arrays):
            console.warn(warning)
    validation = _validation_splits(predictor, dataset, config.select)
    if not _resume(trainer, folder):
        pretrained = spec.backbone.pretrained(task, dataset)
        bodies = [
            teacher.params["body"] if teacher and not student.method.trains_body else pretrained
            for student in predictor.students
        ]
        origin = "the teacher" if teacher else config.encoder or config.skip_thoughts or "GloVe"
        trainer.start(trainer.fresh_state(bodies, origin), checkpoints.Progress())
    if devices.free_bytes is not None and not config.micro_batches:
        trainer.accumulate_to_fit()
    if (turns := trainer.step.micro_batches.count) > 1:
        console.say(f"Each step adds up the gradients of {turns} micro-batches.")
    devices.barrier()  # Every host has read the folder before the first one writes to it.
    if devices.is_main_host:
        encoder = {"encoder": hub.pinned(config.encoder)} if config.encoder else {}
        folder.begin(identity, typed, task.statistics, made_by(devices) | encoder)
        folder.write_metrics(trainer.progress.history)
    loop.fit(trainer, validation, folder, config)
    trainer.state = ()  # Frees the device for scoring.
    devices.barrier()  # The last checkpoint is written before any host reads it.
    write_results(RunFolder(folder.path), predictor, dataset)
    devices.barrier()  # And so are the results.
