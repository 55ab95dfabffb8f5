"""A model's passes over an audit's questions, as predictions, with their corrections."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from lbsd_jax import columns
from lbsd_jax.analysis import corrections
from lbsd_jax.analysis.controls.blind import images_of
from lbsd_jax.analysis.controls.guesses import folds_of
from lbsd_jax.analysis.corrections import BLANK_CONTRAST, NOISE_CONTRAST, PRIOR_SHIFT, LogProbs
from lbsd_jax.auditing import probes
from lbsd_jax.auditing.asking import Interview
from lbsd_jax.auditing.evidence import Evidence
from lbsd_jax.auditing.probes import NOISED, YES_NO
from lbsd_jax.auditing.request import AuditRequest
from lbsd_jax.auditing.respondents import Reply, Respondent
from lbsd_jax.benchmarks.annotations import as_answers
from lbsd_jax.columns import Columns
from lbsd_jax.data.predictions.failures import Failures
from lbsd_jax.data.predictions.matching import Predictions
from lbsd_jax.report.examples import Album
from lbsd_jax.scoring import choices
from lbsd_jax.scoring.final_answer import final_answer, yes_or_no
from lbsd_jax.scoring.outcomes import BLANK, DEBIASED, PASSES

LABELS = [*YES_NO, *choices.LETTERS]
_WRITTEN = columns.texts([*YES_NO, *(f"({letter})" for letter in choices.LETTERS)])
_CONTRASTS = {BLANK_CONTRAST: BLANK, NOISE_CONTRAST: NOISED}
Strengths = dict[str, list[float]]  # Each fold's, by correction.


class Pass(NamedTuple):
    written: np.ndarray  # Empty where the call failed.
    logprobs: LogProbs  # A row is NaN if the model gave none.


def _as_pass(replies: Sequence[Reply]) -> Pass:
    logprobs = np.full((len(replies), len(LABELS)), np.nan)
    for row, reply in enumerate(replies):
        if reply.logprobs:
            logprobs[row] = [reply.logprobs.get(label, -np.inf) for label in LABELS]
    return Pass(columns.texts(reply.text for reply in replies), logprobs)


def _labels(answers: np.ndarray, truth: Columns) -> np.ndarray:
    """Returns each answer's place in LABELS, or -1."""
    labels = columns.mapped(lambda text: yes_or_no(final_answer(text)) or "", answers)
    if "letter" in truth:
        labels = np.where(choices.has_options(truth), choices.letters_of(answers, truth), labels)
    return columns.mapped(lambda label: LABELS.index(label) if label in LABELS else -1, labels, int)


def _predictions(given: Pass, truth: Columns) -> Predictions:
    said, failed = as_answers(given.written, truth), given.written == ""
    labels, probabilities = _labels(said, truth), softmax(given.logprobs, axis=1)
    probabilities[labels < 0] = np.nan  # It gave none of the answers that they are about.
    p_yes = np.where(labels < len(YES_NO), probabilities[:, 0], np.nan)
    confidence = probabilities[np.arange(len(said)), labels]
    never, places, unmarked = np.zeros_like(failed), np.full_like(said, ""), p_yes * np.nan
    return Predictions(said, failed, never, never, places, p_yes, unmarked, confidence)


def _corrected(
    passes: Mapping[str, Pass], said: np.ndarray, truth: np.ndarray, folds: np.ndarray
) -> dict[str, tuple[Pass, list[float]]]:
    """Corrects the questions that the model answered with a label and its probabilities."""
    written, seen = passes[DEBIASED]
    rows = (said >= 0) & ~np.isnan(seen[:, 0])
    if len(set(folds[rows])) < 2:
        return {}
    contrasts = {name: passes[view] for name, view in _CONTRASTS.items() if view in passes}
    without = {name: other.logprobs[rows] for name, other in contrasts.items()}
    usable = {name: other for name, other in without.items() if not np.isnan(other).all()}
    corrected = {}
    for name, other in {PRIOR_SHIFT: None, **usable}.items():
        logprobs, answers = seen.copy(), written.copy()
        logprobs[rows], strengths = corrections.cross_validated(
            seen[rows], other, truth[rows], folds[rows]
        )
        # An answer that the correction leaves alone keeps its wording.
        moved = rows & (logprobs.argmax(axis=1) != seen.argmax(axis=1))
        answers[moved] = _WRITTEN[logprobs.argmax(axis=1)[moved]]
        by_fold = dict(sorted(zip(folds[rows], strengths.tolist(), strict=True)))
        corrected[name] = Pass(answers, logprobs), list(by_fold.values())
    return corrected


def _ask(
    model: Respondent,
    truths: Sequence[Columns],
    album: Album,
    request: AuditRequest,
    path: Path | None,
) -> dict[str, Pass]:
    """Returns each pass over all the splits."""
    template = None if model.takes_instructions else probes.AS_WRITTEN
    if request.prompt:
        template = request.prompt.replace("\\n", "\n")  # A shell leaves it as two characters.
    by_split = [probes.passes(truth, template) for truth in truths]
    asked = {view: [probe for split in by_split for probe in split[view]] for view in PASSES}
    if request.noise:  # A question without labels cannot be corrected, so it is not asked again.
        asked[NOISED] = [probe._replace(noised=bool(probe.labels)) for probe in asked[DEBIASED]]
    every_probe = itertools.chain(*asked.values())
    answers = Interview(model, every_probe, album, request.batch_size, Failures(*truths)).ask(path)
    return {view: _as_pass([answers.get(p, Reply("")) for p in asked[view]]) for view in asked}


def add_passes(
    model: Respondent,
    label: str,
    splits: Mapping[str, Evidence],
    album: Album,
    request: AuditRequest,
    path: Path | None,
) -> Strengths | None:
    """Asks a model, and adds its passes and their corrections to each split's evidence.

    Returns the corrections' strengths, or None if no question is of a kind that they are for.
    """
    truths = [split.truth for split in splits.values()]
    passes = _ask(model, truths, album, request, path)
    starts = np.cumsum([columns.length(truth) for truth in truths])[:-1]

    def add(view: str, name: str, whole: Pass) -> None:
        parts = zip(*(np.split(column, starts) for column in whole), strict=True)
        for split, part in zip(splits.values(), parts, strict=True):
            split.said[view, name] = _predictions(Pass(*part), split.truth)

    for view in PASSES:
        add(view, label, passes[view])
    # Splits may share images, so all are dealt into folds together.
    folds = folds_of(columns.factorize(np.concatenate([*map(images_of, truths)]))[0])
    said = [_labels(split.said[DEBIASED, label].answers, split.truth) for split in splits.values()]
    true = np.concatenate([_labels(truth["answer"], truth) for truth in truths])
    if (true < 0).all():
        return None
    corrected = _corrected(passes, np.concatenate(said), true, folds)
    for name, (whole, _) in corrected.items():
        add(DEBIASED, corrections.corrected_name(label, name), whole)
    return {name: strengths for name, (_, strengths) in corrected.items()}
