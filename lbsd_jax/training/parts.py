"""Arrays that are cut into one part for each device.

The tree keeps its names and each part its rank, so an optimiser runs on parts unchanged.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

AXIS = "devices"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ShardedArray:
    """A slice along the longest axis, which zeros have made a multiple of the devices' number."""

    value: Any
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})  # Of the whole.


def _axis(shape: tuple[int, ...]) -> int:
    return int(np.argmax(shape or (1,)))


def _padded(whole: Any, count: int, xp: Any) -> Any:
    axis, array = _axis(whole.shape), xp.atleast_1d(whole)
    return xp.pad(array, [(0, -size % count * (i == axis)) for i, size in enumerate(array.shape)])


def _trimmed(padded: Any, shape: tuple[int, ...]) -> Any:
    return padded[tuple(map(slice, shape or (1,)))].reshape(shape)


def _is_sharded(node: Any) -> bool:
    return isinstance(node, ShardedArray)


def _map(
    for_part: Callable[[ShardedArray], Any], otherwise: Callable[[Any], Any], tree: PyTree
) -> PyTree:
    return jax.tree.map(
        lambda x: for_part(x) if _is_sharded(x) else otherwise(x), tree, is_leaf=_is_sharded
    )


# On the host, where a first axis runs over the devices.


def cut(whole: np.ndarray, count: int) -> ShardedArray:
    pieces = np.split(_padded(whole, count, np), count, _axis(whole.shape))
    return ShardedArray(np.stack(pieces), whole.shape)


def joined(tree: PyTree, fetch: Callable[[Any], np.ndarray]) -> PyTree:
    """Returns whole arrays. `fetch` gives all devices' values of an array."""

    def join(part: ShardedArray) -> np.ndarray:
        return _trimmed(np.concatenate(fetch(part.value), _axis(part.shape)), part.shape)

    return _map(join, lambda copies: np.asarray(copies[0]), tree)


# Inside a step.


def gathered(tree: PyTree) -> PyTree:
    """Returns whole arrays, from all devices' parts."""

    def gather(part: ShardedArray) -> Array:
        padded = jax.lax.all_gather(part.value, AXIS, axis=_axis(part.shape), tiled=True)
        return _trimmed(padded, part.shape)

    return _map(gather, lambda whole: whole, tree)


def sum_and_cut(whole: Array) -> ShardedArray:
    """Returns this device's part of the sum over all devices: a reduce-scatter."""
    padded, axis = _padded(whole, jax.lax.axis_size(AXIS), jnp), _axis(whole.shape)
    return ShardedArray(
        jax.lax.psum_scatter(padded, AXIS, scatter_dimension=axis, tiled=True), whole.shape
    )


def global_norm(tree: PyTree) -> Float[Array, ""]:
    """Returns the norm of a tree of whole arrays, or of what a tree of parts is cut from."""
    squares = sum(jnp.sum(jnp.square(leaf)) for leaf in jax.tree.leaves(tree))
    is_cut = any(map(_is_sharded, jax.tree.leaves(tree, _is_sharded)))
    return jnp.sqrt(jax.lax.psum(squares, AXIS) if is_cut else squares)
