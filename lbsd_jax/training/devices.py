"""The only module that knows whether a step runs under jit, under pmap, or on several hosts."""

import functools
import importlib.util
import os
import shutil
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PRNGKeyArray, PyTree

from lbsd_jax import console
from lbsd_jax.config import Machine
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage
from lbsd_jax.models.products import gains_from_bfloat16

_AXIS = "devices"
_UPLOAD_BYTES = 256 << 20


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
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(storage.cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    # An entry that a kill cut short is only compiled again.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _has_unused_gpu() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and Path("/dev/nvidiactl").exists() and bool(shutil.which("nvidia-smi"))


class Devices:
    """Each device holds all parameters and one shard of the batch."""

    def __init__(self, config: Machine) -> None:
        self.hosts = jax.process_count()
        if self.hosts > 1 and config.devices:
            raise UserError("--devices works on one host only. Hide devices from JAX instead.")
        if (config.devices or 0) > jax.local_device_count():
            raise UserError(
                f"--devices is {config.devices}, and JAX has {jax.local_device_count()}. Lower it."
            )
        self._all = jax.devices()[: config.devices]
        self.count = len(self._all)
        self.local = [i for i, d in enumerate(self._all) if d.process_index == jax.process_index()]
        self.is_main_host = jax.process_index() == 0
        self.is_cpu = self._all[0].platform == "cpu"
        automatic = config.precision == "auto" and gains_from_bfloat16(self._all[0])
        self.mixed_precision = automatic or config.precision == "bfloat16"
        if self.is_cpu and config.require_accelerator:
            raise UserError(
                "JAX found no GPU or TPU, and --require_accelerator is set. Install its support "
                'with pip install ".[cuda12]" or ".[tpu]", and check the driver.'
            )

    def __str__(self) -> str:
        hosts = f" on {self.hosts} hosts" if self.hosts > 1 else ""
        precision = "bfloat16 products" if self.mixed_precision else "float32"
        return f"{self.count} x {self._all[0].device_kind}{hosts}, {precision}"

    def announce(self) -> None:
        console.say(f"Devices: {self}.")
        if self.is_cpu and _has_unused_gpu():
            plugin = importlib.util.find_spec("jax_plugins")
            remedy = "Check the driver." if plugin else 'Run pip install ".[cuda12]".'
            console.warn(f"This machine has a GPU that JAX cannot use. {remedy}")

    @property
    def free_bytes(self) -> float:
        """Bytes of input that may stay on each device. A CPU reads the memory map as fast."""
        stats = None if self.is_cpu else self._all[self.local[0]].memory_stats()
        return 0.6 * stats["bytes_limit"] if stats else 0

    # Inside a step.

    def key(self, seed: Any) -> PRNGKeyArray:
        """Threefry is the faster generator on a CPU, and the hardware's own elsewhere."""
        return jax.random.key(seed, impl="threefry2x32" if self.is_cpu else "rbg")

    def fold_in(self, key: PRNGKeyArray) -> PRNGKeyArray:
        return jax.random.fold_in(key, jax.lax.axis_index(_AXIS) if self.count > 1 else 0)

    def sum(self, tree: PyTree) -> PyTree:
        return jax.lax.psum(tree, _AXIS) if self.count > 1 else tree

    def concatenate(self, tree: PyTree) -> PyTree:
        return jax.lax.all_gather(tree, _AXIS, tiled=True) if self.count > 1 else tree

    # Around a step.

    def compile(self, function: Callable[..., Any], *, donate: bool = False) -> Callable[..., Any]:
        """Compiles `function(state, shard, shared)`, whose result is equal on all devices."""
        # Donating a replicated argument fails across processes.
        donated = (0,) if donate and self.hosts == 1 else ()
        if self.count == 1:
            return jax.jit(function, donate_argnums=donated)
        return jax.pmap(
            function,
            _AXIS,
            in_axes=(None, 0, None),
            out_axes=None,
            devices=self._all,
            donate_argnums=donated,
        )

    def _sharding(self, *axes: str) -> Any:
        if self.count == 1:
            return self._all[0]
        mesh = jax.sharding.Mesh([self._all[i] for i in self.local], (_AXIS,))
        return jax.NamedSharding(mesh, jax.P(*axes))

    def put_shards(self, shards: Sequence[PyTree]) -> PyTree:
        """Sends this host's shards to its devices."""
        tree = shards[0] if self.count == 1 else jax.tree.map(lambda *x: np.stack(x), *shards)
        return jax.device_put(tree, self._sharding(_AXIS))

    def replicate(self, tree: PyTree) -> PyTree:
        """Copies arrays to every device. A table that is not an array is read in slices."""
        return jax.tree.map(self._replicate, tree)

    def _replicate(self, table: Any) -> jax.Array:
        if isinstance(table, np.ndarray | np.generic | jax.Array):
            return jax.device_put(table, self._sharding())
        whole = jnp.zeros(table.shape, table.dtype, device=self._sharding())
        rows = max(1, _UPLOAD_BYTES * len(whole) // table.nbytes)
        for start in range(0, len(whole), rows):
            whole = _write(whole, table[start : start + rows], start).block_until_ready()
        return whole

    def barrier(self) -> None:
        """Waits until every host has come this far."""
        self.any_host(False)

    def any_host(self, flag: bool) -> bool:
        """Tells whether the flag is set on any host. With several, all must ask together."""
        if self.hosts == 1:
            return flag
        return bool(multihost_utils.process_allgather(np.array(flag)).any())


@functools.partial(jax.jit, donate_argnums=0)
def _write(whole: jax.Array, part: np.ndarray, start: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(whole, part, start, axis=0)
