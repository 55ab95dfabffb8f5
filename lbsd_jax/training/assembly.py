"""Puts a run together: its identity, its teacher, its task, its state and its folder."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import platform
from pathlib import Path
from typing import Any

from lbsd_jax import columns, console, registry
from lbsd_jax.config import Config, Machine, Optimisation, Peer
from lbsd_jax.core.student import StudentState
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.io import files, hub, storage
from lbsd_jax.io.paths import local
from lbsd_jax.training import checkpoints, loop
from lbsd_jax.training.backbones.base import BACKBONES
from lbsd_jax.training.devices import Devices, Programs
from lbsd_jax.training.loop import OnMetrics
from lbsd_jax.training.methods import METHODS
from lbsd_jax.training.predictor import Predictor
from lbsd_jax.training.recipes import earlier_start, resolve
from lbsd_jax.training.results import results_table, write_results
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.runs.identity import RunIdentity
from lbsd_jax.training.scoring import Split
from lbsd_jax.training.spec import RunSpec, check_adjustable
from lbsd_jax.training.tasks.base import Task
from lbsd_jax.training.teachers import FrozenTeacher, teacher_config
from lbsd_jax.training.trainer import ShardStep, Trainer

_PACKAGES = ("lbsd-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_SKIP_THOUGHTS = ("dictionary.txt", "utable.npy", "uni_skip.npz")
_REVISION = "the encoder's revision"
_ENCODER = ("config.json", "*.safetensors", "*.bin", "vocab.txt", "tokenizer.json", "spiece.model")


def planned_identity(config: Config) -> RunIdentity:
    """Returns a run's identity, as far as it is known without its data and its teacher."""
    inputs: dict[str, Any] = {}
    inputs |= METHODS.fingerprints(config.students) | BACKBONES.fingerprints([config.backbone])
    inputs["hints"] = storage.file_digest(files.single(config.hints).path) if config.hints else None
    inputs["skip-thought weights"] = True if config.skip_thoughts else None
    users_methods = set(config.students + config.train_teacher).difference(METHODS.built_in)
    defaults = METHODS.options(sorted(users_methods), {})
    return RunIdentity(config, inputs, None, defaults, weights_fingerprint(config))


def _encoder_revision(config: Config, teacher: RunFolder | None) -> dict[str, str]:
    """Keeps a hub encoder at the commit that a run, its row or its teacher began with.

    Returns that commit as an input, unless the earlier run has none: its seeds must still pool.
    """
    if not config.encoder or local(config.encoder).is_dir():
        return {}
    earlier = earlier_start(config, config.backbone) or teacher
    if earlier and earlier.config.encoder == config.encoder:
        began_with = earlier.record["made_by"][0].get("encoder", "")
        if commit := began_with.partition("@")[2]:
            hub.pin(config.encoder, commit)
        return {_REVISION: commit} if _REVISION in earlier.identity.inputs else {}
    hub.model_config(config.encoder)
    return {_REVISION: hub.pinned(config.encoder).partition("@")[2]}


def _used_imports(config: Config) -> tuple[str, ...]:
    """Returns those of the imported files that define the run's methods or its backbone."""
    used = METHODS.files(config.students + config.train_teacher)
    used |= BACKBONES.files([config.backbone])
    return tuple(path for path in dict.fromkeys(config.imports) if path in used)


@functools.cache
def _digest(path: Path, size: int, changed: int) -> str:
    """Returns a file's digest. A study asks for each run, so it is read once until it changes."""
    return storage.file_digest(path)


def weights_fingerprint(config: Config) -> str | None:
    """Returns a fingerprint of the pretrained weights that the run takes from a folder, if any."""
    digests = []
    for folder, patterns in ((config.skip_thoughts, _SKIP_THOUGHTS), (config.encoder, _ENCODER)):
        if not folder:
            continue
        for path in sorted(path for pattern in patterns for path in local(folder).glob(pattern)):
            status = path.stat()
            digests.append(_digest(path.absolute(), status.st_size, status.st_ctime_ns))
    return storage.digest(digests) if digests else None


