"""The blind model learns what the text gives away, and nothing that it does not."""

import numpy as np
import pytest

from lbsd_jax import columns
from lbsd_jax.analysis.controls import blind, guessers
from lbsd_jax.inspection import shortcuts
from lbsd_jax.scoring import choices

THINGS = {"banana": "yellow", "sky": "blue", "grass": "green", "snow": "white"}


def table(questions, answers, images=None, **more):
    ids = columns.texts(map(str, range(len(questions))))
    split = {"question_id": ids, "question": columns.texts(questions)}
    split |= {"image_id": ids if images is None else columns.texts(map(str, images))}
    split |= {"answer": columns.texts(answers), "answers": columns.texts(answers)[:, None]}
    return split | {columns.EXTRA + name: columns.texts(cells) for name, cells in more.items()}


def colours(count):
    things = [list(THINGS)[number % 4] for number in range(count)]
    return table([f"What color is the {thing}?" for thing in things], [*map(THINGS.get, things)])


def score(test, train=None):
    return blind.is_right(blind.blind_answers(test, train).answers, test).mean()


def test_a_rule_votes_with_the_cube_of_its_share():
    rules = guessers.WordRules(columns.texts(["a", "a", "b", "a"]))
    # "^ a" and "a" each give (2 / 4) ** 3 to answer 0. "^" gives (2 / 5) ** 3 and (1 / 5) ** 3.
    labels, shares = rules(np.arange(3), np.array([0, 0, 1]), np.array([3]))
    assert labels.tolist() == [0]
    np.testing.assert_allclose(shares, (0.25 + 0.064) / (0.25 + 0.064 + 0.008), rtol=1e-6)


def test_it_learns_a_word_that_the_question_type_hides():
    assert score(colours(8), colours(40)) == 1
    assert score(colours(40)) == 1


@pytest.mark.parametrize("seed", range(3))
def test_it_does_not_learn_a_label_from_its_own_image(seed):
    """Each image has a word of its own and one random answer, asked for three times."""
    images = np.arange(300) // 3
    answers = np.random.default_rng(seed).choice(["yes", "no"], 100)[images].tolist()
    assert score(table([f"Is it word{image}?" for image in images], answers, images)) < 0.65


def test_tests_labels_change_nothing_when_there_is_a_training_file():
    test = colours(8)
    relabelled = test | {"answer": np.full(8, "purple", object)}
    first, second = (blind.blind_answers(split, colours(40)) for split in (test, relabelled))
    assert first.answers.tolist() == second.answers.tolist()


def test_trainings_folds_are_split_as_test_is():
    train = table(["Why?"] * 40, ["so"] * 40, np.arange(40) // 4)
    on_new_images = blind.folds_like(train, table(["Why?"], ["so"], [99])).reshape(10, 4)
    on_known_images = blind.folds_like(train, table(["Why?"], ["so"], [3])).reshape(10, 4)
    assert not np.ptp(on_new_images, axis=1).any() and np.ptp(on_known_images, axis=1).any()


def test_it_finds_that_the_longest_option_is_true():
    places = np.random.default_rng(0).integers(0, 3, 90)
    options = {
        letter: [f"{letter}{row}" + "x" * 9 * int(place == i) for row, place in enumerate(places)]
        for i, letter in enumerate("abc")
    }
    split = table(["Which?"] * 90, ["ABC"[place] for place in places], **options)
    split = choices.with_options(split, "planted", split["question"])
    guessed = blind.blind_answers(split)
    assert blind.is_right(guessed.answers, split).all() and "lengths" in guessed.model


def test_pruning_removes_the_questions_that_give_their_answer_away():
    draws = np.random.default_rng(0).choice(["yes", "no"], 300).tolist()
    questions = ["Is it a zebra?"] * 100 + [f"Is it word{number}?" for number in range(300)]
    kept, rounds = shortcuts.pruned(table(questions, ["yes"] * 100 + draws), np.full(400, 0.5))
    assert rounds[0]["blind"] > 58 and rounds[-1]["blind"] <= 52
    assert np.sum(kept < 100) < 50 and np.sum(kept >= 100) > 270


def test_a_large_table_gets_only_the_quick_guesser():
    count = 47_000  # Its square is just beyond an int32.
    questions = blind.Guessing(table(["what"] * count, list(map(str, range(count)))), count)
    assert list(questions.guessers) == ["word rules"]
