"""The demo, as a browser shows it."""

import contextlib
import re
import subprocess
import sys

import pytest

from lbsd_jax.inference.demo import Demo


@contextlib.contextmanager
def opened(browser, run):
    """Yields the demo's page. It must ask no other address for anything."""
    pytest.importorskip("gradio")
    command = [sys.executable, "-m", "lbsd_jax", "demo", str(run.workdir)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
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
            server.terminate()


def shown(page):
    """Returns the best answers of the two students, and the one without the image."""
    answers = page.get_by_test_id("label-output-value")
    answers.nth(2).wait_for()
    return [text.strip() for text in answers.all_inner_texts()]


@pytest.mark.slow
def test_an_uploaded_picture_is_answered(browser, seeing_run):
    photo = seeing_run.workdir.parent / "images/42.png"
    with opened(browser, seeing_run) as page:
        page.locator("input[type=file]").first.set_input_files(photo)
        page.locator("img[src*='42.png']").wait_for()
        page.get_by_label("Question").fill("What color is it?")
        page.get_by_role("button", name="Ask").click()
        assert shown(page)[:2] == ["blue", "blue"]
        gu = seeing_run.ask(photo, "What color is it?").gu
        assert float(page.get_by_label("GU, from 1").input_value()) == round(gu, 2)


@pytest.mark.slow
def test_a_model_on_stored_features_offers_its_images(browser, toy_run):
    with opened(browser, toy_run) as page:
        page.locator("td", has_text="41").click()
        page.wait_for_function("document.querySelector('[data-testid=textbox]').value")
        assert not page.locator("input[type=file]").count()
        question = page.get_by_label("Question").input_value()
        page.get_by_role("button", name="Ask").click()
        assert shown(page)[0] == toy_run.ask(41, question).answer


@pytest.mark.slow
def test_the_examples_and_the_slider(seeing_run):
    demo = Demo(seeing_run, None, None)
    photo, question = demo.examples()[0]
    first, second, blank, gu, attention = demo.answer(photo, question, 2)
    adjusted = seeing_run.ask(photo, question, top=3, logit_adjustment=2)
    assert (first, second, gu) == (dict(adjusted.answers), dict(adjusted.peer_answers), adjusted.gu)
    assert first not in (blank, demo.answer(photo, question, 0)[0])
    assert attention.size == (560, 280)


def test_without_gradio_the_error_has_the_command(toy_run, lbsd, monkeypatch):
    monkeypatch.setitem(sys.modules, "gradio", None)
    monkeypatch.setattr("os.environ", {})
    assert 'pip install ".[demo]"' in lbsd("demo", toy_run.workdir, status=2)
