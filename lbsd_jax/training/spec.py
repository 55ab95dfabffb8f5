"""From a config to its parts: the benchmark, the backbone, the task and the students."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from lbsd_jax import console
from lbsd_jax.benchmarks import scene_drawing
from lbsd_jax.benchmarks.base import Benchmark, benchmark_of
from lbsd_jax.config import SETTINGS, Config, Optimisation, Recipe
from lbsd_jax.core.batch import KEYS
from lbsd_jax.core.methods.base import Part
from lbsd_jax.core.models.backbone import Params
from lbsd_jax.core.student import Student
from lbsd_jax.data import prepared
from lbsd_jax.data.prepared import Dataset, TrainStatistics
from lbsd_jax.errors import UserError
from lbsd_jax.training.backbones.base import BACKBONES, BackboneSpec
from lbsd_jax.training.methods import METHODS, make_method
from lbsd_jax.training.optimizers import make_optimizer
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.runs.identity import default_workdir
from lbsd_jax.training.runs.migrate import first_options
from lbsd_jax.training.tasks.base import Task, task_named
from lbsd_jax.training.tasks.vqa.task import Vqa

# A teacher reads its student's batches, so these must agree. The others only default to its.
SHARED_WITH_TEACHER = """backbone tokenizer max_words min_answer_count max_answers sample_targets
    encoder max_length doc_stride answer_sentence bias_model""".split()
_LIKE_THE_TEACHERS = ("objective", "question_size", "joint_size", "word_size")


def with_data(config: Config) -> Config:
    """Points a run that has no data folder to the built-in data, and says so."""
    name, benchmark = config.dataset, benchmark_of(config.dataset, config.data_dir)
    if name == benchmark.stand_in:
        return _with_scenes_version(config)
    if config.data_dir:
        return config
    how = f"run `lbsd prepare {name} --data_dir=data {benchmark.how}`, then add --data_dir=data"
    if "source" in benchmark.options:  # It has official files.
        how = "add --download, and --preview to see first what that takes"
    if not benchmark.stand_in:
        raise UserError(f"{name} has no built-in data. To get it, {how}.")
    console.say(
        f"No --data_dir: training on the built-in {benchmark.stand_in}, not on {name}.\n"
        f"For the real data, {how}.\n"
        "See docs/how-to/benchmark.md."
    )
    return _with_scenes_version(config.replace(dataset=benchmark.stand_in))


def _with_scenes_version(config: Config) -> Config:
    """Keeps a begun run or study, or a teacher's student, on the scenes that it began with."""
    if config.scenes_version:
        return config
    for place in (config.workdir or default_workdir(config), config.teacher):
        if place:
            folder = RunFolder(place).path
            records = [*folder.glob("run.json"), *folder.glob(f"{config.dataset}/*/*/run.json")]
            if records:
                begun = RunFolder(records[0].parent).config
                return config.replace(scenes_version=begun.scenes_version)
    return config.replace(scenes_version=scene_drawing.NEWEST)


def _owner(flag: str) -> str:
    """Returns the method or backbone that an option such as `lmh.gate_cap` belongs to."""
    return flag.partition(".")[0]


def _default_recipe(
    config: Config, backbone_name: str, dataset: Dataset | None, begun: RunFolder | None
) -> dict[str, Any]:
    """Returns the benchmark's recipe, under the backbone's, under what suits the data."""
    benchmark = benchmark_of(config.dataset, config.data_dir)
    task, backbone = task_named(benchmark.task), BACKBONES[backbone_name]()
    if not issubclass(task, backbone.tasks):
        able = [name for name, spec in BACKBONES.classes.items() if issubclass(task, spec.tasks)]
        raise UserError(
            f"--backbone is {backbone_name!r}; {config.dataset} takes {' or '.join(able)}."
        )
    recipe = {**benchmark.recipe, **backbone.recipe, "backbone": backbone_name}
    if dataset:
        recipe |= benchmark.suited_to(dataset)
        recipe |= backbone.suited_to(config.group(task.settings_group), dataset)
        for name, value in task.suited_to(dataset).items():
            # A begun run reads its questions as it always has, even if it recorded no recipe.
            recipe[name] = getattr(begun.config, name) if begun else value
    # The options of a built-in method mean nothing to a user's one that has taken its name.
    users = METHODS.classes.keys() - METHODS.built_in
    return {k: value for k, value in recipe.items() if k in SETTINGS or _owner(k) not in users}


