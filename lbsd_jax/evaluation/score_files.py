"""`lbsd score`: a file of predictions against a file of true answers."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.data import tables, vqa_files
from lbsd_jax.errors import UserError, some
from lbsd_jax.evaluation import vqa


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `lbsd score`."""

    annotations: str
    predictions: str
    task: str = "vqa"
    metric: str = "current"
    columns: tuple[str, ...] = ()


class Graded(NamedTuple):
    truth: Columns
    metric: str
    summarize: Callable[[np.ndarray], dict[str, float]]  # The figures of some rows.


class Report(NamedTuple):
    title: str
    figures: dict[str, Any]

    def table(self) -> str:
        rows = [[name, f"{value:.2f}"] for name, value in self.figures.items()]
        return f"{self.title}\n{console.table(rows)}"


def aligned(
    ids: Sequence[str], answers: Sequence[str], truth: Columns, request: Request
) -> np.ndarray:
    """Puts predictions in the order of the true answers, refusing any other set of ids."""
    wanted, given = truth["question_id"].tolist(), dict(zip(ids, answers, strict=True))
    known, seen = set(wanted), collections.Counter(ids)
    faults = {
        "missing": [key for key in wanted if key not in given],
        "extra": [key for key in given if key not in known],
        "repeated": [key for key, count in seen.items() if count > 1],
    }
    if found := [f"{len(keys):,} {kind} ({some(keys)})" for kind, keys in faults.items() if keys]:
        raise UserError(
            f"{request.predictions} does not match {request.annotations}. Question ids: "
            f"{'; '.join(found)}. Give one prediction for each question of that split."
        )
    return columns.texts(given[key] for key in wanted)


def _grade_vqa(request: Request) -> Graded:
    truth = vqa_files.read_annotations(request.annotations, tables.parse_renames(request.columns))
    aliases = {"prediction": "answer", "qid": "question_id"}
    table = tables.read_table(request.predictions, ["question_id", "answer"], aliases=aliases)
    ids = [tables.id_text(key) for key in table.required("question_id")]
    for index, cell in enumerate(table.cells("answer")):
        if cell is None or isinstance(cell, list | dict):
            raise table.error(index, "the answer is not one text. Give each question one answer.")
    version = request.metric if truth.official else "folded"
    answers = aligned(ids, table.texts("answer"), truth.columns, request)
    accuracy, types = (
        vqa.Grader(truth.columns["answers"], version)(answers),
        truth.columns["answer_type"],
    )
    return Graded(
        truth.columns,
        vqa.METRIC_NAMES[version],
        lambda rows: vqa.summarize(accuracy[rows], types[rows]),
    )


_TASKS: Mapping[str, Callable[[Request], Graded]] = {"vqa": _grade_vqa}


def score(request: Request) -> Report:
    graded = _TASKS[request.task](request)
    count = columns.length(graded.truth)
    return Report(
        f"{graded.metric}, in percent, on {count:,} questions.", graded.summarize(np.arange(count))
    )
