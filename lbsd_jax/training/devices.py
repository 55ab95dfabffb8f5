"""The only module that knows whether a step runs under jit, under pmap, or on several hosts."""

import functools
import importlib.util
import os
import shutil
import warnings
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree

from lbsd_jax import console
from lbsd_jax.config import Machine
from lbsd_jax.core import sharding
from lbsd_jax.core.models import products
from lbsd_jax.core.sharding import AXIS
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage

_UPLOAD_BYTES = 256 << 20
Programs = dict[Hashable, Any]  # Compiled functions by name, which a run's seeds can share.


def join_hosts(config: Machine) -> None:
    """Connects to the other hosts, only if asked to: detection may query a metadata server."""
    if config.coordinator is None or jax.distributed.is_initialized():
        return
    if config.coordinator == "auto":
        options: dict[str, Any] = {}
    elif config.process_count is None or config.process_id is None:
        raise UserError("--coordinator=HOST:PORT needs --process_count and --process_id.")
    elif config.process_id >= config.process_count:
        raise UserError("--process_id counts from 0, and must be below --process_count.")
    else:
        loopback = config.coordinator.startswith(("127.", "localhost:"))
        options = {
            "coordinator_address": config.coordinator,
            "coordinator_bind_address": config.coordinator if loopback else None,
            "num_processes": config.process_count,
            "process_id": config.process_id,
            "cluster_detection_method": "deactivate",
        }
    try:
        jax.distributed.initialize(**options)
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"--coordinator={config.coordinator}: the hosts could not be joined ({error}). "
            "Give the first host's HOST:PORT, --process_count and --process_id."
        ) from error
    if jax.process_index():
        console.mute()


