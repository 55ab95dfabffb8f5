"""An audit from start to end: read, ask, grade, analyse and write."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.auditing import asking, evidence, probes
from lbsd_jax.auditing.evidence import Evidence
from lbsd_jax.auditing.marking import outcomes_of
from lbsd_jax.auditing.request import AuditRequest, ProbeRequest
from lbsd_jax.benchmarks.annotations import Annotations, as_answers, is_same, read_annotations
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.errors import UserError
from lbsd_jax.evaluation.analysis import Analysis, analyze
from lbsd_jax.evaluation.failures import Failures
from lbsd_jax.evaluation.models import Design, Model, Pairs
from lbsd_jax.evaluation.outcomes import BLIND, SEEN, SHUFFLED
from lbsd_jax.evaluation.predictions import Predictions
from lbsd_jax.evaluation.replies import check_truth_is_apart
from lbsd_jax.io import files
from lbsd_jax.io.headers import column_name
from lbsd_jax.io.paths import local
from lbsd_jax.report import audit, folder, output
from lbsd_jax.report.examples import Album
from lbsd_jax.tasks.vqa.accuracy import VqaScorer
from lbsd_jax.tasks.vqa.files import questions

# Any other column may be private, and is shown only if --by names it.
_CATEGORIES: dict[str, Sequence[str]] = {"GQA": ("structure", "subject", "global_group")}
_CATEGORIES |= dict.fromkeys(("POPE", "MME", "MMBench", "MMMU", "OCRBench"), ("category",))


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


def _ask(
    models: Mapping[str, asking.Model],
    splits: Mapping[str, Evidence],
    album: Album,
    out: Path | None,
    batch_size: int,
) -> None:
    """Adds three passes of each callable to the evidence."""
    passes: dict[tuple[str, str], list[probes.Probe]] = {}
    for name, split in splits.items():
        passes |= {(name, view): asked for view, asked in probes.passes(split.truth).items()}
    failures = Failures(*(split.truth for split in splits.values()))
    interview = asking.Interview(itertools.chain(*passes.values()), album, batch_size, failures)
    stems: list[str] = []
    for model, function in models.items():
        stems.append(output.file_name(model, stems))
        answers = interview.ask(
            function, model, out / f"answers/{stems[-1]}.jsonl" if out else None
        )
        for (name, view), asked in passes.items():
            written = columns.texts(answers.get(probe, "") for probe in asked)
            said, failed = as_answers(written, splits[name].truth), written == ""
            never, places = np.zeros_like(failed), np.full_like(said, "")
            unknown = np.full(len(said), np.nan)
            given = Predictions(said, failed, never, never, places, unknown, unknown)
            splits[name].said[view, model] = given


def _grouping(truth: Columns, by: Sequence[str], benchmark: str) -> Columns:
    """Returns the columns asked for, the question type, and a benchmark's that have few values."""
    names = list(by)
    if len(set(truth["question_type"].tolist())) > 1:
        names.append("question_type")
    for name in _CATEGORIES.get(benchmark, ()):
        values = truth.get(EXTRA + name, ())
        if 2 <= len(set(values)) <= min(20, len(values) / 5):
            names.append(name)
    return {name: questions.values_of(truth, name, "The annotations", "--by") for name in names}


def _paired_rows(truth: Columns, pairs: Sequence[Sequence[str]]) -> Pairs:
    rows = {key: row for row, key in enumerate(truth["question_id"].tolist())}
    inside = [(rows[a], rows[b]) for a, b in pairs if a in rows and b in rows]
    return np.array(inside, int).reshape(-1, 2)


