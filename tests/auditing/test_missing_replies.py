"""A missing reply is never an answer, in any benchmark."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import lbsd_jax
from lbsd_jax.auditing import score
from lbsd_jax.auditing.request import ScoreRequest
from tests.auditing import planted

ABSENT = object()
BLANKS = [None, float("nan"), "", " \n", "\u200b"]
NO_REPLY = st.sampled_from(
    [
        *(ABSENT, *BLANKS, "None", "nan", "</s>", "[ERROR]"),
        *("Error: not found", "openai.RateLimitError: no", "Failed to obtain answer via API."),
    ]
)
ANSWERS = ["yes", "no", "the", "2"]  # Normalised, the third is as empty as a blank reply.
GQA = {"isBalanced": True, "types": {"structural": "query", "semantic": "obj", "detailed": "a"}}
ASKED = [{"question_id": n, "image_id": n, "question": "What?"} for n in range(4)]
PAIR = {"sentence1": "a", "sentence2": "b", "heuristic": "h"}
LABELS = ["entailment", "non-entailment"] * 2


def asked(answers, more):
    return [row | more(answer) for row, answer in zip(ASKED, answers, strict=True)], answers


BENCHMARKS = {
    "table": asked(ANSWERS, lambda a: {"answer": a}),
    "vqa": asked(ANSWERS, lambda a: {"multiple_choice_answer": a, "answers": [a] * 9 + ["x"]}),
    "gqa": asked(ANSWERS, lambda a: {"answer": a} | GQA),
    "options": asked([*"ABBA"], lambda a: {"answer": a, "options": ["a cat", "a dog"]}),
    "pope": (planted.pope(4), [row["label"] for row in planted.pope(4)]),
    "squad": (
        [
            {"id": n, "context": "yes no a b 2", "question": "What?"}
            | {"answers": {"text": [text], "answer_start": [0]}}
            for n, text in enumerate(["yes", "no", "not found", "2"])
        ],
        ["yes", "no", "not found", "2"],
    ),
    "hans": ([PAIR | {"pairID": n, "gold_label": a} for n, a in enumerate(LABELS)], LABELS),
}


@pytest.mark.parametrize("benchmark", BENCHMARKS)
@settings(max_examples=15)
@example(lost={2: ""})
@example(lost={2: "[ERROR]"})
@given(lost=st.dictionaries(st.integers(0, 3), NO_REPLY))
def test_only_the_replies_that_were_given_score(benchmark, lost, tmp_path_factory):
    (rows, answers), folder = BENCHMARKS[benchmark], tmp_path_factory.mktemp("replies")
    replies = {n: a for n, a in (dict(enumerate(answers)) | lost).items() if a is not ABSENT}
    said = [{"question_id": n, "prediction": a} for n, a in (replies or {0: None}).items()]
    truth, predictions = folder / "truth.json", folder / "m.json"
    truth.write_text(json.dumps(rows))
    predictions.write_text(json.dumps(said))
    expected, task = 25 * (4 - len(lost)), benchmark if benchmark in ("squad", "hans") else "vqa"

    files = {"annotations": str(truth), "predictions": str(predictions)}
    request = ScoreRequest(task=task, allow=("missing",), json=True, **files)
    figures = [json.loads(score.score(request))]
    if task == "vqa":
        found = lbsd_jax.audit(predictions, truth, allow="missing").results
        figures += [found[rule]["test"]["m"] for rule in ("scores", "normalised", "extracted")]
        assert found["failed"]["test"]["m"] == {"scores": len(lost)}
    # VQA's official code lets a blank match "the". The looser rules, which come last, do not.
    official = expected + 25 if benchmark == "vqa" and lost.get(2, ABSENT) in BLANKS else expected
    for scores, overall in zip(figures, [official, official, expected, expected], strict=False):
        assert scores["f1" if task == "squad" else "overall"] == overall
        if benchmark == "pope":
            assert scores["yes_share"] == 25 * sum(
                answers[n] == "yes" for n in {0, 1, 2, 3} - {*lost}
            )


@pytest.mark.parametrize("reply", ["", "..."])
def test_silence_scores_nothing_on_pope(reply, tmp_path):
    audit = lbsd_jax.audit({"m": dict.fromkeys("0123", reply)}, planted.pope(4), out=tmp_path)
    assert set(audit.results["scores"]["test"]["m"].values()) == {0} and "0.00" in str(audit)


def test_a_true_answer_that_looks_like_a_failure_is_an_answer():
    rows, _ = asked(["None", "error", "nan", "Error: 404"], lambda a: {"answer": a})
    assert planted.audit(rows, m=planted.oracle)["scores"]["test"]["m"]["overall"] == 100


def test_models_are_compared_on_the_questions_that_both_answered():
    rows = planted.questions(range(1, 41))
    found = planted.audit(
        rows, whole=planted.oracle, cut=lambda row: row["answer"] if row["image_id"] < 21 else None
    )
    (entry,) = found["comparisons"]["test"]
    assert (entry["questions"], entry["extracted"]["value"]) == (60, 0)
    assert "on the 60 questions" in found["findings"]["Compared"][0]
    assert found["scores"]["test"]["cut"]["overall"] == 50
