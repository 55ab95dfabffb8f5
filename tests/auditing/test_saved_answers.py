"""A callable's answers are kept, and reused only for the same model, pictures and prompts."""

import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

import lbsd_jax
from lbsd_jax.report import figures
from lbsd_jax.report import folder as report_folder
from tests.auditing.server import serving

STORED = Path(__file__).parents[1] / "stored"
COLORS = ("red", "green", "blue")
ROWS = [
    {"question_id": n, "image_id": n, "question": "What color is it?", "answer": COLORS[n % 3]}
    for n in range(1, 31)
]
CALLS = 31  # One question, on each photograph and on the blank one.


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr(figures, "guessing_figures", lambda *_: ())


def paint(folder, shift=0):
    """Each photograph is of its own shade of one color."""
    folder.mkdir(exist_ok=True)
    for row in ROWS:
        number, color = row["image_id"], [0, 0, 0]
        color[(number + shift) % 3] = 255 - number
        Image.new("RGB", (8, 8), tuple(color)).save(folder / f"{number}.png")
    return folder


@pytest.fixture
def images(tmp_path):
    return paint(tmp_path / "images")


class Model:
    """Names a photograph's color, except for the shades in `wrong`, until its quota ends."""

    def __init__(self, wrong=(), quota=1000, then=None):
        self.wrong, self.quota, self.then, self.calls = wrong, quota, then, 0

    def __call__(self, photos, questions):
        return [self.answer(photo.getpixel((0, 0))) for photo in photos]

    def answer(self, pixel):
        self.calls += 1
        if self.calls > self.quota:
            if self.then is MemoryError:
                raise MemoryError
            return self.then
        return "pink" if 255 - max(pixel) in self.wrong else COLORS[pixel.index(max(pixel))]


def audited(model, images, out, rows=ROWS, **options):
    return lbsd_jax.audit({"m": model}, rows, images, out, **options).results


def score(model, images, out, **options):
    return audited(model, images, out, **options)["scores"]["test"]["m"]["overall"]


@pytest.mark.parametrize(("wrong", "expected"), [(range(256), 0), ([17], 96.67)])
def test_another_model_gets_its_own_score_and_no_answer_is_lost(wrong, expected, images, tmp_path):
    assert score(Model(), images, tmp_path) == 100
    paid = (tmp_path / "answers/m.jsonl").read_bytes()
    assert score(second := Model(wrong), images, tmp_path) == expected and second.calls == CALLS
    assert (tmp_path / "answers/m.earlier-1.jsonl").read_bytes() == paid


def test_other_photographs_or_prompts_are_asked_about(images, tmp_path):
    assert score(Model(), images, tmp_path) == 100
    assert score(Model(), paint(tmp_path / "others", shift=1), tmp_path, resume=True) == 0
    reworded = [row | {"question": "Color?"} for row in ROWS]
    audited(model := Model(), images, tmp_path, reworded, resume=True)
    assert model.calls == CALLS


@pytest.mark.parametrize(("resume", "expected", "calls"), [(True, 100, 7), (None, 96.67, CALLS)])
def test_a_crashed_audit_continues_only_if_the_user_vouches(
    resume, expected, calls, images, tmp_path
):
    with pytest.raises(MemoryError):
        audited(Model(quota=24, then=MemoryError), images, tmp_path)
    with (tmp_path / "answers/m.jsonl").open("a") as file:
        file.write('\n{"picture": "4')
    similar = Model(wrong=[3])
    assert score(similar, images, tmp_path, resume=resume) == expected and similar.calls == calls


def test_a_photograph_that_changed_during_a_stop_is_asked_about_again(images, tmp_path):
    with pytest.raises(MemoryError):
        audited(Model(quota=24, then=MemoryError), images, tmp_path)
    Image.new("RGB", (8, 8), "red").save(images / "1.png")
    assert score(Model(), images, tmp_path, resume=True) == 96.67


