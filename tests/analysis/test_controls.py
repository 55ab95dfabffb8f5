"""The prior, chance and the lean are honest where answers are balanced or options differ."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lbsd_jax
from lbsd_jax import columns
from lbsd_jax.analysis.controls.priors import blind_guesses, folds_of
from tests.auditing import planted

CASES = Path(__file__).parent / "cases"


def audit_of(case):
    model = {"m": CASES / f"{case}-model.json"}
    return lbsd_jax.audit(model, CASES / f"{case}-truth.json").results


def controls(results):
    return {name: figures["overall"] for name, figures in results["controls"]["test"].items()}


def test_a_clear_lead_without_a_blind_model_is_not_called_close():
    results = audit_of("clear-lead-too-close")
    assert results["verdicts"]["test"]["m"]["beats_blind"] == "unknown"
    assert "m is clearly above the fixed guesses" in results["findings"]["Verdicts"][0]


def test_letters_without_their_options_give_no_lean_and_no_chance():
    results = audit_of("false-lean-mixed-options")
    assert results["verdicts"]["test"]["m"]["leans_on_prior"] == "unknown"
    assert "chance" not in controls(results)


def test_chance_and_the_lean_use_each_questions_own_options():
    """The model is right on half of each answer, and errs evenly over the other options."""
    rows = []
    for letters, truths in (("AB", "AAB"), ("ABCD", "ABCCCD")):
        for truth in truths * 40:
            others = [letter for letter in letters if letter != truth]
            for reply in [truth] * len(others) + others:
                row = {"question_id": len(rows), "question": "Which?", "answer": truth}
                rows.append(row | {"options": [f"the {x}" for x in letters], "reply": reply})
    results = planted.audit(rows, m=lambda row: row["reply"])
    assert controls(results)["chance"] == pytest.approx((240 * 50 + 1440 * 25) / 1680, abs=0.01)
    assert controls(results)["prior"] == pytest.approx(100 * (160 + 720) / 1680, abs=0.01)
    assert results["diagnosis"]["test"]["m"]["prior_over_other"]["value"] == 0


def test_on_balanced_answers_every_guess_scores_half():
    assert set(controls(lbsd_jax.audit(CASES / "balanced.csv", ()).results).values()) == {50}


@given(st.integers(2, 4), st.integers(5, 30), st.integers(1, 4), st.integers(1, 3), st.integers(0))
def test_holding_out_never_pushes_the_prior_below_every_fixed_answer(
    answers, times, types, per_image, seed
):
    cells = [(f"t{t}", f"t{t}a{a}") for t in range(types) for a in range(answers)] * times
    kinds, truths = np.random.default_rng(seed).permutation(cells).astype(object).T
    split = {"question_type": kinds, "answer": truths, "answers": truths[:, None]}
    guesses, _ = blind_guesses(split, split, folds_of(np.arange(len(cells)) // per_image))
    assert np.mean(guesses["prior"] == truths) == pytest.approx(1 / answers)


def test_types_of_one_yes_and_one_no_each_get_half():
    truths = columns.texts(["yes", "no"] * 50)
    split = {"question_type": columns.mapped(str, np.arange(100) // 2), "answer": truths}
    split["answers"] = truths[:, None]
    guesses, _ = blind_guesses(split, split, folds_of(np.arange(100)))
    assert (
        np.mean(guesses["prior"] == truths) == np.mean(guesses["inverted_prior"] == truths) == 0.5
    )


def test_the_prior_counts_the_spellings_of_one_answer_together():
    truths = ["Yes.", "yes", "**Yes**", "no", "no"] * 20
    rows = [{"question_id": i, "question": "Is it?", "answer": a} for i, a in enumerate(truths)]
    scores = controls(planted.audit(rows, m=lambda row: "no"))
    assert scores["prior"] == scores["blind_model"] == scores["best_fixed"] == 60
