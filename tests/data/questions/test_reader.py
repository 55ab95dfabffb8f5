"""The one reader: published layouts, columns by place, and refusals that say what to type."""

import json
import re
import shlex
from pathlib import Path

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lbsd_jax import UserError
from lbsd_jax.data.questions.reader import read_questions
from lbsd_jax.io import limits
from lbsd_jax.io.cells import Renames
from lbsd_jax.scoring.wording import without_instruction
from tests import toy
from tests.io.saving import save

CASES = Path(__file__).parent / "cases"
NEEDS = ("image_id", "question", "answer")
ROWS = [("a", "Is it wet?", "yes"), ("a", "What is it?", "a cat"), ("b", "Is it wet?", "no")]


def triples(*files, pairs=()):
    split = read_questions(files, Renames(pairs), needs=NEEDS).columns
    return list(zip(*(split[name] for name in NEEDS), strict=True))


def pasted(*files, needs=NEEDS):
    """Returns the pairs of the --columns that a refusal gives, as a shell would pass them."""
    with pytest.raises(UserError) as refusal:
        read_questions(files, needs=needs)
    (flag,) = shlex.split(re.search(r"'?--columns=.*", str(refusal.value))[0])
    return flag.removeprefix("--columns=").split(",")


@pytest.mark.parametrize(
    ("names", "pairs", "count"),
    [
        (["statements.jsonl"], "question=caption answer=label", 12),
        (["charts.json"], "question=query image_id=figure_id", 12),
        (["no_header.txt"], "image_id=1 question=3 answer=4", 12),
        (["queries.json", "truth.json"], "question_id=id question=query answer=truth", 12),
        (["truth.json", "queries.json"], "question_id=id question=query answer=truth", 12),
    ],
)
def test_a_refusal_gives_the_columns_that_read_the_file(names, pairs, count):
    files = [CASES / name for name in names]
    suggested = pasted(*files, needs=("question", "answer"))
    assert sorted(suggested) == sorted(pairs.split())
    assert len(triples(*files, pairs=suggested)) == count


def test_a_refusal_names_what_is_missing_and_what_is_there():
    with pytest.raises(UserError, match="no column question, answer; it has image, caption, label"):
        triples(CASES / "statements.jsonl")


@pytest.mark.parametrize(
    "names",
    [
        ("Bild", "Frage", "Antwort"),
        ("图片", "问题", "答案"),
        ("the scan's file", "Query (English)", "Label, final"),
        ("fig.", "q.text", "a=1"),
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "json", "xlsx", "parquet"])
def test_the_pasted_columns_work_whatever_the_names(names, suffix, tmp_path):
    path = save(tmp_path / f"t.{suffix}", [dict(zip(names, row, strict=True)) for row in ROWS])
    assert triples(path, pairs=pasted(path)) == ROWS


def test_predictions_are_never_offered_as_the_truth():
    assert pasted([{"question": "Why?", "model_output": "so"}], needs=["answer"]) == [
        "answer=YOUR_NAME"
    ]


@pytest.mark.parametrize("header", ["", "Bild|Frage|Antwort\n", "image|question|answer\n"])
@pytest.mark.parametrize("separator", "|\t,;")
def test_columns_by_place_with_and_without_a_header(header, separator, tmp_path):
    text = header + "".join("|".join(row) + "\n" for row in ROWS)
    (path := tmp_path / "t.txt").write_text(text.replace("|", separator))
    assert triples(path, pairs=["image_id=1", "question=2", "answer=3"]) == ROWS


def test_places_in_the_annotations_leave_the_predictions_alone(lbsd, tmp_path):
    replies = [{"question_id": n, "x": 0, "y": 0, "answer": "axial"} for n in range(1, 13)]
    printed = lbsd(
        "score",
        f"--annotations={CASES / 'no_header.txt'}",
        f"--predictions={toy.write_jsonl(tmp_path / 'p.jsonl', replies)}",
        "--columns=image_id=1,question=3,answer=4",
        "--json",
    )
    axial = (CASES / "no_header.txt").read_text().count("axial")
    assert f'"overall": {round(100 * axial / 12, 2)}' in printed


def asked(*rows):
    return [{"question": question, "answer": answer} for _, question, answer in rows]


GROUPED = {
    "lists": [
        {"image": "a", "questions": ["Is it wet?", "What is it?"], "answers": ["yes", "a cat"]},
        {"image": "b", "questions": ["Is it wet?"], "answers": ["no"]},
    ],
    "records": [
        {"image_id": "c", "qas": []},
        {"image_id": "a", "qas": asked(*ROWS[:2])},
        {"image_id": "b", "qas": asked(ROWS[2])},
    ],
    "turns": [{"image": i, "texts": [{"user": q, "assistant": a}]} for i, q, a in ROWS],
    "weights": [{"img_id": i, "sent": q, "label": {"x": 0.3, a: 1}} for i, q, a in ROWS],
}


@pytest.mark.parametrize("layout", GROUPED)
@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_questions_that_are_grouped_by_picture(layout, suffix, tmp_path):
    assert triples(save(tmp_path / f"t.{suffix}", GROUPED[layout])) == ROWS


