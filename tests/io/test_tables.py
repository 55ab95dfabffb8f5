"""Every ordinary way of saving a table gives the same questions."""

import csv
import gzip
import io
import json
import zipfile

import openpyxl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lbsd_jax import UserError, columns
from lbsd_jax.data.image_ids import ImageIndex
from lbsd_jax.data.questions import reader as vqa_files
from lbsd_jax.io import files, tables
from lbsd_jax.io.cells import Renames

HEADER = ["question_id", "image_id", "question", "answer"]
ROWS = [
    [1, 42, 'Is the café, "Chez Zoë"; open?', True],
    [2, "scan-7b.png", "How many\nare there?", 2],
    [3, 42.0, "What\xa0is missing?", "None"],
    [4, "42", "Which status?", "NA"],
]
EXPECTED = [
    ("1", "42", 'Is the café, "Chez Zoë"; open?', "true"),
    ("2", "scan-7b.png", "How many are there?", "2"),
    ("3", "42", "What is missing?", "none"),
    ("4", "42", "Which status?", "na"),
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def delimited(delimiter=",", header=HEADER, rows=ROWS, **options):
    csv.writer(out := io.StringIO(), delimiter=delimiter, **options).writerows([header, *rows])
    return out.getvalue()


def zipped(data):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("folder/table.csv", data)
        archive.writestr("__MACOSX/folder/._table.csv", "junk")
    return out.getvalue()


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    sheet = book.create_sheet("Questions")
    for row in (["My questions"], [], HEADER, *ROWS, []):
        sheet.append([None, *row])
    book.save(out := io.BytesIO())
    return out.getvalue()


LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
FORMS = {
    "csv": delimited(),
    "semicolons": "sep=;\r\n" + delimited(";"),
    "tabs": delimited("\t"),
    "all quoted": delimited(quoting=csv.QUOTE_ALL),
    "old mac lines": delimited(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "title and blank lines": "My study, 2026\n\n" + delimited() + "\n,,,\n\n",
    "other headers": delimited(header=[" Question ID", "imageId", "QUESTION ", "Answer"]),
    "other order, more columns": delimited(
        header=["", "x", *HEADER[::-1]], rows=[[0, "", *r[::-1]] for r in ROWS]
    ),
    "byte-order mark": delimited().encode("utf-8-sig"),
    "utf-16": delimited("\t").encode("utf-16"),
    "windows-1252": delimited(";").encode("cp1252"),
    "gzip": gzip.compress(delimited().encode()),
    "zip": zipped(delimited()),
    "xlsx": workbook(),
    "json lines": ("\n" + LINES.replace("\n", "\r\n\r\n")).encode("utf-8-sig"),
    "json list": json.dumps(RECORDS, indent=2).encode("utf-16"),
    "json object": json.dumps({"info": {"year": 2017}, "questions": RECORDS}),
    "pandas columns": json.dumps(
        {k: {str(i): r[k] for i, r in enumerate(RECORDS)} for k in HEADER}
    ),
    "pandas index": json.dumps(dict(enumerate(RECORDS))),
    "pandas split": json.dumps({"columns": HEADER, "index": [0, 1, 2, 3], "data": ROWS}),
    "lists by column": json.dumps({key: [record[key] for record in RECORDS] for key in HEADER}),
}


def read(tmp_path, *contents, renames=()):
    paths = [tmp_path / f"table{i}" for i in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return vqa_files.read_questions(paths, Renames(renames)).columns


def listed(split):
    return list(zip(*(split[name] for name in HEADER), strict=True))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike(form, tmp_path):
    assert listed(read(tmp_path, FORMS[form])) == EXPECTED


@pytest.mark.parametrize("answer", ["x\x1by", "°±§¶ €€€ ™®", "猫", "ß“", "charset=windows-1252 é"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_odd_text_is_kept_and_any_encoding_but_utf_8_is_named(answer, encoding, tmp_path, capsys):
    content = delimited(header=HEADER[1:], rows=[[1, "What?", answer]]).encode(encoding)
    assert read(tmp_path, content)["answers"].tolist() == [[answer]]
    assert ("is read as" in capsys.readouterr().err) == ("utf-8" not in encoding)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
@example("Ã©Ã¨ ¤¦¨´¸ \x1b\x01\x02")
def test_valid_utf_8_is_never_read_as_anything_else(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "text"
    path.write_bytes(text.encode())
    for code_page in (None, "cp1251", "gbk"):
        with files.encoding(code_page):
            assert files.read_text(files.Source(path)) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_its_mark_is_refused_as_that(encoding, tmp_path):
    with pytest.raises(UserError, match="UTF-16 without a byte-order mark"):
        read(tmp_path, delimited().encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_stream_is_read_wherever_its_sample_ends(encoding, tmp_path):
    lines = [f"café {number} naïve thé 猫 é é é" for number in range(60)]
    mark = "" if encoding == "utf-8" else "\ufeff"
    for start in range(1, 35):
        (tmp_path / "t").write_bytes("\n".join([mark + "x" * start, *lines]).encode(encoding))
        assert [line for _, line in files.stream_lines(files.single(tmp_path / "t"))][1:] == lines


def test_a_cell_merged_down_stands_in_each_of_its_rows(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in (
        ["My study"],
        ["question", "answer", "image_id", "question_type"],
        [],
        ["Is it red?", "yes", "a.png", "colour"],
        ["Is it blue?", "no"],
        [],
        ["Is it green?", None, "b.png"],
        ["How many?", 2, None, "count"],
    ):
        sheet.append([None, *row])
    for cells in ("B1:E1", "B2:B3", "D4:D6", "C5:C7", "E4:E7", "D7:D20"):
        sheet.merge_cells(cells)
    book.save(out := io.BytesIO())
    split = read(tmp_path, out.getvalue())
    assert split["image_id"].tolist() == ["a.png", "a.png", "b.png", "b.png"]
    assert split["answer"].tolist() == ["yes", "no", "no", "2"]
    assert split["question_type"].tolist() == ["colour", "colour", "colour", "count"]


def test_other_column_names_are_mapped_on_request(tmp_path):
    content = delimited(header=["question_id", "Bild", "Frage", "Antwort"])
    with pytest.raises(UserError, match=r"no column image_id, question; it has .*bild.*--columns"):
        read(tmp_path, content)
    assert (
        listed(
            read(tmp_path, content, renames=["image_id=Bild", "question=frage", "answer=Antwort"])
        )
        == EXPECTED
    )


@pytest.mark.parametrize(
    "answers",
    [
        ["a", 2, "a"],
        [{"answer": "a"}, {"answer": 2}, {"answer": "a"}],
        '["a", 2, "a"]',
        "['a', '2', 'a']",
        "a|2|a",
        "a;2;a",
    ],
)
def test_several_answers_keep_their_positions(answers, tmp_path):
    split = read(tmp_path, json.dumps({"image_id": 1, "question": "What?", "answers": answers}))
    assert (split["answers"].tolist(), split["answer"].tolist()) == ([["a", "2", "a"]], ["a"])


def test_only_case_and_spacing_are_folded(tmp_path):
    answers = ["Yes", "yes ", "ER+", "ER-", "A", "none"]
    split = read(
        tmp_path, delimited(header=HEADER[1:], rows=[[1, "What?", answer] for answer in answers])
    )
    assert split["answer"].tolist() == ["yes", "yes", "er+", "er-", "a", "none"]


def test_a_pair_is_joined_by_id_in_either_order_and_must_be_whole(tmp_path):
    asked = json.dumps({"questions": [{k: r[k] for k in HEADER[:3]} for r in RECORDS]})
    notes = [
        {"question_id": r["question_id"], "answers": [{"answer": r["answer"]}]}
        for r in RECORDS[::-1]
    ]
    assert listed(read(tmp_path, json.dumps(notes), asked)) == EXPECTED
    with pytest.raises(UserError, match=r"no annotation for 1 questions .*ids 4"):
        read(tmp_path, asked, json.dumps(notes[1:]))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        (",".join(HEADER), "has no rows"),
        (delimited()[:-9], "line 6: 3 cells under 4 headers"),
        (delimited()[:60], "line 2: a quotation mark"),
        ("image_id,question,answer\n1,Red, or blue?,red\n", "line 2: 4 cells"),
        ("image_id,question,Question\n1,a,b\n", "two columns are question"),
        (LINES[:-20], "line 4: this is not valid JSON"),
        (LINES.encode() + b'{"a": "\x81"}', "is not text"),
        (FORMS["gzip"][:-12], "cut short"),
        (FORMS["xlsx"][:-200], "cut short"),
        ("<html><body>404</body></html>", "has no column"),
    ],
    ids=range(11),
)
def test_a_damaged_table_is_refused_with_its_place(content, words, tmp_path):
    with pytest.raises(UserError, match=rf"table0.*{words}"):
        read(tmp_path, content)


@pytest.mark.parametrize("first", ["# Made by hand", "```json", "Loading the model..."])
def test_a_stray_line_above_json_lines_is_named(first, tmp_path):
    (path := tmp_path / "answers.jsonl").write_text(f"{first}\n{LINES}")
    with pytest.raises(UserError, match="line 1: this is not valid JSON"):
        tables.read_table(path, ["question"])


@pytest.mark.parametrize(
    ("questions", "types", "rule"),
    [
        (["How many cats?"], ["how many"], "official prefixes"),
        (["Wie viele Katzen?"], ["wie viele"], "first two words"),
    ],
)
def test_missing_question_types_are_derived_and_the_rule_is_named(questions, types, rule):
    split = {"question": columns.texts(questions), "question_type": columns.texts([""])}
    assert rule in vqa_files.fill_question_types({"train": split})
    assert split["question_type"].tolist() == types


def test_image_ids_match_in_any_spelling_unless_they_are_ambiguous():
    index = ImageIndex(
        ["COCO_val2014_000000000042.jpg", "scan-7b.png", "a/1.png", "b/1.png", "0.jpg"]
    )
    for name in (
        "42",
        "42.0",
        "COCO_val2014_000000000042",
        "val2014/COCO_val2014_000000000042.jpg",
    ):
        assert index.find(name) == 0
    assert [index.find(n) for n in ("scan-7b", "Scan-7B.PNG", "b\\1.png", "0", "420", "7")] == [
        1,
        1,
        3,
        4,
        -1,
        -1,
    ]
    for name in ("1", "1.png"):
        with pytest.raises(UserError, match="fits several images"):
            index.find(name)
