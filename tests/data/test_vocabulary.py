import numpy as np
import pytest

from lbsd_jax import columns
from lbsd_jax.data.questions import reader as vqa_files
from lbsd_jax.data.vocabulary import PAD, UNKNOWN, Vocabulary, learn_vocabulary, word_list
from lbsd_jax.scoring import wording
from tests import golden, toy

TEXT = golden.load("vqa/text")


@pytest.mark.parametrize("name", ["updn", "css", "mcb"])
def test_tokenisers_match_the_reference(name):
    for question in TEXT["questions"]:
        assert wording.TOKENIZERS[name](question["text"]) == question[name]


def test_word_ids_match_the_reference():
    texts = [question["text"] for question in TEXT["questions"]]
    words = word_list(texts, "updn")
    assert words == TEXT["updn_dictionary"]
    ids = Vocabulary(words, [], [], "updn", True).encode(columns.texts(texts), 14, pad_front=True)
    expected = [question["updn_ids"] for question in TEXT["questions"]]
    np.testing.assert_array_equal(np.where(ids == PAD, len(words), ids - 3), expected)


def test_an_unseen_word_is_unknown():
    vocabulary = Vocabulary(["is"], [], [], "updn", True)
    ids = vocabulary.encode(columns.texts(["Is it?"]), 3, pad_front=False)
    assert ids.tolist() == [[3, UNKNOWN, PAD]]


def test_answer_normalisation_matches_the_reference():
    for answer in TEXT["answers"]:
        assert wording.strip_punctuation(answer["text"]) == answer["punctuation_only"]
        assert wording.normalize_answer(answer["text"]) == answer["normalised"]


def test_vocabulary_targets_and_priors_match_the_reference(tmp_path):
    reference = golden.load("vqa/targets")
    path = toy.write_jsonl(tmp_path / "annotations.jsonl", reference["annotations"])
    split = vqa_files.read_questions([path], needs=["answer"]).columns
    split["question"] = split["question_type"]
    vocabulary = learn_vocabulary(
        split, official=True, min_answer_count=reference["min_occurrence"]
    )
    assert sorted(vocabulary.answers) == reference["vocabulary"]
    for key, ids, scores in zip(split["question_id"], *vocabulary.targets(split), strict=True):
        found = {
            vocabulary.answers[i]: score for i, score in zip(ids, scores, strict=True) if score
        }
        assert found == pytest.approx(reference["targets"][key])
    for name, prior in zip(vocabulary.question_types, vocabulary.priors(split), strict=False):
        golden.close(prior, [reference["prior"][name][a] for a in vocabulary.answers], 1e-6)


@pytest.mark.parametrize(
    ("question", "kind"),
    [
        ("What color is the cat?", "what color is the"),
        ("Whatever.", "none of the above"),
        ("Why?", "why"),
    ],
)
def test_the_question_type_is_the_longest_official_prefix(question, kind):
    assert wording.official_question_type(question) == kind
