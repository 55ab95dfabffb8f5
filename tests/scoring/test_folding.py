"""A truth and a reply are read alike, and what is scored together is drawn together."""

import json

import pytest
from PIL import Image

import lbsd_jax
from lbsd_jax.auditing.request import ScoreRequest
from lbsd_jax.auditing.score import score
from lbsd_jax.scoring.choices import in_reply
from tests import toy
from tests.data.questions.test_reader import CASES


def overall(path):
    return json.loads(score(ScoreRequest(predictions=str(path), json=True)))["overall"]


def scored(folder, pairs, **more):
    rows = [{"answer": truth, "prediction": reply, **more} for truth, reply in pairs]
    return overall(toy.write_jsonl(folder / "t.jsonl", rows))


@pytest.mark.parametrize("name", ["formulas.jsonl", "languages.csv", "hashes.csv"])
def test_eight_of_ten_replies_are_right(name):
    assert overall(CASES / name) == 80


@pytest.mark.parametrize(
    "pair",
    [
        ("Yes.", "Yes"),
        ("Yes.", "Yes, it is."),
        ("\uff2d\uff32\uff29", "mri"),
        ("猫。", "猫"),
        ("\uff13", "3"),
    ],
)
def test_both_sides_are_folded_alike(pair, tmp_path):
    both_ways = [pair] if "," in pair[1] else [pair, pair[::-1]]
    assert scored(tmp_path, both_ways) == 100


@pytest.mark.parametrize(
    "pair", [("ER+", "ER-"), ("x²", "x2"), ("C#", "C"), ("1.5", "15"), ("*", ".")]
)
def test_different_answers_stay_apart(pair, tmp_path):
    assert scored(tmp_path, [pair, pair[::-1]]) == 0


@pytest.mark.parametrize("more", [{}, {"question": "What is there?"}])
def test_ten_votes_count_as_in_vqa_with_and_without_the_question(more, tmp_path):
    votes = [(["two"] * 9 + ["2"], "2"), (["a dog"] * 10, "dog"), (["cat"] + ["dog"] * 9, "Cat.")]
    assert scored(tmp_path, votes, **more) == 76.67


@pytest.mark.parametrize(
    ("reply", "place"),
    [
        ("Die Antwort ist C.", 2),
        ("A resposta correta é B", 1),
        ("B ist richtig", 1),
        ("我选\uff23", 2),
        ("คำตอบคือ D", 3),
        ("不是A", None),
        ("A oder B", None),
        ("A dog sits there", None),
        ("It shows 20 °C", None),
        ("La respuesta es F", None),
        (r"\boxed{\dfrac{1}{2}}", 0),
        (r"\boxed{x^2}", 1),
        (r"\boxed{12}", None),
    ],
)
def test_the_option_that_a_reply_names(reply, place):
    assert in_reply(reply, [r"$\frac{1}{2}$", "$x^{2}$", "1 2", "other"]) == place


def rotations():
    for n in range(12):
        for turn in range(4):
            options = dict(zip("ABCD", toy.COLORS[turn:] + toy.COLORS[:turn], strict=True))
            row = {"index": n + 1 + turn * 10**6, "image_id": n, "question": f"Thing {n}?"}
            yield row | options | {"answer": "ABCD"[(n - turn) % 4], "prediction": "A"}


def pairs():
    for n in range(24):
        row = {"question_id": n, "image_id": n // 2, "prompt": f"Thing {n // 2}? (a) up (b) down"}
        yield row | {"answer": f"({'ab'[n % 2]})", "prediction": "(a)"}


@pytest.mark.parametrize("rows", [rotations, pairs])
def test_a_sample_and_a_subset_take_whole_groups(rows, tmp_path):
    for n in range(1, 12):  # The first has no photograph.
        Image.new("RGB", (2, 2)).save(tmp_path / f"{n}.png")
    table = toy.write_jsonl(tmp_path / "t.jsonl", rows())
    sampling = {"images": tmp_path, "sample": 9, "skip_missing_images": True}
    scores = lbsd_jax.audit({"m": table}, table, **sampling).results["scores"]
    assert scores["test"]["m"]["overall"] == 0 and scores["test"]["m"]["single"] in (25, 50)
    (tmp_path / "some.json").write_text("[1, 2, 5, 8]")
    scores = lbsd_jax.audit({"m": table}, table, subset=tmp_path / "some.json").results["scores"]
    assert scores["test-some"]["m"]["overall"] == 0
