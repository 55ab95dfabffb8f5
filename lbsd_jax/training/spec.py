"""From a config to its parts: the benchmark, the backbone, the task and the students."""

import dataclasses
from typing import Any, NamedTuple

from lbsd_jax import console
from lbsd_jax.backbones.base import BACKBONES, BackboneSpec
from lbsd_jax.benchmarks import scene_drawing
from lbsd_jax.benchmarks.base import Benchmark, benchmark_of
from lbsd_jax.config import SETTINGS, Config, Recipe
from lbsd_jax.data import prepared
from lbsd_jax.data.prepared import Dataset, TrainStatistics
from lbsd_jax.errors import UserError
from lbsd_jax.io import files, storage
from lbsd_jax.methods.base import METHODS, Method, make_method
from lbsd_jax.models.backbone import Backbone, NoHead
from lbsd_jax.runs.folder import RunFolder
from lbsd_jax.runs.identity import RunIdentity, default_workdir
from lbsd_jax.runs.migrate import first_options
from lbsd_jax.tasks.base import Task
from lbsd_jax.tasks.vqa.task import Vqa
from lbsd_jax.training.optimizers import make_optimizer
from lbsd_jax.training.student import Student

# A teacher reads its student's batches, so these must agree. The others only default to its.
SHARED_WITH_TEACHER = """backbone tokenizer max_words min_answer_count max_answers sample_targets
    encoder max_length doc_stride answer_sentence bias_model""".split()
_MODEL = ("objective", "question_size", "joint_size", "word_size")


def with_data(config: Config) -> Config:
    """Points a run that has no data folder to the built-in data, and says so."""
    name, benchmark = config.dataset, benchmark_of(config.dataset, config.data_dir)
    if name == benchmark.stand_in:
        return with_scenes_version(config)
    if config.data_dir:
        return config
    how = f"run `lbsd prepare {name} --data_dir=data {benchmark.how}`, then add --data_dir=data"
    if not benchmark.stand_in:
        raise UserError(f"{name} has no built-in data. To get it, {how}.")
    console.say(
        f"No --data_dir: training on the built-in {benchmark.stand_in}, not on {name}.\n"
        f"For the real data, {how}. See docs/data.md."
    )
    return with_scenes_version(config.replace(dataset=benchmark.stand_in))


def with_scenes_version(config: Config) -> Config:
    """Keeps a begun run or study, or a teacher's student, on the scenes that it began with."""
    if config.scenes_version:
        return config
    for place in filter(None, [config.workdir or default_workdir(config), config.teacher]):
        folder = RunFolder(place).path
        for record in [*folder.glob("run.json"), *folder.glob(f"{config.dataset}/*/*/run.json")]:
            return config.replace(scenes_version=RunFolder(record.parent).config.scenes_version)
    return config.replace(scenes_version=scene_drawing.NEWEST)


def _options(config: Config, recipe: Recipe) -> dict[str, Any]:
    """Parses the options. Those newer than the first release are left out at their defaults."""
    names, first = config.students + config.train_teacher, first_options(config)
    chosen = {k: value for k, value in recipe.items() if "." in k} | dict(config.options)
    if config.backbone in names:
        raise UserError(f"A method and a backbone are both called {config.backbone}. Rename one.")
    models = BACKBONES.classes.keys() - names
    of_backbones = {k: chosen.pop(k) for k in [*chosen] if k.partition(".")[0] in models}
    usual, given = METHODS.options(names, {}), METHODS.options(names, chosen)
    newer = {k for k in given.keys() - first if k.partition(".")[0] in METHODS.built_in}
    given = {k: value for k, value in given.items() if k not in newer or value != usual[k]}
    return given | BACKBONES.options([config.backbone], of_backbones)


def file_inputs(config: Config) -> dict[str, Any]:
    """Returns what tells apart runs that differ only by a file beside their data."""
    hints = config.hints and storage.file_digest(files.single(config.hints).path)
    return {"hints": hints, "skip-thought weights": config.skip_thoughts and True}


def identity_of(config: Config, inputs: Any = (), teacher: Any = None) -> RunIdentity:
    own = set(config.students + config.train_teacher).difference(METHODS.built_in)
    return RunIdentity(config, dict(inputs), teacher, METHODS.options(sorted(own), {}))


def check_adjustable(config: Config, adjustment: float | None) -> None:
    """Refuses a logit adjustment that the run's methods cannot take."""
    for name in config.students:
        if adjustment and (reason := METHODS[name].why_not_adjusted):
            raise UserError(f"--logit_adjustment cannot work on {name}. {reason} Leave it out.")


def make_student(
    config: Config, backbone: Backbone, method: Method, mixed_precision: bool = False
) -> Student:
    settings = (
        config.replace(
            **{k: v for k in ("optimizer", "clip_norm") if (v := getattr(part, k)) is not None}
        )
        for part in method.parts
    )
    return Student(
        backbone.clone(head=NoHead()) if method.own_head else backbone,
        method,
        make_optimizer(config, trains_body=method.trains_body),
        mixed_precision,
        tuple(map(make_optimizer, settings)),
    )


