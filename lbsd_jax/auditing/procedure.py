"""An audit from start to end: read, ask, grade, analyse and write."""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lbsd_jax import console
from lbsd_jax.analysis.analysis import Analysis, analyze
from lbsd_jax.analysis.corrections import corrected_name
from lbsd_jax.analysis.models import Design, Model, Pairs
from lbsd_jax.auditing import evidence, probes
from lbsd_jax.auditing import page as audit
from lbsd_jax.auditing.evidence import Evidence
from lbsd_jax.auditing.marking import outcomes_of
from lbsd_jax.auditing.passes import Strengths, add_passes
from lbsd_jax.auditing.request import AuditRequest
from lbsd_jax.auditing.respondents import Respondent
from lbsd_jax.benchmarks.annotations import Annotations, is_same, read_annotations
from lbsd_jax.columns import EXTRA, Columns
from lbsd_jax.data.predictions.replies import check_truth_is_apart
from lbsd_jax.data.questions import reader as questions
from lbsd_jax.errors import UserError
from lbsd_jax.io import files
from lbsd_jax.io.headers import column_name
from lbsd_jax.io.paths import local
from lbsd_jax.report import folder, output
from lbsd_jax.report.examples import Album
from lbsd_jax.scoring.outcomes import BLANK, DEBIASED, SHUFFLED
from lbsd_jax.scoring.vqa import VqaScorer, official_id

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
    models: Mapping[str, Respondent],
    splits: Mapping[str, Evidence],
    album: Album,
    request: AuditRequest,
) -> dict[str, Strengths]:
    """Adds each model's passes to the evidence. Returns the strengths of its corrections."""
    stems, strengths = list[str](), {}
    for label, model in models.items():
        stems.append(output.file_name(label, stems))
        path = local(request.out) / f"answers/{stems[-1]}.jsonl" if request.out else None
        strengths[label] = add_passes(model, label, splits, album, request, path)
    return {label: of_model for label, of_model in strengths.items() if of_model is not None}


def _prediction_files(
    splits: Mapping[str, Evidence], strengths: Mapping[str, Strengths]
) -> output.Files:
    """Returns the answers of each model that was corrected, as it gave them and as corrected."""
    written, stems = {}, list[str]()
    for model in filter(strengths.get, strengths):
        names = [model, *(corrected_name(model, name) for name in strengths[model])]
        for name, (split, (truth, said)) in itertools.product(names, splits.items()):
            given, lines = said[DEBIASED, name], []
            for key, answer, p_yes in zip(
                truth["question_id"], given.answers, given.p_yes, strict=True
            ):
                record = {"question_id": official_id(key), "prediction": answer}
                record |= {} if np.isnan(p_yes) else {"p_yes": round(p_yes, 6)}
                lines.append(json.dumps(record, ensure_ascii=False) + "\n")
            stems.append(output.file_name(f"{name} {split}" if len(splits) > 1 else name, stems))
            written[f"predictions/{stems[-1]}.jsonl"] = output.encoded("".join(lines))
    return written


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


def run_audit(request: AuditRequest, models: Mapping[str, Any]) -> Analysis:
    """Audits `models`, each of which is a `Respondent` or a model's files."""
    renames, out = request.renames, local(request.out) if request.out else None
    ours = [*questions.NAMES, "prediction", "p_yes", "mark", *map(column_name, request.by)]
    renames.check_ours(ours, others=True)
    called = {name: source for name, source in models.items() if isinstance(source, Respondent)}
    given = {
        DEBIASED: {name: source for name, source in models.items() if name not in called},
        SHUFFLED: evidence.of_models(request.shuffled, [*models], "--shuffled"),
        BLANK: evidence.of_models(request.blind, [*models], "--blind"),
    }

    # All that can be refused is, before a model spends hours.
    if not called and (request.noise or request.prompt):
        raise UserError("--noise and --prompt are for a model that the audit asks. Give --model.")
    if out:
        folder.check_free(out, audit.FIXED_NAMES, "audit")
    if request.embed_images and not request.images:
        raise UserError("--embed_images needs the photographs. Give their folder with --images.")
    album = Album(request.images)
    # A tool's result file has the truth in it.
    first = next(iter(given[DEBIASED].values()), ())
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
    known = {name: evidence.known_about(given[DEBIASED].get(name, ())) for name in models}
    _fill_types(truth.splits, train)
    for name, split in truth.splits.items():
        for column in request.by:
            questions.column_key(split, column, f"The split {name}", "--by")
    if not called:
        album.check_has_some(split.get("image_id", ()) for split in truth.splits.values())
    partial = False
    if called or request.sample or request.skip_missing_images:
        truth, partial = probes.askable(truth, album, request), True
    allow = [*request.allow, "missing", "unanswered"] if request.only_answered else request.allow
    splits = {}
    for name, split in truth.splits.items():
        said = {
            key: truth.match(ways, name, allow, partial=partial, with_marks=request.with_marks)
            for key, ways in replies.items()
        }
        splits[name] = Evidence(split, said)
    evidence.check_splits_apart(splits)

    for name, strengths in (corrected := _ask(called, splits, album, request)).items():
        known[name]["corrections"] = strengths
    predictions = _prediction_files(splits, corrected)
    if request.only_answered:
        splits = {name: evidence.only_answered(split, name) for name, split in splits.items()}
    shown = album if request.embed_images else Album(None)
    analysis = _analyze(request, truth, splits, subsets, known, train, pairs, shown)
    if out:
        folder.write(out, audit.files_of(analysis, shown) | predictions, "audit")
    return analysis


def _metric(scorer: VqaScorer, split: Evidence) -> str:
    """Names the rule behind the models' scores."""
    said = {model: given for (view, model), given in split.said.items() if view == DEBIASED}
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