def _teachers_recipe(teacher: Config, backbone_name: str) -> dict[str, Any]:
    recipe = {name: getattr(teacher, name) for name in (*SHARED_WITH_TEACHER, *_LIKE_THE_TEACHERS)}
    return recipe | {k: value for k, value in teacher.options.items() if _owner(k) == backbone_name}


def _settings_in(recipe: Recipe) -> dict[str, Any]:
    return {name: value for name, value in recipe.items() if name in SETTINGS}


def _options(config: Config, recipe: Recipe) -> dict[str, Any]:
    """Returns the parsed options of the run's methods and backbone."""
    methods = config.students + config.train_teacher
    if config.backbone in methods:
        raise UserError(f"A method and a backbone are both called {config.backbone}. Rename one.")
    chosen = {flag: value for flag, value in recipe.items() if "." in flag} | dict(config.options)
    backbones = BACKBONES.classes.keys() - methods
    of_backbones = {flag: value for flag, value in chosen.items() if _owner(flag) in backbones}
    of_methods = {flag: value for flag, value in chosen.items() if flag not in of_backbones}
    options, always_listed = METHODS.options(methods, of_methods), first_options(config)
    for flag, default in METHODS.options(methods, {}).items():
        is_newer = _owner(flag) in METHODS.built_in and flag not in always_listed
        if is_newer and options[flag] == default:
            del options[flag]  # So that it changes no older run's identity.
    return options | BACKBONES.options([config.backbone], of_backbones)


def earlier_start(config: Config, backbone_name: str) -> RunFolder | None:
    """Returns the run itself, or else another seed of its study's row, so that the two pool."""
    if not config.workdir:
        return None
    run = RunFolder(config.workdir)
    if run.exists:
        return run
    row = run.path.absolute().parent
    if not (row.parent.parent / "study.json").is_file():
        return None
    for record in sorted(row.glob("seed*/run.json")):
        other = RunFolder(record.parent)
        if (other.config.students, other.config.backbone) == (config.students, backbone_name):
            return other
    return None


def resolve(
    config: Config, dataset: Dataset | None = None, teacher: Config | None = None
) -> Config:
    """Fills in unset settings. Later wins: benchmark, backbone, data, teacher, an earlier start."""
    usual_backbone = benchmark_of(config.dataset, config.data_dir).recipe["backbone"]
    backbone_name = config.backbone or (teacher.backbone if teacher else usual_backbone)
    begun = earlier_start(config, backbone_name)
    recipe = _default_recipe(config, backbone_name, dataset, begun)
    if teacher:
        recipe |= _teachers_recipe(teacher, backbone_name)
    # A begun run gains no option, and nor do its saved flags, which leave nothing to a recipe.
    if begun:
        recipe = _settings_in(recipe) | begun.recipe()
    elif config.filled(_settings_in(recipe)) == config:
        recipe = {}
    filled = config.filled(_settings_in(recipe))
    return filled.replace(options=_options(filled, recipe))


def as_params(arrays: Mapping[str, np.ndarray]) -> tuple[Params, ...]:
    """Returns each student's parameters, from their named arrays."""
    nested = traverse_util.unflatten_dict(dict(arrays), sep=":")
    return tuple(
        {"body": {}, "head": {}, "method": {}} | nested[student] for student in sorted(nested)
    )


