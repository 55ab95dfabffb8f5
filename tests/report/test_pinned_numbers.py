"""A report and an audit of planted answers keep their figures."""

import csv

import lbsd_jax
from lbsd_jax.report import figures
from tests.auditing import planted as outside
from tests.report import planted
from tests.report.test_honesty import HOLDOUT, OTHER, TEST, flipped, splits


def cells(path, row, *names):
    with path.open(encoding="utf-8") as file:
        values = list(csv.DictReader(file))[row]
    return [values[f"{name}{end}"] for name in names for end in ("", " low", " high")]


def test_a_reports_numbers(toy_run, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "FIGURES", figures.FIGURES[:1])
    truths = HOLDOUT + OTHER, TEST + OTHER
    for student, wrong_every in (("plain", (3, 4, 3)), ("lm", (7, 9, 11))):
        for seed, every in enumerate(wrong_every):
            answers = splits(*(flipped(truth, every) for truth in truths), truths)
            folder, ceiling = tmp_path / f"runs/{student[::-1]}{seed}", [[90, 30], [50, 60]]
            planted.run(toy_run, folder, answers, ceiling=ceiling, seed=seed, students=[student])
    tables = lbsd_jax.write_report(tmp_path / "runs", tmp_path, baseline="plain").parent / "tables"
    got = [
        cells(tables / "custom-results-test.csv", 0, "overall", "other"),
        cells(tables / "custom-comparison.csv", 0, "gain"),
        cells(
            tables / "custom-seeing.csv", 0, "over the best fixed answers", "more lost to shuffling"
        ),
        cells(tables / "custom-tradeoff.csv", 1, "harmonic mean"),
    ]
    assert got == [
        ["88.33", "80.65", "93.75", "88.67", "80.71", "94.16"],
        ["+18.89", "+7.29", "+30.49"],
        ["+56.8", "+44.6", "+69.0", "+18.9", "+7.3", "+30.5"],
        ["69.39", "59.01", "78.50"],
    ]


def test_an_audits_numbers():
    rows, train = outside.questions(range(1, 101)), outside.questions(range(201, 301), seed=1)
    results = outside.audit(rows, {"train": train}, half=outside.half, oracle=outside.oracle)
    names = ("common", "rare", "wrong_is_prior_by_chance", "fixed", "over_best_fixed")
    measures = {name: results["diagnosis"]["test"]["half"][name] for name in names}
    measures["gain"] = results["comparisons"]["test"][0]["extracted"]
    got = {name: [m["value"], m["low"], m["high"]] for name, m in measures.items()}
    assert got == {
        "common": [100.0, 96.11, 100.0],
        "rare": [50.66, 38.47, 62.79],
        "wrong_is_prior_by_chance": [22.11, 18.96, 25.52],
        "fixed": [76.67, 70.13, 82.39],
        "over_best_fixed": [23.33, 17.43, 29.24],
        "gain": [23.0, 17.15, 28.85],
    }
