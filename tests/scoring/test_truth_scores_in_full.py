"""The truth, given as predictions, gets the highest possible score in every layout."""

import contextlib
import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lbsd_jax
from lbsd_jax import columns
from lbsd_jax.cli.main import main
from lbsd_jax.data.questions import reader as questions
from lbsd_jax.data.vocabulary import Vocabulary
from lbsd_jax.scoring import choices
from lbsd_jax.scoring.vqa import Grader
from lbsd_jax.scoring.wording import fold_answer
from tests import toy

WORDS = ["sofa", "Couch", "2", "two", "ER+", "ER-", "a", "no", "T-shirt", "猫", "0.5", "the end."]
OPTIONS = ["O", "A", "B", "AB", "B+", "b.", "0", "1", "2", "E. coli", "B. cereus", "dog", "?", ""]
LIST_LAYOUTS = {
    "bars": lambda answers: {"answers": "|".join(answers)},
    "spaced": lambda answers: {"answers": "; ".join(answers)},
    "list": lambda answers: {"answers": answers},
    "printed": lambda answers: {"answer": json.dumps(answers)},
    "records": lambda answers: {"answers": [{"answer": answer} for answer in answers]},
    "numbered": lambda answers: {f"answer{n}": a for n, a in enumerate(answers, 1)},
}
OPTION_LAYOUTS = {
    "list": lambda options: {"options": options},
    "lettered": lambda options: dict(zip("ABCD", options, strict=False)),
}
TRUTH_FORMS = {
    "text": lambda place, text: text,
    "letter": lambda place, text: "ABCD"[place],
    "brackets": lambda place, text: f"({'abcd'[place]})",
    "from 0": lambda place, text: str(place),
    "from 1": lambda place, text: str(place + 1),
}


def table(cells):
    asked = {"image_id": 1, "question": "What?"}
    return [{"question_id": number} | asked | row for number, row in enumerate(cells, 1)]


def scored(folder, rows, said, *flags):
    """Returns the figure of `lbsd score` and its messages."""
    truth = toy.write_jsonl(folder / "truth.jsonl", rows)
    (folder / "said.json").write_text(json.dumps(dict(enumerate(said, 1))))
    paths = f"--annotations={truth}", f"--predictions={folder / 'said.json'}"
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        status = main(["score", *paths, "--json", *flags])
    assert status == 0, err.getvalue()
    return json.loads(out.getvalue())["overall"], err.getvalue()


def audited(rows, said):
    results = lbsd_jax.audit({"m": dict(enumerate(said, 1))}, rows).results
    return [results[rule]["test"]["m"]["overall"] for rule in ("scores", "extracted")]


def targets(folder, rows, said):
    """Returns training's target for each of the given answers."""
    split = questions.read_questions([toy.write_jsonl(folder / "train.jsonl", rows)]).columns
    classes = sorted(set(map(fold_answer, said)))
    ids, scores = Vocabulary([], classes, [], "updn", official=False).targets(split)
    wanted = np.array([classes.index(fold_answer(answer)) for answer in said])
    return np.where(ids == wanted[:, None], scores, 0).max(axis=1)


def assert_scores_everywhere(folder, rows, said, best):
    figure = pytest.approx(100 * np.mean(best), abs=0.006)
    assert [scored(folder, rows, said)[0], *audited(rows, said)] == [figure] * 3
    np.testing.assert_allclose(targets(folder, rows, said), best, 1e-6)


def lists_of(element):
    return st.lists(element, min_size=1, max_size=4)


@pytest.mark.parametrize("layout", LIST_LAYOUTS)
@settings(max_examples=10)
@given(lists_of(st.lists(st.sampled_from(WORDS), min_size=1, max_size=12, unique=True)), st.data())
def test_each_accepted_answer_is_right(layout, tmp_path_factory, lists, data):
    said = [data.draw(st.sampled_from(answers)) for answers in lists]
    rows = table(map(LIST_LAYOUTS[layout], lists))
    assert_scores_everywhere(tmp_path_factory.mktemp("t"), rows, said, [1] * len(rows))


@pytest.mark.parametrize("layout", LIST_LAYOUTS)
@settings(max_examples=10)
@given(st.integers(2, 10), st.data())
def test_the_commonest_vote_is_right(layout, tmp_path_factory, people, data):
    votes = st.lists(st.sampled_from(WORDS[:5]), min_size=people, max_size=people)
    lists = data.draw(lists_of(votes))
    said = [max(answers, key=answers.count) for answers in lists]
    agreeing = np.array(list(map(list.count, lists, said)))
    best = np.minimum(1, 0.3 * agreeing) if people == 10 else [1] * len(lists)
    rows = table(map(LIST_LAYOUTS[layout], lists))
    assert_scores_everywhere(tmp_path_factory.mktemp("t"), rows, said, best)


