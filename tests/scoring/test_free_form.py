import pytest

from lbsd_jax import columns
from lbsd_jax.scoring.final_answer import Extraction

KNOWN = columns.texts(["yes", "no", "2", "red", "blue", "bus", "hot dog", "dog", "no parking"])


@pytest.mark.parametrize(
    ("question", "text", "expected"),
    [
        ("Is it red?", "Yes, it is red.", "yes"),
        ("Is it red?", "The answer is no.", "no"),
        ("Is it red?", "Yes and no.", None),
        ("What does it say?", "No parking", "No parking"),
        ("What color is the bus?", "The bus is red.", "red"),
        ("What color is the bus?", "The bus is red and blue.", None),
        ("What color is the bus?", "It is not red.", None),
        ("Is it red or blue?", "It is blue.", "blue"),
        ("How many are there?", "There are two red ones.", "2"),
        ("What is he eating?", "He is eating a hot dog.", "hot dog"),
    ],
)
def test_the_rule_finds_one_answer_or_none(question, text, expected):
    extract = Extraction({"answer": KNOWN, "answers": KNOWN[:, None]}, official=True)
    assert extract(columns.texts([text]), columns.texts([question])).tolist() == [expected]
