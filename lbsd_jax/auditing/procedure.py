"""An audit from start to end: read, ask, grade, analyse and write."""

import functools
import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.analysis.analysis import Analysis, analyze
from lbsd_jax.analysis.models import Design, Model, Pairs
from lbsd_jax.auditing import evidence, marking, page, probes
from lbsd_jax.auditing.asking import Incomplete, interviewing
from lbsd_jax.auditing.evidence import Evidence
from lbsd_jax.auditing.request import AuditRequest
from lbsd_jax.auditing.respondents import Reply, Respondent
from lbsd_jax.benchmarks.annotations import Annotations, is_same, read_annotations
from lbsd_jax.columns import Columns
from lbsd_jax.data.pictures import Album
from lbsd_jax.data.predictions.replies import check_truth_is_apart
from lbsd_jax.data.questions import reader as questions
from lbsd_jax.errors import UserError
from lbsd_jax.io import files
from lbsd_jax.io.cells import column_name
from lbsd_jax.io.paths import local
from lbsd_jax.report import folder
from lbsd_jax.scoring.outcomes import BLANK, DEBIASED, SHUFFLED, widened
from lbsd_jax.scoring.vqa import VqaScorer

Replies = Mapping[str, Mapping[str, Sequence[Reply]]]  # By model, and then by pass.


class Inputs(NamedTuple):
    """What an audit's files hold."""

    truth: Annotations
    splits: dict[str, Evidence]
    train: Columns | None
    pairs: Sequence[Sequence[str]]
    subsets: Mapping[str, set[str]]


def run_audit(request: AuditRequest, models: Mapping[str, Any]) -> Analysis:
    """Audits `models`, each of which is a `Respondent` or a model's files."""
    asked = {name: model for name, model in models.items() if isinstance(model, Respondent)}
    files_of = {name: model for name, model in models.items() if name not in asked}
    # All that can be refused is, before a model spends hours.
    if not asked and (request.noise or request.prompt):
        raise UserError("--noise and --prompt are for a model that the audit asks. Give --model.")
    if request.out:
        folder.check_free(local(request.out), page.FIXED_NAMES, "audit")
    inputs, album = _read(request, files_of, [*models])
    known = {name: evidence.known_about(files_of.get(name, ())) for name in models}
    truths = [split.truth for split in inputs.splits.values()]
    with interviewing(asked, truths, album, request) as interviews:
        try:
            replies = {name: interview.ask() for name, interview in interviews.items()}
        except Incomplete as why:
            if request.out:  # An earlier model's scores must not pass for this one's.
                results = json.dumps(why.results).encode()
                folder.write(local(request.out), {"audit.json": results}, "audit")
            raise
        for name in replies:
            known[name]["corrections"] = marking.add_passes(name, replies[name], inputs.splits)
        left_out = _leave_out_unasked(inputs, replies)
        shown = album if request.embed_images else Album(None)
        analysis = _analyze(request, inputs, known, shown, left_out)
        if request.out:
            answers = marking.prediction_files(inputs.splits, analysis.models.values())
            folder.write(local(request.out), page.files_of(analysis, shown) | answers, "audit")
    return analysis


def _read_truth(request: AuditRequest, predictions: Sequence[Any], *, asks: bool) -> Annotations:
    """Reads the annotations, or else the first model's `predictions`, if a tool put it there."""
    is_one_file = len(predictions) == 1 and not evidence.run_in(predictions)
    annotations = request.annotations or (predictions if is_one_file else ())
    if not annotations:
        raise UserError("Give the true answers with --annotations=FILE.")
    numbered = asks or any(is_same(a, b) for a in predictions for b in annotations)
    return read_annotations(
        annotations, request.questions, request.renames, numbered=numbered, rules=request.benchmark
    )


def _read(
    request: AuditRequest, files_of: Mapping[str, Any], models: Sequence[str]
) -> tuple[Inputs, Album]:
    """Reads every file. Those of `models` that have no `files_of` are to be asked."""
    renames, asks = request.renames, len(files_of) < len(models)
    ours = [*questions.NAMES, "prediction", "p_yes", "mark", *map(column_name, request.by)]
    renames.check_ours(ours, others=True)
    by_pass = {
        DEBIASED: files_of,
        SHUFFLED: evidence.of_models(request.shuffled, models, "--shuffled"),
        BLANK: evidence.of_models(request.blind, models, "--blind"),
    }
    with files.encoding(request.encoding):
        truth = _read_truth(request, next(iter(files_of.values()), ()), asks=asks)
        replies = evidence.read_replies(by_pass, truth, renames)
        if not request.annotations:
            check_truth_is_apart(next(iter(replies.values())))
        train = None
        if request.train:
            read = questions.read_questions(request.train, renames, needs=["answer"])
            train = read.scored().with_options()
        pairs = evidence.read_pairs(request.pairs, truth) if request.pairs else []
        subsets = evidence.read_subsets(request.subset, truth)
    renames.check_used()
    _fill_types(truth.splits, train)
    for name, column in itertools.product(truth.splits, request.by):
        columns.column_key(truth.splits[name], column, f"The split {name}", "--by")
    partial = bool(asks or request.sample or request.skip_missing_images)
    truth, album = truth.with_album(request.images, is_needed=partial or request.embed_images)
    if request.embed_images and album.is_empty and not request.images:
        raise UserError("--embed_images needs the photographs. Give their folder with --images.")
    if not asks:
        album.check_has_some(split.get("image_id", ()) for split in truth.splits.values())
    if partial:
        truth = probes.askable(truth, album, request, pairs)
    allow = [*request.allow, "missing", "unanswered"] if request.only_answered else request.allow
    match = functools.partial(truth.match, partial=partial, with_marks=request.with_marks)
    splits = {
        name: Evidence(split, {key: match(ways, name, allow) for key, ways in replies.items()})
        for name, split in truth.splits.items()
    }
    evidence.check_splits_apart(splits)
    return Inputs(truth, splits, train, pairs, subsets), album