@pytest.mark.parametrize("layout", OPTION_LAYOUTS)
@pytest.mark.parametrize("form", TRUTH_FORMS)
@settings(max_examples=15)
@given(lists_of(st.lists(st.sampled_from(OPTIONS), min_size=2, max_size=4, unique=True)), st.data())
def test_a_choice_written_as_the_truth_is_right(layout, form, tmp_path_factory, offers, data):
    cells = []
    for options in offers:
        writable = [place for place, text in enumerate(options) if text or form != "text"]
        place = data.draw(st.sampled_from(writable))
        answer = TRUTH_FORMS[form](place, options[place])
        cells.append(OPTION_LAYOUTS[layout](options) | {"answer": answer})
    rows, said = table(cells), [cell["answer"] for cell in cells]
    assert_scores_everywhere(tmp_path_factory.mktemp("t"), rows, said, [1] * len(rows))


@pytest.mark.parametrize(
    ("cell", "said", "figure", "assumed"),
    [
        ("sofa|couch", "sofa", 100, "taken as accepted answers"),
        ("TV|tv|television", "television", 100, "taken as accepted answers"),
        ("sofa|couch", "bed", 0, "taken as accepted answers"),
        ("sofa|sofa|couch", "sofa", 100, "taken as people's votes"),
        ("sofa|sofa|couch", "couch", 50, "taken as people's votes"),
        ("sofa, couch", "sofa", 0, "taken as one answer"),
    ],
)
def test_lists_on_paper_and_what_was_assumed(cell, said, figure, assumed, tmp_path):
    rows = [{"question_id": 1, "answers": cell}]
    result, printed = scored(tmp_path, rows, [said])
    assert result == figure and assumed in printed


def test_bars_under_answer_are_one_answer_until_the_advice_is_followed(tmp_path):
    rows = table([{"answer": "sofa|couch"}])
    result, printed = scored(tmp_path, rows, ["sofa"])
    assert result == 0 and "--columns=answers=answer" in printed
    assert scored(tmp_path, rows, ["sofa"], "--columns=answers=answer")[0] == 100


def test_ten_votes_keep_the_official_formula_beside_other_lists():
    ten = [["a"] * 3 + list("bcdefgh"), list("abcdefghij")]
    for others in ([], [["a"]] * 50, [["a", "b"], ["a", "a", "b"]]):
        humans = columns.padded(ten + others)
        scores = Grader(humans, "folded")(columns.texts(["a"] * len(humans)))
        np.testing.assert_allclose(scores, [0.9, 0.3] + [1] * len(others))


def test_official_annotations_are_votes_even_if_nobody_agrees(tmp_path):
    rows = [{"question_id": 1, "multiple_choice_answer": "b", "answers": list("bcdefghijk")}]
    assert scored(tmp_path, rows, ["b"])[0] == 30


@pytest.mark.parametrize(
    ("truth", "said", "figure"),
    [
        (["O", "A", "B", "AB"], ["O", "A", "B", "AB"], 100),
        (["O", "A", "B", "AB"], ["A", "B", "A", "B"], 0),
        (["O", "A", "B", "AB"], ["(A)", "B. A", "(C)", "D"], 100),
        (["A", "B", "C", "D"], ["O", "B", "C. B", "AB"], 100),
        (["A", "B"], ["O", "A"], 0),  # Letters or blood groups: only a copy is surely right.
    ],
)
def test_options_that_are_letters(truth, said, figure, tmp_path):
    rows = table({"options": ["O", "A", "B", "AB"], "answer": answer} for answer in truth)
    assert scored(tmp_path, rows, said)[0] == figure


def test_a_blank_option_is_named_by_its_letter_and_not_by_silence(tmp_path):
    rows = table([{"A": "cat", "B": "", "C": "dog", "answer": "B"}] * 4)
    assert scored(tmp_path, rows, ["B", "(b)", "", "A"])[0] == 50


def test_the_true_letter_names_the_true_option(tmp_path):
    rows = table({"options": ["O", "A", "B", "AB"], "answer": a} for a in ("O", "A", "B", "AB"))
    path = toy.write_jsonl(tmp_path / "truth.jsonl", rows)
    split = questions.read_questions([path], needs=["answer"]).with_options()
    assert choices.chosen(split["letter"], split).tolist() == ["O", "A", "B", "AB"]
