"""A report marks what has collapsed, claims no more than its questions show, and leaks no path."""

import csv
import json
import os

import numpy as np
import pytest

import lbsd_jax
from lbsd_jax import columns
from lbsd_jax.analysis.collapse import diagnose
from lbsd_jax.report import tables
from lbsd_jax.training.comparing import figures, page
from lbsd_jax.training.comparing import tables as run_tables
from lbsd_jax.training.comparing.collection import collect
from lbsd_jax.training.comparing.page import analysis_of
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
    analysis = analysis_of(section)
    assert analysis.score("test", "plain") == pytest.approx((100, 83.89, 100), abs=0.01)
    lead = analysis.leads["plain"]["ceiling"]
    assert (lead.value, lead.sign) == (5, 0)
    assert analysis.splits["test"].verdicts["plain"].beats_blind[::2] == ("unknown", "prior")
    assert "at an equal holdout score (+5.0" in " ".join(page.summary(section).split())


def test_runs_that_mark_the_same_answers_differently_are_not_pooled(toy_run, tmp_path):
    test = SOUND["test"]
    as_votes = {key: {"score": grades["score"] / 6} for key, grades in test.grades.items()}
    for seed, graded in enumerate((test, test._replace(grades=as_votes), test)):
        planted.run(toy_run, tmp_path / str(seed), {"test": graded}, seed=seed)
    sections, (notice,) = collect([tmp_path])
    assert [len(section.rows[0].runs) for section in sections] == [2, 1] and "marking" in notice


def test_a_figure_is_rounded_once(toy_run, tmp_path):
    truths = ["yes", "no"] * 229 + ["yes"]
    said = truths[:400] + ["red"] * 59  # 87.146, which results.json has as 87.15.
    planted.run(toy_run, tmp_path / "run", splits(said, said, (truths, truths)))
    (section,), _ = collect([tmp_path])
    assert page.findings(analysis_of(section))["plain"][0].startswith("It scores 87.1 (")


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


def drawn(drawings):
    """Returns the first figure's named lines."""
    lines = next(drawings).figure.axes[0].lines
    return {line.get_label(): line.get_xydata() for line in lines}


def test_v6_and_v7_the_main_figure_draws_what_the_tables_compare_with(toy_run):
    (section,), _ = collect([toy_run.workdir])
    (group,), analysis = section.rows, analysis_of(section)
    points = [(0, 90, 30), (1, 70, 60), (2, 40, 20)]  # Past 1, adjusting ruins test as well.
    group.curves = [[dict(zip(("adjustment", "holdout", "test"), p, strict=True)) for p in points]]
    group.plain = group
    lines = drawn(figures.tradeoff_figure(section, analysis))
    (curve,) = (lines[label] for label in lines if label.endswith("best adjusted"))
    assert np.interp([40, 80], *curve.T) == pytest.approx([60, 45], abs=0.1)
    for control in ("blind_model", "question_only"):
        scores = [toy_run.results["controls"][s][control]["overall"] for s in ("holdout", "test")]
        assert lines[control.replace("_", " ")][0] == pytest.approx(scores, abs=0.01)
    assert "best fixed answers" in lines and not any("reach" in label for label in lines)


def test_plain_is_the_baseline_rows_can_be_named_and_a_sweep_is_drawn(
    toy_run, tmp_path, lbsd, monkeypatch
):
    monkeypatch.setattr(figures, "FIGURES", [figures.sweep_figures])
    (tmp_path / "study").mkdir()
    (tmp_path / "study/study.json").write_text(json.dumps({"format": 1, "rows": []}))
    rows = {f"mine-batch_size={n}": {"students": ["lm"], "batch_size": n} for n in (1, 2)}
    for row, config in (rows | {"zplain": {}}).items():
        planted.run(toy_run, tmp_path / f"study/custom/{row}/seed0", SOUND, **config)
    words = ["report", tmp_path / "study", f"--out={tmp_path / 'out'}"]
    assert "Against zplain" in lbsd(*words, "--name=mine-batch_size=2=Ours (2)")
    assert "Ours (2) &" in (tmp_path / "out/tables/custom-paper.tex").read_text()
    assert (tmp_path / "out/figures/custom-sweep-batch_size.png").exists()
    assert "one of the rows" in lbsd(*words, "--name=nobody=Ours", status=2)
