"""Prepares the next batches on another thread while the device works, and packs them.

A copy to or from a GPU costs 0.1 ms however small it is, and a batch has some forty arrays.
"""

import collections
import dataclasses
import math
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from lbsd_jax.training.devices import Devices
from lbsd_jax.training.tasks.base import EpochSeed, Examples, Plan


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed:
    """A tree of arrays as one buffer for each dtype."""

    buffers: dict[str, Any]  # By dtype. Axes before the last run over devices or micro-batches.
    structure: Any = dataclasses.field(metadata={"static": True})
    layout: tuple[tuple[str, tuple[int, ...]], ...] = dataclasses.field(metadata={"static": True})

    def unpacked(self) -> PyTree:
        starts, leaves = dict.fromkeys(self.buffers, 0), []
        for dtype, shape in self.layout:
            start, buffer = starts[dtype], self.buffers[dtype]
            starts[dtype] += math.prod(shape)
            leaves.append(buffer[..., start : starts[dtype]].reshape(buffer.shape[:-1] + shape))
        return self.structure.unflatten(leaves)

    def fetched(self) -> PyTree:
        """Returns the tree on the host."""
        return jax.device_get(self).unpacked()


def pack(tree: PyTree, numpy: Any = np) -> Packed:
    """Packs on the host, or with `jax.numpy` inside a compiled function."""
    leaves, structure = jax.tree.flatten(tree)
    layout = tuple((leaf.dtype.char, leaf.shape) for leaf in leaves)
    by_dtype: dict[str, list[Any]] = {}
    for (dtype, _), leaf in zip(layout, leaves, strict=True):
        by_dtype.setdefault(dtype, []).append(leaf.ravel())
    # The features are alone in their dtype, and too large to copy for nothing.
    joined = {k: numpy.concatenate(v) if len(v) > 1 else v[0] for k, v in by_dtype.items()}
    return Packed(joined, structure, layout)


_AHEAD = 2


def feed(
    examples: Examples, plan: Plan, draw: EpochSeed | None, devices: Devices, start: int = 0
) -> Iterator[Packed]:
    """Yields each step's shards, on their devices. A host reads only its own devices' rows."""
    shapes = examples.shapes(plan, draw)

    def prepare(step: int) -> Packed:
        by_device = plan[step].reshape(devices.count, -1, plan.shape[-1])
        local = np.vstack(by_device[devices.local])
        shards = [pack(examples.padded_shard(rows, shapes[step])) for rows in local]
        return devices.put_shards(shards)

    pool = ThreadPoolExecutor(_AHEAD)  # Its threads end with this generator, however that ends.
    coming: collections.deque[Future[Packed]] = collections.deque()
    for step in range(start, len(plan)):
        coming.append(pool.submit(prepare, step))
        if len(coming) > _AHEAD:
            yield coming.popleft().result()
    while coming:
        yield coming.popleft().result()
