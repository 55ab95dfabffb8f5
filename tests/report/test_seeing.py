"""Planted methods get the right answers to the three questions."""

import dataclasses

import numpy as np
import pytest

from lbsd_jax import columns
from lbsd_jax.analysis.analysis import analyze
from lbsd_jax.analysis.comparisons import best_adjusted
from lbsd_jax.analysis.models import Design, Model
from lbsd_jax.report import latex
from lbsd_jax.report.findings import opening
from lbsd_jax.scoring.outcomes import MAIN, Outcomes
from lbsd_jax.training.comparing import page

QUESTIONS = {"cluster": np.arange(4000), "answer_type": columns.texts(["other", "yes/no"] * 2000)}
QUESTIONS["answer"] = columns.texts(["red", "yes", "blue", "no"] * 1000)
CURVE = [(-1, 44, 9, 6), (0, 46, 14, 12), (1, 40, 20, 16), (2, 30, 24, 18)]


def planted(students, holdout, test, other, shuffled, seeds=3):
    def scores(overall, other, seed):
        """Half the questions are "other" ones."""
        draws = np.random.default_rng(seed).permutation(2000) / 20
        return {"score": np.stack([draws < other, draws < 2 * overall - other], 1).ravel() * 1.0}

    def run(seed):
        luck = (seed - 1) / 10
        grades = {
            "holdout": {MAIN: scores(holdout + luck, holdout + luck, seed)},
            "test": {
                MAIN: scores(test - luck, other + luck, seed),
                ("shuffled_images", "student_1"): scores(shuffled, shuffled, seed),
            },
        }
        return {
            split: Outcomes(QUESTIONS, dict.fromkeys(graded, QUESTIONS["answer"]), graded, {})
            for split, graded in grades.items()
        }

    curve = [dict(zip(("adjustment", "holdout", "test", "other"), p, strict=True)) for p in CURVE]
    return Model(students, {seed: run(seed) for seed in range(seeds)}, curves=[curve] * seeds)


def judged(*models, ceiling=((22, 51), (42, 1))):
    for model in models:
        model.plain = models[0] if models[0].label == "plain" else None
    roles = ["holdout", "test"]
    design = Design(
        splits=roles, tests=["test"], roles=roles, tests_seeing=True, ceiling=np.array(ceiling)
    )
    compared = [(model, models[0]) for model in models[1:]]
    return analyze(models, dataclasses.replace(design, compared=compared))


def test_a_seer_a_guesser_and_a_single_seed():
    groups = [("plain", 46, 14, 12, 10), ("lm", 35, 45, 25, 30), ("lmh", 27, 30, 12, 29)]
    analysis = judged(*(planted(*g) for g in groups), planted("css", 35, 45, 25, 30, 1))
    assert [lead.value for lead in analysis.leads["lm"].values()] == pytest.approx(
        [26.5, 23, 8, 11], abs=0.05
    )
    signs = {label: [lead.sign for lead in of.values()] for label, of in analysis.leads.items()}
    assert signs["lm"] == signs["css"] == [1, 1, 1, 1] and signs["lmh"][::2] == [-1, -1]
    plain, seer, guesser, lone = page.seeing(analysis)
    assert "at an equal holdout score" in plain and "one seed" in lone
    assert seer.startswith("The gain of lm") and guesser.startswith("Nothing shows")


def test_the_highest_score_is_called_a_lead_only_if_it_is_clear_and_comes_with_its_holdout():
    plain = planted("plain", 46, 14, 12, 10)
    for test, is_clear in ((14.05, False), (45, True)):
        analysis = judged(plain, planted("lmh", 35, test, 12, 10))
        (sentence,) = (text for text in opening(analysis) if "highest" in text)
        assert ("not clearly" not in sentence) == is_clear and "35.0" in sentence


def test_what_cannot_be_judged_is_said():
    plain, fixed = page.missing_rivals(judged(planted("lmh", 35, 45, 25, 30), ceiling=[]))
    assert "--students=plain" in plain and "no fixed answers" in fixed


@pytest.mark.parametrize(("holdout", "test"), [(50, 14), (43, 17), (10, 24)])
def test_the_adjustment_is_read_past_the_curves_peak_and_stops_at_its_ends(holdout, test):
    curve = [{"holdout": h, "test": t} for _, h, t, _ in CURVE]
    assert best_adjusted(curve, "holdout", holdout, "test") == test


@pytest.mark.parametrize(("holdout", "other"), [(52, 55), (45, 58), (30, 58), (0, 58)])
def test_an_adjustment_that_ruins_plain_is_not_the_rival(holdout, other):
    points = [(54, 52), (50, 58), (40, 20), (20, 0)]
    curve = [{"holdout": h, "other": o} for h, o in points]
    assert best_adjusted(curve, "holdout", holdout, "other") == other


def test_only_the_best_mean_of_each_column_is_bold():
    analysis = judged(planted("plain", 46, 14, 12, 10), planted("lm", 35, 45, 25, 30, seeds=1))
    places = [("holdout", "overall"), ("test", "overall")]
    plain, lm = (row.cells for row in latex.model_rows(analysis, ["A", "B"], places))
    assert plain[0] == r"\textbf{46.00}{\scriptsize\,$\pm$\,0.10}" and "textbf" not in plain[1]
    assert lm == ["34.90", r"\textbf{45.13}"]
