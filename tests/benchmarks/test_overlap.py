"""No data set is prepared whose test repeats its training."""

import json

import pytest

from lbsd_jax import UserError
from lbsd_jax.data import overlap, prepared
from tests import toy
from tests.benchmarks.test_gqa_ood import write_split
from tests.training.tasks.text import toy as text

ROWS = toy.questions(range(1, 41))
OTHERS = toy.questions(range(41, 53))


def without_ids(rows):
    return [{k: value for k, value in row.items() if k != "question_id"} for row in rows]


def renumbered(rows):
    return [row | {"question_id": f"new{number}"} for number, row in enumerate(rows)]


def respelled(row):
    image = f"COCO_val2014_{row['image_id']:012}.jpg"
    return row | {"image_id": image, "question": row["question"].upper().replace("?", " ?")}


COPIES = {
    "the same": without_ids(ROWS),
    "reordered": without_ids(ROWS[::-1]),
    "other ids": renumbered(ROWS),
    "other spelling": renumbered(map(respelled, ROWS)),
    "a part": renumbered(ROWS[:30]),
    "with a few more": renumbered(ROWS + OTHERS[:5]),
    "unanswered": [{"image_id": row["image_id"], "question": row["question"]} for row in ROWS],
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_of_training_is_no_test(copy, tmp_path, lbsd):
    message = lbsd(*toy.write_sources(tmp_path, without_ids(ROWS), COPIES[copy]), status=2)
    assert "the same image and question" in message and "test.jsonl" in message
    assert not prepared.names_in(tmp_path / "data")


@pytest.mark.parametrize(("rows", "words"), [(ROWS, "measure memory"), (OTHERS, "Leave out --val")])
def test_val_is_a_copy_of_neither(rows, words, tmp_path, lbsd):
    val = toy.write_jsonl(tmp_path / "val.jsonl", renumbered(rows))
    assert words in lbsd(*toy.write_sources(tmp_path), f"--val={val}", status=2)


def test_a_few_repeats_are_counted_and_named(tmp_path, lbsd):
    printed = lbsd(*toy.write_sources(tmp_path, test=OTHERS + renumbered(ROWS[:2])))
    assert "2 of the 32 questions of test" in printed and "(ids new0, new1)" in printed


def test_a_copy_that_is_prepared_already_is_refused_too(tmp_path, lbsd, monkeypatch):
    arguments = toy.write_sources(tmp_path, test=COPIES["other ids"])
    with monkeypatch.context() as as_before:
        as_before.setattr(overlap, "check", lambda *_: None)
        lbsd(*arguments)
    assert "measure memory" in lbsd(*arguments, status=2)


def test_gqa_refuses_shared_ids_and_shared_questions(tmp_path, lbsd):
    *_, features = toy.write_sources(tmp_path, without_ids(ROWS), without_ids(ROWS))
    command = "prepare", "gqa_ood", f"--data_dir={tmp_path / 'data'}", features
    for path, words in (
        (write_split(tmp_path / "train.json", range(1, 41)), "question ids are in both"),
        (tmp_path / "train.jsonl", "measure memory"),
    ):
        assert words in lbsd(*command, f"--train={path}", f"--test=tail={path}", status=2)


def test_the_text_tasks_refuse_a_copy(tmp_path, lbsd):
    for name in ("train", "dev"):
        (tmp_path / f"{name}-v1.1.json").write_text(json.dumps(text.squad(name, 8)))
    pairs = list(text.pairs(9))
    (tmp_path / "train.tsv").write_text(text.tsv("sentence1 sentence2 label", pairs))
    (tmp_path / "dev.tsv").write_text(text.tsv("premise hypothesis label", pairs[::-1]))
    places = f"--data_dir={tmp_path / 'data'}", f"--source={tmp_path}"
    assert "same context and question" in lbsd("prepare", "squad", *places, status=2)
    assert "same premise and hypothesis" in lbsd("prepare", "nli", *places, status=2)


def test_no_new_run_starts_on_a_leak_that_an_earlier_release_prepared(tmp_path, monkeypatch):
    with monkeypatch.context() as as_before:
        as_before.setattr(overlap, "check", lambda *arguments, **options: None)
        data = toy.prepare(tmp_path, test=renumbered(ROWS))
        begun = toy.train(data, tmp_path / "begun", students="plain", epochs=1)
    with pytest.raises(UserError, match="only measure memory"):
        toy.train(data, tmp_path / "new", students="plain", epochs=1)
    assert not (tmp_path / "new").exists()
    assert len(toy.train(data, begun.workdir, students="plain", epochs=2).metrics) == 2
