"""Planted methods get the right answers to the three questions."""

import numpy as np
import pytest

from lbsd_jax import columns
from lbsd_jax.analysis.analysis import analyze
from lbsd_jax.analysis.models import Design, Model
from lbsd_jax.analysis.tradeoff import best_adjusted
from lbsd_jax.report import conclusions, findings
from lbsd_jax.scoring.outcomes import MAIN, Outcomes
from lbsd_jax.training.comparing import tables as run_tables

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
    analysis = analyze(models, design)
    analysis.gave_up.clear()  # The planted yes/no scores are low.
    sentences = [s for s in conclusions.conclusions(analysis) if not s.startswith("The best is")]
    sentences += findings.missing_rivals(analysis)
    return sentences, run_tables.seeing_table(analysis)


def test_a_seer_a_guesser_and_a_single_seed():
    groups = [("plain", 46, 14, 12, 10), ("lm", 35, 45, 25, 30), ("lmh", 27, 30, 12, 29)]
    (_, seer, guesser, lone), table = judged(
        *(planted(*g) for g in groups), planted("css", 35, 45, 25, 30, 1)
    )
    assert "is above the best fixed answers" in seer and seer.endswith(
        "It sees more than the plain model."
    )
    assert [cell.partition(" ")[0] for cell in table.rows[1]] == [
        "lm",
        "+26.5",
        "+23.0",
        "+8.0",
        "+11.0",
    ]
    assert "is below the best fixed answers" in guesser and 'loses to it on "other"' in guesser
    assert "Nothing shows that it sees more" in guesser
    # V5: one seed leaves the method open, and not this model's score.
    assert "css is above the best fixed answers" in lone and "no verdict on its method" in lone


def test_what_cannot_be_judged_is_said():
    sentences, _ = judged(planted("lmh", 35, 45, 25, 30), ceiling=[])
    assert (
        len(sentences) == 2
        and "--students=plain" in sentences[0]
        and "no fixed answers" in sentences[1]
    )


@pytest.mark.parametrize(("holdout", "test"), [(50, 14), (43, 17), (10, 24)])
def test_the_adjustment_is_read_past_the_curves_peak_and_stops_at_its_ends(holdout, test):
    curve = [{"holdout": h, "test": t} for _, h, t, _ in CURVE]
    assert best_adjusted(curve, "holdout", holdout, "test") == test


@pytest.mark.parametrize(("holdout", "other"), [(52, 55), (45, 58), (30, 58), (0, 58)])
def test_an_adjustment_that_ruins_plain_is_not_the_rival(holdout, other):
    points = [(54, 52), (50, 58), (40, 20), (20, 0)]
    curve = [{"holdout": h, "other": o} for h, o in points]
    assert best_adjusted(curve, "holdout", holdout, "other") == other