def cache_compilations() -> None:
    """Keeps compiled programs in our cache folder, unless the user has named another."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(storage.cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    # An entry that a kill cut short is only compiled again.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _has_unused_gpu() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and Path("/dev/nvidiactl").exists() and bool(shutil.which("nvidia-smi"))


class Devices:
    """Each device holds a shard of the batch, and a part of the parameters and their moments."""

    def __init__(self, config: Machine, hardware: Sequence[Any] | None = None) -> None:
        self.hosts, hardware = jax.process_count(), hardware or jax.devices()
        if self.hosts > 1 and config.devices:
            raise UserError("--devices works on one host only. Hide devices from JAX instead.")
        if (config.devices or 0) > len(hardware):
            raise UserError(
                f"--devices is {config.devices}, and JAX has {len(hardware)}. Lower it."
            )
        # Host by host, which is the order in which their parts are gathered.
        self._all = sorted(hardware, key=lambda device: device.process_index)[: config.devices]
        self.count = len(self._all)
        self.local = [i for i, d in enumerate(self._all) if d.process_index == jax.process_index()]
        self.is_main_host = jax.process_index() == 0
        self.platform: str = self._all[0].platform
        self.is_cpu = self.platform == "cpu"
        self.sharded = config.shard_parameters and self.count > 1
        automatic = config.precision == "auto" and products.gains_from_bfloat16(self._all[0])
        self.mixed_precision = automatic or config.precision == "bfloat16"
        self.free_bytes = self._free_bytes()
        self.programs: Programs = {}
        if self.is_cpu and config.require_accelerator:
            raise UserError(
                "JAX found no GPU or TPU, and --require_accelerator is set. Install its support "
                'with pip install ".[cuda12]" or ".[tpu]", and check the driver.'
            )

    def __str__(self) -> str:
        hosts = f" on {self.hosts} hosts" if self.hosts > 1 else ""
        precision = "bfloat16 products" if self.mixed_precision else "float32"
        sharded = ", sharded parameters" if self.sharded else ""
        return f"{self.count} x {self._all[0].device_kind}{hosts}, {precision}{sharded}"

    def announce(self) -> None:
        console.say(f"Devices: {self}.")
        if self.is_cpu and _has_unused_gpu():
            plugin = importlib.util.find_spec("jax_plugins")
            remedy = "Check the driver." if plugin else 'Run pip install ".[cuda12]".'
            console.warn(f"This machine has a GPU that JAX cannot use. {remedy}")

    def _free_bytes(self) -> int | None:
        """Returns what a run may use of each accelerator, beside whatever lies there already."""
        stats = None if self.is_cpu else self._all[self.local[0]].memory_stats()
        return stats["bytes_limit"] - stats["bytes_in_use"] if stats else None

    def exceeds(self, size: float, share: float) -> bool:
        """Tells whether `size` bytes are more than this share of any device's free memory."""
        return self.any_host(self.free_bytes is not None and size > share * self.free_bytes)

    @property
    def axis_name(self) -> str | None:
        """What a compiled function calls the devices, if there are several."""
        return AXIS if self.count > 1 else None

    def compile(self, function: Callable[..., Any], name: Hashable, updates: bool = False) -> Any:
        """Compiles `function(state, shard, shared)`, whose result is equal on all devices.

        One that `updates` returns a new state before that result, in the old one's memory.
        """
        traced = products.for_platform(self.platform, exact=not self.mixed_precision)(function)
        donated = (0,) if updates else ()
        if self.count == 1:
            return self.programs.setdefault(name, jax.jit(traced, donate_argnums=donated))
        mapped = jax.pmap(
            traced,
            AXIS,
            in_axes=(0, 0, None),
            out_axes=(0, None) if updates else None,
            devices=self._all,
            donate_argnums=donated,
        )
        return self.programs.setdefault(name, mapped)

    def _sharding(self, *axes: str) -> jax.sharding.Sharding:
        if self.count == 1:
            return jax.sharding.SingleDeviceSharding(self._all[0])
        mesh = jax.sharding.Mesh([self._all[i] for i in self.local], (AXIS,))
        return jax.NamedSharding(mesh, jax.P(*axes))

    def _put(self, tree: PyTree, *axes: str) -> PyTree:
        return jax.device_put(tree, self._sharding(*axes))

    def put_shards(self, shards: Sequence[PyTree]) -> PyTree:
        """Sends this host's shards to its devices. A device's several are its micro-batches."""
        axes = [len(self.local)] if self.count > 1 else []
        if len(shards) > len(self.local):
            axes.append(len(shards) // len(self.local))

        def stacked(*arrays: np.ndarray) -> np.ndarray:
            return np.stack(arrays).reshape(*axes, *arrays[0].shape)

        return self._put(jax.tree.map(stacked, *shards) if axes else shards[0], AXIS)

    def scatter(self, state: PyTree) -> PyTree:
        """Gives each device its part of every array. Counters are copied, as is unsharded state."""

        def place(array: np.ndarray) -> Any:
            if self.sharded and jnp.issubdtype(array.dtype, jnp.floating):
                by_device: Any = sharding.cut(array, self.count)
            else:
                by_device = np.stack([array] * self.count)
            return self._put(jax.tree.map(lambda stack: stack[self.local], by_device), AXIS)

        return self._put(state) if self.count == 1 else jax.tree.map(place, state)

    def whole(self, state: PyTree) -> PyTree:
        """Undoes `scatter`, onto the host. With several hosts, all must ask together."""
        if self.count == 1:
            return state
        return sharding.joined(
            state, lambda local: multihost_utils.process_allgather(np.asarray(local), tiled=True)
        )

    def replicate(self, tree: PyTree) -> PyTree:
        """Copies arrays to every device. A table that is not an array is read in slices."""
        return jax.tree.map(self._replicate, tree)

    def _replicate(self, table: Any) -> jax.Array:
        if isinstance(table, np.ndarray | np.generic | jax.Array):
            return self._put(table)
        array = jnp.zeros(table.shape, table.dtype, device=self._sharding())
        rows = max(1, _UPLOAD_BYTES * len(array) // table.nbytes)
        for start in range(0, len(array), rows):
            array = _write(array, table[start : start + rows], start).block_until_ready()
        return array

    def barrier(self) -> None:
        """Waits until every host has come this far."""
        self.any_host(False)

    def any_host(self, flag: bool) -> bool:
        """Tells whether the flag is set on any host. With several, all must ask together."""
        if self.hosts == 1:
            return flag
        return bool(multihost_utils.process_allgather(np.array(flag)).any())


@functools.partial(jax.jit, donate_argnums=0)
def _write(array: jax.Array, rows: np.ndarray, start: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(array, rows, start, axis=0)
