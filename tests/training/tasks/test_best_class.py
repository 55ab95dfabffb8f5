import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lbsd_jax.training.tasks.base import best_class


@given(arrays(np.float32, (3, 2, 5), elements=st.sampled_from([-np.inf, -1, 0, 2, np.inf])))
def test_the_best_class_is_the_first_of_equals(logits):
    np.testing.assert_array_equal(best_class(logits), logits.argmax(axis=-1))


def test_logits_that_are_not_numbers_still_name_a_class():
    assert 0 <= best_class(np.full(4, np.nan, np.float32)) < 4