def test_a_question_and_its_picture_may_be_two_messages():
    def chat(image, question, answer):
        contents = [question, [{"type": "image_url", "image_url": {"url": image}}], answer]
        roles = ["user", "user", "assistant"]
        return {
            "messages": [{"role": r, "content": c} for r, c in zip(roles, contents, strict=True)]
        }

    assert triples([chat(*row) for row in ROWS]) == ROWS


def test_llavas_textvqa_answers_name_the_image_and_not_the_question(lbsd, tmp_path):
    truth = [
        {
            "question_id": 34600 + n,
            "image_id": image,
            "question": question,
            "answers": [answer] * 10,
        }
        for n, (image, question, answer) in enumerate(ROWS)
    ]
    more = "\nReference OCR token: A, B\nAnswer the question using a single word or phrase."
    replies = [{"question_id": i, "prompt": q + more, "text": a} for i, q, a in reversed(ROWS)]
    replies[0]["text"] = "yes"
    files = save(tmp_path / "truth.json", {"data": truth}), toy.write_jsonl(tmp_path / "m", replies)
    printed = lbsd("score", f"--annotations={files[0]}", f"--predictions={files[1]}", "--json")
    assert '"overall": 66.67' in printed


def test_lxmerts_questions():
    read = triples(CASES / "lxmert.json")
    assert (len(read), len({image for image, *_ in read})) == (20, 10)
    assert read[1] == ("train_1", "What colour is the stain?", "blue")


def test_lists_of_unequal_length_are_refused():
    with pytest.raises(UserError, match="row 1: questions and answers should list"):
        triples([{"image": 1, "questions": ["Why?", "How?"], "answers": ["so"]}])


def test_annotations_of_other_parts_are_reported_and_left_out(capsys):
    pairs = ["question_id=id", "question=query", "answer=truth"]
    assert len(triples(CASES / "queries.json", CASES / "truth.json", pairs=pairs)) == 12
    assert "2 annotations" in capsys.readouterr().err


def test_the_truth_may_have_another_usual_name():
    assert len(triples(CASES / "ground_truth.json")) == 20


def test_without_answers_every_row_is_kept():
    rows = [{"image": n, "question": "Why?", "answer": [None, "so"][n % 2]} for n in range(4)]
    split = read_questions([pandas.DataFrame(rows)], with_answers=False).columns
    assert split["question_id"].tolist() == [*"1234"] and "answer" not in split


@pytest.mark.parametrize(
    ("prompt", "question"),
    [
        ("Look at the picture.\nWhat is it?", "Look at the picture.\nWhat is it?"),
        (
            "Hint: a map.\nWhere?\nAnswer the question using a single word or phrase.",
            "Hint: a map.\nWhere?",
        ),
        ("Be brief.\nWhy?", "Why?"),
        ("Is it red? Please answer yes or no.", "Is it red?"),
        ("Which?\nReference OCR token: a, b\nAnswer in one word.", "Which?"),
        ("Question: Which? Short answer:", "Which?"),
        ("Answer the word puzzle in the picture.", "Answer the word puzzle in the picture."),
        ("Look closely.\nAnswer this: which word is on the sign?", None),
    ],
)
def test_a_prompts_question_is_all_of_it_less_a_known_instruction(prompt, question):
    assert without_instruction(prompt) == (question or prompt)
    split = read_questions([[{"image": 1, "text": prompt}]]).with_options()
    assert (split["question"][0], split["prompt"][0]) == (
        " ".join((question or prompt).split()),
        prompt,
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.jsonl", '{"image": 1, "question": "LONG"}\n'),
        ("t.json", '{"image": 1, "question": "a"}\n{"image": 1, "question": "LONG"}\n'),
        ("t.json", '[{"image": 1, "question": "LONG"}]'),
        ("t.csv", "image,question\n1,LONG\n"),
    ],
)
@pytest.mark.parametrize("letters", ["a" * 1100, "猫" * 400], ids=["ascii", "wide"])
def test_a_line_over_the_limit_is_refused(name, text, letters, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 1024)
    (tmp_path / name).write_text(text.replace("LONG", letters))
    with pytest.raises(UserError, match="over the limit"):
        read_questions([tmp_path / name])


def test_a_json_file_may_be_one_long_line(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 1024)
    (tmp_path / "t.json").write_text(json.dumps([{"image": 1, "question": "Why?"}] * 100))
    assert len(read_questions([tmp_path / "t.json"]).rows) == 100


_NAMES = """question question_id image image_id answer answers text prompt input index doc_id doc
filtered_resps sentf labelf sent label questions qas messages picture parquet path gt_answer choices
correct_choice_idx is_balanced types structural role content 1""".split()
_CELLS = st.recursive(
    st.sampled_from([None, 0, 1.5, True, "", "yes", "user", "Why?", "[1", "a#b"]),
    lambda cells: (
        st.lists(cells, max_size=2) | st.dictionaries(st.sampled_from(_NAMES), cells, max_size=3)
    ),
    max_leaves=4,
)


@settings(max_examples=150)
@given(
    st.lists(st.dictionaries(st.sampled_from(_NAMES), _CELLS, max_size=8), min_size=1, max_size=2)
)
def test_any_mixture_of_layouts_is_read_or_refused(rows):
    try:
        read = read_questions([rows], needs=["question"])
        assert all(read.scored().with_options()["question"])
    except UserError as error:
        assert "The table" in str(error)