def train_in(
    folder: RunFolder,
    typed: Config,
    devices: Devices,
    dataset: Dataset,
    known: dict[str, Programs],
    on_metrics: OnMetrics | None = None,
) -> None:
    """Brings the run in `folder` to its end. It uses and adds to the `known` compilations."""
    typed = typed.replace(workdir=folder.path)
    teacher = _teacher(typed, folder, devices, dataset)
    spec = _spec(typed, dataset, teacher)
    config, dataset = spec.config, spec.with_holdouts(dataset)
    identity = _identity(spec, dataset, teacher)
    if folder.exists:
        folder.check_same(identity)
        if _is_finished(folder, config):
            console.say("This run is finished already.")
            return

    task = _task(spec, dataset, folder, teacher)
    _announce(spec, task, dataset, typed)
    devices.programs = known.setdefault(_program_name(identity, task), {})
    predictor = Predictor(spec, task, devices, dataset)
    _check_methods(predictor, dataset, is_new=not folder.exists)
    trainer = make_trainer(predictor, dataset, teacher)
    validation = _validation_splits(predictor, dataset, config.select)
    if not _resume(trainer, folder):
        _start_afresh(trainer, spec, task, dataset, teacher)
    if devices.free_bytes is not None and not config.micro_batches:
        trainer.accumulate_to_fit()
    if (count := trainer.step.micro_batches) > 1:
        trainer.traced()  # A method that needs the whole batch refuses before anything is written.
        console.say(f"Each step adds up the gradients of {count} micro-batches.")

    devices.barrier()  # Every host has read the folder before the first one writes to it.
    if devices.is_main_host:
        encoder = {"encoder": hub.pinned(config.encoder)} if config.encoder else {}
        folder.begin(identity, typed, task.statistics, made_by(devices) | encoder)
        folder.write_metrics(trainer.progress.history)
    loop.fit(trainer, validation, folder, config.select, config.group(Machine), on_metrics)
    trainer.state = ()  # Frees the device for scoring.
    devices.barrier()  # The last checkpoint is written before any host reads it.
    write_results(RunFolder(folder.path), predictor, dataset)
    devices.barrier()  # And so are the results.


def _teacher(
    config: Config, folder: RunFolder, devices: Devices, dataset: Dataset
) -> FrozenTeacher | None:
    """Returns the run's teacher, if it has one. That of `--train_teacher` is trained first."""
    if not (config.teacher or config.train_teacher):
        return None
    teacher = RunFolder(config.teacher or folder.teacher)
    # Once a student has begun, its teacher is fixed.
    if config.train_teacher and not (folder.exists and teacher.finished):
        planned = RunSpec.of(resolve(config, dataset))  # What cannot work is refused first.
        planned.students(planned.task(planned.learn(planned.with_holdouts(dataset))))
        console.say(f"First the teacher, {','.join(config.train_teacher)}.")
        train_in(teacher, teacher_config(config), devices, dataset, {})
        console.say(f"\n{results_table(teacher.explained_results())}\n\nNow the student.")
    elif teacher.exists:
        changed = teacher.identity.other_inputs(METHODS.fingerprints(config.train_teacher))
        if changed:
            raise UserError(
                f"The teacher in {teacher} was trained with other code:\n  "
                + "\n  ".join(changed)
                + "\nChoose another --workdir, or bring back the file that it began with."
            )
    return FrozenTeacher.open(teacher, dataset.name, devices.mixed_precision)


def _spec(typed: Config, dataset: Dataset, teacher: FrozenTeacher | None) -> RunSpec:
    """Returns the run's parts, with every setting filled in and only the imports that it uses."""
    registry.import_files(typed.imports)  # Again: the teacher's copy may be an older one.
    config = resolve(typed, dataset, teacher.folder.config if teacher else None)
    if teacher:  # The backbone may be known only from the teacher's copy of its file.
        config = config.replace(imports=(*teacher.folder.imported_files(), *config.imports))
    return RunSpec.of(config.replace(imports=_used_imports(config)))


def _identity(spec: RunSpec, dataset: Dataset, teacher: FrozenTeacher | None) -> RunIdentity:
    """Returns the run's identity, with its data and its teacher."""
    data = spec.task_class.inputs(dataset)
    identity = planned_identity(spec.config)
    inputs = data | {name: value for name, value in identity.inputs.items() if value}
    inputs |= _encoder_revision(spec.config, teacher.folder if teacher else None)
    if teacher is None:
        return dataclasses.replace(identity, inputs=inputs)
    teacher.check_data(spec.config, data)
    inputs["teacher"] = teacher.fingerprint()
    return dataclasses.replace(identity, inputs=inputs, teacher=teacher.folder.identity.training)


def _is_finished(folder: RunFolder, config: Config) -> bool:
    """Tells whether the folder has all the results that `config` asks for, and as it asks."""
    if not folder.finished or folder.config.epochs != config.epochs:
        return False
    return "logit_adjustment" not in folder.changes_in(folder.results())


def _task(
    spec: RunSpec, dataset: Dataset, folder: RunFolder, teacher: FrozenTeacher | None
) -> Task:
    """Returns the task, with the vocabularies of any weights that the run continues or imitates."""
    if checkpoints.saved_steps(folder.checkpoints):
        return spec.task(folder.statistics())
    if teacher:
        return spec.task(teacher.folder.statistics())
    return spec.task(spec.learn(dataset))


