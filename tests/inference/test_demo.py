"""The demo, as a browser shows it."""

import contextlib
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from lbsd_jax.inference.demo import Demo


@contextlib.contextmanager
def opened(browser, run, folder, stop=signal.SIGTERM):
    """Yields the demo's page. It must ask no other address for anything, and leave no file."""
    pytest.importorskip("gradio")
    command = [sys.executable, "-m", "lbsd_jax", "demo", str(run.workdir)]
    (temporary := folder / "temporary").mkdir()
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            page, elsewhere = browser.new_page(), []
            page.set_default_timeout(60_000)
            outside = re.compile(rf"^(?!{re.escape(address)})https?:")
            page.route(outside, lambda route: (elsewhere.append(route.request.url), route.abort()))
            page.goto(address)
            yield page
            assert not elsewhere
        finally:
            server.send_signal(stop)
    assert server.returncode == 0 and not list(temporary.rglob("*.png"))


def expect_answers(page, answer):
    """Waits until the first student's answers are these, to the percent."""
    expect = pytest.importorskip("playwright.sync_api").expect
    text = r"\s*".join(rf"{text}\s*{round(100 * p)}%" for text, p in answer.answers)
    expect(page.locator(".output-class").first.locator("..")).to_contain_text(re.compile(text))


@pytest.mark.slow
def test_uploaded_files_get_the_answers_of_ask(browser, seeing_run, tmp_path):
    expect = pytest.importorskip("playwright.sync_api").expect
    expect.set_options(timeout=60_000)
    scan = np.tile(np.uint16([1000, 1000, 1000, 3000]), (4, 1))  # Pillow would clip it to white.
    Image.fromarray(scan).save(tmp_path / "scan.png")
    Image.new("RGBA", (8, 8), (255, 0, 0, 0)).save(tmp_path / "clear.png")
    (tmp_path / "notes.png").write_text("No picture")
    photo, question = seeing_run.workdir.parent / "images/42.png", "What color is it, zebra?"
    with opened(browser, seeing_run, tmp_path) as page:
        notes = page.locator("#notes")

        def upload(path):
            for button in page.get_by_label("Remove Image").all():
                button.click()
            page.locator("input[type=file]").first.set_input_files(path)

        page.get_by_role("button", name="Ask").click()
        expect(notes).to_contain_text("Choose a picture.")
        page.get_by_role("button", name="How many").click()
        example = photo.with_name("41.png"), "How many things are there in all?"
        expect_answers(page, seeing_run.ask(*example, top=3))
        page.get_by_label("Question").fill(question)
        upload(tmp_path / "notes.png")
        expect(notes).to_contain_text(re.compile(r"^\s*notes.png is not a readable picture"))
        for path in (tmp_path / "scan.png", tmp_path / "clear.png", photo):
            upload(path)
            expect_answers(page, seeing_run.ask(path, question, top=3))
        expect(notes).to_contain_text("never saw: zebra")
        expect(notes).to_contain_text(f"GU is {seeing_run.ask(photo, question).gu:.2f}")
        number = page.get_by_label("number input for Logit adjustment")
        number.fill("")
        expect(notes).to_contain_text("Give the logit adjustment a number.")
        number.fill("1")
        for _ in range(4):
            page.get_by_label("range slider for Logit adjustment").press("ArrowRight")
        expect(notes).to_contain_text("logit adjustment of 1.2.")
        expect_answers(page, seeing_run.ask(photo, question, top=3, logit_adjustment=1.2))
        page.get_by_label("Question").fill("")
        expect(notes).to_contain_text("Write a question.")
        expect(page.locator(".output-class")).to_have_count(0)


@pytest.mark.slow
def test_a_model_on_stored_features_offers_its_images(browser, toy_run, tmp_path):
    with opened(browser, toy_run, tmp_path, signal.SIGHUP) as page:
        page.get_by_role("button", name="How many").click()
        assert not page.locator("input[type=file]").count()
        page.locator(".output-class").first.wait_for()
        expect_answers(page, toy_run.ask(41, page.get_by_label("Question").input_value(), top=3))


def test_stored_features_are_shown_on_their_photographs(toy_run, tmp_path):
    Image.new("RGB", (40, 20)).save(tmp_path / "41.png")
    demo = Demo(toy_run._folder, None, None, tmp_path)
    first, second, blank, attention, _ = demo.answer("41", "What color is it?", 2)
    adjusted = toy_run.ask(41, "What color is it?", top=3, logit_adjustment=2)
    assert (first, second) == (dict(adjusted.answers), dict(adjusted.peer_answers))
    assert first not in (blank, demo.answer("41", "What color is it?", 0)[0])
    assert attention.size == (560, 280)
    assert "how many" in demo.about()[0] and len(demo.examples()) == 2


def test_without_gradio_the_error_has_the_command(toy_run, lbsd, monkeypatch):
    monkeypatch.setitem(sys.modules, "gradio", None)
    monkeypatch.setattr("os.environ", {})
    assert 'pip install ".[demo]"' in lbsd("demo", toy_run.workdir, status=2)
