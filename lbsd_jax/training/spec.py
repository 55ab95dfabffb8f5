"""From a config to its parts: the benchmark, the backbone, the task and the students."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from lbsd_jax.benchmarks.base import Benchmark, benchmark_of
from lbsd_jax.config import Config, Optimisation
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
from lbsd_jax.training.tasks.base import Task, task_named
from lbsd_jax.training.tasks.vqa import Vqa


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
            method = make_method(name, config.options, task.objective)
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
