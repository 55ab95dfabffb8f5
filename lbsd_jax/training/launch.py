"""From a config to a finished run folder."""

import contextlib
import importlib.util
from collections.abc import Iterator

import jax

from lbsd_jax import registry
from lbsd_jax.benchmarks.base import benchmark_of
from lbsd_jax.config import Config
from lbsd_jax.data import overlap
from lbsd_jax.errors import LbsdError, is_out_of_memory, missing_extra
from lbsd_jax.training import teachers
from lbsd_jax.training.assembly import train_in
from lbsd_jax.training.devices import Devices, Programs, cache_compilations, join_hosts
from lbsd_jax.training.loop import OnMetrics
from lbsd_jax.training.recipes import resolve, with_data
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.runs.identity import default_workdir

OUT_OF_MEMORY = "The device ran out of memory"


@contextlib.contextmanager
def _reporting_memory() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise LbsdError(
                f"{OUT_OF_MEMORY}; the last checkpoint is whole. Continue with "
                "--device_features=false, more --micro_batches or more devices."
            ) from error
        raise


def check_machine(config: Config) -> Devices:
    """Returns a run's devices, and refuses a machine that lacks what the run asks for."""
    if config.tensorboard and not importlib.util.find_spec("tensorboardX"):
        raise missing_extra("--tensorboard", "tensorboard")
    # That service would take SIGTERM for itself, and we never ask it.
    jax.config.update("jax_enable_preemption_service", False)
    join_hosts(config)
    return Devices(config)


def _checked(config: Config) -> Config:
    registry.import_files(config.imports)
    config = with_data(config)
    teachers.check_request(config)
    return config.replace(workdir=config.workdir or default_workdir(config))


def planned(config: Config) -> Config:
    """Returns a run's settings and folder, and refuses the mistakes that show without its data."""
    config = _checked(config)
    return resolve(config, teacher=RunFolder(config.teacher).config if config.teacher else None)


def complete(
    config: Config,
    *,
    wait: bool = False,
    known: dict[str, Programs] | None = None,
    on_metrics: OnMetrics | None = None,
) -> RunFolder:
    """Brings a run to its end. With `wait`, a folder in use is waited for instead of refused.

    Runs that are given the same `known` compile only once, if they differ only by seed.
    """
    devices = check_machine(config)
    config = _checked(config)
    folder = RunFolder(str(config.workdir))
    cache_compilations()
    benchmark = benchmark_of(config.dataset, config.data_dir)
    dataset = benchmark.open(config)
    if not folder.exists:  # Whichever release prepared the data. A run that has begun goes on.
        overlap.check(dataset, benchmark.asks, {}, warns=False)
    config = config.replace(dataset=dataset.name)  # As it was spelt when it was prepared.
    devices.announce()
    with (
        folder.claimed(wait=wait) if devices.is_main_host else contextlib.nullcontext(),
        _reporting_memory(),
    ):
        train_in(folder, config, devices, dataset, {} if known is None else known, on_metrics)
    return RunFolder(folder.path)