def check_adjustable(students: tuple[str, ...], adjustment: float | None) -> None:
    """Refuses a logit adjustment that these methods cannot take."""
    for name in students:
        if adjustment and (reason := METHODS[name].why_not_adjusted):
            raise UserError(f"--logit_adjustment cannot work on {name}. {reason} Leave it out.")


def _part_optimizer(part: Part, settings: Optimisation) -> Any:
    checked = Config(optimizer=part.optimizer, clip_norm=part.clip_norm)  # As flags are.
    clip_norm = settings.clip_norm if checked.clip_norm is None else checked.clip_norm
    return make_optimizer(checked.optimizer or settings.optimizer, clip_norm)


class RunSpec(NamedTuple):
    """A run's settings, with nothing left to a recipe, and the parts that they name."""

    config: Config
    benchmark: Benchmark
    backbone: BackboneSpec

    @classmethod
    def of(cls, config: Config) -> "RunSpec":
        benchmark = benchmark_of(config.dataset, config.data_dir)
        adjusts = config.logit_adjustment or "reweighted" in config.select
        if adjusts and not task_named(benchmark.task).supports_logit_adjustment:
            raise UserError(
                f"{config.dataset} has no question types, which --logit_adjustment and "
                "--select=reweighted_holdout go by. Leave them out."
            )
        options = BACKBONES.arguments(config.backbone, config.options)
        return cls(config, benchmark, BACKBONES[config.backbone](**options))

    @property
    def task_class(self) -> type[Task]:
        return task_named(self.benchmark.task)

    @property
    def task_settings(self) -> Any:
        """The group of settings that the task and its backbone read."""
        return self.config.group(self.task_class.settings_group)

    def with_holdouts(self, dataset: Dataset) -> Dataset:
        """Returns the data set with `train` as the task uses it, and the holdouts set aside."""
        train = self.task_class.training_questions(self.task_settings, dataset.splits["train"])
        splits = dataset.splits | {"train": train}
        splits = prepared.set_aside(splits, "train", "holdout", self.config.holdout)
        if self.config.select == "test_holdout":
            first_test = next(name for name in splits if name != "train")
            unlimited = len(splits[first_test]["question_id"])
            splits = prepared.set_aside(splits, first_test, "test_holdout", unlimited)
        return dataclasses.replace(dataset, splits=splits)

    def learn(self, dataset: Dataset) -> TrainStatistics:
        """Counts vocabularies and priors on the training split."""
        return self.task_class.learn(self.task_settings, dataset, self.backbone.text)

    def task(self, statistics: TrainStatistics) -> Task:
        return self.task_class(self.task_settings, statistics, self.backbone.text)

    def students(self, task: Task, mixed_precision: bool = False) -> tuple[Student, ...]:
        """Returns the students. Refuses a method that needs more than the task or backbone has."""
        config, backbone, students = self.config, self.backbone.build(task), []
        views, optimizer = backbone.views, make_optimizer(config.optimizer, config.clip_norm)
        for name in config.students:
            method = make_method(name, config.options, task.on_device().objective)
            if method.needs & (Vqa.offers - task.offers):
                raise UserError(f"{name} is for VQA, and {config.dataset} is not. Choose another.")
            if lacking := method.needs - views - KEYS.keys():
                reasons = [
                    f"{why} " for view, why in self.backbone.lacks.items() if view in lacking
                ]
                raise UserError(
                    f"{name} needs a backbone with the views {', '.join(sorted(lacking))}, and "
                    f"{config.backbone} has {', '.join(sorted(views)) or 'none'}. "
                    f"{''.join(reasons)}Choose another method or --backbone."
                )
            of_parts = tuple(_part_optimizer(part, config) for part in method.parts)
            students.append(Student(backbone, method, optimizer, of_parts, mixed_precision))
        if config.random_image_weight and "image" not in views:
            raise UserError(f"--random_image_weight needs images, and {config.dataset} has none.")
        return tuple(students)
