"""`ask`, `predict` and `adapt` on tables and pictures."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import lbsd_jax
from tests import toy

QUESTIONS = toy.questions(range(41, 53))
STORED = Path(__file__).parents[1] / "stored"


def elsewhere(images):
    """Questions at a site where everything is white, and nothing is as it is said to be."""
    rows = [row for row in toy.questions(images) if "many" not in row["question"]]
    return [row | {"answer": "yes" if "Is" in row["question"] else "white"} for row in rows]


@pytest.fixture(scope="module")
def store(toy_run):
    return toy_run._answerer.features(None).folder


@pytest.fixture(scope="module")
def adapted(toy_run, tmp_path_factory):
    """A model that can be sure of its site's colours, and not of how many things there are."""
    counted = [row for row in toy.questions(range(1, 53)) if "many" in row["question"]]
    rows = elsewhere(range(1, 53)) + [
        row | {"answer": ["1", "2", "red"][place % 3]} for place, row in enumerate(counted)
    ]
    before = toy.snapshot(toy_run.workdir)
    model = toy_run.adapt(rows, out=tmp_path_factory.mktemp("adapted") / "model", risk=0.22)
    assert toy.snapshot(toy_run.workdir) == before
    return model


@pytest.mark.parametrize("name", ["answers.csv", "answers.jsonl"])
def test_each_question_gets_a_row_in_order(toy_run, tmp_path, lbsd, name):
    rows = [*QUESTIONS[::-1], {"question_id": "=1+1", "image_id": 999, "question": "Why?"}]
    words = "predict", toy_run.workdir, f"--questions={toy.write_jsonl(tmp_path / 'q.jsonl', rows)}"
    for _ in range(2):  # Its own file is replaced.
        lbsd(*words, f"--out={tmp_path / name}")
    lines = (tmp_path / name).read_text().splitlines()
    *found, lost = csv.DictReader(lines) if name.endswith("csv") else map(json.loads, lines)
    saved = json.loads((toy_run.workdir / "predictions/test.json").read_text())[::-1]
    assert [(int(row["question_id"]), row["prediction"]) for row in found] == [
        (row["question_id"], row["answer"]) for row in saved
    ]
    assert {str(row["abstains"]).lower() for row in found} == {"false"}
    asked = toy_run.ask(rows[0]["image_id"], rows[0]["question"])
    assert float(found[0]["confidence"]) == pytest.approx(asked.answers[0][1], abs=1e-4)
    assert "999" in lost["error"] and not lost["prediction"]
    assert lost["question_id"] == ("'=1+1" if name.endswith("csv") else "=1+1")


def test_a_file_of_the_users_is_never_replaced(toy_run, tmp_path, lbsd):
    table = toy.write_jsonl(tmp_path / "questions.jsonl", QUESTIONS)
    before = toy.snapshot(tmp_path)
    for out in (table, tmp_path / "answers.xlsx"):
        lbsd("predict", toy_run.workdir, f"--questions={table}", f"--out={out}", status=2)
    assert toy.snapshot(tmp_path) == before


@pytest.mark.slow
def test_a_bad_photograph_stops_nothing_else(seeing_run, tmp_path):
    images = shutil.copytree(seeing_run.workdir.parent / "images", tmp_path / "images")
    whole = seeing_run.predict(QUESTIONS, images)
    (images / "42.png").write_text("No picture")
    (images / "47.png").unlink()
    answers = seeing_run.predict(QUESTIONS, images)
    lost = [row["image_id"] in (42, 47) for row in QUESTIONS]
    assert answers == np.where(lost, "", whole).tolist()
    assert list(map(bool, answers.errors)) == answers.abstains == lost


def test_a_file_that_is_not_there_is_no_image_id(toy_run):
    for name in ("images/41.png", "41.jpg"):
        with pytest.raises(lbsd_jax.UserError, match="does not exist"):
            toy_run.ask(name, "Is it red?")


def test_the_words_past_the_limit_are_named(toy_run, capsys):
    assert not toy_run.ask(41, "How many things are there").warnings
    assert toy_run.ask(41, "How many things are there in all?").warnings[0].endswith(": in all.")
    toy_run.predict(QUESTIONS)
    assert "6 questions have over 5 words" in capsys.readouterr().err


