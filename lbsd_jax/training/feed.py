"""Prepares the next batches on another thread while the device works."""

import collections
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from lbsd_jax.data.batches import EpochSeed, Examples, Plan
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.packing import Packed

_AHEAD = 2


def feed(
    examples: Examples, plan: Plan, draw: EpochSeed | None, devices: Devices, start: int = 0
) -> Iterator[Packed]:
    """Yields each step's shards, on their devices. A host reads only its own devices' rows."""
    shapes = examples.shapes(plan, draw)

    def prepare(step: int) -> Packed:
        by_device = plan[step].reshape(devices.count, -1, plan.shape[-1])
        local = np.vstack(by_device[devices.local])
        return devices.put_shards([examples.padded_shard(rows, shapes[step]) for rows in local])

    pool = ThreadPoolExecutor(_AHEAD)  # Its threads end with this generator, however that ends.
    coming: collections.deque[Future[Packed]] = collections.deque()
    for step in range(start, len(plan)):
        coming.append(pool.submit(prepare, step))
        if len(coming) > _AHEAD:
            yield coming.popleft().result()
    while coming:
        yield coming.popleft().result()
