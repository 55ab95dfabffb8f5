"""Adapting priors to a few labels, against the formula on paper and in plain loops."""

import numpy as np
import pytest

from lbsd_jax import columns
from lbsd_jax.scoring import adaptation
from lbsd_jax.scoring.adaptation import Labels


def planted(seed, count, shift):
    """A calibrated model of three answers, whose truths are then shifted toward the last."""
    random = np.random.default_rng(seed)
    believed = random.dirichlet([3, 2, 0.5], count)
    true = believed * [1, 1, shift]
    truths = random.multinomial(1, true / true.sum(axis=1, keepdims=True)).astype(float)
    return Labels(believed, truths, random.integers(2, size=count), np.arange(count) // 3)


def factor(labels, rows, w):
    s = labels.probabilities[rows].sum(axis=0) + 1 / 3
    return 1 + labels.truths[rows].sum(axis=0) / (w * s / s.sum())


def test_the_formula_on_paper():
    believed, truths = np.tile([0.9, 0.1], (4, 1)), np.tile([0.0, 1], (4, 1))
    offsets = adaptation.fit_offsets(Labels(believed, truths, np.zeros(4, int), np.arange(4)), 2)
    # s is (0.4 + 1/2) / 5, and labels that all agree are likeliest at w = 1.
    np.testing.assert_allclose(np.exp(offsets), [[1, 1 + 4 / 0.18], [1, 1]], rtol=1e-6)


@pytest.mark.parametrize("shift", [1, 2, 4, 30])
def test_the_weight_is_the_likeliest_with_each_group_left_out(shift):
    labels = planted(0, 60, shift)

    def likelihood(w):
        total = 0
        for p, truth, kind, group in zip(*labels, strict=True):
            raised = p * factor(labels, (labels.types == kind) & (labels.groups != group), w)
            total += truth @ np.log(raised / raised.sum())
        return total

    w = max(adaptation.WEIGHTS, key=likelihood)
    expected = [factor(labels, labels.types == kind, w) for kind in (0, 1)]
    np.testing.assert_allclose(np.exp(adaptation.fit_offsets(labels, 2)), expected, rtol=1e-5)


def test_a_shift_is_mended_and_no_shift_costs_nothing():
    def gain(shift):
        labels, fresh = planted(1, 300, shift), planted(2, 20_000, shift)
        after = adaptation.adapted(fresh, adaptation.fit_offsets(labels, 2))
        right = [fresh.truths[range(len(p)), p.argmax(1)] for p in (after, fresh.probabilities)]
        return 100 * np.mean(right[0] - right[1])

    assert gain(30) > 25 and gain(1) > -0.5


def test_a_groups_labels_do_not_reach_its_own_held_out_answers():
    labels = planted(0, 90, 30)
    changed = labels._replace(
        truths=np.vstack([np.roll(labels.truths[:3], 1, 1), labels.truths[3:]])
    )
    first, second = (adaptation.held_out(one, 2) for one in (labels, changed))
    assert (first[:3] == second[:3]).all() and (first[3:] != second[3:]).any()


def test_the_commonest_label_is_that_of_the_other_groups():
    labels = Labels(None, None, np.array([0, 0, 0, 0, 1]), np.array([0, 0, 0, 1, 2]))
    guesses = adaptation.commonest(labels, columns.texts("aaabc"), columns.texts("?????"))
    assert "".join(guesses) == "bbba?"
