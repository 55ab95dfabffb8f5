import gzip
import json

import numpy as np
import pytest

from lbsd_jax import columns
from lbsd_jax.analysis.controls.ceiling import blind_ceiling
from lbsd_jax.data.vocabulary import Vocabulary
from lbsd_jax.scoring import priors

ANSWERS = columns.texts(["yes", "no", "red", "blue"])


def split(*rows):
    types, answers = map(columns.texts, zip(*rows, strict=True))
    return {"question_type": types, "answer": answers, "answers": answers[:, None]}


def test_the_dial_turns_within_a_family_and_leaves_other_families_alone():
    table = np.array([[0.9, 0.1, 0, 0], [0, 0, 0.5, 0.5], [0.3, 0.3, 0.3, 0.1]])
    ratios = np.exp(priors.prior_excess(table, ANSWERS))
    expected = [[1.8, 0.2, 1, 1], [1, 1, 2 / 3, 2], [1, 1, 1, 1]]
    np.testing.assert_allclose(ratios, expected, rtol=1e-3)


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
