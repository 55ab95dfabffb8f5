"""`lbsd inspect` finds planted shortcuts, and its files go back into the other commands."""

import csv
import json
import random
import re
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import lbsd_jax
from lbsd_jax.cli.main import main
from lbsd_jax.data import prepared
from lbsd_jax.data.overlap import Leak
from tests import toy

HERE = Path(__file__).parent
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
    files = [path for path in files if path.parent.name != "typed"]  # Those are the user's tables.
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


def test_it_opens_with_three_lines_that_link_to_their_subsets(folder):
    page = (folder / "out/index.html").read_text("utf-8")
    opening = re.search('<div class="answer">(.*?)</div>', page)[1]
    names = re.findall('href="subsets/(.*?).json"', opening)
    assert names == ["clean", "easy", "hard"] and opening.count("<li>") == 3
    easy, hard = (read(folder / f"out/subsets/{name}.json") for name in names[1:])
    assert sorted(easy + hard) == [row["question_id"] for row in planted(range(200, 240))]
    assert "What color is the sky?,blue,10" in (folder / "out/tables/easy.csv").read_text("utf-8")


def test_where_nothing_could_be_checked_there_is_no_clean_subset(tmp_path):
    rows = planted(range(20))
    unnamed = [{name: row[name] for name in ("question", "answer")} for row in rows]
    blank = {name: [row | {"image_id": ""} for row in rows] for name in ("train", "test")}
    assert lbsd_jax.inspect(train=rows, test=rows, out=tmp_path).subsets["clean"] == []
    for tables in ({"test": rows, "prune": True}, {"train": unnamed, "test": rows}, blank):
        inspection = lbsd_jax.inspect(**tables, out=tmp_path)
        assert "leak" not in inspection.results and ("pruned" in inspection.subsets) == (
            "prune" in tables
        )
        assert not (tmp_path / "subsets/clean.json").exists()


def asked(text, answers, name=str):
    return [
        {"image_id": name(n), "question": text.format(f"organ{n % 7}"), "answer": str(answer)}
        for n, answer in enumerate(answers, 1)
    ]


@pytest.mark.parametrize("is_rewording", [True, False])
def test_like_words_leave_the_clean_subset_whatever_their_answers(is_rewording):
    counts, others = np.random.default_rng(0).integers(5, size=(2, 200))
    train = asked("How many {} lesions are present?", counts)
    test = asked("How many lesions are in the {}?", counts if is_rewording else others)
    inspection = lbsd_jax.inspect(train=train, test=test + asked("Which side?", ["left"] * 50))
    leak = inspection.results["leak"]
    assert (leak["repeated"], leak["reworded"], leak["is_real"]) == (0, 200, is_rewording)
    assert leak["by_luck"] == pytest.approx(200 / 5, abs=3)
    assert inspection.results["copying"] == {"test": leak["copied_right"] / 2.5, "clean": 0}
    assert inspection.subsets["clean"] == list(range(201, 251))


def test_prepare_warns_of_rewordings_with_the_same_figures(tmp_path, lbsd):
    counts = np.random.default_rng(0).integers(5, size=40)
    train = asked("How many {} lesions are present?", counts)
    test = asked("How many lesions are in the {}?", counts)
    leak = lbsd_jax.inspect(train=train, test=test).results["leak"]
    assert leak.pop("is_real") and str(Leak(**leak)) in lbsd(
        *toy.write_sources(tmp_path, train, test)
    )


def test_a_picture_is_the_same_however_its_id_is_spelt():
    train = asked("What is {}?", range(30))
    test = asked("What is {}?", range(10), "COCO_val2014_{:012}.jpg".format)
    inspection = lbsd_jax.inspect(train=train, test=test)
    assert inspection.results["leak"]["repeated"] == 10 and inspection.subsets["clean"] == []


def test_pictures_inside_parquet_are_the_same_if_their_bytes_are():
    inspection = lbsd_jax.inspect(**{s: HERE / f"cases/{s}.parquet" for s in ("train", "test")})
    flags = inspection.results["flags"]
    assert (flags["repeats_train"], flags["repeated"], len(inspection.subsets["clean"])) == (
        4,
        0,
        8,
    )


def test_the_prior_and_chance_have_one_figure_each_and_it_is_the_audits():
    path = HERE.parent / "analysis/cases/three-questions.csv"
    rows = list(csv.DictReader(path.read_text("utf-8").splitlines()))
    answers = {str(n): row["answer"] for n, row in enumerate(rows, 1)}
    controls = lbsd_jax.audit({"m": answers}, rows).results["controls"]["test"]
    results = lbsd_jax.inspect(test=path).results
    for name in ("prior", "chance"):
        assert results[name] == controls[name]["overall"]
    assert results["learned_types"]["questions"] == 100


def test_on_balanced_answers_no_guess_scores_under_half():
    results = lbsd_jax.inspect(test=HERE.parent / "analysis/cases/balanced.csv").results
    assert results["prior"] == results["chance"] == results["blind_model"]["value"] == 50


def test_the_shift_of_the_priors_has_its_size():
    train, test = (asked("Is it {}?", ["yes"] * n + ["no"] * (500 - n)) for n in (400, 250))
    assert lbsd_jax.inspect(train=train, test=test).results["prior_shift"] == pytest.approx(
        30, abs=1
    )


def test_long_questions_need_no_weight_for_each_pair_of_words_and_each_answer():
    words, luck = [f"w{n}" for n in range(20_000)], random.Random(0)
    texts = (" ".join(luck.choices(words, k=400)) for _ in range(200))
    rows = [{"question": text, "answer": f"a{n}"} for n, text in enumerate(texts)]
    tracemalloc.start()
    lbsd_jax.inspect(test=rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80_000 * 160 * 8 / 2  # Half of those weights.


def test_a_stored_inspection_serves_its_subsets_and_can_be_replaced(folder, lbsd, tmp_path):
    out = shutil.copytree(HERE.parent / "stored/inspection-1/inspection", tmp_path / "out")
    rows, hard = planted(range(200, 220)), out / "subsets/hard.json"
    answers = {"m": {str(row["question_id"]): row["answer"] for row in rows}}
    splits = lbsd_jax.audit(answers, rows, subset=hard).results["splits"]
    assert splits["test-hard"]["questions"] == read(out / "inspect.json")["subsets"]["hard"]
    lbsd("inspect", f"--test={folder / 'test.jsonl'}", f"--out={out}")
    assert read(out / "inspect.json")["format"] == 2 and not (out / "subsets/clean.json").exists()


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
    assert results["leak"]["is_real"] and results["copying"]["test"] == 60.5
    assert min(rule["right"] / rule["matched"] for rule in results["rules"]) >= 0.3
    clean, copied = set(read(tmp_path / "subsets/clean.json")), []
    for row in csv.DictReader((tmp_path / "questions.csv").read_text("utf-8").splitlines()):
        if int(row["question_id"]) in clean and row["answer"] not in ("yes", "no"):
            copied.append(row["answer"] == row["training_answer"])
    assert (len(copied), sum(copied)) == (68, 7)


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
    assert ("wall", "white") in {(rule["words"][-1], rule["answer"]) for rule in results["rules"]}
    assert results["blind"]["test"]["overall"] >= 21 and (tmp_path / "out/typed").exists()
