"""IntroD's frozen teacher, and the reasons for refusing one."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from lbsd_jax import registry
from lbsd_jax.config import Config, Students
from lbsd_jax.core.models.backbone import Params
from lbsd_jax.core.student import Student
from lbsd_jax.errors import UserError
from lbsd_jax.training import checkpoints
from lbsd_jax.training.methods import METHODS
from lbsd_jax.training.recipes import SHARED_WITH_TEACHER
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.runs.identity import differences
from lbsd_jax.training.spec import RunSpec


def _check_can_teach(name: str, origin: object) -> None:
    if not METHODS[name].fuses:
        able = ", ".join(name for name in METHODS.built_in if METHODS[name].fuses)
        raise UserError(
            f"{origin}: {name} cannot teach. {METHODS[name].why_not_teacher} IntroD weighs a fused "
            f"prediction against a debiased one. Choose from {able}."
        )


def check_request(config: Students) -> None:
    """Refuses, before anything trains, a run whose students and teacher do not go together."""
    pupils = [name for name in config.students if METHODS[name].needs_teacher]
    if config.teacher and config.train_teacher:
        raise UserError("Give --teacher or --train_teacher, not both. An empty value undoes one.")
    if pupils and not (config.teacher or config.train_teacher):
        raise UserError(f"{pupils[0]} needs a teacher. Add --train_teacher=lmh, or --teacher=RUN.")
    if not pupils and (config.teacher or config.train_teacher):
        raise UserError("There is a teacher, and no student that uses one. Add --students=introd.")
    if config.train_teacher:
        _check_can_teach(config.train_teacher[0], "--train_teacher")


def teacher_config(config: Config) -> Config:
    """Returns the run that `--train_teacher` stands for."""
    epochs = config.teacher_epochs or config.epochs
    alone = config.replace(train_teacher=(), teacher_epochs=None)
    return alone.replace(students=config.train_teacher, epochs=epochs)


@dataclasses.dataclass(frozen=True)
class FrozenTeacher:
    """The first student of a finished run."""

    folder: RunFolder
    student: Student
    params: Params

    @classmethod
    def open(cls, folder: RunFolder, dataset: str, mixed_precision: bool) -> "FrozenTeacher":
        """Loads a finished run on this data set, and refuses any other."""
        folder.results()  # Refuses an unfinished run.
        config = folder.config
        if config.dataset != dataset:
            raise UserError(
                f"The teacher {folder} was trained on other data: {config.dataset}, not {dataset}. "
                "Train one with --train_teacher."
            )
        registry.import_files(folder.imported_files())
        _check_can_teach(config.students[0], folder)
        spec = RunSpec.of(config)
        student, *_ = spec.students(spec.task(folder.statistics()), mixed_precision)
        _, params = checkpoints.read_selected(folder.checkpoints)
        return cls(folder, student, params[0])

    def fingerprint(self) -> int:
        return checkpoints.checksum(checkpoints.named(self.params))

    def check_data(self, config: Config, inputs: Mapping[str, Any]) -> None:
        """Refuses a teacher that saw other questions, the student's holdout among them."""
        names, teachers = ("holdout", *SHARED_WITH_TEACHER), self.folder.config
        before = {name: getattr(teachers, name) for name in names}
        now = {name: getattr(config, name) for name in names}
        changed = differences(before, now, "--") + self.folder.identity.other_inputs(inputs)
        if changed:
            raise UserError(
                f"The teacher {self.folder} was trained on other data, or reads it otherwise:\n  "
                + "\n  ".join(changed)
                + "\nUse the teacher's data and settings, or train one with --train_teacher."
            )
