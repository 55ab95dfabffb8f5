"""Time and memory on a generated stand-in for VQA-CP v2, through the real commands."""

import contextlib
import json
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from experiments.speed import workload
from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.errors import LbsdError

_IMAGES, _TRAIN, _TEST = 123_287, 438_183, 219_928

# The product's own command, with a mark at its first step and after each later one.
_TRAINING = """
import sys, time
from experiments import FLAG_FILES
from lbsd_jax.cli import experiment
from lbsd_jax.training.trainer import Trainer

shared = Trainer.shared
def marked(self):
    if self.state:
        print("mark", self.progress.step, time.time(), flush=True)
    return shared(self)
Trainer.shared = marked
sys.exit(experiment.main("vqacp_v2", FLAG_FILES))
"""


def _write_split(folder: Path, name: str, split: Columns) -> None:
    """Writes the official pair of files, one record at a time."""

    def write(kind: str, record: Callable[[int], dict]) -> None:
        with (folder / f"vqacp_v2_{name}_{kind}.json").open("w") as file:
            for row in range(columns.length(split)):
                ids = {key: int(split[key][row]) for key in ("question_id", "image_id")}
                file.write((", " if row else "[") + json.dumps(ids | record(row)))
            file.write("]")

    def annotation(row: int) -> dict:
        humans = enumerate(split["answers"][row], 1)
        return {
            "answers": [
                {"answer": a, "answer_confidence": "yes", "answer_id": i} for i, a in humans
            ],
            "multiple_choice_answer": split["answer"][row],
            **{key: split[key][row] for key in ("question_type", "answer_type")},
        }

    write("questions", lambda row: {"question": split["question"][row], "coco_split": "train2014"})
    write("annotations", annotation)


def generate(folder: Path, share: float) -> None:
    if (folder / "predictions.json").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    random, count = np.random.default_rng(0), round(share * (_TRAIN + _TEST))
    images = workload.image_numbers(count, random, (_TRAIN + _TEST) / _IMAGES)
    workload.make_store(folder / "features", images.max() + 1)
    everything = workload.make_questions(images, random)
    train, test = (
        columns.take(everything, rows)
        for rows in np.split(random.permutation(count), [round(share * _TRAIN)])
    )
    (folder / "source").mkdir(exist_ok=True)
    _write_split(folder / "source", "train", train)
    _write_split(folder / "source", "test", test)
    pairs = zip(test["question_id"], test["answers"][:, 0], strict=True)
    guesses = [{"question_id": int(key), "answer": answer} for key, answer in pairs]
    (folder / "predictions.json").write_text(json.dumps(guesses))


def _measure(log: Path, *words: str, stop_at: str | None = None) -> tuple[float, float]:
    """Runs Python, and returns its seconds and its peak anonymous memory in GB (Linux only)."""
    start, peak = time.time(), 0
    with log.open("w") as output:
        process = subprocess.Popen([sys.executable, *words], stdout=output, stderr=output)
        while process.poll() is None:
            with contextlib.suppress(OSError):
                found = re.search(
                    r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()
                )
                peak = max(peak, int(found[1]) if found else 0)
            if stop_at and stop_at in log.read_text():
                process.send_signal(signal.SIGTERM)
                stop_at = None
            time.sleep(0.05)
    if process.returncode not in (0, 75):
        raise LbsdError(f"A command failed; its output is in {log}.")
    return time.time() - start, peak * 1024 / 1e9


def measure(folder: Path, share: float, steps: int) -> None:
    generate(folder, share)
    source, log, stamp = folder / "source", folder / "log.txt", time.strftime("%H%M%S")
    data = f"--data_dir={folder / f'data-{stamp}'}"
    lbsd = ("-m", "lbsd_jax")
    took = {
        "prepare": _measure(
            log,
            *lbsd,
            "prepare",
            "vqacp_v2",
            data,
            f"--source={source}",
            f"--features={folder / 'features'}",
        )
    }
    truth = f"--annotations={source / 'vqacp_v2_test_annotations.json'}"
    took["score"] = _measure(
        log, *lbsd, "score", truth, f"--predictions={folder / 'predictions.json'}"
    )
    start, workdir = time.time(), f"--workdir={folder / f'run-{stamp}'}"
    took[f"{steps} training steps"] = _measure(
        log, "-c", _TRAINING, "--flagfile=lmh.flags", data, workdir, stop_at=f"mark {steps} "
    )
    marks = [float(mark) for mark in re.findall(r"mark \d+ (\S+)", log.read_text())]
    rows = [[name, f"{seconds:.1f}", f"{memory:.2f}"] for name, (seconds, memory) in took.items()]
    console.say(
        f"{share:.0%} of VQA-CP v2's size\n"
        f"{console.table([['', 'seconds', 'anonymous GB'], *rows])}\n"
        f"The step's compilation began after {marks[0] - start:.1f} s; "
        f"the median step took {np.median(np.diff(marks[3:])):.2f} s."
    )
