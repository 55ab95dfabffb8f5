import json

import numpy as np
import pytest

from lbsd_jax.data import prepared
from tests import toy


@pytest.fixture
def split(tmp_path, lbsd):
    random, rows = np.random.default_rng(0), []
    for i in range(600):
        kind = random.choice(["which side", "what organ", "where exactly", "how bad"])
        question = f"{kind} is {'rare' if i == 0 else random.choice(['this', 'that'])}?"
        rows.append(
            {
                "Image": i % 50 + 1,
                "question": question,
                "answer": f"a{random.integers(8)}",
                "Patient": i % 25,
            }
        )
    path = toy.write_jsonl(tmp_path / "all.jsonl", rows)

    def run(*flags):
        lbsd("split", path, f"--out={tmp_path / 'out'}", *flags)
        return {
            p.stem: list(map(json.loads, p.read_text().splitlines()))
            for p in (tmp_path / "out").iterdir()
        }

    return run


def values(rows, *names):
    return {tuple(row[name] for name in names) for row in rows}


def test_priors_change_and_words_stay_covered(split):
    train, test = map(split("--by=priors").get, ("train", "test"))
    assert len(train) + len(test) == 600 and 150 <= len(test) <= 200
    assert not values(train, "question_type", "answer") & values(test, "question_type", "answer")
    assert {w for row in test for w in row["question"].split()} <= {
        w for row in train for w in row["question"].split()
    }
    assert values(test, "answer") <= values(train, "answer")


@pytest.mark.parametrize("by", ["random", "priors"])
def test_a_patient_stays_on_one_side_and_in_the_holdout(by, split, tmp_path, lbsd):
    parts = split(f"--by={by}", "--group=patient")
    assert sum(map(len, parts.values())) == 600
    assert not values(parts["train"], "patient") & values(parts["test"], "patient")
    if by == "priors":
        assert not values(parts["train"], "question_type", "answer") & values(
            parts["test"], "question_type", "answer"
        )
    lbsd(*toy.write_sources(tmp_path, train=parts["train"], test=parts["test"]))
    splits = prepared.set_aside(
        prepared.load(tmp_path / "data", "custom").splits, "train", "holdout", 8000
    )
    assert not set(splits["train"]["column:patient"]) & set(splits["holdout"]["column:patient"])


def test_another_split_is_not_overwritten(split, tmp_path, lbsd):
    assert split() == split()
    assert "other contents" in lbsd(
        "split", tmp_path / "all.jsonl", f"--out={tmp_path / 'out'}", "--seed=1", status=2
    )


def test_a_random_split_keeps_an_images_questions_together(split):
    train, test = map(split().get, ("train", "test"))
    assert (len(train), len(test)) == (420, 180)
    assert not values(train, "image_id") & values(test, "image_id")
    assert all(row["split_group"] == str(row["image_id"]) for row in train)  # For the holdout.


def test_a_split_by_priors_counts_the_images_that_it_shares(split, tmp_path, lbsd):
    train, test = map(split("--by=priors").get, ("train", "test"))
    shared = values(train, "image_id") & values(test, "image_id")
    command = "split", tmp_path / "all.jsonl", "--by=priors"
    counted = f"{len(shared)} of test's {len(values(test, 'image_id'))} images are shared"
    assert shared and counted in lbsd(*command, f"--out={tmp_path / 'again'}")
    assert "No image is on both" in lbsd(*command, "--group=image_id", f"--out={tmp_path / 'g'}")


def test_the_questions_of_one_image_are_parted_on_request(tmp_path, lbsd):
    rows = [{"image_id": 1, "question": f"Why {n}?", "answer": "no"} for n in range(10)]
    command = "split", toy.write_jsonl(tmp_path / "one.jsonl", rows), f"--out={tmp_path / 'out'}"
    assert "--group=question_id" in lbsd(*command, status=2)
    assert "test.jsonl: 3 questions" in lbsd(*command, "--group=question_id")


def test_a_split_by_priors_that_is_small_and_of_one_type_says_so(tmp_path, lbsd):
    rows = [{"question": f"Where is thing{n}?", "answer": f"place{n}"} for n in range(140)]
    rows += [{"question": "What color is it?", "answer": f"a{n % 2}"} for n in range(60)]
    path = toy.write_jsonl(
        tmp_path / "all.jsonl", [r | {"image_id": n} for n, r in enumerate(rows)]
    )
    printed = lbsd("split", path, "--by=priors", f"--out={tmp_path / 'out'}")
    assert "has 15% of the questions, where 30%" in printed and "100% of the one" in printed
