"""A report's and an audit's figures, on answers that are few enough to check on paper."""

import csv

import pytest

import lbsd_jax
from lbsd_jax.training.comparing import figures
from tests.auditing import planted as outside
from tests.report import planted
from tests.report.test_honesty import HOLDOUT, TEST, flipped, splits


def row_of(path, name):
    with path.open(encoding="utf-8") as file:
        return next(row for row in csv.DictReader(file) if name in row.values())


def test_a_reports_numbers(toy_run, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "FIGURES", ())
    # Every fourth answer wrong scores 75, every tenth 90, and every twentieth 95.
    for student, wrong_every in (("plain", (4, 4)), ("lm", (10, 20))):
        for seed, every in enumerate(wrong_every):
            answers = splits(flipped(HOLDOUT, 5), flipped(TEST, every))
            folder, ceiling = tmp_path / f"runs/{student}{seed}", [[90, 30], [50, 70]]
            planted.run(toy_run, folder, answers, ceiling=ceiling, seed=seed, students=[student])
    tables = lbsd_jax.write_report(tmp_path / "runs", tmp_path).parent / "tables"
    assert row_of(tables / "custom-results-test.csv", "lm")["overall"] == "92.50"
    assert row_of(tables / "custom-comparison.csv", "lm")["gain"] == "+17.50"
    leads = row_of(tables / "custom-seeing.csv", "lm")
    assert leads["over the best fixed answers"] == "+52.5"  # At a holdout of 80, they reach 40.
    assert leads["more lost to shuffling"] == "+17.5"  # Shuffled, both give the prior's answers.
    harmonic_mean = float(row_of(tables / "custom-tradeoff.csv", "plain")["harmonic mean"])
    assert harmonic_mean == pytest.approx(2 * 80 * 75 / (80 + 75), abs=0.005)


def test_an_audits_numbers():
    def table(answers, first):
        rows = enumerate(answers.split(), first)
        asked = {"question": "What color is it?"}
        return [asked | {"question_id": n, "image_id": n, "answer": a} for n, a in rows]

    rows, train = table("red red blue blue blue green", 0), table("red red red blue green", 10)
    answers = "red blue blue red red red".split()
    results = outside.audit(rows, {"train": train}, m=lambda row: answers[row["question_id"]])
    expected = {
        "wrongly_prior": 100 * 3 / 4,  # Of the four questions whose answer is not red.
        "wrongly_other": 100 * 1 / 8,  # The two red ones offer two other mistakes, the rest one.
        "prior_over_other": 100 * (3 / 4 - 1 / 8),
        "common": 100 * 1 / 2,
        "rare": 100 * 1 / 4,
        "over_best_fixed": 100 * (2 - 3) / 6,
    }
    measured = {name: results["diagnosis"]["test"]["m"][name]["value"] for name in expected}
    assert measured == pytest.approx(expected, abs=0.005)
