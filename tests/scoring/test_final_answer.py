import numpy as np
import pytest

from lbsd_jax.scoring import text
from lbsd_jax.scoring.choices import in_reply
from lbsd_jax.scoring.final_answer import final_answer, only_yes_or_no, yes_or_no
from lbsd_jax.scoring.outcomes import all_right, share_of_groups

OPTIONS = ["rice", "rice and beans", "a dog", "3"]


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<think>Answer: 2</think>\n3", "3"),
        ("So it is 2?\n</think>\n\n3", "3"),
        ("◁think▷2◁/think▷3", "3"),
        ("<think>It may be 2, or", ""),
        ("<think>2 <answer> 3 </answer>", "3"),
        ("<answer>\\boxed{\\text{red}}</answer>", "red"),
        ("$\\boxed{\\frac{1}{2}}$", "\\frac{1}{2}"),
        ("Answer: 2\nOn second thought:\n**Final Answer:** 3.5 kg.", "3.5 kg"),
        ("### Answer\n\n**Paris**", "Paris"),
        ('```json\n{"why": "clear", "answer": "red"}\n```', "red"),
        ("The answer is R. Okafor. He signed it.", "R. Okafor"),
        ("The answer is 7. This answer is based on the chart.", "7"),
        ("x < 3", "x < 3"),
    ],
)
def test_a_reply_marks_its_answer(reply, answer):
    assert final_answer(reply) == answer


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("b", "B"),
        ("(c) a dog", "C"),
        ("D 3", "D"),
        ("**B.** rice and beans", "B"),
        ("B\n\nOption A is wrong.", "B"),
        ("B. rice and beans\n\nA. rice lacks them.\nC. no dog is there.", "B"),
        ("A. rice: no.\nB. rice and beans: yes.\nC. a dog: no.\n\nSo I choose B.", "B"),
        ("A. rice: no.\nB. rice and beans: no.", None),
        ("The answer is C because it barks.", "C"),
        ("The correct option is (D).", "D"),
        ("It is not option A. It must be (C).", "C"),
        ("The plate holds rice and beans.", "B"),
        ("A dog is lying there.", "C"),
        ("A cat.", None),
        ("There are 3 of them.", "D"),
        ("There are 3.5 of them.", None),
        ("It is not a dog.", None),
        ("Either (A) or (B).", None),
        ("I cannot tell.", None),
        ("E", None),
    ],
)
def test_a_reply_names_one_option_or_none(reply, letter):
    assert in_reply(reply, OPTIONS) == (letter and "ABCD".index(letter))


def test_a_yes_or_no_must_open_or_close_the_answer():
    replies = ["No, it is dry.", "It is wet, so yes.", "no parking", "I have no idea.", "Yes or no"]
    assert list(map(yes_or_no, replies)) == ["no", "yes", None, None, None]
    assert only_yes_or_no("I would say yes here") == "yes"


@pytest.mark.parametrize(
    ("match", "answer", "truths", "score"),
    [
        (text.ANLS, "Okafer", ["okafor", "R. Okafor"], 5 / 6),
        (text.ANLS, "abxy", ["abcd"], 0.5),
        (text.ANLS, "axyz", ["abcd"], 0),
        (text.number_within(0.05), "104", ["100"], 1),
        (text.number_within(0.05), "106", ["100"], 0),
        (text.number_within(0.05), "50%", ["0.5"], 1),
        (text.number_within(0.05), "0.01", ["0"], 0),
        (text.CONTAINED, "It says EXIT.", ["exit"], 1),
        (text.FORMULA_CONTAINED, "x^2+Y", ["x ^ 2 + y"], 0),
        (text.VOTE, "Two.", ["2"] * 2 + ["3"] * 8, 0.6),
        (text.THIRDS, "red", ["red"] * 2 + ["blue"] * 8, 2 / 3),
        (text.MENTIONED, "about 1,200.001 m", ["1200"], 1),
        (text.MENTIONED, "16", ["6"], 0),
    ],
)
def test_matches_give_what_one_can_check_on_paper(match, answer, truths, score):
    assert match.score(answer, truths) == pytest.approx(score)


def test_a_group_is_right_only_if_all_its_rows_are():
    scores, groups = np.array([1.0, 1, 0, 1, 1]), np.array([0, 1, 0, 1, 1])
    assert all_right(scores, groups).tolist() == [0, 1]
    assert share_of_groups(scores, groups).percent == pytest.approx(50)
