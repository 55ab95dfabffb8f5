"""`lbsd score`: a file of predictions against a file of true answers."""

import dataclasses
import json
from typing import Any

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.auditing.request import ScoreRequest
from lbsd_jax.benchmarks import nli, squad
from lbsd_jax.columns import Columns
from lbsd_jax.data.predictions import replies
from lbsd_jax.data.predictions.matching import Predictions, match
from lbsd_jax.data.questions import reader as vqa_files
from lbsd_jax.errors import UserError, some
from lbsd_jax.io import files, id_lists
from lbsd_jax.io.cells import column_name, id_text
from lbsd_jax.report.formats import as_text, score_table
from lbsd_jax.scoring.outcomes import MAIN, Scorer, grades_of_groups, questions_of_groups, rounded
from lbsd_jax.scoring.text import LabelScorer, SpanScorer
from lbsd_jax.scoring.vqa import Grader, VqaScorer

Read = tuple[Columns, Scorer, Predictions]  # The true answers, the rules and a model's answers.


def _predictions(request: ScoreRequest, truth: Columns) -> Predictions:
    for_truth = replies.truth_columns(request.renames)
    predicted = replies.read(request.predictions, request.renames, for_truth)
    request.renames.check_used()
    return match(predicted, truth, request.allow)


def _read_vqa(request: ScoreRequest) -> Read:
    # These bring every benchmark's module.
    from lbsd_jax.auditing import evidence
    from lbsd_jax.benchmarks.annotations import is_same, read_annotations

    path, renames = request.truth_file, request.renames
    numbered = is_same(path, request.predictions)
    truth = read_annotations([path], [], renames, numbered=numbered, rules=request.benchmark)
    ways = truth.replies([request.predictions], renames)
    if not request.annotations:
        replies.check_truth_is_apart(ways)
    renames.check_used()
    splits = []
    for name, split in truth.splits.items():
        answers = truth.match(ways, name, request.allow, strict=True, with_marks=request.with_marks)
        splits.append(evidence.Evidence(split, {MAIN: answers}))
    whole = splits[0] if len(splits) == 1 else evidence.pooled(splits)
    if whole is None:
        raise UserError(f"{path} has several splits. Score them with `lbsd audit`.")
    return whole.truth, truth.scorer(request.metric), whole.answers[MAIN]


def _read_squad(request: ScoreRequest) -> Read:
    truth = squad.read_split(request.annotations, request.renames, offsets=False)
    if "answers" not in truth:
        raise UserError(f"{request.annotations} has no answers to score against. Give the dev set.")
    return truth, SpanScorer(), _predictions(request, truth)


def _read_hans(request: ScoreRequest) -> Read:
    truth = nli.read_pairs(request.annotations, request.renames)
    if not {"answer", "heuristic", "pair_id"} <= set(truth):
        raise UserError(f"{request.annotations} is not HANS. Give heuristics_evaluation_set.txt.")
    truth["question_id"] = columns.mapped(id_text, truth["pair_id"])
    predicted = _predictions(request, truth)
    labels = columns.mapped(lambda label: label.strip().lower(), predicted.answers)

    def error(row: int, message: str) -> UserError:
        return UserError(f"{request.predictions}, pair {truth['question_id'][row]}: {message}")

    allowed = (*nli.LABELS, nli.TWO_WAY[0])
    nli.check_labels([label or "-" for label in labels], allowed, error)
    scorer = LabelScorer("HANS accuracy (any label but entailment is non-entailment)")
    return truth, scorer, dataclasses.replace(predicted, answers=labels, missing=labels == "")


# Each task's reader, and the names that --columns can give.
_TASKS = {
    "vqa": (_read_vqa, vqa_files.NAMES),
    "squad": (_read_squad, squad.NAMES),
    "hans": (_read_hans, (*nli.NAMES, "question_id")),
}


def _warn_of_spelling(truth: Columns, answers: np.ndarray, scores: np.ndarray) -> None:
    loose = Grader(truth["answers"], "normalised")(answers)
    lost = answers[(loose > scores + 1e-6) & (answers != "")]
    if len(lost):
        console.warn(
            f"{len(lost):,} answers lose by their spelling alone ({some([*dict.fromkeys(lost)])}). "
            "--metric=normalised normalises every answer, as lmms-eval does, and `lbsd audit` "
            "also finds an answer in a sentence."
        )


def _subsets(request: ScoreRequest, truth: Columns) -> dict[str, np.ndarray]:
    """Returns the rows of each list of --subset, and of each value of the columns of --by."""
    subsets = id_lists.subsets(request.subset, truth["question_id"].tolist(), request.truth_file)
    for column in request.by:
        cells = columns.values_of(truth, column, request.truth_file, "--by")
        codes, values = columns.factorize(cells)
        for code, value in enumerate(values):
            subsets[f"{column}={value}"] = np.flatnonzero(codes == code)
    return subsets


def score(request: ScoreRequest) -> str:
    """Returns the scores of the predictions and of their subsets, as a table or as JSON."""
    read, names = _TASKS[task := request.task]
    if not request.annotations and task != "vqa":
        raise UserError("Give the true answers with --annotations=FILE.")
    if (request.benchmark or request.metric not in (None, "current")) and task != "vqa":
        raise UserError(f"--metric and --benchmark are VQA's, not {task}'s. Leave them out.")
    ours = [*names, "prediction", "mark", *map(column_name, request.by)]
    request.renames.check_ours(ours, others=False)
    with files.encoding(request.encoding):
        truth, scorer, predicted = read(request)
        subsets = _subsets(request, truth)
    questions, grades = scorer.questions(truth), predicted.graded(scorer.grader(truth), scorer)
    totals = {}
    if isinstance(scorer, VqaScorer):
        if not predicted.is_marked:
            _warn_of_spelling(truth, predicted.answers, grades["score"])
        totals = scorer.totals(questions, grades)
        if (groups := scorer.groups(truth)) is not None:
            questions = questions_of_groups(questions, groups)
            grades = grades_of_groups(grades, groups)
            subsets = {name: np.unique(groups[rows]) for name, rows in subsets.items()}
    figures: dict[str, Any] = scorer.summarize(questions, grades)
    figures |= {name: rounded(total) for name, total in totals.items()}
    parts = {
        name: scorer.summarize(columns.take(questions, rows), columns.take(grades, rows))
        for name, rows in subsets.items()
    }
    if request.json:
        for name, rows in subsets.items():
            figures.setdefault("subsets", {})[name] = {"questions": len(rows), **parts[name]}
        return json.dumps(figures)
    metric = "The file's own marks" if predicted.is_marked else scorer.metric
    title = f"{metric}, in percent, on {columns.length(questions):,} questions."
    scores = [([name], part) for name, part in {"all": figures, **parts}.items()]
    return as_text(score_table([""], scores, title=title))
