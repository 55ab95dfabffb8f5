"""A study: rows of settings, by benchmarks and seeds, as runs that share their teachers."""

import collections
import contextlib
import csv
import dataclasses
import statistics
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lbsd_jax import columns, console, registry
from lbsd_jax.benchmarks.base import Benchmark, benchmark_of, reported_as
from lbsd_jax.config import Config
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import Interrupted, LbsdError, UserError
from lbsd_jax.io import storage
from lbsd_jax.training import teachers
from lbsd_jax.training.assembly import planned_identity
from lbsd_jax.training.launch import OUT_OF_MEMORY, complete
from lbsd_jax.training.loop import OnMetrics
from lbsd_jax.training.recipes import resolve, with_data
from lbsd_jax.training.runs.folder import STUDY_FORMAT, RunFolder
from lbsd_jax.training.runs.identity import RunIdentity
from lbsd_jax.training.tasks.base import task_named

compiled: dict[str, dict] = collections.defaultdict(dict)  # By row, for its seeds to share.


@dataclasses.dataclass(frozen=True)
class Job:
    """One planned run of a study."""

    name: str  # Its folder within the study.
    config: Config  # As typed.
    identity: RunIdentity
    data: Mapping[str, Any]  # Fingerprints of its questions and features.
    questions: int  # In all its splits.
    is_last_seed: bool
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

    @property
    def log(self) -> Path:
        return self.folder.path.with_suffix(".log")

    @property
    def work(self) -> int:
        """A rough measure of its time, beside that of the study's other runs."""
        return self.questions * self.identity.config.epochs * len(self.config.students)

    def share_done(self) -> float:
        with contextlib.suppress(storage.Damaged):  # The run itself reports that.
            return min(1, len(self.folder.metrics()) / self.identity.config.epochs)
        return 0

    def ran_out_of_memory(self) -> bool:
        return self.failure.read_text("utf-8").startswith(OUT_OF_MEMORY)

    def _holds_another_run(self) -> bool:
        before, now = self.folder.identity, self.identity
        if before.other_settings(now) or before.other_weights(now):
            return True
        if before.other_inputs({**now.inputs, **self.data}):
            return True
        teacher = RunFolder(self.config.teacher) if self.config.teacher else None
        return bool(teacher and teacher.exists and teacher.identity.training != before.teacher)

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


def _jobs_on(study: "Study", rows: Mapping[str, Config], needs_data: bool) -> list[Job]:
    """Plans one benchmark. A teacher is a row's own run wherever the settings are the same."""
    folder, seeds = study.workdir, list(dict.fromkeys(study.seeds))
    opened: dict[tuple, Dataset] = {}
    fingerprints: dict[tuple, dict[str, Any]] = collections.defaultdict(dict)

    def data_of(config: Config) -> Dataset | None:
        place = config.data_dir, config.features
        benchmark = benchmark_of(config.dataset, config.data_dir)
        if place not in opened and (needs_data or benchmark.is_prepared(str(config.data_dir))):
            opened[place] = benchmark.open(config)
            fingerprints[place] = task_named(benchmark.task).inputs(opened[place])
        return opened.get(place)

    def name_of(config: Config) -> str:
        dataset = data_of(config)
        return dataset.name if dataset else config.dataset

    def plan(name: str, config: Config, teacher: Job | None = None) -> Job:
        registry.import_files(config.imports)  # Two rows may give one name to different code.
        dataset = data_of(config)
        teacher_config = teacher.identity.config if teacher else None
        if config.teacher and not teacher:
            teacher_config = RunFolder(config.teacher).config
        name = f"{name_of(config)}/{name}/seed{config.seed}"
        config = config.replace(workdir=folder / name, dataset=name_of(config))
        identity = planned_identity(resolve(config, dataset, teacher_config))
        data = fingerprints[config.data_dir, config.features]
        questions = sum(map(columns.length, dataset.splits.values())) if dataset else 0
        return Job(name, config, identity, data, questions, config.seed == seeds[-1], teacher)

    def plan_teacher(config: Config) -> Job:
        """Finds the folder that has this teacher, whichever row named it, or names a new one."""
        prefix, dataset = f"teacher-{'-'.join(config.students)}-", data_of(config)
        for path in sorted((folder / name_of(config)).glob(f"{prefix}*")):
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
            seed = config.seed if study.teacher_seed is None else study.teacher_seed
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

    def jobs(self, *, needs_data: bool = True) -> list[Job]:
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
            jobs += _jobs_on(self, rows, needs_data)
        return jobs

    def record(self) -> None:
        """Leaves the rows' order and the baseline for `lbsd report`."""
        path = self.workdir / "study.json"
        earlier = storage.read_versioned(path, STUDY_FORMAT) if path.exists() else {}
        rows = list(dict.fromkeys([*earlier.get("rows", ()), *self.rows]))
        baseline = self.baseline or earlier.get("baseline") or rows[0]
        storage.write_json(path, {"format": STUDY_FORMAT, "rows": rows, "baseline": baseline})


