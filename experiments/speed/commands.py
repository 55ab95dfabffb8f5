"""Times every command from a cold process, and its Python call in a warm one, at two sizes."""

import contextlib
import functools
import io
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import lbsd_jax
from experiments import FLAG_FILES
from experiments.speed import workload
from experiments.speed.timing import seconds
from lbsd_jax import console
from lbsd_jax.cli import experiment, parsing

SIZES = (2_000, 40_000)  # Questions, of which a third are test's.
_LABELS = 1000
_TRAINING = "--flagfile=laptop.flags --flagfile=lmh.flags --min_answer_count=2 --epochs=1"


def generate(folder: Path, questions: int) -> None:
    """Writes made-up questions like VQA's, small photographs, and predictions to score."""
    random = np.random.default_rng(0)
    images = workload.image_numbers(questions, random, 5.4)
    split = workload.make_questions(images, random)
    names = ("question_id", "image_id", "question", "answer")
    rows = [{name: split[name][row] for name in names} for row in range(questions)]
    train, test = rows[questions // 3 :], rows[: questions // 3]
    guesses = [{"question_id": row["question_id"], "answer": "a0"} for row in test]
    (folder / "images").mkdir(parents=True)
    for number in range(images.max() + 1):
        pixels = random.integers(256, size=(48, 64, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"images/{number + 1}.jpg")
    tables = {"train": train, "test": test, "labels": test[:_LABELS], "guesses": guesses}
    for name, table in tables.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in table))


def _features() -> Iterator[tuple[str, Callable[[], Any] | None]]:
    """Yields each command with its Python call, if it has one. Later ones use earlier results."""
    load, test = lbsd_jax.load, "test.jsonl"
    files: Any = {"train": "train.jsonl", "test": test}
    pixels: Any = {"features": "images", "model": "pixels", "pixels": 12, "grid": 3}
    flags = " ".join(f"--{name}={value}" for name, value in (files | pixels).items())
    words = [*_TRAINING.split(), "--data_dir=data", "--workdir=py/run"]
    arguments = parsing.read_arguments(words, "", experiment.FLAGS, [FLAG_FILES])
    asked = "--questions=test.jsonl --images=images"
    yield "split train.jsonl --by=priors --out=split", None
    yield (
        f"inspect --train=train.jsonl --test={test}",
        lambda: lbsd_jax.inspect(**files, out="py/i"),
    )
    yield (
        f"prepare custom --data_dir=data {flags}",
        lambda: lbsd_jax.prepare("custom", "py/data", **files, **pixels),
    )
    yield (
        f"train {_TRAINING} --data_dir=data --workdir=run",
        lambda: lbsd_jax.train(experiment.to_config(arguments, "custom")),
    )
    yield "evaluate run", lambda: load("run").evaluate()
    yield "report run", lambda: lbsd_jax.write_report("run", "py/report")
    yield "export run --out=model", lambda: load("run").export("py/model")
    yield (
        "ask model --image=images/1.jpg --question=what",
        lambda: load("model").ask("images/1.jpg", "what"),
    )
    yield f"predict model {asked} --out=answers.csv", lambda: load("model").predict(test, "images")
    yield (
        "adapt model --questions=labels.jsonl --images=images --out=adapted",
        lambda: load("model").adapt("labels.jsonl", "images", out="py/adapted"),
    )
    yield f"score --annotations={test} --predictions=guesses.jsonl", None
    yield (
        f"audit --model=model --annotations={test} --images=images",
        lambda: lbsd_jax.audit("model", test, "images", "py/audit"),
    )


def _command_seconds(command: str) -> float:
    name, *words = shlex.split(command)
    module = ["experiments.custom"] if name == "train" else ["lbsd_jax", name]
    line = [sys.executable, "-m", *module, *words]
    return seconds(functools.partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL))


def measure(folder: Path, sizes: tuple[int, ...] = SIZES) -> None:
    """Prints each feature's seconds. A command compiles, and the Python call reads its cache."""
    os.environ["LBSD_CACHE_DIR"] = str(folder / "cache")
    rows: dict[str, list[str]] = {}
    for size in sizes:
        generate(folder / str(size), size)
        with contextlib.chdir(folder / str(size)), contextlib.redirect_stdout(io.StringIO()):
            for command, call in _features():
                name = command.split()[0]
                rows.setdefault(name, [name]).append(f"{_command_seconds(command):.1f}")
                rows[name].append(f"{seconds(call):.1f}" if call else "")
    top = [f"{way}, {size:,}" for size in sizes for way in ("command", "Python")]
    console.say(console.table([["seconds for this many questions", *top], *rows.values()]))
