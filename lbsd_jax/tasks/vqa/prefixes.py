"""A batch's questions as a tree of prefixes, so that a GRU computes each prefix once.

Questions are padded at the front, so they all share the padding, and many share their opening
words too. Position t of the tree has a node for each distinct `words[:, : t + 1]`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from lbsd_jax.data.batches import fit

Ids = Int[np.ndarray, "rows positions"]


class PrefixTree(NamedTuple):
    words: Int[np.ndarray, " distinct"]  # The batch's distinct word ids.
    node_words: list[Int[np.ndarray, " _nodes"]]  # By position: each node's index in `words`.
    parents: list[Int[np.ndarray, " _nodes"]]  # By position: each node's node one step earlier.
    leaves: Int[np.ndarray, " rows"]  # Each question's node at the last position.


def prefix_ids(words: Ids) -> Ids:
    """Numbers the distinct prefixes at each position, once for a whole split."""
    ids, previous = np.empty(words.shape, np.int32), np.zeros(len(words), np.int64)
    for position, column in enumerate(words.T):
        previous = np.unique(previous * (column.max() + 1) + column, return_inverse=True)[1]
        ids[:, position] = previous
    return ids


def count_distinct(values: Int[np.ndarray, "*groups items"]) -> Int[np.ndarray, "*groups"]:
    return 1 + np.count_nonzero(np.diff(np.sort(values, axis=-1), axis=-1), axis=-1)


def prefix_tree(words: Ids, prefixes: Ids, max_words: int, max_nodes: Sequence[int]) -> PrefixTree:
    """Builds the tree, padded to static sizes with nodes that no question reaches."""
    distinct, word_index = np.unique(words, return_inverse=True)
    word_index = word_index.reshape(words.shape)
    nodes = np.zeros(len(words), np.int32)  # Each question's node at the previous position.
    node_words, parents = [], []
    for position, capacity in enumerate(max_nodes):
        _, first, inverse = np.unique(prefixes[:, position], return_index=True, return_inverse=True)
        node_words.append(fit(word_index[first, position], capacity))
        parents.append(fit(nodes[first], capacity))
        nodes = inverse.astype(np.int32)
    return PrefixTree(fit(distinct, max_words), node_words, parents, nodes)
