"""`lbsd score`: a file of predictions against a file of true answers."""

import collections
import contextlib
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.config import setting
from lbsd_jax.data.request import COLUMNS, Paths
from lbsd_jax.errors import UserError, some
from lbsd_jax.evaluation.outcomes import MAIN, Scorer, grade
from lbsd_jax.io import files, id_lists, json_files, tables
from lbsd_jax.tasks.nli import pairs as nli_files
from lbsd_jax.tasks.nli.accuracy import LabelScorer
from lbsd_jax.tasks.squad import questions as squad_files
from lbsd_jax.tasks.squad.accuracy import SpanScorer
from lbsd_jax.tasks.vqa import questions as vqa_files
from lbsd_jax.tasks.vqa.accuracy import VqaScorer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `lbsd score`."""

    task: Literal["vqa", "squad", "hans"] = setting("vqa", "Whose metric to use.")
    annotations: str = setting(None, "The true answers: official annotations, or a table.")
    predictions: str = setting(None, "The predictions, in the official submission format.")
    metric: Literal["current", "legacy"] = setting("current", "The VQA metric's version.")
    columns: tuple[str, ...] = setting((), COLUMNS)
    subset: Paths = setting((), "NAME=FILE of question ids, or JSON of such lists.", repeats=True)
    by: tuple[str, ...] = setting((), "A column to break the scores down by.", repeats=True)
    json: bool = setting(False, "Print one JSON object instead of a table.")


Read = tuple[Columns, np.ndarray, Scorer]  # The true answers, the given ones, and the rules.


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


def _read_vqa(request: Request) -> Read:
    truth = vqa_files.read_annotations(request.annotations, tables.parse_renames(request.columns))
    aliases = {"prediction": "answer", "qid": "question_id"}
    table = tables.read_table(request.predictions, ["question_id", "answer"], aliases=aliases)
    ids = [tables.id_text(key) for key in table.required("question_id")]
    for index, cell in enumerate(table.cells("answer")):
        if cell is None or isinstance(cell, list | dict):
            raise table.error(index, "the answer is not one text. Give each question one answer.")
    answers = aligned(ids, table.texts("answer"), truth.columns, request)
    return truth.columns, answers, VqaScorer(request.metric, official=truth.official)


def _read_squad(request: Request) -> Read:
    truth = squad_files.read_split(files.single(request.annotations))
    if "answers" not in truth:
        raise UserError(f"{request.annotations} has no answers to score against. Give the dev set.")
    given = json_files.read_json(files.single(request.predictions))
    if not (isinstance(given, dict) and all(isinstance(a, str) for a in given.values())):
        raise UserError(
            f"{request.predictions} is not one JSON object from question id to answer text."
        )
    return truth, aligned([*given], [*given.values()], truth, request), SpanScorer()


def _read_hans(request: Request) -> Read:
    truth = nli_files.read_pairs(request.annotations, tables.parse_renames(request.columns))
    if not {"answer", "heuristic", "pair_id"} <= set(truth):
        raise UserError(f"{request.annotations} is not HANS. Give heuristics_evaluation_set.txt.")
    truth["question_id"] = truth["pair_id"]
    aliases = {"label": "gold_label", "prediction": "gold_label"}
    table = tables.read_table(request.predictions, ["pair_id", "gold_label"], aliases=aliases)
    labels = [label.strip() for label in table.required("gold_label")]
    nli_files.check_labels(labels, (*nli_files.LABELS, nli_files.TWO_WAY[0]), table.error)
    ids = [tables.id_text(key) for key in table.required("pair_id")]
    scorer = LabelScorer("HANS accuracy (any label but entailment is non-entailment)")
    return truth, aligned(ids, labels, truth, request), scorer


_TASKS = {"vqa": _read_vqa, "squad": _read_squad, "hans": _read_hans}


def _id_lists(argument: str) -> dict[str, list[str]]:
    """Reads `NAME=FILE`, a file named after its list, or a JSON object of lists by name."""
    name, _, path = ("", "", argument) if Path(argument).exists() else argument.rpartition("=")
    source = files.single(path)
    if files.read_text(source).lstrip().startswith("{") and not name:
        with contextlib.suppress(UserError):  # Then it is JSON Lines.
            lists = json_files.read_json(source)
            if all(isinstance(ids, list) for ids in lists.values()):
                return {name: id_lists.ids_of(ids) for name, ids in lists.items()}
    return {name or source.name.partition(".")[0]: id_lists.read_ids(source)}


def _subsets(request: Request, truth: Columns) -> dict[str, np.ndarray]:
    rows, subsets = {key: row for row, key in enumerate(truth["question_id"].tolist())}, {}
    for argument in request.subset:
        for name, ids in _id_lists(argument).items():
            if (unknown := [key for key in ids if key not in rows]) or not ids:
                raise UserError(
                    f"--subset={argument}: of {name}'s ids, {len(unknown):,} are not in "
                    f"{request.annotations} ({some(unknown)}). Give the ids of this split."
                )
            subsets[name] = np.unique([rows[key] for key in ids])
    for column in request.by:
        codes, values = columns.factorize(
            truth[vqa_files.column_key(truth, column, request.annotations, "--by")]
        )
        subsets |= {
            f"{column}={value}": np.flatnonzero(codes == i) for i, value in enumerate(values)
        }
    return subsets


def score(request: Request) -> str:
    truth, answers, scorer = _TASKS[request.task](request)
    outcomes = grade({MAIN: answers}, truth, scorer)
    figures: dict[str, Any] = outcomes.figures(scorer)[MAIN]
    if subsets := _subsets(request, truth):
        figures["subsets"] = {
            name: {"questions": len(rows), **outcomes.take(rows).figures(scorer)[MAIN]}
            for name, rows in subsets.items()
        }
    if request.json:
        return json.dumps(figures)
    parts = {"all": figures, **figures.pop("subsets", {})}
    rows = [[n, *(f"{p[k]:.2f}" if k in p else "" for k in figures)] for n, p in parts.items()]
    title = f"{scorer.metric}, in percent, on {len(answers):,} questions."
    return f"{title}\n{console.table([['', *figures], *rows])}"
