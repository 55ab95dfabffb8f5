"""A study: rows of settings, by benchmarks and seeds, as runs that share their teachers."""

import collections
import dataclasses
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lbsd_jax import console, registry
from lbsd_jax.benchmarks.base import benchmark_of
from lbsd_jax.config import Config
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import Interrupted, LbsdError, UserError
from lbsd_jax.io import storage
from lbsd_jax.training import teachers
from lbsd_jax.training.inputs import planned_identity
from lbsd_jax.training.launch import complete
from lbsd_jax.training.results import warn_of_collapse
from lbsd_jax.training.runs.folder import STUDY_FORMAT, RunFolder
from lbsd_jax.training.runs.identity import RunIdentity
from lbsd_jax.training.spec import resolve, with_data
from lbsd_jax.training.tasks.base import task_named


@dataclasses.dataclass(frozen=True)
class Job:
    """One planned run of a study."""

    name: str  # Its folder within the study.
    config: Config  # As typed.
    identity: RunIdentity
    data: Mapping[str, Any]  # Fingerprints of its questions and features.
    teacher: "Job | None" = None

    @property
    def folder(self) -> RunFolder:
        return RunFolder(str(self.config.workdir))

    @property
    def row(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def key(self) -> tuple:
        """Equal for jobs that would train the same run."""
        return self.identity.digest(self.config.seed), self.config.data_dir, self.config.features

    @property
    def failure(self) -> Path:
        return self.folder.path.with_suffix(".failed")

    def _holds_another_run(self) -> bool:
        before, now = self.folder.identity, self.identity
        if before.other_settings(now) or before.other_weights(now):
            return True
        if before.other_inputs({**now.inputs, **self.data}):
            return True
        teacher = RunFolder(self.config.teacher) if self.config.teacher else None
        return bool(teacher and teacher.exists and teacher.identity.recipe != before.teacher)

    @property
    def is_finished(self) -> bool:
        folder = self.folder
        if not (folder.exists and folder.finished) or self._holds_another_run():
            return False
        return folder.config.epochs == self.identity.config.epochs

    def status(self) -> str:
        """Returns how far the run has come, in a few words."""
        if self.is_finished:  # Even if it once failed, and was then finished by its own command.
            return "finished"
        if self.failure.exists():
            return "failed: " + self.failure.read_text("utf-8").partition("\n")[0][:100]
        if not self.folder.exists:
            return "to do"
        if self._holds_another_run():
            return "holds a run with other settings, data or code"
        done, epochs = len(self.folder.metrics()), self.identity.config.epochs
        return f"unfinished, after {done} of {epochs} epochs"


def _jobs_on(
    rows: Mapping[str, Config], seeds: Sequence[int], folder: Path, teacher_seed: int | None
) -> list[Job]:
    """Plans one benchmark. A teacher is a row's own run wherever the settings are the same."""
    opened: dict[tuple, Dataset] = {}
    fingerprints: dict[tuple, dict[str, Any]] = {}

    def data_of(config: Config) -> Dataset:
        place = config.data_dir, config.features
        if place not in opened:
            benchmark = benchmark_of(config.dataset, config.data_dir)
            opened[place] = benchmark.open(config)
            fingerprints[place] = task_named(benchmark.task).inputs(opened[place])
        return opened[place]

    def plan(name: str, config: Config, teacher: Job | None = None) -> Job:
        registry.import_files(config.imports)  # Two rows may give one name to different code.
        dataset = data_of(config)
        teacher_config = None
        if teacher:
            teacher_config = teacher.identity.config
        elif config.teacher:
            teacher_config = RunFolder(config.teacher).config
        name = f"{dataset.name}/{name}/seed{config.seed}"
        config = config.replace(workdir=folder / name, dataset=dataset.name)
        identity = planned_identity(resolve(config, dataset, teacher_config))
        return Job(name, config, identity, fingerprints[config.data_dir, config.features], teacher)

    def plan_teacher(config: Config) -> Job:
        """Finds the folder that has this teacher, whatever recipe named it, or names a new one."""
        prefix, dataset = f"teacher-{'-'.join(config.students)}-", data_of(config)
        for path in sorted((folder / dataset.name).glob(f"{prefix}*")):
            known = (plan(path.name, config.replace(seed=seed)) for seed in {config.seed, *seeds})
            if any(job.is_finished for job in known):
                return plan(path.name, config)
        registry.import_files(config.imports)
        return plan(prefix + planned_identity(resolve(config, dataset)).digest(seed=0)[:6], config)

    wanted = [(name, config.replace(seed=seed)) for seed in seeds for name, config in rows.items()]
    jobs = [plan(name, config) for name, config in wanted if not config.train_teacher]
    planned = {job.key: job for job in reversed(jobs)}
    for name, config in wanted:
        if config.train_teacher:
            seed = config.seed if teacher_seed is None else teacher_seed
            teacher = plan_teacher(teachers.teacher_config(config).replace(seed=seed))
            if teacher.key not in planned:
                planned[teacher.key] = teacher
                jobs.append(teacher)
            teacher = planned[teacher.key]
            student = config.replace(train_teacher=(), teacher_epochs=None)
            jobs.append(plan(name, student.replace(teacher=teacher.config.workdir), teacher))
    return jobs


@dataclasses.dataclass(frozen=True)
class Study:
    """Named rows of settings, each to be trained on every benchmark with every seed."""

    workdir: Path
    rows: Mapping[str, Config]
    benchmarks: Sequence[str]
    seeds: Sequence[int]
    baseline: str | None = None
    teacher_seed: int | None = None

    def jobs(self) -> list[Job]:
        """Returns every run of the study, each teacher before its students."""
        if self.baseline and self.baseline not in self.rows:
            raise UserError(
                f"--baseline is {self.baseline!r}, and the rows are {', '.join(self.rows)}."
            )
        for config in self.rows.values():
            registry.import_files(config.imports)
            teachers.check_request(config)
        first = next(iter(self.rows.values()))
        # Without real data, every VQA benchmark is the built-in scenes, once.
        places = [
            with_data(first.replace(dataset=name, workdir=self.workdir)) for name in self.benchmarks
        ]
        jobs = []
        for name, version in {place.dataset: place.scenes_version for place in places}.items():
            rows = {
                row: config.replace(dataset=name, scenes_version=config.scenes_version or version)
                for row, config in self.rows.items()
            }
            jobs += _jobs_on(rows, list(dict.fromkeys(self.seeds)), self.workdir, self.teacher_seed)
        return jobs

    def record(self) -> None:
        """Leaves the rows' order and the baseline for `lbsd report`."""
        path = self.workdir / "study.json"
        earlier = storage.read_versioned(path, STUDY_FORMAT) if path.exists() else {}
        rows = list(dict.fromkeys([*earlier.get("rows", ()), *self.rows]))
        baseline = self.baseline or earlier.get("baseline") or rows[0]
        storage.write_json(path, {"format": STUDY_FORMAT, "rows": rows, "baseline": baseline})


def status_table(jobs: Sequence[Job]) -> str:
    """Lists the runs in the order of the plan."""
    rows = [[str(number), job.name, job.status()] for number, job in enumerate(jobs)]
    return console.table([["job", "run", "status"], *rows], labels=3)


def findings(jobs: Sequence[Job]) -> str:
    """Returns the scores and the verdicts of the runs that are finished."""
    from lbsd_jax.training.comparing import collection, page

    done = [job.folder for job in jobs if job.is_finished]
    scored = [folder.path for folder in done if folder.results()["scores"]]
    if not scored:
        return ""
    return "".join(f"{page.summary(section)}\n\n" for section in collection.collect(scored)[0])


def run_jobs(jobs: Sequence[Job]) -> int:
    """Runs the jobs in turn, goes on after a failure, and returns the exit status."""
    statuses = [0]
    known: dict[str, dict] = collections.defaultdict(dict)  # A row's seeds share what it compiled.
    for number, job in enumerate(jobs, 1):
        console.say(f"\n== {job.name} ({number} of {len(jobs)})")
        try:
            if job.teacher:  # Another job of an array may be training it; then this waits.
                complete(job.teacher.config, wait=True)
            complete(job.config, wait=True, known=known[job.row])
            warn_of_collapse(job.folder)
            job.failure.unlink(missing_ok=True)
        except Interrupted:
            raise
        except Exception as error:  # Whatever one run does, the others still deserve their turn.
            cause = str(error)
            if not isinstance(error, LbsdError):
                cause = f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
            storage.write_text(job.failure, cause + "\n")
            console.warn(f"{job.name} failed: {cause}")
            statuses.append(getattr(error, "exit_status", 1))
        if all(later.row != job.row for later in jobs[number:]):
            known.pop(job.row, None)
    return max(statuses)