def _leave_out_unasked(inputs: Inputs, replies: Replies) -> int:
    """Drops and counts the questions that a server missed, which are not wrong answers."""
    unasked = np.any([[r.may_pass for r in by_pass[DEBIASED]] for by_pass in replies.values()], 0)
    if unasked.any():
        ends = np.cumsum([columns.length(split.truth) for split in inputs.splits.values()])[:-1]
        for (name, split), rows in zip(inputs.splits.items(), np.split(unasked, ends), strict=True):
            inputs.splits[name] = split.take(~widened(rows, split.truth))
    return int(unasked.sum())


def _fill_types(splits: Mapping[str, Columns], train: Columns | None) -> None:
    """Gives every table question types, by one rule."""
    tables = {"train": train or {}} | {f"/{name}": split for name, split in splits.items()}
    if worded := {name: table for name, table in tables.items() if "question" in table}:
        questions.fill_question_types(worded)
    if not train:
        return
    known = set(train["question_type"].tolist())
    for name, split in splits.items():
        if np.mean([kind in known for kind in split["question_type"]]) < 0.5:
            console.warn(
                f"Most question types of {name} are not in --train, so they get the prior of all "
                "questions. Give both a column question_type, or both their questions."
            )


def _grouping(truth: Columns, by: Sequence[str]) -> Columns:
    """Returns the columns asked for, and the question type. Any other column may be private."""
    names = [*by, "question_type"] if len(set(truth["question_type"].tolist())) > 1 else by
    return {name: columns.values_of(truth, name, "The annotations", "--by") for name in names}


def _paired_rows(truth: Columns, pairs: Sequence[Sequence[str]]) -> Pairs:
    rows = {key: row for row, key in enumerate(truth["question_id"].tolist())}
    inside = [(rows[a], rows[b]) for a, b in pairs if a in rows and b in rows]
    return np.array(inside, int).reshape(-1, 2)


def _metric(scorer: VqaScorer, split: Evidence) -> str:
    """Names the rule behind the models' scores."""
    by_model = {model: rows for (mode, model), rows in split.answers.items() if mode == DEBIASED}
    marked = [model for model, predictions in by_model.items() if predictions.is_marked]
    if not marked:
        return scorer.metric
    whose = "each file" if len(marked) == len(by_model) else f"the files of {', '.join(marked)}"
    return f"the marks in {whose}, and otherwise {scorer.metric}"


def _analyze(
    request: AuditRequest, inputs: Inputs, known: Mapping[str, Any], album: Album, left_out: int
) -> Analysis:
    truth, splits, train, pairs, subsets = inputs
    if request.only_answered:
        splits = {name: evidence.only_answered(split, name) for name, split in splits.items()}
    benchmark, tests = truth.benchmark, list(splits)
    if benchmark.pooled and (pooled := evidence.pooled([*splits.values()])):
        splits, tests = splits | {"all": pooled}, ["all"]  # Its parts are judged together.
    parts = evidence.subsets_of({name: splits[name] for name in tests}, subsets)
    splits, tests = splits | parts, list(dict.fromkeys([*tests, *parts]))
    scorer = truth.scorer(request.metric)
    outcomes = {name: marking.outcomes_of(split, scorer, train) for name, split in splits.items()}
    models = [Model(name, {0: outcomes}, name, **fields) for name, fields in known.items()]
    asked = {name: outcomes[name].questions for name in splits}
    design = Design(
        splits=list(splits),
        tests=tests,
        subsets=list(parts),
        metric=_metric(scorer, splits[tests[0]]),
        benchmark=truth.title or None,
        totals=scorer.totals,
        shares=scorer.shares,
        across=benchmark.across,
        compared=[(later, first) for first, later in itertools.combinations(models, 2)],
        priors_from="train" if train else "annotations",
        groups={name: _grouping(asked[name], request.by) for name in splits},
        pairs={name: _paired_rows(asked[name], pairs) for name in splits},
        has_photo=album.has,
        left_out=left_out,
    )
    return analyze(models, design)