def resolve(
    config: Config, dataset: Dataset | None = None, teacher: Config | None = None
) -> Config:
    """Fills in unset settings. Later wins: benchmark, backbone, data, teacher, an earlier start."""
    benchmark = benchmark_of(config.dataset, config.data_dir)
    name = config.backbone or (teacher and teacher.backbone) or benchmark.recipe["backbone"]
    if not issubclass(benchmark.task, (backbone := BACKBONES[name]()).tasks):
        fit = [k for k, own in BACKBONES.classes.items() if issubclass(benchmark.task, own.tasks)]
        raise UserError(f"--backbone is {name!r}; {config.dataset} takes {' or '.join(fit)}.")
    recipe = {**benchmark.recipe, **backbone.recipe, "backbone": name}
    folder = RunFolder(config.workdir or "")
    if dataset:
        recipe |= benchmark.suited_to(dataset)
        recipe |= backbone.suited_to(config.group(benchmark.task.settings_group), dataset)
        worded = benchmark.task.suited_to(dataset)
        begun = config.workdir and folder.exists  # The first release recorded no recipe.
        recipe |= {k: getattr(folder.config, k) for k in worded} if begun else worded
    recipe |= {k: getattr(teacher, k) for k in (*SHARED_WITH_TEACHER, *_MODEL) if teacher}
    recipe |= (
        {k: v for k, v in teacher.options.items() if k.startswith(f"{name}.")} if teacher else {}
    )
    whole = all(
        getattr(config, k) is not None for k in recipe if k in SETTINGS and recipe[k] is not None
    )
    if whole or (config.workdir and folder.exists):  # Saved flags and begun runs gain no option.
        recipe = {k: value for k, value in recipe.items() if k in SETTINGS}
    if config.workdir:
        recipe |= folder.recipe()
    filled = config.filled({k: value for k, value in recipe.items() if k in SETTINGS})
    return filled.replace(options=_options(filled, recipe))


class RunSpec(NamedTuple):
    config: Config  # With nothing left to a recipe.
    benchmark: Benchmark
    backbone: BackboneSpec

    @classmethod
    def of(cls, config: Config) -> "RunSpec":
        benchmark = benchmark_of(config.dataset, config.data_dir)
        turned = config.logit_adjustment or config.estimate_priors or "reweighted" in config.select
        if turned and not benchmark.task.supports_logit_adjustment:
            raise UserError(
                f"{config.dataset} has no question types, which --logit_adjustment, "
                "--estimate_priors and --select=reweighted_holdout go by. Leave them out."
            )
        options = BACKBONES.arguments(config.backbone, config.options)
        return cls(config, benchmark, BACKBONES[config.backbone](**options))

    @property
    def task_settings(self) -> Any:
        """The group of settings that the task and its backbone read."""
        return self.config.group(self.benchmark.task.settings_group)

    def with_holdouts(self, dataset: Dataset) -> Dataset:
        """Returns the data set with `train` as the task uses it, and the holdouts set aside."""
        train = self.benchmark.task.training_questions(self.task_settings, dataset.splits["train"])
        splits = dataset.splits | {"train": train}
        splits = prepared.set_aside(splits, "train", "holdout", self.config.holdout)
        if self.config.select == "test_holdout":
            first_test = next(name for name in splits if name != "train")
            unlimited = len(splits[first_test]["question_id"])
            splits = prepared.set_aside(splits, first_test, "test_holdout", unlimited)
        return dataclasses.replace(dataset, splits=splits)

    def learn(self, dataset: Dataset) -> TrainStatistics:
        return self.benchmark.task.learn(self.task_settings, dataset, self.backbone.text)

    def task(self, statistics: TrainStatistics) -> Task:
        return self.benchmark.task(self.task_settings, statistics, self.backbone.text)

    def students(self, task: Task, mixed_precision: bool = False) -> tuple[Student, ...]:
        config, backbone, students = self.config, self.backbone.build(task), []
        views = backbone.body.views
        for name in config.students:
            method = make_method(name, config.options, task.on_device().objective, backbone)
            if method.needs & (Vqa.offers - task.offers):
                raise UserError(f"{name} is for VQA, and {config.dataset} is not. Choose another.")
            if lacking := method.needs - views - task.offers:
                raise UserError(
                    f"{name} needs a backbone with the views {', '.join(sorted(lacking))}, and "
                    f"{config.backbone} has {', '.join(sorted(views)) or 'none'}. "
                    + "".join(f"{why} " for k, why in self.backbone.lacks.items() if k in lacking)
                    + "Choose another method or --backbone."
                )
            students.append(make_student(config, backbone, method, mixed_precision))
        if config.random_image_weight and "image" not in views:
            raise UserError(f"--random_image_weight needs images, and {config.dataset} has none.")
        return tuple(students)
