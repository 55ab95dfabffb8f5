"""`lbsd score` on other tools' files. Four of the five predictions are right."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lbsd_jax.benchmarks import squad
from lbsd_jax.cli.main import main
from lbsd_jax.data.questions import reader as vqa_files
from tests.io.saving import FORMS, save

TRUE = {11: "yes", 12: "no", 13: "2", 14: "red", 15: "kite"}
SAID = TRUE | {15: "boat"}
OFFICIAL = [
    {"question_id": key, "multiple_choice_answer": a, "answers": [{"answer": a}] * 10}
    for key, a in TRUE.items()
]
CONTEXT = " The ferry leaves Port Alder at noon."
SPANS = {"a": "Port Alder", "b": "noon"}


def rows(key="question_id", **columns):
    return [{key: i} | {name: own[i] for name, own in columns.items()} for i in TRUE]


def each(value):
    return {key: value(answer) if callable(value) else value for key, answer in TRUE.items()}


@pytest.fixture
def score(tmp_path, capsys):
    """Returns the headline figure, or None for a refusal, and the messages."""

    def run(truth, said, *flags):
        paths = (
            own if hasattr(own, "suffix") else save(tmp_path / f"{name}.json", own)
            for name, own in (("truth", truth), ("said", said))
        )
        named = map("--{}={}".format, ("annotations", "predictions"), paths)
        status, printed = main(["score", *named, "--json", *flags]), capsys.readouterr()
        assert status in (0, 2)
        return None if status else next(iter(json.loads(printed.out).values())), printed.err

    return run


def advice(message):
    return [flag.rstrip(".,") for flag in re.findall(r"--\w+=\S+", message.rpartition("error:")[2])]


ANSWER = st.text(st.sampled_from("ab'\",;[猫é2 "), min_size=1, max_size=5).filter(str.strip)


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=8)
@given(st.lists(st.lists(ANSWER, min_size=1, max_size=4), min_size=1, max_size=3), st.booleans())
def test_every_form_of_a_table_has_the_same_answers(form, tmp_path_factory, answers, plural):
    table = [
        {"question_id": f"0{i}", "imageId": "n7", "question": "What?", "answer" + "s" * plural: own}
        for i, own in enumerate(answers)
    ]
    split = vqa_files.read_questions([FORMS[form](tmp_path_factory.mktemp("t"), table)]).columns
    assert split["question_id"].tolist() == [row["question_id"] for row in table]
    assert [[a for a in own if a is not None] for own in split["answers"]] == answers


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_both_files_scores_alike(form, score, tmp_path):
    truth, said = (
        FORMS[form](tmp_path / "a", OFFICIAL),
        FORMS[form](tmp_path / "b", rows(answer=SAID)),
    )
    assert score(truth, said)[0] == 80


@pytest.mark.parametrize(
    ("said", "flags", "taken"),
    [
        (SAID, [], "answer"),
        (rows("questionId", prediction=SAID), [], "prediction"),
        (rows(prompt=each("What?"), text=SAID), [], "text"),
        (rows(prompt=each("What?"), text=SAID), ["--columns=answer=text"], "text"),
        (rows(answer=TRUE, prediction=SAID), [], "prediction"),
        ({"model": "m", "predictions": SAID}, [], "answer"),
        ({"answer": SAID}, [], "answer"),
        (rows(answer=SAID, label=each(3)), [], "answer"),
        (rows(answer=SAID | {11: "['yes']"}), [], "answer"),
        (rows(answer=TRUE, llava_pred=SAID), [], "llava_pred"),
        (rows(answer=TRUE, pred_answer=SAID), [], "pred_answer"),
        (rows(answer=TRUE, big=SAID), ["--columns=prediction=big"], "big"),
        (
            rows("Nr", Antwort=SAID),
            ["--columns=question_id=Nr", "--columns=answer=Antwort"],
            "antwort",
        ),
        (rows(answer={k: [a] for k, a in SAID.items()}), [], "answer"),
        (
            rows(out={k: [{"Text": a}] for k, a in SAID.items()}),
            ["--columns=answer=out.0.text"],
            "out.0.text",
        ),
    ],
)
def test_the_prediction_is_found_and_named(said, flags, taken, score):
    figure, printed = score(OFFICIAL, said, *flags)
    assert figure == 80 and printed.rstrip().endswith(f" {taken}.")


def test_one_file_may_hold_both_and_one_mapping_may_serve_both(score, tmp_path):
    both = save(tmp_path / "both.csv", rows(answer=TRUE, prediction=SAID))
    assert score(both, both)[0] == 80
    assert score(both, both, "--columns=answer=prediction")[0] is None
    flag = "--columns=question_id=image,answer=Antwort"
    assert score(rows("image", Antwort=TRUE), rows("image", Antwort=SAID), flag)[0] == 80
    revised = rows(answer=each("x"), answers=each(["x", "x"]), revised=TRUE)
    assert score(revised, rows(answer=SAID, revised=TRUE), "--columns=answer=revised")[0] == 80


@pytest.mark.parametrize(
    ("truth", "said", "words", "after"),
    [
        (OFFICIAL, rows(output=SAID, answer=TRUE), "output or answer could be", 80),
        (OFFICIAL, rows(answer=each(str.title), big=SAID), "big or answer could be", 80),
        (OFFICIAL, rows(answer={k: [{"p": 1, "a": a}] for k, a in SAID.items()}), "one text", 80),
        (OFFICIAL, {k: {"id": 26 - k, "answer": a} for k, a in SAID.items()}, "the keys and", 80),
        (OFFICIAL, rows(big=SAID), "big could be", 80),
        (OFFICIAL, rows(answer={k: [a, "x"] for k, a in SAID.items()}), "not one text", 80),
        (OFFICIAL[1:], SAID, "1 extra (11)", 75),
        (OFFICIAL, rows(answer=SAID)[1:], "1 missing (11)", 60),
        (OFFICIAL, rows(answer=SAID) * 2, "5 repeated", 80),
        (OFFICIAL[1:], rows(answer=SAID)[:4] * 2, "1 missing (15); 1 extra (11); 4 repeated", 75),
        (rows(answer=TRUE, answer1=each("yes"), answer2=each("no")), SAID, "answer1, answer2", 80),
        (rows(answer=TRUE, answers=each(lambda a: [a, "x", "y"])), SAID, "could each hold", 80),
    ],
)
def test_a_refusal_names_a_flag_that_works(truth, said, words, after, score):
    figure, message = score(truth, said)
    assert figure is None and words in message
    assert score(truth, said, advice(message)[0])[0] == after


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--columns=answer=revsed"], "Did you mean revised?"),
        (["--columns=anwser=revised"], "Did you mean answer?"),
        (["--columns=truth=revised"], "nothing reads a column truth"),
        (["--predictions=other.json"], "given twice"),
        (["--encoding=klingon"], "such as cp1251"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(flags, words, score):
    figure, message = score(rows(answer=TRUE, revised=SAID), SAID, *flags)
    assert figure is None and words in message


def test_repeats_that_disagree_stay_refused(score, tmp_path):
    assert (
        "Keep one" in score(OFFICIAL, rows(answer=SAID) + rows(answer=TRUE), "--allow=repeated")[1]
    )
    (tmp_path / "twice.json").write_text('{"11": "yes", "11": "no"}')
    assert "two different values" in score(OFFICIAL, tmp_path / "twice.json")[1]


@pytest.mark.parametrize("form", ["json", "csv", "xlsx", "parquet"])
def test_a_blank_is_wrong_and_counted(form, score, tmp_path):
    figure, printed = score(OFFICIAL, FORMS[form](tmp_path, rows(answer=SAID | {11: None})))
    assert figure == 60 and "1 blank (11)" in printed


def test_the_truth_scored_against_itself_is_warned_of(score):
    figure, printed = score(*[rows(answer=TRUE, big=SAID)] * 2)
    assert figure == 100 and "another column (big)" in printed


def test_rows_are_joined_by_id_and_never_shifted_by_one(score):
    asked = {"image": each("7"), "question": each("What?"), "answer": TRUE}
    assert score(rows("id", **asked)[::-1], rows("id", prediction=SAID))[0] == 80
    keyed = {i: {k: own[key] for k, own in asked.items()} for i, key in enumerate(TRUE)}
    said = dict(enumerate(SAID.values()))
    assert "counts from 0" in score(keyed, said, "--allow=missing,extra")[1]
    assert score(keyed, said, "--columns=question_id=key")[0] == 80


@pytest.mark.parametrize("form", ["{}", "[{}]"])
@pytest.mark.parametrize("mark", [",", ", ", "\n"])
def test_answers_between_commas_or_on_lines(form, mark, score):
    cells = each(lambda a: (form if "," in mark else "{}").format(mark.join([a] * 4)))
    assert score(rows(answers=cells), SAID)[0] == 80


def test_a_metric_that_is_given_takes_effect_and_spelling_is_warned_of(score):
    capitals, words = {k: a.title() for k, a in SAID.items()}, SAID | {13: "two"}
    figure, printed = score(OFFICIAL, capitals)
    assert figure == 20 and "3 answers lose by their spelling" in printed
    assert score(OFFICIAL, capitals, "--metric=normalised")[0] == 80
    assert score(rows(answer=TRUE), capitals)[0] == 80
    assert score(rows(answer=TRUE), capitals, "--metric=current")[0] == 20
    table = rows(question=each("What?"), answer=each(lambda a: [a] * 10))
    assert [score(table, words, *flags)[0] for flags in ([], ["--metric=folded"])] == [80, 60]


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp1250", "černá"), ("windows-1251", "синий"), ("gbk", "红色"), ("cp1252", "„groß“")],
)
def test_an_encoding_is_printed_and_can_be_named(encoding, word, score, tmp_path):
    truth = save(tmp_path / "t.csv", rows(answer=each(word)), encoding=encoding)
    said = save(tmp_path / "p.csv", rows(answer=each(word)))
    figure, printed = score(truth, said)
    assert (figure == 100) == (encoding == "cp1252") and "--encoding" in printed
    assert score(truth, said, f"--encoding={encoding}")[0] == 100


def test_groups_differ_by_more_than_spaces_and_may_be_nested(tmp_path, lbsd):
    sites = {key: {"site": "north" + " " * (key % 2)} for key in TRUE}
    truth, said = (
        save(tmp_path / "t.json", rows(answer=TRUE, about=sites)),
        save(tmp_path / "p.json", SAID),
    )
    flags = "--columns=site=about.site", "--by=site"
    assert (
        lbsd("score", f"--annotations={truth}", f"--predictions={said}", *flags).count("site=") == 1
    )


def test_shards_are_read_whole_and_never_silently_in_part(score, tmp_path):
    folder = FORMS["shards"](tmp_path, OFFICIAL)
    first, *_, last = sorted(folder.iterdir())
    assert "one of 5 shards" in score(first, SAID, "--allow=extra")[1]
    save(folder / "train-00000-of-00001.parquet", OFFICIAL)
    pattern = re.search("as in '(.*)'", score(folder, SAID)[1])[1]
    assert [score(folder / p, SAID)[0] for p in (pattern, "val*")] == [80, 80]
    for name in ("v2-train-0-of-1", "v2-val-0-of-1"):
        save(tmp_path / f"two/{name}.parquet", OFFICIAL)
    assert "not the shards of one table" in score(tmp_path / "two", SAID)[1]
    last.unlink()
    assert "has 5 shards, and 4 are here" in score(folder / "val*", SAID)[1]


def test_a_picture_in_parquet_is_its_name_and_two_names_are_not_guessed_between(tmp_path):
    table = rows(question=each("What?"), image=each({"bytes": b"\xff", "path": "7.jpg"}))
    split = vqa_files.read_questions([save(tmp_path / "t.parquet", table)]).columns
    assert set(split["image_id"]) == {"7.jpg"}
    table = rows(question=each("What?"), image=each("7.jpg"), file_name=each("8.jpg"))
    with pytest.raises(ValueError, match="image and file_name could each be the image_id"):
        vqa_files.read_questions([save(tmp_path / "t.csv", table)])


def squad_rows(shift=0):
    return [
        {"id": key, "title": "Ferry", "context": CONTEXT, "question": "What?"}
        | {"answers": {"text": [text], "answer_start": [CONTEXT.index(text) + shift]}}
        for key, text in SPANS.items()
    ]


@pytest.mark.parametrize("kind", ["jsonl.gz", "parquet", "csv", "tsv", "xlsx"])
def test_squad_as_rows(kind, score, tmp_path):
    path = save(tmp_path / f"rows.{kind}", squad_rows())
    assert squad.read_split(path)["answer_starts"].tolist() == [[18], [32]]
    listed = [{"id": "a", "prediction_text": "Port Alder"}, {"id": "b", "prediction_text": "at"}]
    assert score(path, listed, "--task=squad")[0] == 50


def test_scoring_squad_needs_no_offsets_and_may_miss_a_question(score, tmp_path):
    path = save(tmp_path / "rows.json", squad_rows(shift=1))
    assert score(path, {"b": "noon"}, "--task=squad", "--allow=missing")[0] == 50
    with pytest.raises(ValueError, match="not at answer_start 19"):
        squad.read_split(path)


def test_a_missing_or_blank_label_is_no_non_entailment(score):
    pair = {"sentence1": "a", "sentence2": "b", "gold_label": "non-entailment", "heuristic": "h"}
    truth = [pair | {"pairID": f"ex{i}"} for i in range(4)]
    said = [{"pairID": f"ex{i}", "label": a} for i, a in enumerate(["neutral", "entailment", ""])]
    assert score(truth, said, "--task=hans", "--allow=missing")[0] == 25
