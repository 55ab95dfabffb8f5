"""A model's passes over an audit's questions, as predictions, with their corrections."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from lbsd_jax import columns
from lbsd_jax.analysis import corrections
from lbsd_jax.analysis.controls.blind import images_of
from lbsd_jax.analysis.controls.guesses import folds_of
from lbsd_jax.analysis.corrections import BLANK_CONTRAST, NOISE_CONTRAST, PRIOR_SHIFT, LogProbs
from lbsd_jax.analysis.models import Model
from lbsd_jax.auditing.evidence import Evidence
from lbsd_jax.auditing.probes import NOISED, YES_NO
from lbsd_jax.auditing.respondents import Reply
from lbsd_jax.benchmarks.annotations import as_answers
from lbsd_jax.columns import Columns
from lbsd_jax.data.predictions.matching import Predictions
from lbsd_jax.report import output
from lbsd_jax.scoring import choices
from lbsd_jax.scoring.final_answer import final_answer, yes_or_no
from lbsd_jax.scoring.outcomes import BLANK, DEBIASED, PASSES
from lbsd_jax.scoring.vqa import official_id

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


def _predictions(replies: Pass, truth: Columns) -> Predictions:
    answers, failed = as_answers(replies.written, truth), replies.written == ""
    labels, probabilities = _labels(answers, truth), softmax(replies.logprobs, axis=1)
    probabilities[labels < 0] = np.nan  # It gave none of the answers that they are about.
    p_yes = np.where(labels < len(YES_NO), probabilities[:, 0], np.nan)
    confidence = probabilities[np.arange(len(answers)), labels]
    never, places, unmarked = np.zeros_like(failed), np.full_like(answers, ""), p_yes * np.nan
    return Predictions(answers, failed, never, never, places, p_yes, unmarked, confidence)


def _corrected(
    passes: Mapping[str, Pass], chosen: np.ndarray, truth: np.ndarray, folds: np.ndarray
) -> dict[str, tuple[Pass, list[float]]]:
    """Corrects the questions that the model answered with a label and its probabilities."""
    written, seen = passes[DEBIASED]
    rows = (chosen >= 0) & ~np.isnan(seen[:, 0])
    if len(set(folds[rows])) < 2:
        return {}
    contrasts = {name: passes[key] for name, key in _CONTRASTS.items() if key in passes}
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


def add_passes(
    label: str, replies: Mapping[str, Sequence[Reply]], splits: Mapping[str, Evidence]
) -> Strengths | None:
    """Adds a model's replies in each pass, and their corrections, to each split's evidence.

    Returns the corrections' strengths, or None if no question is of a kind that they are for.
    """
    truths = [split.truth for split in splits.values()]
    passes = {name: _as_pass(replies[name]) for name in replies}
    starts = np.cumsum([columns.length(truth) for truth in truths])[:-1]

    def add(pass_name: str, name: str, whole: Pass) -> None:
        parts = zip(*(np.split(column, starts) for column in whole), strict=True)
        for split, part in zip(splits.values(), parts, strict=True):
            split.answers[pass_name, name] = _predictions(Pass(*part), split.truth)

    for name in PASSES:
        add(name, label, passes[name])
    # Splits may share images, so all are dealt into folds together.
    folds = folds_of(columns.factorize(np.concatenate([*map(images_of, truths)]))[0])
    chosen = [_labels(s.answers[DEBIASED, label].answers, s.truth) for s in splits.values()]
    true = np.concatenate([_labels(truth["answer"], truth) for truth in truths])
    if (true < 0).all():
        return None
    corrected = _corrected(passes, np.concatenate(chosen), true, folds)
    for name, (whole, _) in corrected.items():
        add(DEBIASED, corrections.corrected_name(label, name), whole)
    return {name: strengths for name, (_, strengths) in corrected.items()}


def prediction_files(splits: Mapping[str, Evidence], models: Iterable[Model]) -> output.Files:
    """Returns the answers of each model that was corrected, as it gave them and as corrected."""
    written, stems = {}, list[str]()
    for model in (model for model in models if model.corrections):
        names = [corrections.corrected_name(model.label, name) for name in model.corrections or ()]
        for name, split in itertools.product([model.label, *names], splits):
            ids, replies = splits[split].truth["question_id"], splits[split].answers[DEBIASED, name]
            lines = []
            for key, answer, p_yes in zip(ids, replies.answers, replies.p_yes, strict=True):
                record = {"question_id": official_id(key), "prediction": answer}
                record |= {} if np.isnan(p_yes) else {"p_yes": round(p_yes, 6)}
                lines.append(json.dumps(record, ensure_ascii=False) + "\n")
            stems.append(output.file_name(f"{name} {split}" if len(splits) > 1 else name, stems))
            written[f"predictions/{stems[-1]}.jsonl"] = output.encoded("".join(lines))
    return written
