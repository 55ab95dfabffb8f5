"""Data sets with names and splits of their own, and the verdicts on them."""

import json

import pytest

import lbsd_jax
from experiments import FLAG_FILES
from lbsd_jax.cli import study
from tests import toy


def asked(images, answer):
    """The images tell nothing about these."""
    row = {"question": "Is it late?"}
    return [row | {"question_id": n, "image_id": n % 52 + 1, "answer": answer(n)} for n in images]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = toy.prepare(tmp_path_factory.mktemp("named")).parent
    tables = {
        "learn": asked(range(400), lambda n: "yes" if n % 11 else "no"),
        "val": asked(range(400, 440), lambda n: "yes" if n % 11 else "no"),
        "turned": asked(range(500, 600), lambda n: "no" if n % 11 else "yes"),
        "same": asked(range(600, 700), lambda n: "yes" if n % 11 else "no"),
    }
    paths = {name: toy.write_jsonl(folder / f"{name}.jsonl", rows) for name, rows in tables.items()}
    tests = [f"{name}={paths[name]}" for name in ("turned", "same")]
    files = {"train": paths["learn"], "val": paths["val"], "features": folder / "features.tsv"}
    lbsd_jax.prepare("custom", folder / "data", dataset="Late-CP", test=tests, **files)
    return folder


@pytest.mark.slow
def test_a_study_on_named_splits_ends_with_scores_and_names_the_blind_winner(folder, capsys, lbsd):
    rows = ["--row=plain --students=plain", "--row=lmh --students=lmh", "--select=val"]
    where = ["--benchmarks=Late-CP", f"--data_dir={folder / 'data'}", f"--workdir={folder / 'st'}"]
    words = [*rows, *where, "--seeds=0,1", *toy.FLAGS]
    printed = toy.outcome(capsys, lambda argv: study.main(FLAG_FILES, argv), words, 0)
    results = lbsd_jax.load(folder / "st/Late-CP/plain/seed0").results
    assert (results["dataset"], results["selection"]) == ("Late-CP", "val")
    assert set(results["scores"]) == {"holdout", "val", "turned", "same"}
    ending = " ".join(printed.split())
    assert (
        "Late-CP: Scores" in ending
        and "On turned: Without an image, the inverted prior scores 91.0" in ending
    )
    lbsd("report", folder / "st", f"--out={folder / 'report'}")
    assert "OOD (turned)" in (folder / "report/tables/Late-CP-tradeoff.md").read_text()
    paper = (folder / "report/tables/Late-CP-paper.tex").read_text()
    assert all(part in paper for part in ("\nUpDn & ", "\nLMH & ", "{Same}", "over 2 seeds"))


def test_several_data_sets_share_a_folder_and_its_features(folder, experiment):
    assert len(list((folder / "data/features").iterdir())) == 1
    said = experiment("custom", f"--data_dir={folder / 'data'}", "--dataset=other", status=2)
    assert "custom, late_cp" in said


@pytest.mark.parametrize("declared", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_split_with_the_same_priors_is_ood_only_if_declared(declared, toy_run, tmp_path, lbsd):
    said = lbsd(*toy.write_sources(tmp_path), *["--ood=test"] * declared)
    assert ("test (declared)" if declared else "Out of distribution: no split") in said
    run = toy.train(tmp_path / "data", tmp_path / "run") if declared else toy_run
    lbsd_jax.write_report(run.workdir, tmp_path / "report")
    assert ("OOD" in (tmp_path / "report/tables.md").read_text()) == declared


def test_a_run_predicts_a_table_as_it_predicted_its_test_split(toy_run, toy_data):
    import pandas

    table = pandas.read_json(toy_data.parent / "test.jsonl", lines=True)
    saved = json.loads((toy_run.workdir / "predictions/test.json").read_text())
    assert toy_run.predict(table[::-1]) == [row["answer"] for row in saved][::-1]
    with pytest.raises(lbsd_jax.UserError, match="1 images are not in"):
        toy_run.predict([{"image_id": 999, "question": "Why?"}])
    frame = toy_run.to_frame().set_index(["section", "split", "model"])
    score = toy_run.results["scores"]["test"]["student_1"]["overall"]
    assert frame.loc[("scores", "test", "student_1"), "overall"] == score
    assert f">{score:.2f}</td>" in toy_run._repr_html_()
