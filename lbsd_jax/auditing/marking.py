"""One split's replies as `Outcomes`: graded under each rule, beside the blind controls."""

import numpy as np

from lbsd_jax import columns
from lbsd_jax.auditing.evidence import Evidence
from lbsd_jax.columns import Columns
from lbsd_jax.evaluation.outcomes import BOUND, CONTROL, LETTER, SEEN, WRITTEN, Outcomes
from lbsd_jax.tasks.vqa import wording
from lbsd_jax.tasks.vqa.accuracy import Grader, VqaScorer
from lbsd_jax.tasks.vqa.files import choices
from lbsd_jax.tasks.vqa.free_form import Extraction
from lbsd_jax.tasks.vqa.shortcuts.blind import blind_answers
from lbsd_jax.tasks.vqa.shortcuts.guesses import Priors, blind_guesses, folds_of


def _is_number(reply: str) -> bool:
    return wording.answer_type(wording.normalize_answer(reply)) == "number"


def outcomes_of(evidence: Evidence, scorer: VqaScorer, train: Columns | None) -> Outcomes:
    """Returns each pass's extracted answers, in one spelling, with their grades.

    Beside the official `score`, those are `normalised` and `extracted`, and whether a question was
    `answered` at all, and with a `readable` reply: a number, or an answer that the split has.
    """
    truth = evidence.truth
    spell = wording.normalize_answer if scorer.official else wording.fold_answer
    official, normalised = scorer.grader(truth), Grader(truth["answers"], "normalised")
    loose = normalised if scorer.official else Grader(truth["answers"], "folded")
    extract = Extraction(truth, official=scorer.official)
    asked = truth.get("question", np.full(columns.length(truth), "", object))

    def as_letters(texts: np.ndarray) -> np.ndarray:
        return columns.mapped(spell_letter, choices.letters_of(texts, truth))

    def spell_letter(text: str) -> str:
        return f"({text})" if len(text) == 1 and text in choices.LETTERS else spell(text)

    answers, grades, signals = {}, {}, {}
    for (view, model), given in evidence.said.items():
        written, answered = given.answers, ~given.missing
        extracted = extract(written, asked)
        is_known = columns.present(extracted)
        extracted = np.where(is_known, extracted, written)
        answers[view, model] = np.where(answered, columns.mapped(spell, extracted), "")
        grades[view, model] = given.graded(official, scorer) | {
            "normalised": np.where(answered, normalised(written), 0),
            "extracted": np.where(answered, loose(extracted), 0),
            "answered": answered,
            "readable": answered & (is_known | columns.mapped(_is_number, written, bool)),
        }
        if view == SEEN:
            answers[WRITTEN, model], signals[f"p_yes/{model}"] = written, given.p_yes
        if view == SEEN and "letter" in truth:
            answers[LETTER, model] = as_letters(extracted)

    ids = truth["question_id"]
    groups = truth.get("group", truth.get("image_id", ids))
    clusters = columns.factorize(np.where(groups == "", "?" + ids, groups))[0]
    priors, folds = Priors(train or truth, truth), folds_of(clusters)
    guesses, chance = blind_guesses(train or truth, truth, folds)
    main_answers = truth | {"answers": truth["answer"][:, None]}  # A prior needs no more.
    held_out = blind_guesses(main_answers, main_answers, folds).answers if train else guesses
    if "question" in truth:
        guesses = guesses | {"blind_model": blind_answers(truth, train).answers}
    for name, guessed in (guesses | {"held_out_prior": held_out["prior"]}).items():
        grades[CONTROL, name] = {"score": official(guessed)["score"]}
    grades[CONTROL, "chance"] = {"score": chance}
    grades[BOUND, "best_fixed"] = {"score": official(priors.best_fixed())["score"]}
    answers[CONTROL, "prior"] = columns.mapped(spell, guesses["prior"])

    questions = scorer.questions(truth) | priors.rarity | {"cluster": clusters}
    questions["short_answer"] = columns.mapped(spell, truth["answer"])
    questions["enough"] = np.clip(loose(truth["answer"]), 0.01, 0.5)
    if "letter" in truth:
        questions["true_letter"] = as_letters(truth["answer"])
        questions["prior_letter"] = as_letters(guesses["prior"])
    return Outcomes(questions, answers, grades, signals)
