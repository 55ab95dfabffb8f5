"""Models' replies as `Outcomes`: with their corrections, graded, and beside the blind controls."""

import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from lbsd_jax import columns
from lbsd_jax.analysis import uncertainty
from lbsd_jax.analysis.controls.blind import blind_answers, images_of
from lbsd_jax.analysis.controls.priors import Priors, blind_guesses, folds_of, lacks_options
from lbsd_jax.analysis.models import Model
from lbsd_jax.analysis.uncertainty import BLANK_CONTRAST, NOISE_CONTRAST, PRIOR_SHIFT, LogProbs
from lbsd_jax.auditing.evidence import Evidence
from lbsd_jax.auditing.probes import NOISED, YES_NO
from lbsd_jax.auditing.respondents import Reply
from lbsd_jax.benchmarks.annotations import as_answers
from lbsd_jax.columns import Columns
from lbsd_jax.data.predictions.matching import Predictions
from lbsd_jax.report import output
from lbsd_jax.scoring import choices, wording
from lbsd_jax.scoring.final_answer import (
    Extraction,
    final_answer,
    marked_answer,
    without_reasoning,
    yes_or_no,
)
from lbsd_jax.scoring.outcomes import (
    BLANK,
    BOUND,
    CONTROL,
    DEBIASED,
    LETTER,
    PASSES,
    WRITTEN,
    Grades,
    Groups,
    Outcomes,
    grades_of_groups,
    one_row_each,
    questions_of_groups,
)
from lbsd_jax.scoring.vqa import Grader, VqaScorer, official_id

