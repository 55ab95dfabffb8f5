import numpy as np
import pytest

from lbsd_jax.evaluation import statistics, uncertainty

CLUSTERS = np.arange(240) // 4


def simulated(random, difficulty, seeds, seed_spread, affinity, gain=0.0):
    """A method's runs on one test set: images suit it or not, and seeds are lucky or not."""
    chance = difficulty + gain + affinity * random.normal(size=60)[CLUSTERS]
    return (
        random.random((seeds, 240)) < chance + seed_spread * random.normal(size=(seeds, 1))
    ).astype(float)


def share_called_different(trials, gain=0.0, **noise):
    random, called = np.random.default_rng(0), 0
    for _ in range(trials):
        difficulty = random.uniform(0.35, 0.55, 60)[CLUSTERS]
        pair = (simulated(random, difficulty, gain=g, **noise) for g in (gain, 0))
        called += statistics.compare(*pair, CLUSTERS).p < 0.05
    return called / trials


@pytest.mark.parametrize(
    ("seeds", "seed_spread", "affinity"),
    [(3, 0.06, 0), (5, 0.0, 0.15), (5, 0.04, 0.1)],
    ids=["seeds", "images", "both"],
)
def test_two_draws_of_one_method_are_called_different_about_one_time_in_twenty(
    seeds, seed_spread, affinity
):
    assert (
        0.015
        <= share_called_different(400, seeds=seeds, seed_spread=seed_spread, affinity=affinity)
        <= 0.08
    )


def test_a_planted_gain_is_found():
    assert share_called_different(30, gain=0.2, seeds=3, seed_spread=0.02, affinity=0.05) >= 0.9


@pytest.mark.parametrize(("gain", "least", "most"), [(0, 0.02, 0.08), (0.06, 0.8, 1)])
def test_runs_that_share_lucky_seeds_are_compared_as_pairs(gain, least, most):
    random, called = np.random.default_rng(0), []
    for _ in range(400):
        chance = 0.45 + 0.1 * random.normal(size=(5, 1))
        draws = random.random((5, 240))
        other = np.where(random.random((5, 240)) < 0.2, random.random((5, 240)), draws)
        pair = 1.0 * (other < chance + gain), 1.0 * (draws < chance)
        called.append(
            [statistics.compare(*pair, CLUSTERS, paired=p).p < 0.05 for p in (True, False)]
        )
    paired, unpaired = np.mean(called, axis=0)
    assert least <= paired <= most and unpaired < 0.1


def test_one_seed_gives_no_interval_and_no_verdict():
    comparison = statistics.compare(np.ones((1, 240)), np.zeros((3, 240)), CLUSTERS)
    assert comparison == (1, None, None) and "no verdict" in statistics.verdict(1, comparison.p)
    assert statistics.summarize([3.0]).margin is None


def test_numbers_that_one_can_check_on_paper():
    assert statistics.summarize([1, 2, 6]) == pytest.approx(
        (3, 2, 4.3027 * (7 / 3) ** 0.5), rel=1e-4
    )
    assert statistics.holm([0.04, None, 0.01, 0.03]) == pytest.approx([0.06, None, 0.03, 0.06])
    assert statistics.harmonic_mean(56.35, 52.01) == pytest.approx(54.09, abs=0.005)
    assert statistics.gap_index(57.95, 54.27) == pytest.approx(3.68)


def test_calibration_coverage_and_auroc():
    confidence, accuracy = np.array([1.0, 0.9, 0.3, 0.3]), np.array([1.0, 0, 1, 0])
    assert uncertainty.calibration(confidence, accuracy).error == pytest.approx((0.45 + 0.2) / 2)
    curve = uncertainty.accuracy_at_coverage(-confidence, accuracy, np.array([0.25, 0.5, 0.75, 1]))
    np.testing.assert_allclose(curve, [1, 0.5, 0.5, 0.5])
    assert uncertainty.error_auroc(-confidence, accuracy) == pytest.approx(2.5 / 4)
