"""A report marks what has collapsed, claims no more than its questions show, and leaks no path."""

import csv
import json
import os

import pytest

import lbsd_jax
from lbsd_jax import columns
from lbsd_jax.evaluation.collapse import diagnose
from lbsd_jax.report import figures, findings, page, run_tables, tables
from lbsd_jax.report.collection import collect
from lbsd_jax.report.design import analysis_of
from tests.report import planted

HOLDOUT = ["yes"] * 80 + ["no"] * 20
TEST = ["yes"] * 20 + ["no"] * 180
OTHER = ["red", "blue"] * 50


def flipped(truths, every):
    """Returns the truth, but with every nth answer wrong."""
    wrong = {"yes": "no", "no": "yes", "red": "blue", "blue": "red"}
    return [wrong[truth] if i % every == 0 else truth for i, truth in enumerate(truths)]


def splits(holdout, test, truths=(HOLDOUT, TEST)):
    return {
        "holdout": planted.outcomes(truths[0], holdout),
        "test": planted.outcomes(truths[1], test),
    }


SOUND = splits(flipped(HOLDOUT, 5), flipped(TEST, 5))
COLLAPSED = splits(["no"] * 100, ["no"] * 200)


@pytest.fixture(autouse=True)
def _one_figure(monkeypatch):
    monkeypatch.setattr(figures, "FIGURES", figures.FIGURES[:1])


def test_one_answer_throughout_and_a_holdout_far_below_the_prior_are_a_collapse():
    assert diagnose(SOUND) == {}
    assert diagnose(COLLAPSED)["collapse"]["student_1"] == [
        'says "no" to 100% of holdout',
        'says "no" to 100% of test',
        "scores 20.0 on the holdout, where a blind guess has 80.0",
    ]


@pytest.mark.parametrize(
    ("said", "sign"),
    [
        (["no"] * 200 + OTHER, 'says "no" to 100% of test\'s yes/no questions'),
        (TEST + ["red"] * 100, 'says "red" to 100% of test\'s "other" questions'),
        (OTHER * 3, "says neither yes nor no to 100% of test's yes/no questions"),
    ],
)
def test_one_type_of_question_can_collapse_alone(said, sign):
    diagnosis = diagnose(splits(HOLDOUT, said, (HOLDOUT, TEST + OTHER)))
    assert diagnosis == {"collapse": {"student_1": [sign]}}


def test_one_answer_is_no_collapse_where_it_is_true():
    truths = ["yes"] * 97 + ["no"] * 3
    assert diagnose(splits(truths, truths, (truths, truths))) == {}


def test_trading_holdout_for_test_is_no_collapse_and_is_told_by_its_cause():
    holdout = ["red"] * 70 + HOLDOUT[70:] + OTHER[:20]
    truths = HOLDOUT + OTHER[:20], TEST + OTHER
    diagnosis = diagnose(splits(holdout, flipped(TEST + OTHER, 3), truths))
    cause = "says neither yes nor no to 70% of holdout's yes/no questions"
    assert diagnosis == {"trade_off": {"student_1": cause}}


def test_the_usual_shortcut_on_hans_is_no_collapse():
    truths = ["entailment", "non-entailment"] * 10
    for answer, is_sound in (("entailment", True), ("non-entailment", False)):
        hans = planted.outcomes(truths, [answer] * 20)
        hans.questions["heuristic"] = hans.questions["question"]
        assert (diagnose({"hans": hans}) == {}) == is_sound


def test_a_collapsed_run_is_marked_in_every_table_and_is_never_the_best(toy_run, tmp_path, capsys):
    for seed in (0, 1):
        planted.run(toy_run, tmp_path / f"runs/a{seed}", SOUND, seed=seed)
        planted.run(toy_run, tmp_path / f"runs/b{seed}", COLLAPSED, seed=seed, students=["lm"])
    out = lbsd_jax.write_report(tmp_path / "runs", tmp_path / "out", by="answer").parent
    assert 'lm (collapsed): seed 0 says "no" to 100% of holdout' in capsys.readouterr().out
    for path in [out / "index.html", *(out / "tables").iterdir()]:
        assert "(collapsed)" in path.read_text("utf-8"), path.name
    paper = (out / "tables/custom-paper.tex").read_text("utf-8").splitlines()
    (sound,), (collapsed,) = ([x for x in paper if x.startswith(n)] for n in ("UpDn", "LM "))
    assert (
        sound.count(r"\textbf{80.00}") == 4 and "90.00" in collapsed and "textbf" not in collapsed
    )
    with (out / "tables/custom-comparison.csv").open(encoding="utf-8") as file:
        assert {row["verdict"] for row in csv.DictReader(file)} == {"collapsed"}
    assert "student 1 (lm), collapsed" in str(lbsd_jax.load(tmp_path / "runs/b0"))
    (section,), _ = collect([tmp_path / "runs"], baseline="lm")
    assert "worse" not in [
        row[2] for row in tables.comparison_table(analysis_of(section), ["test"], "").rows
    ]