@pytest.mark.parametrize("failure", [None, float("nan"), " ", "Error code: 429", TimeoutError()])
def test_failed_calls_are_counted_left_out_and_asked_again(failure, images, tmp_path):
    rows = [row | {"question": f"What color is number {row['image_id']}?"} for row in ROWS]
    truth, quota = {row["question"]: row["answer"] for row in rows}, [40]

    def blind(photos, questions):
        answers = [truth[q] if n < quota[0] else failure for n, q in enumerate(questions)]
        quota[0] -= len(questions)
        return answers

    found = audited(blind, images, tmp_path, rows)
    assert found["failed"]["test"]["m"] == {"scores": 0, "shuffled_images": 20, "blind": 30}
    assert found["diagnosis"]["test"]["m"]["over_shuffled_images"]["value"] == 0
    assert "needs the image" not in str(found["findings"]) and not found["blind"]
    quota[0] = 50
    found = audited(blind, images, tmp_path, rows, resume=True)
    assert not any(found["failed"]["test"]["m"].values()) and quota[0] == 0


def test_a_model_that_fails_throughout_gets_no_saved_score_and_costs_no_answer(images, tmp_path):
    audited(Model(), images, tmp_path)
    paid = (tmp_path / "answers/m.jsonl").read_bytes()
    assert score(lambda photos, questions: [None] * len(photos), images, tmp_path) == 0
    assert (tmp_path / "answers/m.earlier-1.jsonl").read_bytes() == paid


@pytest.fixture(params=["audit-1", "audit-2"])
def stored(request, tmp_path):
    """An audit of `Model()` on the first 24 rows, made some time after its photographs."""
    folder = shutil.copytree(STORED / request.param, tmp_path / "stored", copy_function=shutil.copy)
    for path in (folder / "images").iterdir():
        os.utime(path, (1e9, 1e9))
    return folder


def test_a_stored_audit_continues_and_is_replaced_whole(stored):
    out = stored / "audit"
    before = json.loads((out / "audit.json").read_text())
    assert (out / "tables/by-site-test.csv").exists()
    found = audited(model := Model(), stored / "images", out, resume=True)
    assert found["scores"] == before["scores"] and found.keys() >= before.keys()
    assert model.calls == 6 and not (out / "tables/by-site-test.csv").exists()
    assert len((out / "answers/m.jsonl").read_text().splitlines()) == 1 + CALLS


def test_stored_answers_serve_no_other_model_or_photograph(stored):
    out = shutil.copytree(stored / "audit", stored / "copy")
    assert score(Model(range(256)), stored / "images", out) == 0
    Image.new("RGB", (8, 8), "red").save(stored / "images/1.png")
    assert score(Model(), stored / "images", stored / "audit", resume=True) == 96.67


@pytest.mark.parametrize("version", [2, 3])
def test_a_servers_stored_answers_are_used_if_vouched_for(version, tmp_path):
    out, images = shutil.copytree(STORED / f"served-{version}", tmp_path / "out"), "audit-2/images"
    with serving() as server:
        if version == 2:  # Without an audit.json beside it, it is unfinished.
            with pytest.raises(lbsd_jax.UserError, match="--resume=false"):
                audited("m", STORED / images, out, endpoint=server.url)
        found = audited("m", STORED / images, out, ROWS[:24], endpoint=server.url, resume=True)
    assert not server.requests
    assert found["extracted"]["test"]["m"]["overall"] == 66.67  # It knew red and blue.


def test_a_stored_audit_keeps_a_later_edit_and_is_no_reports_folder(stored):
    out = stored / "audit"
    with pytest.raises(lbsd_jax.UserError, match="result of `lbsd audit`"):
        report_folder.write(out, {"index.html": b""}, "report")
    edited = out / "tables/by-site-test.md"
    edited.write_text("mine")
    os.utime(edited, (edited.stat().st_mtime + 3600,) * 2)
    audited(Model(), stored / "images", out)
    assert edited.read_text() == "mine"
