import numpy as np
import pytest

from lbsd_jax.analysis import statistics, uncertainty
from lbsd_jax.analysis.statistics import Gain
from lbsd_jax.report.formats import shown
from lbsd_jax.scoring.outcomes import Share

CLUSTERS = np.arange(240) // 4


def simulated(random, difficulty, seeds, seed_spread, affinity, gain=0.0):
    """A method's runs on one test set: images suit it or not, and seeds are lucky or not."""
    chance = difficulty + gain + affinity * random.normal(size=60)[CLUSTERS]
    return Share(
        random.random((seeds, 240)) < chance + seed_spread * random.normal(size=(seeds, 1))
    )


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
        pair = Share(other < chance + gain), Share(draws < chance)
        called.append(
            [statistics.compare(*pair, CLUSTERS, paired=p).p < 0.05 for p in (True, False)]
        )
    paired, unpaired = np.mean(called, axis=0)
    assert least <= paired <= most and unpaired < 0.1


SIZES = {
    "one large image": lambda random: [150, *[3] * 60],
    "one large image of few": lambda random: [150, *[20] * 9],
    "log-normal": lambda random: np.ceil(random.lognormal(1.5, 1.2, 40)).astype(int),
    "five images": lambda random: [8] * 5,
    "twenty questions": lambda random: [1] * 20,
}


def answered(random, clusters, accuracy, evenness):
    """A model's marks, where each image suits it or not. Images differ less as `evenness` grows."""
    chance = random.beta(evenness * accuracy, evenness * (1 - accuracy), clusters.max() + 1)
    return Share(1.0 * (random.random(len(clusters)) < chance[clusters]))


@pytest.mark.parametrize("design", SIZES)
@pytest.mark.parametrize(("accuracy", "evenness"), [(0.6, 4), (0.6, 100), (0.8, 1), (0.95, 4)])
def test_error_rates_hold_with_few_unequal_or_all_right_clusters(design, accuracy, evenness):
    random, covered, called = np.random.default_rng(0), [], []
    for _ in range(500):
        sizes = SIZES[design](random)
        clusters = np.repeat(np.arange(len(sizes)), sizes)
        first, second = (answered(random, clusters, accuracy, evenness) for _ in range(2))
        _, low, high = statistics.interval(first, clusters)
        assert 0 <= low <= high <= 100
        covered.append(low <= 100 * accuracy <= high)
        called.append(statistics.difference(first, second, clusters).p < 0.05)
    assert np.mean(covered) >= 0.92 and np.mean(called) <= 0.07


def test_a_real_lead_is_found_on_unequal_images():
    random, called = np.random.default_rng(0), []
    for _ in range(100):
        clusters = np.repeat(np.arange(40), SIZES["log-normal"](random))
        pair = (answered(random, clusters, accuracy, 10) for accuracy in (0.8, 0.55))
        called.append(statistics.difference(*pair, clusters).sign)
    assert np.mean(called) >= 0.8


def test_all_right_is_not_certain():
    right, alone = Share(np.ones(20)), np.arange(20)
    assert str(shown(statistics.interval(right, alone), 1)) == "100.0 (83.9 to 100.0)"
    assert statistics.interval(right, alone // 5).low == pytest.approx(100 * 4 / 7.84, abs=0.1)
    assert statistics.interval(right, 0 * alone) == (100, None, None)
    tie = statistics.difference(right, right, alone)
    assert str(shown(tie, 1)) == "+0.0 (-16.1 to +16.1)" and tie.p == 1


def test_many_equal_clusters_give_the_textbook_interval():
    half = statistics.interval(Share(np.arange(10_000) % 2), np.arange(10_000))
    assert half == pytest.approx((50, 49.02, 50.98), abs=0.01)


def test_seeds_that_agree_still_leave_the_choice_of_questions():
    perfect, alone = Share(np.ones((2, 20))), np.arange(20)
    gain = statistics.compare(perfect, Share(perfect.values * (alone > 0)), alone)
    assert gain.value == pytest.approx(5) and gain.margin > 10 and gain.sign == 0
    assert statistics.compare(perfect, Share(perfect.values * (alone % 2)), alone).sign == 1
    assert statistics.interval(perfect, alone) == pytest.approx((100, 83.9, 100), abs=0.05)
    assert statistics.over_seeds(np.array([5, 5])) == (5, None, None)


@pytest.mark.parametrize(("seeds", "seed_spread"), [(1, 0), (2, 0.03), (3, 0.06), (5, 0)])
def test_a_methods_interval_covers_seeds_and_questions(seeds, seed_spread):
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        scores = simulated(random, 0.6, seeds, seed_spread, affinity=0.15)
        _, low, high = statistics.interval(scores, CLUSTERS)
        covered.append(low <= 60 <= high)
    assert 0.92 <= np.mean(covered) < 0.995


def test_one_seed_gives_no_verdict():
    comparison = statistics.compare(Share(np.ones((1, 240))), Share(np.zeros((3, 240))), CLUSTERS)
    assert comparison.value == 100 and comparison.p is None and comparison.sign == 0
    assert statistics.over_seeds(np.array([3.0])).margin is None


def test_numbers_that_one_can_check_on_paper():
    mean, margin, _ = statistics.over_seeds(np.array([1, 2, 6]))
    assert (mean, margin) == pytest.approx((3, 4.3027 * (7 / 3) ** 0.5), rel=1e-4)
    corrected = statistics.holm([Gain(1, 1, p) for p in (0.04, None, 0.01, 0.03)])
    assert [gain.p for gain in corrected] == pytest.approx([0.06, None, 0.03, 0.06])


def test_calibration_coverage_and_auroc():
    confidence, accuracy = np.array([1.0, 0.9, 0.3, 0.3]), np.array([1.0, 0, 1, 0])
    assert uncertainty.calibration(confidence, accuracy).error == pytest.approx((0.45 + 0.2) / 2)
    curve = uncertainty.accuracy_at_coverage(-confidence, accuracy, np.array([0.25, 0.5, 0.75, 1]))
    np.testing.assert_allclose(curve, [1, 0.5, 0.5, 0.5])
    assert uncertainty.error_auroc(-confidence, accuracy) == pytest.approx(2.5 / 4)


@pytest.mark.parametrize("seeds", [2, 3])
def test_seeds_whose_differences_happen_to_be_equal_still_leave_new_seeds_open(seeds):
    random, marks = np.random.default_rng(0), np.arange(3000)
    first, second = (
        Share(np.array([random.permutation(marks < right) for _ in range(seeds)], float))
        for right in (1500, 1530)
    )
    gain = statistics.compare(first, second, marks)
    assert gain.value == pytest.approx(-1) and gain.sign == 0
    assert gain.margin > 100 * np.sqrt(2 * 0.25 / 3000)  # One new seed's standard deviation.