def _announce(spec: RunSpec, task: Task, dataset: Dataset, typed: Config) -> None:
    sizes = [f"{name} {columns.length(split):,}" for name, split in dataset.splits.items()]
    description = task.describe(dataset, spec.config.group(Optimisation))
    console.say("\n".join([f"Data: {dataset.name}; {', '.join(sizes)}.", *description]))
    for flag, value in sorted(spec.config.options.items()):
        if flag in spec.benchmark.recipe and flag not in typed.options:
            console.say(f"The recipe of {dataset.name} sets --{flag}={value}.")


def _program_name(identity: RunIdentity, task: Task) -> str:
    """Returns a digest that is equal for runs that can share their compiled functions."""
    config = identity.config.replace(seed=0, workdir=None, teacher=None)
    return storage.digest([config.to_flags(), identity.training, task.statistics.vocabulary])


def _check_methods(predictor: Predictor, dataset: Dataset, is_new: bool) -> None:
    """Refuses a new run that is known to collapse, and gives the methods' warnings."""
    methods = [student.method for student in predictor.students]
    if is_new:
        check_adjustable(predictor.config.students, predictor.config.logit_adjustment)
        for method in methods:
            if reason := method.refusal(columns.length(dataset.splits["train"])):
                raise UserError(reason)
    for method in methods:
        for warning in method.cautions(predictor.task.statistics.arrays):
            console.warn(warning)


def make_trainer(
    predictor: Predictor, dataset: Dataset, teacher: FrozenTeacher | None = None
) -> Trainer:
    """Returns a trainer of the predictor's students, which has no state yet."""
    task, devices, config = predictor.task, predictor.devices, predictor.config
    step = ShardStep(
        predictor.students,
        task.expand,
        config.group(Peer),
        config.group(Optimisation),
        devices,
        teacher.student if teacher else None,
        config.micro_batches or 1,
    )
    teacher_params = devices.replicate(teacher.params) if teacher else None
    constants = predictor.constants | {"teacher": teacher_params}
    return Trainer(step, predictor.examples(dataset, "train"), constants)


def _validation_splits(predictor: Predictor, dataset: Dataset, select: str) -> dict[str, Split]:
    """Returns the splits that are scored after each epoch. The test split is never one."""
    wanted = ["holdout", "test_holdout"]
    if select == "val":
        wanted.append("val")
    names = [name for name in wanted if name in dataset.splits]
    selecting = select.removeprefix("reweighted_")
    if select != "last" and not (selecting in names and "answer" in dataset.splits[selecting]):
        raise UserError(f"--select={select} has no answered questions to go by. Use --select=last.")
    return {name: Split(predictor, dataset, name) for name in names}


def _resume(trainer: Trainer, folder: RunFolder) -> bool:
    """Gives the trainer its newest checkpoint, and tells whether there was one."""
    newest = checkpoints.read_newest(folder.checkpoints, "params", "optimizer")
    if newest is None:
        return False
    progress, arrays = newest
    if progress.step > trainer.total_steps:
        begun_epochs = len(progress.history) + (1 if progress.sums else 0)
        raise UserError(
            f"{folder} has trained past --epochs={trainer.settings.epochs}. Give at least "
            f"{begun_epochs}, or choose another --workdir."
        )
    shapes = zip(*trainer.state_shapes(), strict=True)
    params, optimizers = map(checkpoints.fill, shapes, arrays)
    trainer.start(tuple(map(StudentState, params, optimizers)), progress)
    console.say(f"Resuming from step {progress.step:,}, after {len(progress.history)} epochs.")
    return True


def _start_afresh(
    trainer: Trainer, spec: RunSpec, task: Task, dataset: Dataset, teacher: FrozenTeacher | None
) -> None:
    """Gives the trainer random weights, under the backbone's pretrained ones or the teacher's."""
    pretrained = spec.backbone.pretrained(task, dataset)
    bodies = [
        teacher.params["body"] if teacher and not student.method.trains_body else pretrained
        for student in trainer.step.students
    ]
    origin = spec.config.encoder or spec.config.skip_thoughts or "GloVe"
    state = trainer.fresh_state(bodies, "the teacher" if teacher else origin)
    trainer.start(state, checkpoints.Progress())


def made_by(devices: Devices) -> dict[str, str]:
    """Returns the versions and the hardware, for run.json."""
    versions = {}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    machine = {"python": platform.python_version(), "platform": platform.platform()}
    return versions | machine | {"devices": str(devices)}
