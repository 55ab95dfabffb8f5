import numpy as np
import pytest

from lbsd_jax import columns
from lbsd_jax.analysis.summary import prior_shift


def drawn(random, count, yes):
    answers = np.where(random.random(count) < yes, "yes", "no").astype(object)
    return {"question_type": columns.texts(random.choice([*"abc"], count)), "answer": answers}


@pytest.mark.parametrize(("yes", "least", "most"), [(0.7, 0, 3), (0.4, 48, 50)])
def test_a_shift_is_found_and_chance_is_not_taken_for_one(yes, least, most):
    random = np.random.default_rng(0)
    shifts = [prior_shift(drawn(random, 150, 0.7), drawn(random, 300, yes)) for _ in range(50)]
    assert least <= np.count_nonzero(shifts) <= most