def test_one_collapsed_seed_marks_its_row(toy_run, tmp_path):
    for seed, answers in enumerate((SOUND, COLLAPSED)):
        planted.run(toy_run, tmp_path / str(seed), answers, seed=seed)
    (section,), _ = collect([tmp_path])
    assert (
        run_tables.headline_table(section, analysis_of(section)).rows[0][0]
        == "plain (collapsed in 1 of 2 seeds)"
    )


def test_seeds_that_agree_on_twenty_questions_prove_nothing(toy_run, tmp_path):
    truths = ["yes"] * 19 + ["no"]
    perfect = splits(truths, truths, (truths, truths))
    for seed in (0, 1):
        planted.run(toy_run, tmp_path / str(seed), perfect, ceiling=[[95, 95]], seed=seed)
    (section,), _ = collect([tmp_path])
    assert (
        run_tables.headline_table(section, analysis_of(section)).rows[0][-1]
        == "100.00 (83.89 to 100.00)"
    )
    assert "plain is not clearly above the blind ceiling, at +5.0 (-" in " ".join(
        findings.verdicts(analysis_of(section))
    )
    assert "blind prior (95.00) is not clearly behind plain" in page.summary(section)


def test_runs_that_mark_the_same_answers_differently_are_not_pooled(toy_run, tmp_path):
    test = SOUND["test"]
    as_votes = {key: {"score": grades["score"] / 6} for key, grades in test.grades.items()}
    for seed, graded in enumerate((test, test._replace(grades=as_votes), test)):
        planted.run(toy_run, tmp_path / str(seed), {"test": graded}, seed=seed)
    sections, (notice,) = collect([tmp_path])
    assert [len(section.recipes[0].runs) for section in sections] == [2, 1] and "marking" in notice


def test_a_figure_is_rounded_once(toy_run, tmp_path):
    truths = ["yes", "no"] * 229 + ["yes"]
    said = truths[:400] + ["red"] * 59  # 87.146, which results.json has as 87.15.
    planted.run(toy_run, tmp_path / "run", splits(said, said, (truths, truths)))
    (section,), _ = collect([tmp_path])
    assert "87.1 " in page.summary(section) and "87.2" not in page.summary(section)


def test_the_page_has_no_path_of_this_machine(toy_run, tmp_path):
    for name in ("one", "two"):
        planted.run(toy_run, tmp_path / "runs" / name, SOUND, encoder=f"{tmp_path}/{name}/bert")
    (tmp_path / "runs/seed3.failed").write_text(f"{tmp_path}/hints.json is missing.\n")
    out = lbsd_jax.write_report(tmp_path / "runs", tmp_path / "out").parent
    text = (out / "index.html").read_text("utf-8") + (out / "tables.md").read_text("utf-8")
    assert "seed3 failed" in text and "plain [encoder=bert] #2" in text
    assert str(tmp_path) not in text and str(toy_run.config.data_dir) not in text


def test_a_failure_is_forgotten_once_its_run_is_finished(toy_run, tmp_path):
    (tmp_path / "seed0.failed").write_text("The disk was full.\n")
    os.utime(tmp_path / "seed0.failed", (0, 0))
    planted.run(toy_run, tmp_path / "seed0", SOUND)
    assert collect([tmp_path])[1] == []


@pytest.mark.parametrize("kind", ["imported", "objects", "dinov2"])
def test_published_figures_stand_only_among_scores_on_imported_features(kind, toy_run, tmp_path):
    run = planted.run(
        toy_run, tmp_path / "run", SOUND, extractor={"kind": kind}, dataset="vqacp_v2"
    )
    out = lbsd_jax.write_report(run, tmp_path / "out").parent
    paper = (out / "tables/vqacp_v2-paper.tex").read_text("utf-8")
    published = (out / "tables/vqacp_v2-published.md").read_text("utf-8")
    assert ("Published in" in paper) == ("do not compare" not in published) == (kind == "imported")
    for text in (paper, (out / "index.html").read_text("utf-8"), str(lbsd_jax.load(run))):
        assert ("annotated objects, not a detector" in text) == (kind == "objects")


def test_with_ten_votes_the_common_answers_are_the_holdouts_main_ones(toy_run, tmp_path):
    answers = splits(HOLDOUT, ["yes"] * 200)  # The toy run's own priors favour "no".
    answers["holdout"].questions["question_type"] = columns.texts(["unseen"] + ["is it"] * 99)
    vocabulary = planted.run(toy_run, tmp_path / "run", answers) / "vocabulary.json"
    for official, right_on_common in ((False, 0), (True, 100)):
        vocabulary.write_text(
            json.dumps(json.loads(vocabulary.read_text()) | {"official": official})
        )
        (section,), _ = collect([tmp_path])
        diagnosis = analysis_of(section).splits["test"].diagnosis["plain"]
        assert diagnosis["common"].value == pytest.approx(right_on_common)
        assert diagnosis["rare"].value == pytest.approx(100 - right_on_common)
