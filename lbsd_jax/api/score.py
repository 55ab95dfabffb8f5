"""`lbsd score`: a file of predictions against a file of true answers."""

import contextlib
import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.columns import Columns
from lbsd_jax.config import setting
from lbsd_jax.data.request import Paths, Reading
from lbsd_jax.errors import UserError, some
from lbsd_jax.evaluation import predictions, replies
from lbsd_jax.evaluation.outcomes import MAIN, Scorer, grade
from lbsd_jax.evaluation.predictions import Predictions
from lbsd_jax.io import files, id_lists, json_files
from lbsd_jax.io.cells import id_text
from lbsd_jax.io.headers import column_name
from lbsd_jax.tasks.nli import pairs as nli_files
from lbsd_jax.tasks.nli.accuracy import LabelScorer
from lbsd_jax.tasks.squad import questions as squad_files
from lbsd_jax.tasks.squad.accuracy import SpanScorer
from lbsd_jax.tasks.vqa.accuracy import Grader, VqaScorer
from lbsd_jax.tasks.vqa.files import questions as vqa_files


class _Unsaid(str):
    """A default that can be told from the same word, typed."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request(Reading):
    """The arguments of `lbsd score`."""

    task: Literal["vqa", "squad", "hans"] = setting("vqa", "Whose metric to use.")
    annotations: str = setting(None, "The true answers: official, or a table.", once=True)
    predictions: str = setting(None, "A table, or an object from id to answer.", once=True)
    metric: Literal["current", "legacy", "normalised", "folded"] = setting(
        _Unsaid("current"), "VQA's. Unless it is given, tables of your own are folded."
    )
    allow: tuple[Literal["missing", "extra", "repeated"], ...] = setting(
        (), "Go on despite such predictions: any of missing, extra and repeated.", adds=True
    )
    subset: Paths = setting((), "NAME=FILE of question ids, or JSON of such lists.", repeats=True)
    by: tuple[str, ...] = setting((), "A column to break the scores down by.", repeats=True)
    json: bool = setting(False, "Print one JSON object instead of a table.")


Read = tuple[Columns, Scorer, Predictions]  # The true answers, the rules and a model's answers.


def _predictions(request: Request, truth: Columns) -> Predictions:
    for_truth = replies.truth_columns(request.renames)
    given = replies.read(request.predictions, request.renames, for_truth)
    request.renames.check_used()
    return predictions.match(given, truth, request.allow)


def _read_vqa(request: Request) -> Read:
    from lbsd_jax.benchmarks.annotations import read_annotations  # With every benchmark's module.

    truth = read_annotations([request.annotations], [], request.renames)
    if len(truth.splits) > 1:
        raise UserError(f"{request.annotations} has several splits. Score them with `lbsd audit`.")
    given = truth.replies([request.predictions], request.renames)
    request.renames.check_used()
    ((name, split),) = truth.splits.items()
    official = truth.official or not isinstance(request.metric, _Unsaid)
    scorer = truth.benchmark.scorer(request.metric, official=official)
    return split, scorer, truth.match(given, name, request.allow, strict=True)


def _read_squad(request: Request) -> Read:
    truth = squad_files.read_split(request.annotations, request.renames, offsets=False)
    if "answers" not in truth:
        raise UserError(f"{request.annotations} has no answers to score against. Give the dev set.")
    return truth, SpanScorer(), _predictions(request, truth)


def _read_hans(request: Request) -> Read:
    truth = nli_files.read_pairs(request.annotations, request.renames)
    if not {"answer", "heuristic", "pair_id"} <= set(truth):
        raise UserError(f"{request.annotations} is not HANS. Give heuristics_evaluation_set.txt.")
    truth["question_id"] = columns.mapped(id_text, truth["pair_id"])
    scorer = LabelScorer("HANS accuracy (any label but entailment is non-entailment)")
    return truth, scorer, _as_labels(request, truth, _predictions(request, truth))


def _as_labels(request: Request, truth: Columns, given: Predictions) -> Predictions:
    labels = columns.mapped(lambda label: label.strip().lower(), given.answers)

    def error(row: int, message: str) -> UserError:
        return UserError(f"{request.predictions}, pair {truth['question_id'][row]}: {message}")

    nli_files.check_labels(
        [a or "-" for a in labels], (*nli_files.LABELS, nli_files.TWO_WAY[0]), error
    )
    return dataclasses.replace(given, answers=labels, missing=labels == "")


class _Task(NamedTuple):
    read: Callable[[Request], Read]
    columns: tuple[str, ...]


_TASKS = {
    "vqa": _Task(_read_vqa, vqa_files.NAMES),
    "squad": _Task(_read_squad, squad_files.NAMES),
    "hans": _Task(_read_hans, (*nli_files.NAMES, "question_id")),
}


def _warn_of_spelling(
    truth: Columns, given: Predictions, scorer: Scorer, scores: np.ndarray
) -> None:
    if isinstance(scorer, VqaScorer):
        loose = Grader(truth["answers"], "normalised")(given.answers)
        if len(lost := given.answers[(loose > scores + 1e-6) & (given.answers != "")]):
            console.warn(
                f"{len(lost):,} answers lose by their spelling alone "
                f"({some([*dict.fromkeys(lost)])}). "
                "--metric=normalised normalises every answer, as lmms-eval does, and `lbsd audit` "
                "also finds an answer in a sentence."
            )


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
            vqa_files.values_of(truth, column, request.annotations, "--by")
        )
        subsets |= {
            f"{column}={value}": np.flatnonzero(codes == i) for i, value in enumerate(values)
        }
    return subsets


def score(request: Request) -> str:
    task, renames = _TASKS[request.task], request.renames
    if request.metric != "current" and request.task != "vqa":
        raise UserError(f"--metric is VQA's, and {request.task} has only one. Leave it out.")
    renames.check_ours([*task.columns, "prediction", *map(column_name, request.by)], others=False)
    with files.encoding(request.encoding):
        truth, scorer, given = task.read(request)
        subsets = _subsets(request, truth)
    outcomes = grade({MAIN: given.answers}, truth, scorer)
    for grades in outcomes.grades[MAIN].values():
        grades[given.absent if scorer.grades_blanks else given.missing] = 0
    _warn_of_spelling(truth, given, scorer, outcomes.score())
    figures: dict[str, Any] = outcomes.figures(scorer)[MAIN]
    if subsets:
        figures["subsets"] = {
            name: {"questions": len(rows), **outcomes.take(rows).figures(scorer)[MAIN]}
            for name, rows in subsets.items()
        }
    if request.json:
        return json.dumps(figures)
    parts = {"all": figures, **figures.pop("subsets", {})}
    rows = [[n, *(f"{p[k]:.2f}" if k in p else "" for k in figures)] for n, p in parts.items()]
    title = f"{scorer.metric}, in percent, on {len(given.answers):,} questions."
    return f"{title}\n{console.table([['', *figures], *rows])}"
