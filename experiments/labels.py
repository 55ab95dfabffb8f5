"""What labels from the scored split are worth to a VQA run: the curves of results.md, as CSV.

python -m experiments.labels RUN [--draws=10] > curve.csv
"""

import contextlib
import csv
import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from lbsd_jax import columns
from lbsd_jax.cli import parsing
from lbsd_jax.config import setting
from lbsd_jax.errors import UserError
from lbsd_jax.inference import abstaining
from lbsd_jax.inference.answerer import Answerer, dataset_of, params_of, spec_of
from lbsd_jax.inference.exported import Adaptation
from lbsd_jax.scoring import adaptation
from lbsd_jax.training.runs.folder import RunFolder

COUNTS = (30, 100, 300, 1000)


@dataclasses.dataclass(frozen=True)
class Flags:
    draws: int = setting(10, "Draws of each number of labels.")
    risk: float = setting(0.3, "The risk at which to measure abstaining.")


def _abstaining(task: Any, labels: Any, split: Any, probabilities: Any, risk: float) -> np.ndarray:
    """Marks the questions that the model answers, given their adapted probabilities."""
    held_out = adaptation.held_out(labels, len(task.no_offsets()))
    scores = task.scorer.grader(split)(task.labels[held_out.argmax(axis=1)])["score"]
    temperature, chosen = abstaining.calibrate(held_out, scores, labels.groups, risk)
    return abstaining.confidences(probabilities, temperature) >= chosen.threshold


def curve(answerer: Answerer, dataset: Any, name: str, flags: Flags) -> Iterator[list[Any]]:
    """Yields a row for each draw. The labelled questions are left out of all its scores."""
    task: Any = answerer.task
    split, features = answerer.typed(dataset.splits[name]), dataset.features
    examples = task.examples_about(split, features.require(split["image_id"]), features)
    everything = task.labelled(split, answerer.outputs(examples, ranked=True)["logits"])
    grader, size = task.scorer.grader(split), columns.length(split)
    before = grader(task.labels[everything.probabilities.argmax(axis=1)])["score"]
    yield [name, 0, 0, *[100 * before.mean()] * 2]
    for count in (count for count in COUNTS if count <= size / 2):
        for draw in range(flags.draws):
            drawn, rest = np.split(np.random.default_rng(draw).permutation(size), [count])
            labels = everything.take(drawn)
            labels = labels._replace(groups=columns.factorize(labels.groups)[0])
            offsets = adaptation.fit_offsets(labels, len(task.no_offsets()))
            adapted = adaptation.adapted(everything, offsets)
            after = grader(task.labels[adapted.argmax(axis=1)])["score"][rest]
            row = [name, count, draw, 100 * before[rest].mean(), 100 * after.mean()]
            with contextlib.suppress(UserError):  # No threshold can promise the risk.
                labelled = columns.take(split, drawn)
                answered = _abstaining(task, labels, labelled, adapted, flags.risk)[rest]
                row += [100 * answered.mean(), 100 - 100 * after[answered].mean()]
            yield row


def main() -> None:
    arguments = parsing.read_arguments(sys.argv[1:], __doc__, parsing.flags_of(Flags))
    flags = parsing.parse(Flags, [argument for argument in arguments if argument.name])
    (folder,) = (RunFolder(str(argument.value)) for argument in arguments if not argument.name)
    spec = spec_of(folder, devices=1)
    task: Any = spec.task(folder.statistics())
    answerer = Answerer(spec, task, params_of(folder), Adaptation(task.no_offsets(), {}))
    dataset, writer = dataset_of(folder, spec), csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["split", "labels", "draw", "before", "after", "coverage", "error"])
    for name in ("holdout", "test"):
        for row in curve(answerer, dataset, name, flags):
            cells = [
                f"{cell:.2f}" if isinstance(cell, float | np.floating) else cell for cell in row
            ]
            writer.writerow([*cells, "", ""][:7])


if __name__ == "__main__":
    sys.exit(parsing.run(main))
