"""An audit from start to end: read, ask, mark, measure and write."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lbsd_jax import columns, console
from lbsd_jax.auditing import asking, evidence, page, probes
from lbsd_jax.auditing.asking import Model
from lbsd_jax.auditing.evidence import BLIND, SEEN, SHUFFLED, Evidence, Key
from lbsd_jax.auditing.findings import findings
from lbsd_jax.auditing.marking import Marked
from lbsd_jax.auditing.request import AuditRequest, ProbeRequest
from lbsd_jax.auditing.results import Results, as_stored, measure
from lbsd_jax.benchmarks.annotations import Annotations, read_annotations
from lbsd_jax.columns import Columns
from lbsd_jax.errors import UserError
from lbsd_jax.evaluation.failures import Failures
from lbsd_jax.evaluation.predictions import Predictions
from lbsd_jax.io import files
from lbsd_jax.io.headers import column_name
from lbsd_jax.io.paths import local
from lbsd_jax.report import folder, output
from lbsd_jax.report.examples import Album
from lbsd_jax.tasks.vqa.files import choices, questions

Said = dict[str, dict[Key, Predictions]]  # By split.


def _fill_types(splits: Mapping[str, Columns], train: Columns | None) -> None:
    everything = {**({"train": train} if train else {}), **{f"/{k}": v for k, v in splits.items()}}
    if worded := {name: own for name, own in everything.items() if "question" in own}:
        questions.fill_question_types(worded)
    if not train:
        return
    known = set(train["question_type"].tolist())
    for name, split in splits.items():
        if columns.mapped(known.__contains__, split["question_type"], bool).mean() < 0.5:
            console.warn(
                f"Most question types of {name} are not in --train, so they get the prior of all "
                "questions. Give both a column question_type, or both their questions."
            )


def _asked(
    models: Mapping[str, Model], truth: Annotations, album: Album, out: Path | None, batch_size: int
) -> Said:
    """Returns the answers from three passes of each callable."""
    found: Said = {name: {} for name in truth.splits}
    passes = {name: probes.passes(split) for name, split in truth.splits.items() if models}
    everything = [probe for own in passes.values() for asked in own.values() for probe in asked]
    interview = asking.Interview(everything, album, batch_size, Failures(*truth.splits.values()))
    stems: list[str] = []
    for model, function in models.items():
        stems.append(output.file_name(model, stems))
        path = out and out / "answers" / f"{stems[-1]}.jsonl"
        answers = interview.ask(function, model, path)
        for name, own in passes.items():
            for view, asked in own.items():
                written = columns.texts(answers.get(probe, "") for probe in asked)
                said, absent = (
                    choices.chosen(written, truth.splits[name]),
                    np.zeros(len(asked), bool),
                )
                places = np.full_like(said, "")
                found[name][view, model] = Predictions(said, written == "", absent, places)
    return found


def _marked(
    request: AuditRequest, truth: Annotations, said: Said, train: Columns | None
) -> dict[str, Marked]:
    splits = {name: Evidence(split, said[name]) for name, split in truth.splits.items()}
    if request.only_answered:
        splits = {name: evidence.only_answered(own, name) for name, own in splits.items()}
    if truth.benchmark.pooled and (whole := evidence.pooled([*splits.values()])):
        splits["all"] = whole
    official = truth.official or bool(request.metric)
    scorer = truth.benchmark.scorer(request.metric or "current", official=official)
    return {name: Marked(own, scorer, train) for name, own in splits.items()}


def run_audit(
    request: AuditRequest,
    models: Mapping[str, Any],
    probing: ProbeRequest | None = None,
    batch_size: int = 1,
) -> Results:
    """`models` has, by name, a callable or a model's files. `probing` chooses what to ask."""
    renames, out = request.renames, local(request.out) if request.out else None
    renames.check_ours([*questions.NAMES, "prediction", *map(column_name, request.by)], others=True)
    called = {name: own for name, own in models.items() if callable(own)}
    given = {
        SEEN: {name: own for name, own in models.items() if name not in called},
        SHUFFLED: evidence.of_models(request.shuffled, [*models], "--shuffled"),
        BLIND: evidence.of_models(request.blind, [*models], "--blind"),
    }
    # All that can be refused is, before a callable spends hours.
    if out:
        folder.check_free(out, page.FIXED_NAMES, "audit")
    if request.embed_images and not request.images:
        raise UserError("--embed_images needs the photographs. Give their folder with --images.")
    album, numbered = Album(request.images), bool(called)
    with files.encoding(request.encoding):
        truth = read_annotations(request.annotations, request.questions, renames, numbered=numbered)
        replies = evidence.read_replies(given, truth, renames)
        train = evidence.read_train(request.train, truth, renames) if request.train else None
        pairs = evidence.read_pairs(request.pairs, truth)
    renames.check_used()
    _fill_types(truth.splits, train)
    for name, split in truth.splits.items():
        for column in request.by:
            questions.column_key(split, column, f"The split {name}", "--by")
    partial = bool(probing and (called or probing.sample or probing.skip_missing_images))
    if probing and partial:
        truth = probes.askable(truth, album, probing)
    allow = [*request.allow, *["missing", "unanswered"] * request.only_answered]
    said = {
        name: {key: truth.match(own, name, allow, partial=partial) for key, own in replies.items()}
        for name in truth.splits
    }
    evidence.check_splits_apart(truth, said)
    for name, own in _asked(called, truth, album, out, batch_size).items():
        said[name] |= own
    marked = _marked(request, truth, said, train)
    shown = album if request.embed_images else Album(None)
    results = measure(marked, [*models], truth.benchmark, pairs, request.by, shown.has)
    results["pooled"] = len(marked) > len(truth.splits)
    results["priors_from"] = "train" if train else "annotations"
    results["findings"] = findings(results)
    if out:
        folder.write(out, page.files_of(results, shown), "audit")
    return as_stored(results)
