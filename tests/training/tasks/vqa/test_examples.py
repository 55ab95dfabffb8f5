import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lbsd_jax.training.tasks.base import EpochSeed
from lbsd_jax.training.tasks.vqa_examples import VqaExamples


class Numbered:
    """Each image's features are its own number."""

    counts = np.ones(5000, int)

    def gather(self, rows, width):
        return rows[:, None, None]


def examples(questions, images, per_image=4):
    random = np.random.default_rng(questions)
    words = random.integers(1, 4, (questions, 4)) * (
        np.arange(4) >= random.integers(0, 4, (questions, 1))
    )
    return VqaExamples(
        {"words": words}, random.integers(0, images, questions), Numbered(), 1, per_image, True
    )


@given(st.integers(1, 90), st.integers(1, 30), st.integers(1, 40), st.integers(1, 5), st.booleans())
def test_every_question_comes_once_with_its_image_and_its_words(
    count, images, size, devices, train
):
    split, draw = examples(count, images), EpochSeed(3, 1) if train else None
    plan = split.plan(size, devices, draw)
    assert sorted(plan[plan >= 0]) == list(range(count))
    for step, shape in zip(plan, split.shapes(plan, draw), strict=True):
        for rows in step:
            shard, real = split.padded_shard(rows, shape), rows >= 0
            table = (
                shard["seat"] // split.questions_per_image
                if split.questions_per_image > 1
                else np.arange(len(rows))
            )
            np.testing.assert_array_equal(
                shard["regions"][table, 0, 0][real], split.images[rows[real]]
            )
            tree, nodes = shard["prefixes"], shard["prefixes"].leaves
            for position in reversed(range(4)):
                spelled = tree.words[tree.node_words[position][nodes]]
                np.testing.assert_array_equal(
                    spelled[real], split.arrays["words"][rows[real], position]
                )
                nodes = tree.parents[position][nodes]


def test_batches_depend_on_the_seed_and_the_epoch_and_not_on_the_devices():
    def batches(devices, draw):
        return [step[step >= 0].tolist() for step in examples(200, 50).plan(30, devices, draw)]

    assert batches(1, EpochSeed(0, 0)) == batches(4, EpochSeed(0, 0))
    assert batches(1, EpochSeed(0, 1)) != batches(1, EpochSeed(0, 0)) != batches(1, EpochSeed(1, 0))


def test_a_long_run_needs_few_shapes_and_they_are_tight():
    split = examples(16_000, 4000, per_image=8)
    draws = [EpochSeed(1, epoch) for epoch in range(3)]
    shapes = {shape for draw in draws for shape in split.shapes(split.plan(256, 1, draw), draw)}
    assert len(shapes) <= 2
    assert min(shapes)[0] < 1.25 * 256 / 4


def test_the_control_gives_every_question_another_image():
    split = examples(200, 50)
    other = split.with_other_images()
    assert (other.images != split.images).all()
    assert set(other.images) == set(split.images)
