import json

import numpy as np
import pytest

from lbsd_jax import columns
from lbsd_jax.analysis.controls import priors as controls
from lbsd_jax.data.questions import reader as vqa_files
from lbsd_jax.data.vocabulary import Vocabulary
from lbsd_jax.scoring import vqa
from lbsd_jax.scoring.outcomes import breakdown, percent
from tests import golden, toy

REFERENCE = golden.load("vqa/vqa_eval")


@pytest.fixture
def files(tmp_path):
    for name in ("annotations", "results"):
        (tmp_path / f"{name}.json").write_text(json.dumps(REFERENCE[name]))
    return tmp_path / "annotations.json", tmp_path / "results.json"


@pytest.mark.parametrize("version", ["current", "legacy"])
def test_accuracy_matches_the_official_code(version, files, lbsd):
    split = vqa_files.read_questions([files[0]], needs=["answer"]).columns
    given = {str(result["question_id"]): result["answer"] for result in REFERENCE["results"]}
    accuracy = vqa.Grader(split["answers"], version)(
        columns.mapped(given.get, split["question_id"])
    )
    exact, rounded = (REFERENCE["expected"][version][key] for key in ("digits_10", "digits_2"))
    golden.close(100 * accuracy, [exact["per_question"][key] for key in split["question_id"]], 1e-8)
    assert breakdown(accuracy, split["question_type"]) == rounded["per_question_type"]
    flags = f"--annotations={files[0]}", f"--predictions={files[1]}", f"--metric={version}"
    printed = json.loads(lbsd("score", *flags, "--json"))
    assert printed == {"overall": rounded["overall"], **rounded["per_answer_type"]}


def test_an_exact_half_rounds_up():
    assert percent(np.arange(32) == 0) == 3.13


def test_answers_count_by_position_and_a_lone_one_must_match():
    humans = columns.padded([["Yes"], ["ER+"], ["a"] * 3, ["a"] * 10, ["none"]])
    accuracy = vqa.Grader(humans, "folded")(columns.texts(["yes ", "ER-", "a", "A", "0"]))
    np.testing.assert_allclose(accuracy, [1, 0, 1, 1, 0])


def test_predictions_with_other_ids_are_refused_with_counts(files, lbsd):
    results = REFERENCE["results"]
    toy.write_jsonl(files[1], [*results[2:], results[5], {"question_id": 7, "answer": "no"}])
    message = lbsd("score", f"--annotations={files[0]}", f"--predictions={files[1]}", status=2)
    assert all(part in message for part in ("2 missing", "1 extra (7)", "1 repeated"))


def test_the_controls_answer_from_the_question_alone():
    words, answers = ["is", "it", "he", "new"], ["yes", "no", "1", "2", "3"]
    vocabulary = Vocabulary(words, answers, ["is", "how many"], "unicode", official=False)
    priors = np.array([[1, 0, 0, 0, 0], [0, 0, 0.7, 0.3, 0], [0.4, 0.2, 0.2, 0.1, 0.1]])
    split = {"question_type": columns.texts(["is", "how many", "why"])}
    guesses = controls.prior_guesses(vocabulary, priors, split)
    assert guesses["prior"].tolist() == ["yes", "1", "yes"]
    assert guesses["inverted_prior"].tolist() == ["no", "3", "no"]
    train = {"question": columns.texts(["is it", "is he"] * 20)}
    train["answers"] = columns.padded([["yes"], ["no"]] * 20)
    blind = controls.QuestionOnly(vocabulary, train, length=2)
    assert blind({"question": columns.texts(["he", "new it"])}).tolist() == ["no", "yes"]