def test_an_adapted_model_has_the_sites_answers_and_abstains_elsewhere(adapted, store):
    answers = adapted.predict(QUESTIONS, features=store)
    assert answers.abstains == ["many" in row["question"] for row in QUESTIONS]
    assert all(answers)
    known = [answer for answer, unsure in zip(answers, answers.abstains, strict=True) if not unsure]
    assert known == [row["answer"] for row in elsewhere(range(41, 53))]
    for place in (0, 2):
        asked = adapted.ask(41, QUESTIONS[place]["question"], features=store)
        assert asked.abstains == answers.abstains[place] == ("abstains" in str(asked))
        assert asked.answers[0][1] == pytest.approx(answers.confidences[place], abs=1e-4)
    typed = [row | {"question_type": "what color is"} for row in QUESTIONS]
    assert adapted.predict(typed, features=store).confidences == answers.confidences


def test_its_figures_are_stored_and_its_questions_are_not(adapted):
    about, card = adapted.results["adaptation"], (adapted.workdir / "README.md").read_text()
    assert (about["questions"], about["groups"]) == (130, 52)
    assert about["after"]["value"] > 80 > about["before"]["high"]
    assert about["commonest"]["value"] >= 80 and about["after_gain"]["low"] > 0
    assert f"coverage is {about['coverage']:.0f}%" in card and "not checked" not in card
    assert json.loads((adapted.workdir / "lbsd_model.json").read_text())["format"] == 2
    whole = b"".join(toy.snapshot(adapted.workdir).values())
    assert not any(row["question"].encode() in whole for row in QUESTIONS)


def test_adapting_again_starts_from_the_original(adapted, toy_run, store, tmp_path):
    again = adapted.adapt(QUESTIONS, features=store, out=tmp_path / "again")
    direct = toy_run.adapt(QUESTIONS, out=tmp_path / "direct")
    for name in ("README.md", "model.safetensors", "lbsd_model.json"):
        assert (again.workdir / name).read_bytes() == (direct.workdir / name).read_bytes()
    assert not any(again.predict(QUESTIONS, features=store).abstains)
    assert "not checked" in (again.workdir / "README.md").read_text()


def test_what_would_void_its_promise_is_refused(adapted):
    for change in ({"logit_adjustment": 1}, {"answers": ["red", "blue"]}):
        with pytest.raises(lbsd_jax.UserError, match="original model"):
            adapted.ask(toy.features(41), "Is it red?", **change)


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--risk=0.01", "can promise"), ("--risk=10", "between 0 and 1"), ("--group=ward", "two")],
)
def test_what_cannot_be_promised_writes_nothing(toy_run, tmp_path, lbsd, flag, message):
    table = toy.write_jsonl(tmp_path / "labels.jsonl", [row | {"ward": 1} for row in QUESTIONS])
    words = "adapt", toy_run.workdir, f"--questions={table}", f"--out={tmp_path / 'model'}"
    assert message in lbsd(*words, flag, status=2)
    assert not (tmp_path / "model").exists()


def test_a_stored_adapted_model_answers_and_abstains_as_it_did():
    model = lbsd_jax.load(STORED / "export-2")
    color = model.ask(toy.features(41), "What color is it?")
    assert (color.answer, color.abstains) == ("white", False)
    assert model.ask(toy.features(41), "How many things?").abstains


@pytest.mark.slow
def test_the_pictures_may_be_inside_the_table(seeing_run, tmp_path):
    images = seeing_run.workdir.parent / "images"
    rows = [
        {"image": {"bytes": (images / f"{row['image_id']}.png").read_bytes(), "path": None}}
        | {"question": row["question"], "answer": row["answer"]}
        for row in QUESTIONS
    ]
    table = tmp_path / "site.parquet"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), table)
    assert seeing_run.predict(table) == seeing_run.predict(QUESTIONS, images)
    about = seeing_run.adapt(table, out=tmp_path / "model").results["adaptation"]
    assert about["groups"] == 4  # The pictures of one colour are the same.
