import gzip
import json

import numpy as np
import pytest

from lbsd_jax import columns
from lbsd_jax.analysis.controls.priors import blind_ceiling
from lbsd_jax.data.vocabulary import Vocabulary
from lbsd_jax.scoring import priors

ANSWERS = columns.texts(["yes", "no", "red", "blue"])


def split(*rows):
    types, answers = map(columns.texts, zip(*rows, strict=True))
    return {"question_type": types, "answer": answers, "answers": answers[:, None]}


def adjusted(table, answers, types, strength):
    """Returns the factor by which logit adjustment multiplies each probability."""
    table = np.vstack([table, np.mean(table, axis=0)])
    excess, penalty = priors.adjustment_tables(table, columns.texts(answers), types)
    return np.exp(-strength * excess - abs(strength) * penalty)


def test_a_single_yes_no_type_is_evened_out_and_an_unseen_type_is_left_alone():
    table = np.array([[0.9, 0.1, 0, 0], [0, 0, 0.75, 0.25]])
    factors = adjusted(table, ANSWERS, ["yes_no", "what color"], 1)
    evened = [[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]]
    np.testing.assert_allclose(table * factors[:2], evened, rtol=1e-3)
    assert (factors[-1] == 1).all()


@pytest.mark.parametrize("strength", [-1, 0.1, 1, 4])
def test_no_answer_of_another_kind_gains_on_a_types_own(strength):
    answers = ["circle", "square", "red", "blue", "yes", "no", "2"]
    table = np.array([[0.8, 0.2, 0, 0, 0, 0, 0], [0, 0, 0.7, 0.3, 0, 0, 0], [0, 0, 0, 0, 1, 0, 0]])
    factors = adjusted(table, answers, ["what is", "what is the color of the", "is"], strength)
    for row, own in enumerate(([0, 1], [2, 3], [4, 5])):
        assert np.delete(factors[row], own).max() <= factors[row, own].min()


def test_a_type_gains_the_answers_that_only_types_of_its_topic_have():
    types = ["what color is the", "what is the color of the", "what shape"]
    red, blue, circle = adjusted(np.eye(3), ["red", "blue", "circle"], types, 1)[0]
    assert blue > 1000 and circle < red == pytest.approx(0.5, abs=1e-3)


def test_open_types_without_a_topic_share_their_answers():
    table = np.kron(np.eye(2), np.full(30, 1 / 30))
    factors = adjusted(table, [f"thing {i}" for i in range(60)], ["what is", "what are the"], 1)
    assert factors[0, 30:].min() > 100


def test_reweighting_makes_each_types_answers_count_equally():
    weights = priors.balancing_weights(split(*[("is", "yes")] * 3, ("is", "no"), ("what", "red")))
    np.testing.assert_allclose(weights, [2 / 3, 2 / 3, 2 / 3, 2, 1])
    lone = priors.balancing_weights(split(*[("is", "yes")] * 99, ("is", "maybe")))
    assert lone[-1] == pytest.approx(100 * 5 / 55) and lone.sum() == pytest.approx(100)


def test_the_ceiling_on_paper_and_when_it_would_bound_nothing():
    train = split(
        *[("is", "yes")] * 4, ("is", "no"), *[("what", "red")] * 3, *[("what", "blue")] * 2
    )
    test = split(*[("is", "no")] * 5, *[("what", "blue")] * 5)
    assert blind_ceiling(train, test).tolist() == [[70, 0], [60, 50], [30, 100]]
    assert not len(blind_ceiling(train, split(("is", "no"), ("what", "red"))))


def test_a_new_question_gets_the_longest_type_that_opens_it():
    vocabulary = Vocabulary([], [], ["is", "is the", "what"], "updn", True)
    found = map(vocabulary.type_of, ["Is the cat red?", "Is there one?", "Island?"])
    assert list(found) == ["is the", "is", "none of the above"]


@pytest.mark.real_data
def test_the_ceiling_of_the_vqa_cp_subset(real_data):
    def read(name):
        with gzip.open(real_data / f"vqacp_v1_val2014/{name}.jsonl.gz") as file:
            return split(*((r["question_type"], r["answer"]) for r in map(json.loads, file)))

    holdout, test = blind_ceiling(read("train"), read("test"))[::-1].T
    found = np.interp([40.2, 35.7, 24.5, 21.2, 16.2], holdout, test)
    np.testing.assert_allclose(found, [17.0, 28.8, 51.5, 56.1, 59.0], atol=0.5)
    assert holdout[-1] == pytest.approx(41.5, abs=0.05)
