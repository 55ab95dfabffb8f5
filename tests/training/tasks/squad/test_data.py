import json

import numpy as np
import pytest

from lbsd_jax import UserError, columns
from lbsd_jax.benchmarks import squad
from lbsd_jax.data.subwords import WordPieces
from lbsd_jax.io import files
from lbsd_jax.scoring.text import grade_spans
from lbsd_jax.training.tasks.base import EpochSeed
from lbsd_jax.training.tasks.squad import Limits, Windows, sentence_priors
from tests import golden
from tests.training.tasks.text import toy

REFERENCE = golden.load("text/answer_prior_windows")


def read(tmp_path, data):
    (tmp_path / "squad.json").write_text(json.dumps(data))
    return squad.read_split(files.Source(tmp_path / "squad.json"))


@golden.each_case("text/answer_prior_windows", "runs")
def test_windows_priors_and_decoding_match_the_reference(case, tmp_path, monkeypatch):
    split, length = read(tmp_path, REFERENCE["squad"]), case["max_seq_length"]
    ends = dict(zip(dict.fromkeys(split["context"]), REFERENCE["sentence_last_char"], strict=True))
    limits = Limits(length, case["doc_stride"], case["max_query_length"], case["max_answer_length"])
    monkeypatch.setattr(squad, "sentence_ends", ends.get)
    monkeypatch.setattr(squad, "words_of", squad.words_of.__wrapped__)  # Past its cache.
    windows = Windows(split, WordPieces(REFERENCE["vocab"]), limits)
    expected = {key: np.array([w[key] for w in case["windows"]]) for key in case["windows"][0]}
    shard = windows.padded_shard(np.arange(len(windows)), length)
    for ours, theirs in (
        ("tokens", "input_ids"),
        ("segments", "segment_ids"),
        ("token_mask", "attention_mask"),
    ):
        np.testing.assert_array_equal(shard[ours], expected[theirs])
    np.testing.assert_array_equal(
        shard["positions"].T, [expected["start_position"], expected["end_position"]]
    )
    by_word = {
        example["id"]: np.array([*example["prior_start"], 0]) for example in REFERENCE["examples"]
    }
    prior = np.append(REFERENCE["sentence_table"]["start"], 0)[np.minimum(shard["sentence"], 3)]
    for row, window in enumerate(case["windows"]):
        # By word, since the reference's own later windows repeat the first one's prior.
        golden.close(prior[row], by_word[window["id"]][window["word_index"]])
        in_context = np.array(window["word_index"]) >= 0
        np.testing.assert_array_equal(
            windows.best_placed(row), np.array(window["is_max_context"])[in_context]
        )

    logits = np.stack([expected["start_logits"], expected["end_logits"]], axis=1)
    places = np.argsort(-logits, kind="stable")[..., : case["n_best"]]
    outputs = {"places": places, "values": np.take_along_axis(logits, places, -1)}
    for question, key in enumerate(split["question_id"]):
        found = windows.n_best(question, outputs, case["n_best"])[:3]
        assert found[0][0] == case["predictions"][key]
        assert found == [
            (top["text"], pytest.approx(top["probability"])) for top in case["top3"][key]
        ]


def test_exact_match_and_f1_match_the_official_script():
    reference = golden.load("text/squad_em_f1")
    cases = [case for case in reference["cases"] if case["prediction"] is not None]
    grades = grade_spans(
        columns.padded([c["golds"] for c in cases]), columns.texts(c["prediction"] for c in cases)
    )
    golden.close(grades["exact_match"], [float(case["em"]) for case in cases])
    golden.close(grades["score"], [case["f1"] for case in cases])
    golden.close(
        100 * grades["score"].sum() / len(reference["cases"]), reference["aggregate"]["f1"]
    )


def test_sentences_break_before_capitals_and_not_after_initials():
    context = 'Dr. Who met J. Smith. "Why?" He left, e.g. at 5.30. 1999 ended.'
    assert [context[: end + 1].split()[-1] for end in squad.sentence_ends(context)] == [
        "Smith.",
        '"Why?"',
        "5.30.",
    ]


def test_the_prior_is_each_sentences_share_of_answers(tmp_path):
    np.testing.assert_allclose(
        sentence_priors(read(tmp_path, toy.squad("q", 3))), [[2 / 3, 1 / 3, 0]] * 2
    )


def test_batches_hold_texts_of_one_length(tmp_path):
    pieces = WordPieces(["[UNK]", "[CLS]", "[SEP]"])
    windows = Windows(read(tmp_path, toy.squad("q", 203)), pieces, Limits(64))
    plan = windows.plan(8, 1, EpochSeed(0, 0))
    assert sorted(plan[plan >= 0]) == list(range(203))
    assert len(set(windows.shapes(plan, EpochSeed(0, 0)))) <= 4
    assert windows.lengths[plan[:-1, 0]].max(axis=1).mean() < 1.1 * windows.lengths.mean()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"answers": [{"text": "red", "answer_start": 3}]},
            "question q0: the answer 'red' is not at answer_start 3; it occurs at 12",
        ),
        ({"id": "q1"}, "question_id q1 is repeated"),
        ({"question": ""}, "`question` is missing or empty"),
        ({"is_impossible": True}, "SQuAD 2.0"),
    ],
)
def test_a_bad_question_is_refused(change, words, tmp_path):
    data = toy.squad("q", 2)
    data["data"][0]["paragraphs"][0]["qas"][0] |= change
    with pytest.raises(UserError, match=words):
        read(tmp_path, data)


@pytest.mark.real_data
def test_our_sentences_agree_with_the_published_first_sentence_list(real_data):
    dev = squad.read_split(files.Source(real_data / "squad/dev-v1.1.json.gz"))
    listed = set(json.loads((real_data / "squad/valid_1st.json").read_text())["bias"])
    agreement = np.mean(
        (dev["sentences"] == 1).any(axis=1) == [key in listed for key in dev["question_id"]]
    )
    print(f"agreement: {agreement:.4f}")
    assert len(dev["question_id"]) == 10_570 and agreement > 0.97
