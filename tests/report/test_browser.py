"""The page in Chromium, at a phone's width and at a desktop's."""

import pytest

import lbsd_jax
from tests.auditing import planted
from tests.report.test_report import HOSTILE

pytestmark = pytest.mark.slow
ROWS = [row | {"site": HOSTILE[row["image_id"] % 4]} for row in planted.questions(range(1, 201))]
NAMES = ["a-very-long-name-of-one-model-step-1000", "a-very-long-name-of-one-model-step-2000"]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    models = dict(zip(NAMES, (planted.half, planted.oracle), strict=True))
    models[HOSTILE[0]] = lambda row: row["answer"] if row["image_id"] % 3 else HOSTILE[0]
    answers = {name: planted.said(model, ROWS) for name, model in models.items()}
    return lbsd_jax.audit(answers, ROWS, out=tmp_path_factory.mktemp("audit"), by="site").page


@pytest.fixture
def open_page(browser, address):
    def opened(**options):
        page = browser.new_context(offline=True, **options).new_page()
        page.on("dialog", lambda dialog: pytest.fail(f"A user's text ran: {dialog.message}"))
        page.goto(address.as_uri())
        return page

    return opened


def table_after(page, heading):
    return page.locator(f"#table-{heading} + .scroll")


@pytest.mark.parametrize("width", [390, 1280])
def test_it_opens_with_the_answer_and_tables_sort_and_keep_their_names(open_page, address, width):
    page = open_page(viewport={"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    answer = page.locator(".answer")
    assert answer.bounding_box()["y"] < 250 and f"{NAMES[1]} has the highest" in answer.inner_text()
    assert f"{NAMES[0]} leans on" in answer.inner_text() and HOSTILE[0] in answer.inner_text()
    for href in page.eval_on_selector_all("a", "links => links.map(a => a.getAttribute('href'))"):
        assert page.locator(href).count() if href[0] == "#" else (address.parent / href).is_file()

    scores = table_after(page, "scores-test")
    scores.get_by_role("button", name="overall").click()
    values = [
        float(text.split()[0]) for text in scores.locator("td:nth-child(2)").all_inner_texts()
    ]
    assert values == sorted(values, reverse=True) and len(set(values)) > 3
    scores.get_by_role("button", name="overall").click()
    assert scores.locator("tbody th").last.inner_text() == NAMES[1]

    types = table_after(page, "by-question_type-test")
    types.evaluate(
        "box => { box.style.maxHeight = `${box.scrollHeight - 40}px`; box.scrollTo(9999, 9999); }"
    )
    box, name, heading = types, types.locator("tbody th").last, types.locator("thead th").last
    assert types.evaluate("box => box.scrollLeft > 0 && box.scrollTop > 0")
    assert name.bounding_box()["x"] == pytest.approx(box.bounding_box()["x"], abs=3)
    assert heading.bounding_box()["y"] == pytest.approx(box.bounding_box()["y"], abs=3)


def test_without_scripts_it_reads_shows_examples_and_follows_the_dark_theme(open_page):
    page = open_page(java_script_enabled=False, color_scheme="dark")
    sites = table_after(page, "by-site-test")
    assert not sites.locator("button").count() and not sites.locator("li").first.is_visible()
    sites.locator("summary").first.click()
    assert sites.locator("li .right").first.is_visible()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(22, 22, 22)"


def test_on_a_phone_scrolling_shows_the_focus_stays_in_sight_and_examples_have_room(open_page):
    page = open_page(viewport={"width": 390, "height": 300})
    assert "sideways" in page.locator("#table-by-site-test").get_attribute("data-more")
    is_on_top = """() => {
        const focus = document.activeElement, {x, y, width, height} = focus.getBoundingClientRect();
        const top = document.elementFromPoint(x + width / 2, y + height / 2);
        return !focus.matches(".scroll *") || focus.closest("th").contains(top);
    }"""
    page.locator("a").last.focus()
    for _ in range(page.locator("a, button, summary, .scroll").count()):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(is_on_top)
    sites = table_after(page, "by-site-test")
    sites.locator("summary").first.click()
    assert sites.locator("ul").first.bounding_box()["width"] > 300
