"""Predictions as other tools write them."""

import json

import openpyxl
import pytest

import lbsd_jax
from tests import toy
from tests.auditing import planted

ROWS = planted.questions(range(1, 21))
SAID = [planted.half(row) for row in ROWS]
EXPECTED = round(100 * sum(map(str.__eq__, SAID, map(planted.oracle, ROWS))) / len(ROWS), 2)
INSTRUCTION = "\nAnswer the question using a single word or phrase."


def llava(number, row, text):
    prompt = row["question"] + INSTRUCTION
    return {"question_id": row["question_id"], "prompt": prompt, "text": text, "answer_id": "x"}


def lmms_eval(number, row, text):
    prompt = row["question"] + INSTRUCTION
    return {"doc_id": number, "target": row["answer"], "filtered_resps": text, "input": prompt}


def old_lmms_eval(number, row, text):
    return {"doc_id": number, "doc": row, "target": row["answer"], "filtered_resps": [text]}


def vlmevalkit(number, row, text):
    return {
        "index": number,
        "question": row["question"],
        "answer": row["answer"],
        "prediction": text,
    }


def gqa_server(number, row, text):
    return {"questionId": str(row["question_id"]), "prediction": text}


def vqa_server(number, row, text):
    return {"question_id": row["question_id"], "answer": text}


def written(path, layout):
    return toy.write_jsonl(path, [*map(layout, range(len(ROWS)), ROWS, SAID)][::-1])


def overall(found, split="test", section="scores"):
    return [own["overall"] for own in found.results[section][split].values()]


@pytest.mark.parametrize(
    "layout", [llava, lmms_eval, old_lmms_eval, vlmevalkit, gqa_server, vqa_server]
)
def test_each_tools_file_needs_no_flag(layout, tmp_path):
    assert overall(lbsd_jax.audit(written(tmp_path / "m.jsonl", layout), ROWS)) == [EXPECTED]


def test_rows_in_another_order_are_joined_by_their_question_and_truth(tmp_path):
    log = written(tmp_path / "m.jsonl", lmms_eval)
    in_order, turned = (lbsd_jax.audit(log, rows).results for rows in (ROWS, ROWS[1:] + ROWS[:1]))
    assert turned["scores"] == in_order["scores"]


def test_a_log_of_other_questions_is_refused(tmp_path):
    others = [row | {"question": f"Why {row['question_id']}?"} for row in ROWS]
    with pytest.raises(lbsd_jax.UserError, match="the prompt is"):
        lbsd_jax.audit(written(tmp_path / "m.jsonl", lmms_eval), others)


def test_shards_are_one_model_and_namesakes_are_two(tmp_path):
    lines = [*map(llava, range(len(ROWS)), ROWS, SAID)]
    for name in "ab":
        (tmp_path / name).mkdir()
        toy.write_jsonl(tmp_path / name / "merge.jsonl", lines)
    shards = [toy.write_jsonl(tmp_path / f"{i}.jsonl", lines[i::2]) for i in range(2)]
    assert overall(lbsd_jax.audit({"m": shards}, ROWS)) == [EXPECTED]
    found = lbsd_jax.audit(sorted(tmp_path.glob("*/merge.jsonl")), ROWS)
    assert found.results["models"] == ["a/merge", "b/merge"]


def test_a_part_of_the_questions_is_refused_or_judged_alone():
    answers = {"m": planted.said(planted.oracle, ROWS[:30])}
    with pytest.raises(lbsd_jax.UserError, match="--only_answered"):
        lbsd_jax.audit(answers, ROWS)
    assert overall(lbsd_jax.audit(answers, ROWS, only_answered=True)) == [100]
    assert overall(lbsd_jax.audit(answers, ROWS, allow="missing")) == [50]


def test_a_letter_is_its_option_and_the_prior_is_a_letter(tmp_path):
    book, forms = openpyxl.Workbook(), ["{0}", "({0})", "{0}. {1}", "The answer is {0}.", "{1}"]
    book.active.append(["index", "question", "A", "B", "C", "answer", "prediction"])
    for number in range(20):
        options, true = [f"{thing} {number}" for thing in ("a dog", "cat", "cow")], int(number < 15)
        said = forms[number % 5].format("ABC"[true], options[true]) if number else "C"
        book.active.append([number, "What is it?", *options, "ABC"[true], said])
    book.save(path := tmp_path / "model_MMBench.xlsx")
    found = lbsd_jax.audit(path, path)
    controls = found.results["controls"]["test"]
    assert (overall(found), controls["prior"]["overall"], controls["chance"]["overall"]) == (
        [95],
        75,
        33.33,
    )


