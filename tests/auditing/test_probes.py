import json

import pytest
from PIL import Image

import lbsd_jax
from tests import toy

ROWS = [
    {"question_id": n, "image_id": n, "question": "What color is it?", "answer": toy.COLORS[n % 4]}
    | {"prompt": "a photo of a cat"}
    for n in range(1, 41)
]
NAMES = {Image.new("RGB", (1, 1), color).getpixel((0, 0)): color for color in toy.COLORS}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for row in ROWS:
        Image.new("RGB", (8, 8), row["answer"]).save(folder / f"{row['image_id']}.png")
    return folder


def looks(photos, questions):
    assert set(questions) <= {"What color is it?"}
    return [f"It is {NAMES.get(photo.getpixel((0, 0)), 'red')}." for photo in photos]


def test_a_script_that_answers_the_probes_agrees_with_the_callable(images, tmp_path, lbsd):
    truth, out = toy.write_jsonl(tmp_path / "truth.jsonl", ROWS), tmp_path / "probes"
    lbsd("probes", f"--annotations={truth}", f"--images={images}", f"--out={out}")
    shown, flags = {}, []
    for name, flag in {"original": "predictions", "shuffled": "shuffled", "blind": "blind"}.items():
        lines = [*map(json.loads, (out / f"{name}.jsonl").read_text().splitlines())]
        said = looks([Image.open(line["image"]) for line in lines], [])
        answers = [
            {"question_id": q["question_id"], "text": a} for q, a in zip(lines, said, strict=True)
        ]
        flags.append(f"--{flag}=looks={toy.write_jsonl(tmp_path / name, answers)}")
        shown[name] = [line["image"] for line in lines]
    assert sorted(shown["original"]) == sorted(shown["shuffled"]) and len(set(shown["blind"])) == 1
    assert all(map(str.__ne__, shown["original"], shown["shuffled"]))
    lbsd("audit", f"--annotations={truth}", *flags, f"--out={tmp_path / 'out'}")
    found = lbsd_jax.audit(looks, truth, images=images).results
    assert found == json.loads((tmp_path / "out/audit.json").read_text())
    own = found["diagnosis"]["test"]["looks"]
    assert (own["blind"]["value"], own["over_blind"]["value"]) == (25, 75)


def test_probes_keep_a_prompts_instruction_and_need_no_answers(images, tmp_path, lbsd):
    asked = [{"question_id": n, "image": f"{n}.png", "text": "Why?\nBe brief."} for n in (1, 2, 99)]
    path = toy.write_jsonl(tmp_path / "asked.jsonl", asked)
    flags = [f"--annotations={path}", f"--images={images}", f"--out={tmp_path}"]
    assert "--skip_missing_images" in lbsd("probes", *flags, status=2)
    lbsd("probes", *flags, "--skip_missing_images")
    lines = [*map(json.loads, (tmp_path / "shuffled.jsonl").read_text().splitlines())]
    assert lines[0] == {"question_id": 1, "image": str(images / "2.png"), "text": "Why?\nBe brief."}


@pytest.mark.parametrize("returned", ["red", ["red"], None, [["red"]] * 8])
def test_a_callable_that_returns_something_else_is_told_what_to(returned, images):
    with pytest.raises(lbsd_jax.UserError, match="one text for each question"):
        lbsd_jax.audit(lambda photos, questions: returned, ROWS, images)
