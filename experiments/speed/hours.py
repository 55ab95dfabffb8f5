"""Times a few steps at the paper's sizes on made-up data, and scales them up to its Table 2."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax

from experiments.speed import compare, workload
from experiments.speed.timing import seconds
from lbsd_jax import Config, console
from lbsd_jax.training.recipes import resolve
from lbsd_jax.training.spec import RunSpec

RUNS = 4 * 3  # Of each kind: the table's four methods, with three seeds.
_PATIENCE = 20  # Seconds after which no further turn is begun, once one has been timed.


def _turn_seconds(turn: Callable[[], None]) -> float:
    turn()  # It compiles.
    end, times = time.monotonic() + _PATIENCE, [seconds(turn)]
    while len(times) < 5 and time.monotonic() < end:
        times.append(seconds(turn))
    return statistics.median_low(times)  # A rare shape of batch compiles again.


def run_hours(config: Config, step: float, scoring: float) -> float:
    """Returns a run's hours, from the seconds that one batch takes to train on and to score."""
    scored_each_epoch = workload.HOLDOUT + workload.TEST // 10
    epoch = step * workload.QUESTIONS + scoring * scored_each_epoch
    at_the_end = 2 * scoring * (workload.HOLDOUT + workload.TEST)  # With images shuffled too.
    return (config.epochs * epoch + at_the_end) / config.batch_size / 3600


def main(**changes: object) -> None:
    steps = 1 if jax.default_backend() == "cpu" else 40
    rows, total = [["", "s a step", "hours a run", "runs"]], 0.0
    with tempfile.TemporaryDirectory() as folder:
        dataset = workload.make_dataset(Path(folder, "features"), max(8, steps) * 512)
        for name, students in {"LMH": ("lmh",), "LMH + LBSD": ("lmh", "lmh")}.items():
            spec = RunSpec.of(resolve(Config(students=students, devices=1).replace(**changes)))
            task = workload.full_vocabulary_task(spec, dataset, all_images=True)
            ours = compare.Ours(workload.Workload(spec, task, dataset, workload.QUESTIONS), steps)
            step, scoring = (_turn_seconds(turn) / steps for turn in (ours.train, ours.infer))
            hours, device = run_hours(spec.config, step, scoring), str(ours.devices)
            rows.append([name, f"{step:.4f}", f"{hours:.2f}", str(RUNS)])
            total += RUNS * hours
            del ours  # Its features fill much of an accelerator.
    console.say(f"{console.table(rows)}\nTable 2 would take about {total:,.1f} hours on {device}.")
    if jax.default_backend() == "gpu" and (count := jax.device_count()) > 1:
        console.say(f"With a run on each of its {count} GPUs, that is {total / count:,.1f} hours.")
    console.say("That leaves out downloading, compiling, saving, and waiting for a slow disk.\n")


if __name__ == "__main__":
    main()
