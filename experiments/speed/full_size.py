"""Time and memory on a generated stand-in for VQA-CP v2, through the real commands."""

import contextlib
import json
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.speed import workload
from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.errors import Interrupted, LbsdError

# The product's own command, with a mark before it compiles the first weights, and at each step.
_TRAINING = """
import sys, time
from experiments import FLAG_FILES
from lbsd_jax.cli import experiment
from lbsd_jax.training.trainer import Trainer

shared = Trainer.shared
def marked(self):
    print("mark", self.progress.step if self.state else -1, time.time(), flush=True)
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
        answers = [
            {"answer": answer, "answer_confidence": "yes", "answer_id": number}
            for number, answer in enumerate(split["answers"][row], 1)
        ]
        types = {key: split[key][row] for key in ("question_type", "answer_type")}
        return {"answers": answers, "multiple_choice_answer": split["answer"][row], **types}

    write("questions", lambda row: {"question": split["question"][row], "coco_split": "train2014"})
    write("annotations", annotation)


def generate(folder: Path, share: float) -> None:
    """Writes this share of the stand-in, with predictions to score, unless it is there already."""
    if (folder / "predictions.json").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    full_count = workload.TRAIN + workload.TEST
    random, count = np.random.default_rng(0), round(share * full_count)
    images = workload.image_numbers(count, random, full_count / workload.IMAGES)
    workload.make_store(folder / "features", images.max() + 1)
    questions = workload.make_questions(images, random)
    train_rows, test_rows = np.split(random.permutation(count), [round(share * workload.TRAIN)])
    train, test = columns.take(questions, train_rows), columns.take(questions, test_rows)
    (folder / "source").mkdir(exist_ok=True)
    _write_split(folder / "source", "train", train)
    _write_split(folder / "source", "test", test)
    pairs = zip(test["question_id"], test["answers"][:, 0], strict=True)
    guesses = [{"question_id": int(key), "answer": answer} for key, answer in pairs]
    (folder / "predictions.json").write_text(json.dumps(guesses))


class _Cost(NamedTuple):
    seconds: float
    gigabytes: float  # The peak of anonymous memory.
    marks: list[float]  # Seconds from the start to each mark.


def _anonymous_bytes(pid: int) -> int:
    with contextlib.suppress(OSError):
        if match := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return 1024 * int(match[1])
    return 0


def _cost(log: Path, *words: str, steps: int | None = None) -> _Cost:
    """Runs Python, to its end or for this many training steps. It needs Linux's /proc."""
    start, peak = time.time(), 0
    with log.open("w") as output:
        process = subprocess.Popen([sys.executable, *words], stdout=output, stderr=output)
        while process.poll() is None:
            peak = max(peak, _anonymous_bytes(process.pid))
            if steps is not None and f"mark {steps} " in log.read_text():
                process.send_signal(signal.SIGTERM)  # It saves, and that counts too.
                steps = None
            time.sleep(0.05)
    if process.returncode not in (0, Interrupted.exit_status):
        raise LbsdError(f"A command failed; its output is in {log}.")
    marks = [float(mark) - start for mark in re.findall(r"mark \S+ (\S+)", log.read_text())]
    return _Cost(time.time() - start, peak / 1e9, marks)


def measure(folder: Path, share: float, steps: int) -> None:
    """Prints the time and memory that preparing, scoring and `steps` of training take."""
    generate(folder, share)
    source, log = folder / "source", folder / "log.txt"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        data = f"--data_dir={scratch}/data"
        files = f"--source={source}", f"--features={folder / 'features'}"
        prepare = _cost(log, "-m", "lbsd_jax", "prepare", "vqacp_v2", data, *files)
        truth = f"--annotations={source / 'vqacp_v2_test_annotations.json'}"
        guesses = f"--predictions={folder / 'predictions.json'}"
        score = _cost(log, "-m", "lbsd_jax", "score", truth, guesses)
        command = "-c", _TRAINING, "--flagfile=lmh.flags", data
        first = _cost(log, *command, f"--workdir={scratch}/first", steps=steps)
        later = _cost(log, *command, f"--workdir={scratch}/later", steps=0)
    costs = {"prepare": prepare, "score": score, f"{steps} training steps": first}
    rows = [[name, f"{cost.seconds:.1f}", f"{cost.gigabytes:.2f}"] for name, cost in costs.items()]
    console.say(
        f"{share:.0%} of VQA-CP v2's size\n"
        f"{console.table([['', 'seconds', 'anonymous GB'], *rows])}\n"
        f"The median step took {np.median(np.diff(first.marks[4:])):.2f} s. A later start reached "
        f"its first compilation after {later.marks[0]:.1f} s, and the step's after "
        f"{later.marks[1]:.1f} s."
    )
