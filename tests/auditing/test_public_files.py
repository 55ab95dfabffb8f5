"""Files in the shapes that other tools write. Their questions and answers are invented."""

import json
import shutil
from pathlib import Path

import pytest

import lbsd_jax
from lbsd_jax.benchmarks.rules import Rules, number_within, same

CASES = Path(__file__).parent / "cases"
THINKING = "question_id=question.image_path,question=question.question,answer=ground_truth"
FIRST_TURN = "question_id=id,question=conversations.0.value,answer=conversations.1.value"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def audit(lbsd):
    def run(annotations, predictions=None, *flags):
        files = [f"--predictions=m={predictions or annotations}"]
        printed = lbsd("audit", f"--annotations={annotations}", *files, *flags, "--out=audit")
        return json.loads(Path("audit/audit.json").read_text()) | {"printed": str(printed)}

    return run


def written(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def score(lbsd, path, *flags):
    printed = lbsd("score", f"--predictions={path}", "--json", *flags)
    return json.loads(next(line for line in str(printed).splitlines() if line.startswith("{")))


RIGHT_VALUES = [
    ("01_letter_then_text.xlsx", None, "", 80),
    ("02_reasoning_then_answer.jsonl", None, "question_id=id,prediction=response", 80),
    ("02_reasoning_then_answer.jsonl", None, "", 80),
    ("03_think_answer_tags.json", None, f"{THINKING},prediction=model_output", 70),
    ("03_think_answer_tags.json", None, "", 70),
    ("04_think_boxed.xlsx", None, "", 80),
    ("05_true_option_empty.xlsx", None, "", 80),
    ("06_one_list_answer.xlsx", None, "", 80),
    ("08_demo_MME.xlsx", None, "", 80),
    ("09_demo_TextVQA_VAL.xlsx", None, "", 82.5),
    ("10_demo_ChartQA_TEST.xlsx", None, "", 70),
    ("11_demo_MMBench_DEV_EN.xlsx", None, "", 40),
    ("12_demo_POPE.xlsx", None, "", 66.67),
    ("13_mmvp_answers.jsonl", None, "prediction=response", 40),
    ("13_mmvp_answers.jsonl", None, "", 40),
    ("14_mme_annotations.jsonl", "14_mme_answers.jsonl", "", 80),
    ("15_hallusion_result.json", None, "answer=gt_answer", 75),
    ("15_hallusion_result.json", None, "", 75),
    ("16_science_test.json", "16_science_result.json", FIRST_TURN, 80),
    ("16_science_test.json", "16_science_result.json", "", 80),
    ("17_aokvqa_val.json", "17_aokvqa_predictions.json", "", 80),
    (
        "17_aokvqa_val.json",
        "17_aokvqa_predictions.json",
        "answers=direct_answers,prediction=direct_answer",
        80,
    ),
    ("18_samples_scienceqa_img.jsonl", None, "", 80),
    ("19_annotations.jsonl", "19_batch_output.jsonl", "", 70),
    ("21_plain_letters.csv", None, "", 50),
    ("22_balanced_pairs.csv", None, "", 60),
    ("1_DocVQA_VAL.tsv", None, "", 80),
    ("2_MMMU_DEV_VAL.tsv", None, "", 90),
    ("3_POPE.tsv", None, "", 70.83),
    ("4_POPE.tsv", None, "", 50),
    ("5_MMBench_DEV_EN.tsv", None, "", 40),
    ("6_TextVQA_val.json", "6_answers.json", "", 69),
    ("7_testdev_balanced_questions.json", "7_samples_gqa.jsonl", "", 70),
    ("7_samples_gqa.jsonl", None, "", 70),
    ("8_testdev_balanced_questions.json", "8_gqa.json", "", 60),
    ("8_gqa.json", None, "", 60),
]


@pytest.mark.parametrize(("truth", "replies", "renames", "right"), RIGHT_VALUES)
def test_the_first_figure_is_the_benchmarks(lbsd, truth, replies, renames, right):
    flags = [f"--columns={renames}"] if renames else []
    replies = CASES / (replies or truth)
    assert score(lbsd, replies, f"--annotations={CASES / truth}", *flags)["overall"] == right
    options = {"columns": renames} if renames else {}
    scores = lbsd_jax.audit({"m": replies}, CASES / truth, **options).results["scores"]
    assert (scores.get("all") or scores["test"])["m"]["overall"] == right


@pytest.mark.parametrize(
    ("truth", "replies"),
    [("08_demo_MME.xlsx", None), ("14_mme_annotations.jsonl", "14_mme_answers.jsonl")],
)
def test_mmes_total_adds_the_images_with_both_right(audit, truth, replies):
    results = audit(CASES / truth, replies and CASES / replies)
    assert results["across"]["m"]["total"] == 275 and "275" in results["printed"]


def test_popes_rows_count_in_each_split_that_they_list(audit):
    results = audit(CASES / "3_POPE.tsv")
    figures = {split: by_model["m"] for split, by_model in results["scores"].items()}
    assert {split: (f["overall"], f["f1"]) for split, f in figures.items()} == {
        "adversarial": (50, 60),
        "popular": (75, 75),
        "random": (87.5, 85.71),
        "all": (70.83, 72),
    }
    assert results["across"]["m"]["mean_f1"] == 73.57


def test_a_blank_is_no_yes(audit):
    figures = audit(CASES / "4_POPE.tsv")["scores"]["test"]["m"]
    assert [figures[k] for k in ("precision", "recall", "f1", "yes_share")] == [100, 40, 57.14, 20]


def test_rotations_are_one_question_whatever_the_file_is_called(audit):
    results = audit(shutil.copy(CASES / "5_MMBench_DEV_EN.tsv", "results.tsv"))
    assert results["scores"]["test"]["m"]["single"] == 85 and "(5 questions)" in results["printed"]


def test_plain_letters_have_nothing_to_extract(audit):
    results = audit(CASES / "21_plain_letters.csv")
    assert [results[rule]["test"]["m"]["overall"] for rule in ("normalised", "extracted")] == [
        50,
        50,
    ]
    assert "could not be read" not in results["printed"]


def test_balanced_pairs_have_no_common_answers(audit):
    assert "common answers" not in audit(CASES / "22_balanced_pairs.csv")["printed"]


@pytest.mark.parametrize(
    ("name", "count", "told"),
    [
        ("07_one_blank_answer.json", 19, "1 questions have no answer"),
        ("20_conversations.json", 30, ""),
    ],
)
def test_split_keeps_every_answered_question(lbsd, name, count, told):
    printed = lbsd("split", str(CASES / name), "--by=random", "--out=split")
    lines = [line for path in Path("split").glob("t*.jsonl") for line in path.open()]
    assert len(lines) == count and told in str(printed) and "<image>" not in "".join(lines)


def test_a_chat_is_read_with_all_its_turns(lbsd):
    def chat(n):
        first = [{"type": "image", "image": f"{n}.jpg"}, {"type": "text", "text": "Is it wet?"}]
        turns = ["Be brief.", first, "yes", "What colour?", [{"type": "text", "text": "red"}]]
        roles = ["system", "user", "assistant", "user", "assistant"]
        return {"messages": [{"role": r, "content": c} for r, c in zip(roles, turns, strict=True)]}

    lbsd("split", written("chats.jsonl", map(chat, range(10))), "--by=random", "--out=split")
    rows = [json.loads(line) for path in Path("split").glob("t*.jsonl") for line in path.open()]
    assert len({(row["image_id"], row["question"], row["answer"]) for row in rows}) == 20


def test_a_row_without_an_answer_does_not_shift_the_others(lbsd):
    truth = [{"image": n, "question": f"Number {n}?", "answer": str(n)} for n in range(1, 21)]
    truth[2]["answer"] = ""
    replies = written("p.jsonl", [{"question_id": n, "answer": n} for n in range(1, 21)])
    assert score(lbsd, replies, f"--annotations={written('t.jsonl', truth)}")["overall"] == 100


def judged(column, marks, replies=("The lamp is lit", "dog", "cat", "owl")):
    truths = ("on", "dog", "cat", "hen")
    rows = zip(truths, replies, marks, strict=True)
    return written(
        "results.jsonl",
        [
            {"index": n, "question": f"What {n}?", "answer": true, "prediction": said, column: mark}
            for n, (true, said, mark) in enumerate(rows)
        ],
    )


@pytest.mark.parametrize("column", ["hit", "score", "correct", "true_false"])
def test_a_files_own_marks_are_its_score_unless_a_rule_is_asked_for(lbsd, column):
    path = judged(column, [True, True, True, False])
    assert score(lbsd, path)["overall"] == 75
    assert score(lbsd, path, "--benchmark=other")["overall"] == 50
    assert "the marks in each file" in str(lbsd("audit", f"--predictions={path}"))


@pytest.mark.parametrize("values", [[0.9, 0.8, 0.7, 0.9], [1, 0, 0, 0], [5, 7, 1, 0]])
def test_a_column_called_score_may_be_something_else(lbsd, values):
    assert score(lbsd, judged("score", values))["overall"] == 50


def test_each_row_of_a_log_may_have_a_metric_of_its_own(lbsd):
    metrics = [("mme_perception_score", 1.0), ("mme_cognition_score", 0.0)] * 2
    rows = [
        {"doc_id": n, "target": "Yes", "filtered_resps": ["Surely"], "input": f"Is {n} there?"}
        | {name: {"question_id": "a.jpg", "score": mark}}
        for n, (name, mark) in enumerate(metrics)
    ]
    assert score(lbsd, written("samples.jsonl", rows))["overall"] == 50


def test_a_model_whose_replies_cannot_be_read_gets_no_verdict(lbsd):
    asked = [{"question_id": n, "image": n, "question": f"Is {n} odd?"} for n in range(200)]
    truth = [row | {"answer": ["no", "yes"][n % 2]} for n, row in enumerate(asked)]
    rambling = [row | {"answer": "<think>Let me count, and then"} for row in asked]
    files = [written("good.jsonl", truth), written("cut.jsonl", rambling)]
    flags = [f"--predictions={path}" for path in files]
    printed = " ".join(
        str(lbsd("audit", f"--annotations={written('t.jsonl', truth)}", *flags)).split()
    )
    results = json.loads(Path("audit/audit.json").read_text())
    assert set(results["verdicts"]["test"]["cut"].values()) == {"unknown"}
    assert results["verdicts"]["test"]["good"]["beats_blind"] == "yes"
    assert "such as '<think>Let me count" in printed and "it gets no verdict" in printed
    assert "blind guess does" not in printed and "good beats cut" not in printed


def test_replies_that_only_their_order_could_place_are_refused_out_of_order(lbsd):
    asked = [
        ("Is it wet?", "yes"),
        ("Is it wet?", "no"),
        *((f"Is {n} odd?", "no") for n in range(4)),
    ]
    truth = [{"image": n, "question": q, "answer": a} for n, (q, a) in enumerate(asked)]
    replies = [{"question": q, "text": a} for q, a in reversed(asked)]
    flags = (
        f"--annotations={written('t.jsonl', truth)}",
        f"--predictions={written('p.jsonl', replies)}",
    )
    assert "in order" in str(lbsd("score", *flags, status=2))
    written("p.jsonl", [row | {"image": 5 - n} for n, row in enumerate(replies)])
    assert score(lbsd, "p.jsonl", flags[0])["overall"] == 100


def test_a_benchmark_of_ones_own_is_a_few_lines(lbsd):
    said = ["105", "The answer is 9.5.", "100", "12"]
    rows = [
        {"question_id": n, "chart": n // 2, "answer": [100, 10][n % 2], "prediction": said[n]}
        for n in range(4)
    ]
    Path("charts.py").write_text(
        "from lbsd_jax.benchmarks.rules import Rules, number_within, same\n"
        'rules = Rules("Charts", number_within(0.1), together=same("chart"))\n'
    )
    figures = score(lbsd, written("charts.jsonl", rows), "--benchmark=charts.py")
    assert (figures["overall"], figures["single"]) == (50, 75)
    other = written("more.jsonl", [row | {"question_id": 4 + row["question_id"]} for row in rows])
    splits = ["charts.jsonl", other]
    results = lbsd_jax.audit({"m": splits}, splits, benchmark="charts.py").results
    assert [results["scores"][name]["m"]["overall"] for name in ("charts", "more")] == [50, 50]
    rules = Rules("Charts", number_within(0.1), together=same("chart"))
    results = lbsd_jax.audit({"m": "charts.jsonl"}, "charts.jsonl", benchmark=rules).results
    assert results["scores"]["test"]["m"]["overall"] == 50


def test_direct_answers_are_not_scored_as_options(lbsd):
    replies = json.loads((CASES / "17_aokvqa_predictions.json").read_text())
    direct = {key: {"direct_answer": reply["direct_answer"]} for key, reply in replies.items()}
    flags = (
        f"--annotations={CASES / '17_aokvqa_val.json'}",
        f"--predictions={written('p.json', [direct])}",
    )
    assert "--columns=answers=direct_answers" in str(lbsd("score", *flags, status=2))


def test_hallusion_counts_figures_and_pairs_from_vlmevalkits_index(lbsd):
    rows = [
        {"index": f"VD_illusion_1_0_{figure}_{number}", "l2-category": "VD_illusion"}
        | {"question": f"Is {number} longer?", "answer": "Yes", "prediction": "Yes."}
        for figure in range(4)
        for number in range(2)
    ]
    rows[0]["prediction"] = "Yes and no."
    figures = score(lbsd, written("results.jsonl", rows))
    assert [figures[name] for name in ("overall", "figures", "question_pairs")] == [87.5, 75, 50]


OTHER_SHAPES = {
    "MathVista": {
        "1": {"question": "How long?", "choices": None, "answer": "1.2", "response": "It is 1.2 m."}
        | {"extraction": "1.2", "prediction": "1.2", "true_false": True},
        "2": {"question": "Which?", "choices": ["3", "4"], "answer": "4", "response": "(A) 3"}
        | {"extraction": "A", "prediction": "3", "true_false": False},
    },
    "BLINK": {
        "val": [
            {"idx": "val_1", "answer": "(A)", "full_prediction": "(A) 2", "prediction": "(A)"},
            {"idx": "val_2", "answer": "(B)", "full_prediction": "Three.", "prediction": "(C)"},
        ]
    },
    "STVQA": [
        {
            "question": "What brand?",
            "answer": "Answer: Elm",
            "gt_answers": ["elm"],
            "image_path": "a",
        },
        {"question": "What city?", "answer": "Oslo", "gt_answers": ["rome"], "image_path": "b"},
    ],
    "MMMU's example": [
        {
            "id": "v_1",
            "answer": "B",
            "index2ans": {"A": "$6", "B": "$7"},
            "response": "It costs $7.",
        },
        {"id": "v_2", "answer": "A", "index2ans": {"A": "Up", "B": "Down"}, "response": "B"},
    ],
}


@pytest.mark.parametrize("name", OTHER_SHAPES)
def test_other_benchmarks_files_need_no_flags(lbsd, name):
    path = written("results.json", [OTHER_SHAPES[name]])
    assert score(lbsd, path)["overall"] == 50
    assert lbsd_jax.audit({"m": path}, path).results["scores"]["test"]["m"]["overall"] == 50


def test_a_file_of_several_tables_is_refused_with_a_remedy(lbsd):
    path = written("results.json", [OTHER_SHAPES["BLINK"] | {"test": OTHER_SHAPES["BLINK"]["val"]}])
    assert "jq .val" in str(lbsd("score", f"--predictions={path}", status=2))


def test_many_rows_without_an_answer_are_no_slip(lbsd):
    rows = [{"image": n, "question": "What?", "answer": ["a", ""][n % 2]} for n in range(20)]
    refusal = lbsd("split", written("t.jsonl", rows), "--by=random", "--out=split", status=2)
    assert "line 2: the question has no answer" in refusal


def test_rows_that_share_a_line_number_are_still_apart(lbsd):
    text = (CASES / "18_samples_scienceqa_img.jsonl").read_bytes()
    Path("log.jsonl").write_bytes(text.replace(b"\n", b"\r"))
    assert score(lbsd, "log.jsonl")["overall"] == 80


@pytest.mark.parametrize("command", ["score", "audit"])
def test_predictions_alone_are_not_scored_against_themselves(lbsd, command):
    path = written("p.jsonl", [{"question_id": n, "answer": "red"} for n in range(4)])
    assert "--annotations=FILE" in lbsd(command, f"--predictions={path}", status=2)
