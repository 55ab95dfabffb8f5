"""`lbsd inspect` finds planted shortcuts, and its files go back into the other commands."""

import csv
import json
import re

import numpy as np
import pytest

from lbsd_jax.cli.main import main
from lbsd_jax.data import prepared
from tests import toy

THINGS = {"banana": "yellow", "sky": "blue", "grass": "green", "<b>snow</b>": "=white"}


def planted(images):
    """Each image has a thing of its usual colour, and a question whose answer is a coin's."""
    rows, coins = [], np.random.default_rng(images[0]).choice(["yes", "no"], len(images))
    for image, coin in zip(images, coins, strict=True):
        thing = list(THINGS)[image % 4]
        asked = {f"What color is the {thing}?": THINGS[thing], "Is it raining?": str(coin)}
        for number, (question, answer) in enumerate(asked.items()):
            row = {"question_id": 10 * image + number, "image_id": image}
            rows.append(row | {"question": question, "answer": answer, "patient": "Ada Lovelace"})
    return rows


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Test's images are new, but for one repeat. One of its bananas is green."""
    folder = tmp_path_factory.mktemp("inspect")
    train, test = planted(range(200)), planted(range(200, 240))
    test[0]["answer"] = "green"
    test[2]["image_id"] = 1
    toy.write_jsonl(folder / "train.jsonl", train)
    toy.write_jsonl(folder / "test.jsonl", test)
    tables = f"--train={folder / 'train.jsonl'}", f"--test={folder / 'test.jsonl'}"
    assert main(["inspect", *tables, f"--out={folder / 'out'}"]) == 0
    return folder


def read(path):
    return json.loads(path.read_text("utf-8"))


def test_it_finds_the_rules_the_repeat_and_the_counterexample(folder):
    results = read(folder / "out/inspect.json")
    assert results["blind"]["test"]["other"] == 97.5  # All but the green banana.
    rules = {(*rule["words"], rule["answer"]) for rule in results["rules"]}
    assert {("banana", "yellow"), ("sky", "blue"), ("grass", "green")} < rules and len(rules) == 4
    assert results["flags"]["repeats_train"] == results["flags"]["image_in_train"] == 1
    everything = {row["question_id"] for row in planted(range(200, 240))}
    assert everything - set(read(folder / "out/subsets/clean.json")) == {2010}
    for name in ("hard", "counterexamples"):
        assert [key for key in read(folder / f"out/subsets/{name}.json") if not key % 10] == [2000]


def test_users_text_stays_text_and_other_columns_stay_out(folder):
    assert "<b>snow" not in (folder / "out/index.html").read_text("utf-8")
    rows = list(csv.DictReader((folder / "out/questions.csv").read_text("utf-8").splitlines()))
    assert (rows[6]["answer"], rows[6]["blind_score"]) == ("'=white", "1")
    assert (rows[0]["blind_answer"], rows[0]["counterexample"]) == ("yellow", "1")
    files = [path for path in (folder / "out").rglob("*") if path.is_file()]
    assert not any(b"Lovelace" in path.read_bytes() for path in files)


def test_score_and_audit_take_its_subsets(folder, lbsd, tmp_path):
    rows = csv.DictReader((folder / "out/questions.csv").read_text("utf-8").splitlines())
    answers = {row["question_id"]: row["blind_answer"].lstrip("'") for row in rows}
    (tmp_path / "blind.json").write_text(json.dumps(answers))
    flags = f"--annotations={folder / 'test.jsonl'}", f"--predictions={tmp_path / 'blind.json'}"
    flags += (f"--subset={folder / 'out/subsets/hard.json'}",)
    scores = json.loads(lbsd("score", *flags, "--json"))
    assert scores["overall"] == read(folder / "out/inspect.json")["blind"]["test"]["overall"]
    assert scores["subsets"]["hard"]["overall"] == 0
    assert "80 questions" in lbsd("audit", *flags, f"--out={tmp_path / 'audit'}")
    audit = read(tmp_path / "audit/audit.json")
    assert audit["scores"]["test-hard"]["blind"]["overall"] == 0 and not audit["pooled"]


def test_training_takes_its_learned_question_types(folder, lbsd, tmp_path):
    (tmp_path / "features.tsv").write_text("".join(map(toy.tsv_row, range(240))))
    tables = (f"--{split}={folder / f'out/typed/{split}.jsonl'}" for split in ("train", "test"))
    places = f"--features={tmp_path / 'features.tsv'}", f"--data_dir={tmp_path / 'data'}"
    lbsd("prepare", "custom", *tables, *places)
    train = prepared.load(tmp_path / "data", "custom").splits["train"]
    assert len(set(train["question_type"][train["answer_type"] == "other"])) > 1


def test_without_training_it_says_what_it_did_not_test(folder, lbsd, tmp_path):
    printed = lbsd("inspect", f"--test={folder / 'test.jsonl'}", f"--out={tmp_path}", "--prune")
    assert "were not tested" in printed and (tmp_path / "subsets/pruned.json").exists()


def test_a_table_without_its_questions_is_refused(lbsd, tmp_path):
    rows = [{"question_id": row["question_id"], "answer": "yes"} for row in planted(range(9))]
    path = toy.write_jsonl(tmp_path / "annotations.jsonl", rows)
    assert "no column question" in lbsd("inspect", f"--test={path}", f"--out={tmp_path}", status=2)


@pytest.mark.real_data
def test_the_known_facts_about_vqa_rad(real_data, lbsd, tmp_path):
    tables = (f"--{s}={real_data / f'vqa_rad/{s}set.json.gz'}" for s in ("train", "test"))
    lbsd("inspect", *tables, f"--out={tmp_path}")
    results = read(tmp_path / "inspect.json")
    assert (results["flags"]["image_in_train"], results["flags"]["repeats_train"]) == (400, 15)
    assert results["blind"]["test"]["overall"] >= 53


@pytest.mark.real_data
def test_the_known_facts_about_daquar(real_data, lbsd, tmp_path):
    lines = (real_data / "daquar/all_qa_pairs.txt").read_text("utf-8").splitlines()
    in_train = set((real_data / "daquar/train_images_list.txt").read_text("utf-8").split())
    splits = {"train": [], "test": []}
    for question, answer in zip(lines[::2], lines[1::2], strict=True):
        image = re.search(r"image\d+", question)[0]
        question = re.sub(r"( (in|on|of) (the|this))? image\d+", "", question)
        row = {"image_id": image, "question": question, "answer": answer}
        splits["train" if image in in_train else "test"].append(row)
    tables = (f"--{s}={toy.write_jsonl(tmp_path / f'{s}.jsonl', splits[s])}" for s in splits)
    lbsd("inspect", *tables, f"--out={tmp_path / 'out'}")
    results = read(tmp_path / "out/inspect.json")
    assert 0.55 < results["flags"]["wording_in_train"] / results["questions"]["test"] < 0.58
    assert (results["rules"][0]["words"], results["rules"][0]["answer"]) == (["colour"], "white")
    assert results["blind"]["test"]["overall"] >= 21 and (tmp_path / "out/typed").exists()