def run_audit(
    request: AuditRequest,
    models: Mapping[str, Any],
    probing: ProbeRequest | None = None,
    batch_size: int = 1,
) -> Analysis:
    """Audits `models`, each a callable or a model's files. `probing` chooses what to ask."""
    renames, out = request.renames, local(request.out) if request.out else None
    ours = [*questions.NAMES, "prediction", "p_yes", "mark", *map(column_name, request.by)]
    renames.check_ours(ours, others=True)
    called = {name: source for name, source in models.items() if callable(source)}
    given = {
        SEEN: {name: source for name, source in models.items() if name not in called},
        SHUFFLED: evidence.of_models(request.shuffled, [*models], "--shuffled"),
        BLIND: evidence.of_models(request.blind, [*models], "--blind"),
    }

    # All that can be refused is, before a callable spends hours.
    if out:
        folder.check_free(out, audit.FIXED_NAMES, "audit")
    if request.embed_images and not request.images:
        raise UserError("--embed_images needs the photographs. Give their folder with --images.")
    album = Album(request.images)
    # A tool's result file has the truth in it.
    first = next(iter(given[SEEN].values()), ())
    is_one_file = len(first) == 1 and not evidence.run_in(first)
    annotations = request.annotations or (first if is_one_file else ())
    if not annotations:
        raise UserError("Give the true answers with --annotations=FILE.")
    numbered = bool(called) or any(is_same(a, b) for a in first for b in annotations)
    with files.encoding(request.encoding):
        truth = read_annotations(
            annotations, request.questions, renames, numbered=numbered, rules=request.benchmark
        )
        replies = evidence.read_replies(given, truth, renames)
        if not request.annotations:
            check_truth_is_apart(next(iter(replies.values())))
        train = evidence.read_train(request.train, truth, renames) if request.train else None
        pairs = evidence.read_pairs(request.pairs, truth) if request.pairs else []
        subsets = evidence.read_subsets(request.subset, truth)
    renames.check_used()
    known = {name: evidence.known_about(given[SEEN].get(name, ())) for name in models}
    _fill_types(truth.splits, train)
    for name, split in truth.splits.items():
        for column in request.by:
            questions.column_key(split, column, f"The split {name}", "--by")
    if not called:
        album.check_has_some(split.get("image_id", ()) for split in truth.splits.values())
    partial = False
    if probing and (called or probing.sample or probing.skip_missing_images):
        truth, partial = probes.askable(truth, album, probing), True
    allow = [*request.allow, "missing", "unanswered"] if request.only_answered else request.allow
    splits = {}
    for name, split in truth.splits.items():
        said = {
            key: truth.match(ways, name, allow, partial=partial, with_marks=request.with_marks)
            for key, ways in replies.items()
        }
        splits[name] = Evidence(split, said)
    evidence.check_splits_apart(splits)

    if called:
        _ask(called, splits, album, out, batch_size)
    if request.only_answered:
        splits = {name: evidence.only_answered(split, name) for name, split in splits.items()}
    shown = album if request.embed_images else Album(None)
    analysis = _analyze(request, truth, splits, subsets, known, train, pairs, shown)
    if out:
        folder.write(out, audit.files_of(analysis, shown), "audit")
    return analysis


def _metric(scorer: VqaScorer, split: Evidence) -> str:
    """Names the rule behind the models' scores."""
    said = {model: given for (view, model), given in split.said.items() if view == SEEN}
    marked = [model for model, given in said.items() if given.is_marked]
    if not marked:
        return scorer.metric
    whose = "each file" if len(marked) == len(said) else f"the files of {', '.join(marked)}"
    return f"the marks in {whose}, and otherwise {scorer.metric}"


def _analyze(
    request: AuditRequest,
    truth: Annotations,
    splits: dict[str, Evidence],
    subsets: Mapping[str, set[str]],
    known: Mapping[str, Mapping[str, Any]],
    train: Columns | None,
    pairs: Sequence[Sequence[str]],
    album: Album,
) -> Analysis:
    benchmark, tests = truth.benchmark, list(splits)
    if benchmark.pooled and (pooled := evidence.pooled([*splits.values()])):
        # A benchmark's parts are judged together.
        splits, tests = splits | {"all": pooled}, ["all"]
    judged = evidence.with_subsets({name: splits[name] for name in tests}, subsets)
    parts = [name for name in judged if name not in tests]
    splits, tests = splits | judged, list(judged)
    scorer = truth.scorer(request.metric)
    outcomes = {name: outcomes_of(split, scorer, train) for name, split in splits.items()}
    models = [Model(name, {0: outcomes}, name, **fields) for name, fields in known.items()]
    asked = {name: outcomes[name].questions for name in splits}
    design = Design(
        splits=list(splits),
        tests=tests,
        subsets=parts,
        metric=_metric(scorer, splits[tests[0]]),
        benchmark=truth.title or None,
        totals=scorer.totals,
        shares=scorer.shares,
        across=benchmark.across,
        compared=[(later, first) for first, later in itertools.combinations(models, 2)],
        priors_from="train" if train else "annotations",
        groups={name: _grouping(asked[name], request.by, truth.title) for name in splits},
        pairs={name: _paired_rows(asked[name], pairs) for name in splits},
        has_photo=album.has,
    )
    return analyze(models, design)
