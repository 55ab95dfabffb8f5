"""Takes a study's runs to their ends, one at a time or several, and says how long is left."""

import datetime
import time
from collections.abc import Sequence
from concurrent import futures

import joblib

from lbsd_jax import console
from lbsd_jax.cli import process
from lbsd_jax.cli.process import Worker
from lbsd_jax.errors import Interrupted, UserError
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.loop import stop_requests
from lbsd_jax.training.results import warn_of_collapse
from lbsd_jax.training.study import Job, compiled, run_job

_SMALL = 512  # Up to this --joint_size, a step's products are too small to keep two cores busy.
_JOB_BYTES, _QUESTION_BYTES = 1.5e9, 4e3  # The memory of a small run: at least, and for its data.


def job_count(jobs: Sequence[Job], asked: int | None) -> int:
    """Returns how many runs to train at a time: as many as asked for, or as suit the machine."""
    configs = [job.identity.config for job in jobs]
    devices = Devices(configs[0])
    if asked and asked > 1 and (configs[0].coordinator or devices.platform == "tpu"):
        raise UserError("Several hosts, or a TPU, train one run at a time. Leave out --jobs.")
    if asked or any(config.devices or config.coordinator for config in configs):
        return asked or 1
    if devices.platform == "gpu":
        return devices.count
    is_small = all((config.joint_size or 2 * _SMALL) <= _SMALL for config in configs)
    if not (devices.is_cpu and devices.count == 1 and is_small):
        return 1
    each = _JOB_BYTES + _QUESTION_BYTES * max(job.questions for job in jobs)
    return max(1, min(joblib.cpu_count(), int(process.free_memory() / each)))


class _Progress:
    """Reads from the runs' folders how far they are, whichever process trains them."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.statuses: dict[str, int] = {}  # Of the runs that have ended.
        self._jobs, self._began = jobs, time.monotonic()
        self._before = {job.name: job.share_done() for job in jobs}
        self.line = console.progress(str(self), bar_format="study: {desc}", miniters=0)

    def show(self, *_: object) -> None:
        self.line.set_description_str(str(self), refresh=False)
        self.line.update(0)

    def __str__(self) -> str:
        done = left = 0.0
        for job in self._jobs:
            share = job.share_done()
            done += job.work * max(0, share - self._before[job.name])
            left += 0 if job.name in self.statuses else job.work * (1 - share)
        failed = sum(map(bool, self.statuses.values()))
        line = f"{len(self.statuses) - failed} of {len(self._jobs)} runs finished"
        if failed:
            line += f", {failed} failed"
        if done and left:
            seconds = round((time.monotonic() - self._began) * left / done)
            line += f"; about {datetime.timedelta(seconds=seconds)} left"
        return line

    def end(self, job: Job, status: int) -> None:
        self.statuses[job.name] = status
        if status:
            console.warn(f"{job.name} failed: {job.failure.read_text('utf-8').rstrip()}")
        else:
            warn_of_collapse(job.folder)
        console.say(f"{job.name} has ended. {self}.")


def _outcome(job: Job, call: futures.Future, logged_before: int) -> int | None:
    """Passes a run's warnings on, and returns its status, or None if it must be tried alone."""
    log = job.log.read_bytes()[logged_before:] if job.log.exists() else b""
    for line in log.decode(errors="replace").splitlines():
        if line.startswith("warning: "):
            console.warn(f"{job.name}: {line.removeprefix('warning: ')}")
    if isinstance(call.exception(), futures.BrokenExecutor):
        console.warn(f"The process of {job.name} died, as when memory runs out. See {job.log}.")
        return None
    return None if call.result() and job.ran_out_of_memory() else call.result()


def _side_by_side(jobs: Sequence[Job], count: int, progress: _Progress) -> None:
    """Gives each idle worker the next run that waits for no teacher, the longest ones first."""
    teachers = {job.teacher.name for job in jobs if job.teacher}
    # Seed by seed, so that a row is compiled once and its later seeds read the cache.
    waiting = sorted(jobs, key=lambda job: (job.name not in teachers, job.config.seed, -job.work))
    names, config = {job.name for job in jobs}, jobs[0].config
    devices = Devices(config.replace(devices=None))
    gpus = devices.count if devices.platform == "gpu" else 0
    idle = [*map(Worker, process.shares(count, gpus, config.devices or 1))]
    busy: dict[futures.Future, tuple[Worker, Job, int]] = {}

    def is_ready(job: Job) -> bool:
        return not job.teacher or job.teacher.name not in names - progress.statuses.keys()

    console.say(f"\nTraining {count} runs at a time. Each one's output is in its seedN.log.")
    try:
        with stop_requests() as stop:
            while not stop.is_set():
                progress.show()
                while idle and (job := next(filter(is_ready, waiting), None)):
                    waiting.remove(job)
                    worker, logged = idle.pop(), job.log.stat().st_size if job.log.exists() else 0
                    busy[worker.call(job.log, run_job, job)] = worker, job, logged
                if not busy:
                    return
                for call in futures.wait(busy, 1, futures.FIRST_COMPLETED).done:
                    worker, job, logged = busy.pop(call)
                    idle.append(worker)
                    if not stop.is_set() and (status := _outcome(job, call, logged)) is not None:
                        progress.end(job, status)
                    else:
                        worker.close()
                        idle[-1] = Worker(worker.share)
        raise Interrupted("Stopped, unfinished. The runs are saved; the same command continues.")
    finally:
        for worker, *_ in busy.values():
            worker.interrupt()
        for worker in (*idle, *(worker for worker, *_ in busy.values())):
            worker.close()


def run_jobs(jobs: Sequence[Job], count: int) -> int:
    """Trains `count` runs at a time, goes on after a failure, and returns the exit status."""
    progress, unfinished = _Progress(jobs), [job for job in jobs if not job.is_finished]
    compiled.clear()  # A notebook's last study may have had other devices or precision.
    with progress.line:
        if (count := min(count, len(unfinished))) > 1:
            _side_by_side(unfinished, count, progress)
        for number, job in enumerate(jobs, 1):
            if job.name not in progress.statuses:
                console.say(f"\n== {job.name} ({number} of {len(jobs)})")
                progress.end(job, run_job(job, on_metrics=progress.show))
    return max(progress.statuses.values(), default=0)
