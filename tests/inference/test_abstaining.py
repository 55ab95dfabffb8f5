"""The threshold keeps its promise on planted models, whose true risk is known."""

import numpy as np
import pytest

from lbsd_jax import UserError
from lbsd_jax.inference import abstaining
from lbsd_jax.scoring import adaptation
from lbsd_jax.scoring.adaptation import Labels

TYPES, TRIALS = 3, 200


def site(seed, groups, size):
    """An overconfident model at a site with other priors. A group's questions are all the same."""
    random = np.random.default_rng(seed)
    types = random.integers(TYPES, size=groups)
    logits = 3 * random.normal(size=(groups, 4))
    truths = np.argmax(logits + random.gumbel(size=logits.shape), axis=1)
    believed = np.exp(1.5 * logits + 3 * np.eye(4)[types])
    believed /= believed.sum(axis=1, keepdims=True)
    labels = Labels(believed, np.eye(4)[truths], types, np.arange(groups))
    return labels.take(np.repeat(np.arange(groups), size))


def errors(probabilities, labels):
    return 1 - labels.truths[np.arange(len(probabilities)), probabilities.argmax(axis=1)]


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "size", "risk"), [(600, 1, 0.15), (120, 5, 0.3)])
def test_the_risk_is_exceeded_in_at_most_one_trial_of_twenty(groups, size, risk):
    future, risks = site(TRIALS, 10_000, 1), []
    for trial in range(TRIALS):
        labels = site(trial, groups, size)
        held_out = adaptation.held_out(labels, TYPES)
        scores = 1 - errors(held_out, labels)
        try:
            temperature, chosen = abstaining.calibrate(held_out, scores, labels.groups, risk)
        except UserError:
            continue
        deployed = adaptation.adapted(future, adaptation.fit_offsets(labels, TYPES))
        answered = abstaining.confidences(deployed, temperature) >= chosen.threshold
        risks.append(errors(deployed, future)[answered].mean())
    assert len(risks) > TRIALS / 2  # Refusing always would keep the promise too.
    assert np.sum(np.array(risks) > risk) <= 0.05 * TRIALS
    assert errors(deployed, future).mean() > risk / 2


def test_without_errors_the_bound_is_that_on_paper():
    # 0.9 ** 57 is just under 0.05 / 20, and ten alike questions count as one.
    assert abstaining.choose_threshold(np.ones(57), np.zeros(57), np.arange(57), 0.1).coverage == 1
    for groups, needed in ((np.arange(56), 84), (np.arange(500) // 10, 750)):
        with pytest.raises(UserError, match=rf"--risk=0\.1[12]\. .* about {needed} labels"):
            abstaining.choose_threshold(np.ones(len(groups)), 0.0 * groups, groups, 0.1)


def test_the_lowest_threshold_that_holds_is_chosen():
    sure = np.linspace(0, 1, 1000)
    chosen = abstaining.choose_threshold(sure, 1.0 * (sure < 0.5), np.arange(1000), 0.15)
    assert chosen.coverage == pytest.approx(0.55, abs=0.002)


def test_the_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    true = random.dirichlet([1, 1, 1], 5000)
    right = random.random(5000) < true.max(axis=1)
    assert abstaining.fit_temperature(true**2, 1.0 * right) == pytest.approx(2, rel=0.1)