LABELS = [*YES_NO, *choices.LETTERS]
_WRITTEN = columns.texts([*YES_NO, *(f"({letter})" for letter in choices.LETTERS)])
_CONTRASTS = {BLANK_CONTRAST: BLANK, NOISE_CONTRAST: NOISED}
Strengths = dict[str, list[float]]  # Each fold's, by correction.
_SPARE_WORDS = 3  # By which a reply may be longer than every true answer, and still be one.
_FEW_NEW_ANSWERS = 0.1  # Of the questions.
_UNWORDED = re.compile(r"option [A-Z]")  # An option whose text is blank.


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
        logprobs[rows], strengths = uncertainty.cross_validated(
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
        add(DEBIASED, uncertainty.corrected_name(label, name), whole)
    return {name: strengths for name, (_, strengths) in corrected.items()}


def prediction_files(splits: Mapping[str, Evidence], models: Iterable[Model]) -> output.Files:
    """Returns the answers of each model that was corrected, as it gave them and as corrected."""
    written, stems = {}, list[str]()
    for model in (model for model in models if model.corrections):
        names = [uncertainty.corrected_name(model.label, name) for name in model.corrections or ()]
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


def _is_number(reply: str) -> bool:
    return wording.answer_type(wording.normalize_answer(reply)) == "number"


def _is_read(written: np.ndarray, is_known: np.ndarray, truth: Columns) -> np.ndarray:
    """Marks the replies that give an answer, right or wrong: a known one, or a short one."""
    longest = max(len(answer.split()) for answer in set(truth["answer"].tolist()))

    def is_an_answer(reply: str) -> bool:
        has_reasoning = without_reasoning(reply) != reply  # It was left in, for lack of an answer.
        is_short = len(reply.split()) <= longest + _SPARE_WORDS
        return not has_reasoning and (is_short or marked_answer(reply) is not None)

    # Where the same answers come again and again, even a wrong one is nearly always among them.
    codes = columns.factorize(truth["answer"])[0]
    is_open = np.mean(np.bincount(codes)[codes] == 1) > _FEW_NEW_ANSWERS
    rule = is_an_answer if is_open else lambda reply: _is_number(final_answer(reply))
    is_free = columns.mapped(rule, written, bool)
    return is_known | (is_free & ~choices.has_options(truth))


class _Marker:
    """Grades replies to one split under each rule."""

    def __init__(self, truth: Columns, scorer: VqaScorer) -> None:
        self._truth, self._scorer = truth, scorer
        self.official = scorer.grader(truth)
        self._normalised = Grader(truth["answers"], "normalised")
        self.loose = self._normalised if scorer.official else Grader(truth["answers"], "folded")
        self._extract = Extraction(truth, official=scorer.official)

    def _extracted(self, answers: np.ndarray) -> np.ndarray:
        """Returns each answer as a known one, or None. A wrong option is known, too."""
        truth = self._truth
        extracted = self._extract(answers, truth.get("question", np.full_like(answers, "")))
        if "letter" not in truth:
            return extracted
        is_option = choices.letters_of(answers, truth) != answers
        is_option |= columns.mapped(_UNWORDED.fullmatch, answers, bool)
        is_option |= (answers[:, None] == truth["options"]).any(axis=1)
        rows = choices.has_options(truth)
        extracted[rows] = None
        extracted[rows & is_option] = answers[rows & is_option]
        return extracted

    def __call__(self, replies: Predictions, trusts_marks: bool) -> tuple[np.ndarray, Grades]:
        """Returns the extracted answers, and the grades."""
        truth, answered, marks = self._truth, ~replies.missing, replies.marks
        read = self._scorer.read(replies.answers, truth)
        extracted = self._extracted(read)
        is_known = columns.present(extracted)
        extracted = np.where(is_known, extracted, read)
        grades = replies.graded(self.official, self._scorer)
        loose = self.loose(extracted)
        if self._scorer.forgives_wording:  # Its rule may accept more than equal answers.
            by_rule = (self.official(texts)["score"] for texts in (replies.answers, extracted))
            loose = np.maximum.reduce([loose, *by_rule])
        is_marked = trusts_marks & ~np.isnan(marks)
        # A tool's mark on an option is as good as ours, and may cover rotations that we never saw.
        with_marks = np.where(choices.has_options(truth), marks, np.fmax(marks, loose))
        extracted = np.where(is_marked & (marks == 1) & (loose == 0), truth["answer"], extracted)
        return extracted, grades | {
            "normalised": np.where(answered, self._normalised(read), 0),
            "extracted": np.where(answered, np.where(is_marked, with_marks, loose), 0),
            "answered": answered,
            "readable": answered & (is_known | columns.mapped(_is_number, read, bool)),
            "read": _is_read(replies.answers, is_known, truth) | (loose > 0),
            "marked": is_marked,
        }


def _by_group(outcomes: Outcomes, groups: Groups) -> Outcomes:
    """Returns one question for each group of rows, which is right only if all of them are."""
    one_each = outcomes.take(one_row_each(groups))
    grades = {key: grades_of_groups(of, groups) for key, of in outcomes.grades.items()}
    questions = questions_of_groups(outcomes.questions, groups)
    # One row's confidence says nothing of its whole group.
    signals = {name: one_each.signals[name] for name in one_each.signals if "p_yes/" in name}
    return one_each._replace(questions=questions, grades=grades, signals=signals)


def _confidence(replies: Predictions, answers: np.ndarray) -> np.ndarray:
    p_yes = replies.p_yes
    by_p_yes = np.select([answers == "yes", answers == "no"], [p_yes, 1 - p_yes], np.nan)
    return np.where(np.isnan(replies.confidence), by_p_yes, replies.confidence)


def outcomes_of(evidence: Evidence, scorer: VqaScorer, train: Columns | None) -> Outcomes:
    """Returns each pass's extracted answers, in one spelling, with their grades.

    Beside the official `score`, those are `normalised` and `extracted`, and whether a question was
    `answered` at all; with a reply that could be `read` as an answer; with a `readable` one, which
    is a number or an answer that the split has; and whether its file had `marked` it.
    """
    truth = evidence.truth
    spell = wording.normalize_answer if scorer.official else wording.comparable
    mark = _Marker(truth, scorer)
    official = mark.official

    def as_letters(texts: np.ndarray) -> np.ndarray:
        letters = {letter: f"({letter})" for letter in choices.LETTERS}
        named = choices.letters_of(texts, truth)
        return columns.mapped(lambda text: letters.get(text) or spell(text), named)

    answers, grades, signals = {}, {}, {}
    for (mode, model), replies in evidence.answers.items():
        # Passes are compared with one another, so one tool must have marked them all.
        passes = (other for key, other in evidence.answers.items() if key[1] == model)
        extracted, grades[mode, model] = mark(replies, all(p.is_marked for p in passes))
        answers[mode, model] = np.where(replies.missing, "", columns.mapped(spell, extracted))
        if mode == DEBIASED:
            answers[WRITTEN, model], signals[f"p_yes/{model}"] = replies.answers, replies.p_yes
            signals[f"confidence/{model}"] = _confidence(replies, answers[mode, model])
        if mode == DEBIASED and "letter" in truth:
            answers[LETTER, model] = as_letters(extracted)

    clusters = columns.factorize(images_of(truth))[0]
    priors, folds = Priors(train or truth, truth), folds_of(clusters)
    guesses, chance = blind_guesses(train or truth, truth, folds)
    main_answers = truth | {"answers": truth["answer"][:, None]}  # A prior needs no more.
    held_out = blind_guesses(main_answers, main_answers, folds)[0] if train else guesses
    if "question" in truth:
        guesses = guesses | {"blind_model": blind_answers(truth, train).answers}
    for name, guessed in (guesses | {"held_out_prior": held_out["prior"]}).items():
        grades[CONTROL, name] = {"score": official(guessed)["score"]}
    if not lacks_options(truth).any():
        grades[CONTROL, "chance"] = {"score": chance}
    grades[BOUND, "best_fixed"] = {"score": official(priors.best_fixed())["score"]}
    answers[CONTROL, "prior"] = columns.mapped(spell, guesses["prior"])

    questions = scorer.questions(truth) | priors.rarity | {"cluster": clusters}
    questions["short_answer"] = columns.mapped(spell, truth["answer"])
    questions["enough"] = np.clip(mark.loose(truth["answer"]), 0.01, 0.5)
    if "letter" in truth:
        questions["true_letter"] = as_letters(truth["answer"])
        questions["prior_letter"] = as_letters(guesses["prior"])
    outcomes, linked = Outcomes(questions, answers, grades, signals), scorer.groups(truth)
    return outcomes if linked is None else _by_group(outcomes, linked)
