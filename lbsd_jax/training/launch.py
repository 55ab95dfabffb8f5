"""From a config to a finished run folder."""

import contextlib
from collections.abc import Iterator

import jax

from lbsd_jax import registry
from lbsd_jax.benchmarks.base import benchmark_of
from lbsd_jax.config import Config
from lbsd_jax.errors import LbsdError, is_out_of_memory
from lbsd_jax.training import teachers
from lbsd_jax.training.assembly import train_in
from lbsd_jax.training.devices import Devices, Programs, cache_compilations, join_hosts
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.runs.identity import default_workdir
from lbsd_jax.training.spec import with_data


@contextlib.contextmanager
def _reporting_memory() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise LbsdError(
                "The device ran out of memory; the last checkpoint is whole. Continue with "
                "--device_features=false, more --micro_batches or more devices."
            ) from error
        raise


def complete(
    config: Config, *, wait: bool = False, known: dict[str, Programs] | None = None
) -> RunFolder:
    """Brings a run to its end. With `wait`, a folder in use is waited for instead of refused.

    Runs that are given the same `known` compile only once, if they differ only by seed.
    """
    join_hosts(config)
    registry.import_files(config.imports)
    config = with_data(config)
    teachers.check_request(config)
    folder = RunFolder(config.workdir or default_workdir(config))
    cache_compilations()
    devices = Devices(config)
    dataset = benchmark_of(config.dataset, config.data_dir).open(config)
    config = config.replace(dataset=dataset.name)  # As it was spelt when it was prepared.
    devices.announce()
    with (
        folder.claimed(wait=wait) if devices.is_main_host else contextlib.nullcontext(),
        _reporting_memory(),
    ):
        train_in(folder, config, devices, dataset, {} if known is None else known)
    return RunFolder(folder.path)
