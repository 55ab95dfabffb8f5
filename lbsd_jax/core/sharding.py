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
    """A device's slice of an array's longest axis, which zeros have padded to equal slices."""

    value: Any
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})  # Uncut.


def _axis(shape: tuple[int, ...]) -> int:
    return int(np.argmax(shape or (1,)))


def _padded(array: Any, count: int, numpy: Any) -> Any:
    """Pads the longest axis to a multiple of `count`, with NumPy or with `jax.numpy`."""
    axis, array = _axis(array.shape), numpy.atleast_1d(array)
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % count)
    return numpy.pad(array, widths)


def _trimmed(padded: Any, shape: tuple[int, ...]) -> Any:
    return padded[tuple(map(slice, shape or (1,)))].reshape(shape)


def _is_part(node: Any) -> bool:
    return isinstance(node, ShardedArray)


def is_sharded(tree: PyTree) -> bool:
    return any(map(_is_part, jax.tree.leaves(tree, _is_part)))


# On the host, where a first axis runs over the devices.


def cut(array: np.ndarray, count: int) -> ShardedArray:
    """Returns the array as `count` parts."""
    pieces = np.split(_padded(array, count, np), count, _axis(array.shape))
    return ShardedArray(np.stack(pieces), array.shape)


def joined(tree: PyTree, fetch: Callable[[Any], np.ndarray]) -> PyTree:
    """Returns whole arrays. `fetch` gives all devices' values of an array."""

    def join(node: Any) -> np.ndarray:
        if not _is_part(node):
            return np.asarray(node[0])  # Every device has a copy.
        return _trimmed(np.concatenate(fetch(node.value), _axis(node.shape)), node.shape)

    return jax.tree.map(join, tree, is_leaf=_is_part)


# Inside a step.


def gathered(tree: PyTree) -> PyTree:
    """Returns whole arrays, from all devices' parts."""

    def gather(node: Any) -> Array:
        if not _is_part(node):
            return node
        padded = jax.lax.all_gather(node.value, AXIS, axis=_axis(node.shape), tiled=True)
        return _trimmed(padded, node.shape)

    return jax.tree.map(gather, tree, is_leaf=_is_part)


def sum_and_cut(array: Array) -> ShardedArray:
    """Returns this device's part of the sum over all devices: a reduce-scatter."""
    padded = _padded(array, jax.lax.axis_size(AXIS), jnp)
    part = jax.lax.psum_scatter(padded, AXIS, scatter_dimension=_axis(array.shape), tiled=True)
    return ShardedArray(part, array.shape)


def global_norm(tree: PyTree) -> Float[Array, ""]:
    """Returns the norm of a tree's whole arrays, whether they are sharded or not."""
    squares = sum(jnp.sum(jnp.square(leaf)) for leaf in jax.tree.leaves(tree))
    if is_sharded(tree):
        squares = jax.lax.psum(squares, AXIS)
    return jnp.sqrt(squares)
