"""A batch's questions as a tree of prefixes, so that a GRU computes each prefix once.

Questions are padded at the front, so they all share the padding, and many share their opening
words too. `Gru.packed` in `models/gru.py` runs down the tree, which only saves time.
Position t of the tree has a node for each distinct `words[:, : t + 1]`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

Ids = Int[np.ndarray, "rows positions"]


class PrefixTree(NamedTuple):
    words: Int[np.ndarray, " distinct"]  # The batch's distinct word ids.
    node_words: list[Int[np.ndarray, " _nodes"]]  # By position: each node's index in `words`.
    parents: list[Int[np.ndarray, " _nodes"]]  # By position: each node's node one step earlier.
    leaves: Int[np.ndarray, " rows"]  # Each question's node at the last position.


def prefix_ids(words: Ids) -> Ids:
    """Returns an id for each question's prefix at each position. Equal prefixes share one."""
    ids, previous = np.empty(words.shape, np.int32), np.zeros(len(words), np.int64)
    for position, column in enumerate(words.T):
        prefix_and_word = previous * (column.max() + 1) + column  # One number for each pair.
        previous = np.unique(prefix_and_word, return_inverse=True)[1]
        ids[:, position] = previous
    return ids


def count_distinct(values: Int[np.ndarray, "*groups items"]) -> Int[np.ndarray, "*groups"]:
    """Returns how many different values there are along the last axis."""
    return 1 + np.count_nonzero(np.diff(np.sort(values, axis=-1), axis=-1), axis=-1)


def prefix_tree(words: Ids, prefixes: Ids, max_words: int, max_nodes: Sequence[int]) -> PrefixTree:
    """Returns the tree, given `prefix_ids`. It is padded with nodes that no question reaches."""
    distinct, word_index = np.unique(words, return_inverse=True)
    word_index = word_index.reshape(words.shape)
    nodes = np.zeros(len(words), np.int32)  # Each question's node at the previous position.
    node_words, parents = [], []
    for position, capacity in enumerate(max_nodes):
        # Each node takes its word and its parent from the first question that passes through it.
        _, first, inverse = np.unique(prefixes[:, position], return_index=True, return_inverse=True)
        node_words.append(zero_padded(word_index[first, position], capacity))
        parents.append(zero_padded(nodes[first], capacity))
        nodes = inverse.astype(np.int32)
    return PrefixTree(zero_padded(distinct, max_words), node_words, parents, nodes)


def zero_padded(array: np.ndarray, length: int) -> np.ndarray:
    """Fills an index array up with zeros to a static length."""
    padded = np.zeros(length, np.int32)
    padded[: len(array)] = array
    return padded