def test_pope_on_paper(tmp_path):
    truth, replies = ["yes", "yes", "yes", "no"], ["Yes.", "There isn't", "No, it is not.", "Yes"]
    paths, lines = [], []
    for block, name in enumerate(["adversarial", "random", "popular"]):
        asked = [
            {
                "question_id": i,
                "image": f"{i}.jpg",
                "text": f"Is there a {name} in the image?",
                "label": label,
            }
            for i, label in enumerate(truth, 1)
        ]
        paths.append(toy.write_jsonl(tmp_path / f"coco_pope_{name}.json", asked))
        said = truth if name == "random" else replies
        lines += [{"question_id": block * 10**7 + i, "text": t} for i, t in enumerate(said, 1)]
    found = lbsd_jax.audit(toy.write_jsonl(tmp_path / "m.jsonl", lines), paths).results
    expected = {"overall": 50, "precision": 66.67, "recall": 66.67, "f1": 66.67, "yes_share": 75}
    assert found["scores"]["popular"]["m"] == expected and found["across"]["m"] == {
        "mean_f1": 77.78
    }


def test_gqa_ood_on_paper(tmp_path):
    def entry(number):
        types = {"structural": "query", "semantic": "obj", "detailed": "thing" + "C" * (number % 2)}
        return {
            "question": "What?",
            "answer": "dog",
            "imageId": f"n{number}",
            "isBalanced": True,
            "types": types,
        }

    for name, numbers in (("head", range(6)), ("tail", range(6, 8))):
        (tmp_path / f"ood_testdev_{name}.json").write_text(
            json.dumps({f"0{n}": entry(n) for n in numbers})
        )
    answers = {f"0{number}": "Dog." if number < 7 else "cat" for number in range(9)}
    found = lbsd_jax.audit({"m": answers}, sorted(tmp_path.iterdir()))
    assert [overall(found, split)[0] for split in ("head", "tail", "all")] == [100, 50, 87.5]
    assert found.results["across"]["m"] == {"delta": 100}
    assert found.results["splits"]["all"]["question_types"] == 1


def test_a_run_stands_among_the_models(toy_run, toy_data):
    found = lbsd_jax.audit(toy_run, toy_data.parent / "test.jsonl").results
    for section in ("scores", "shuffled_images"):
        assert found[section]["test"]["run"] == toy_run.results[section]["test"]["student_1"]


@pytest.mark.real_data
def test_the_expected_scores_of_real_predictions(real_data):
    folder = real_data / "vqacp_v1_test"
    models = [folder / f"{name}_predictions.json.gz" for name in ("ofa", "blip", "blip2")]
    found = lbsd_jax.audit(models, folder / "vqacp_v1_test_annotations.json.gz").results
    assert [[*own.values()] for own in found["scores"]["test"].values()] == [
        [57.90, 73.13, 41.21, 49.41],
        [32.78, 69.85, 11.82, 4.18],
        [36.93, 43.96, 15.60, 38.48],
    ]
    assert found["normalised"]["test"]["blip2"]["overall"] == 41.21

    folder = real_data / "gqa_ood"
    found = lbsd_jax.audit({"m": [*folder.rglob("llava*")]}, sorted(folder.glob("ood_*")))
    assert [overall(found, split)[0] for split in ("all", "head", "tail")] == [59.43, 62.19, 54.89]
    whole = found.results["scores"]["all"]["m"]
    assert (whole["binary"], whole["open"], found.results["across"]["m"]["delta"]) == (
        77.93,
        51.93,
        13.3,
    )

    folder = real_data / "pope"
    found = lbsd_jax.audit({"m": [*folder.rglob("llava-v*")]}, sorted(folder.glob("coco_pope_*")))
    assert [
        [*found.results["scores"][s]["m"].values()] for s in ("random", "popular", "adversarial")
    ] == [
        [88.23, 97.47, 79.22, 87.40, 41.88],
        [87.48, 94.90, 79.22, 86.35, 41.74],
        [85.76, 91.13, 79.22, 84.76, 43.47],
    ]


def test_one_file_cannot_answer_two_splits_whose_ids_are_alike():
    other = [row | {"image_id": 99} for row in ROWS[:9]]
    answers = {"m": planted.said(planted.oracle, ROWS)}
    with pytest.raises(lbsd_jax.UserError, match="different questions of val and test"):
        lbsd_jax.audit(answers, {"val": other, "test": ROWS})
    assert overall(lbsd_jax.audit(answers, {"val": ROWS[:9], "test": ROWS}), "val") == [100]


@pytest.mark.parametrize(
    "truth",
    [
        lambda n: {"choices": ["cat", "dog", "cow"], "answer": n % 3},
        lambda n: {"choices": ["cat", "dog", "cow"], "answer": n % 3 + 1},
        lambda n: {"choices": ["2", "0", "1"], "answer": n % 3},
        lambda n: {"choices": ["cat", "dog"], "answer": "taxi", "answers": ["taxi"] * 10},
    ],
)
def test_answers_that_are_written_as_the_truth_is_score_in_full(truth):
    rows = [row | truth(number) for number, row in enumerate(ROWS)]
    assert overall(lbsd_jax.audit({"m": planted.said(planted.oracle, rows)}, rows)) == [100]


def test_a_frames_named_index_is_a_column():
    import pandas

    frame = pandas.DataFrame(ROWS[::-1]).set_index("question_id")
    answers = frame[["answer"]].rename(columns={"answer": "prediction"})[::-1]
    found = lbsd_jax.audit({"a=1": answers}, frame, blind={"a=1": answers})
    assert overall(found) == overall(found, section="blind") == [100]
