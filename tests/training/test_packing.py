import jax
import numpy as np

from lbsd_jax.training.feed import pack
from tests import toy

TREE = {"a": np.arange(6).reshape(2, 3), "b": [np.float16(2), np.arange(0), np.arange(4) > 1]}


def test_a_tree_comes_back_from_one_buffer_for_each_dtype():
    assert len(jax.tree.leaves(pack(TREE))) == 3
    toy.assert_trees_equal(pack(TREE).unpacked(), TREE)


def test_stacked_buffers_give_stacked_arrays():
    def twice(tree):
        return jax.tree.map(lambda array: np.stack([array, 0 * array]).astype(array.dtype), tree)

    toy.assert_trees_equal(twice(pack(TREE)).unpacked(), twice(TREE))
