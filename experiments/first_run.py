"""LBSD beside the plain model, on the built-in scenes. This is `make run`."""

import contextlib
import io
import os
import shlex
import sys
import tempfile
from typing import Any

import numpy as np

import lbsd_jax
from experiments import FLAG_FILES
from lbsd_jax import console
from lbsd_jax.cli import experiment, parsing, process

_METHODS = {"plain": "plain_alone.flags", "LBSD": "lmh.flags"}
_CELLS = ("scores", "holdout"), ("scores", "test"), ("shuffled_images", "test")
_COLUMNS = ("image_id", "question", "answer")
_LABELS = 100
_HOW_TO_READ = """
The holdout has training's usual answers, and test has others. A model that looks is high on
both, and falls when the images are shuffled; a blind guess is high on one at most. The labels
are test questions, left out of the score, from which `lbsd adapt` learns test's usual answers.

These pictures are made up. To train on VQA-CP v1 itself, with COCO's annotated objects as regions:
  {python} -m experiments.vqacp_v1 --flagfile=laptop.flags --flagfile=lmh.flags --download

Report: {page}"""


def _with_labels(plain: "lbsd_jax.Run") -> list[float]:
    """Adapts the plain model to some of test's labels, and returns its three scores."""
    from lbsd_jax.inference.answerer import dataset_of, spec_of
    from lbsd_jax.training.runs.folder import RunFolder

    folder, random = RunFolder(plain.workdir), np.random.default_rng(0)
    dataset = dataset_of(folder, spec_of(folder))

    def rows_of(name: str) -> list[dict[str, Any]]:
        split = dataset.splits[name]
        order = random.permutation(len(split["question"]))
        return [{column: str(split[column][row]) for column in _COLUMNS} for row in order]

    test = rows_of("test")
    labelled, rest = test[:_LABELS], test[_LABELS:]
    shuffled = [row | {"image_id": rest[i - 1]["image_id"]} for i, row in enumerate(rest)]
    scores = []
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stderr(io.StringIO()):
        model = plain.adapt(labelled, out=f"{scratch}/model")
        for rows in (rows_of("holdout"), rest, shuffled):
            answers = model.predict(rows, features=dataset.features.folder)
            scores.append(100 * np.equal(answers, [row["answer"] for row in rows]).mean())
    return scores


def _first_run(argv: list[str]) -> None:
    configs = {}
    for name, file in _METHODS.items():
        words = [f"--flagfile={file}", *argv]
        arguments = parsing.read_arguments(words, __doc__, experiment.FLAGS, [FLAG_FILES])
        config = experiment.to_config(arguments, "scenes")
        configs[name] = config.replace(workdir=config.workdir and f"{config.workdir}/{name}")
    process.prepare_for_training()

    runs, scores = {}, {}
    with contextlib.redirect_stdout(io.StringIO()):  # The bars and the warnings go to stderr.
        for name, config in configs.items():
            console.note(f"Training {name} on the built-in scenes.")
            runs[name] = lbsd_jax.train(config)
            results = runs[name].results
            scores[name] = [results[kind][split]["student_1"]["overall"] for kind, split in _CELLS]
        console.note("Adapting the plain model, and writing the report.")
        scores[f"plain with {_LABELS} labels"] = _with_labels(runs["plain"])
        folders = [run.workdir for run in runs.values()]
        page = lbsd_jax.write_report(folders, folders[0].parent / "first-report")
    scores["blind guess"] = [results["controls"][split]["prior"]["overall"] for _, split in _CELLS]
    rows = [[name, *map("{:.1f}".format, row)] for name, row in scores.items()]
    console.say("\n" + console.table([["", "holdout", "test", "test, images shuffled"], *rows]))
    python = shlex.quote(os.path.relpath(sys.executable))
    console.say(_HOW_TO_READ.format(python=python, page=os.path.relpath(page)))


if __name__ == "__main__":
    sys.exit(parsing.run(lambda: _first_run(sys.argv[1:])))