def status_table(jobs: Sequence[Job]) -> str:
    rows = [[str(number), job.name, job.status()] for number, job in enumerate(jobs)]
    return console.table([["job", "run", "status"], *rows], labels=3)


def began_without_holdout(workdir: Path, benchmarks: Sequence[str]) -> bool:
    """Tells whether a study has runs of the LBSD paper's protocol that keep no holdout."""
    records = (path for name in benchmarks for path in workdir.glob(f"{name}/*/seed*/run.json"))
    configs = (RunFolder(record.parent).config for record in records)
    return any((config.select, config.holdout) == ("test_holdout", 0) for config in configs)


def run_job(job: Job, on_metrics: OnMetrics | None = None) -> int:
    """Returns a job's exit status, and keeps the cause of a failure in its file."""
    try:
        if job.teacher:  # Another job of an array may be training it; then this waits.
            complete(job.teacher.config, wait=True)
        complete(job.config, wait=True, known=compiled[job.row], on_metrics=on_metrics)
    except Interrupted:
        raise
    except Exception as error:  # Whatever one run does, the others still deserve their turn.
        cause = str(error)
        if not isinstance(error, LbsdError):
            cause = f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
        storage.write_text(job.failure, cause + "\n")
        return getattr(error, "exit_status", 1)
    finally:
        if job.is_last_seed:
            compiled.pop(job.row, None)
    job.failure.unlink(missing_ok=True)
    return 0


def _mean(runs: Sequence[Mapping[str, Any]], split: str, figure: str) -> str:
    scores = [run["scores"].get(split, {}).get("student_1", {}).get(figure) for run in runs]
    return "-" if None in scores else f"{statistics.mean(scores):.2f}"


def _beside_published(kind: type[Benchmark], runs: Mapping[str, list[Any]], paper: str) -> str:
    assert kind.published
    listed = list(csv.DictReader(kind.published.read_text("utf-8").splitlines()))
    listed.sort(key=lambda entry: not entry["source"].startswith(paper))
    names = [name for name in listed[0] if name not in ("method", "source", "study_rows")]
    # The columns are the figures of one split, or else the splits.
    judged, is_by_figure = kind.roles[-1], kind.headline in names
    places = {name: (judged, name) if is_by_figure else (name, kind.headline) for name in names}
    rows = [["row", "published as", "seeds", "holdout", *names]]
    for row, results in runs.items():
        entry = next((entry for entry in listed if row in entry["study_rows"].split()), {})
        cells = [
            f"{_mean(results, *place)} ({entry.get(name) or '-':>5})"
            for name, place in places.items()
        ]
        origin = f"{entry['method']}; {entry['source']}" if entry else ""
        holdout = _mean(results, "holdout", kind.headline)
        rows.append([row, origin, str(len(results)), holdout, *cells])
    return console.table(rows, labels=2)


def conclude(jobs: Sequence[Job], workdir: Path, paper: str) -> None:
    """Writes the report, and prints each benchmark's table, preferring one `paper`'s figures."""
    from lbsd_jax.training.comparing.page import write_report  # Workers need no Matplotlib.

    if scored := [job for job in jobs if job.is_finished and job.folder.results()["scores"]]:
        with storage.locked(workdir / ".lock"):  # Two jobs of an array may end together.
            write_report(workdir, workdir / "report")
    by_dataset: dict[str, dict[str, list]] = collections.defaultdict(dict)
    for job in scored:
        dataset, row, _ = job.name.split("/")
        by_dataset[dataset].setdefault(row, []).append(job.folder.results())
    for dataset, runs in by_dataset.items():
        kind, results = reported_as(dataset), next(iter(runs.values()))[0]
        if kind.published:
            inputs = "a detector's features" if "features" in results else "BERT-base"
            here = f" Here the features are {results['features']}." if "features" in results else ""
            console.say(
                f"\n{kind.title or dataset}: the mean over seeds, and in brackets the published "
                f"figure.\n{_beside_published(kind, runs, paper)}\nThose are from the whole "
                f"benchmark, the paper's sizes and {inputs}, and compare with nothing else.{here}"
            )
