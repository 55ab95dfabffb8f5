"""--download and --preview: which data an experiment or a study lacks, and getting it."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lbsd_jax import console
from lbsd_jax.benchmarks import preparing
from lbsd_jax.benchmarks.base import benchmark_of, reported_as
from lbsd_jax.cli.experiment import DataFlags, to_config
from lbsd_jax.cli.parsing import Argument, split_off
from lbsd_jax.config import Config
from lbsd_jax.data import store
from lbsd_jax.data.features import named
from lbsd_jax.data.request import DEFAULT_MODEL, Request
from lbsd_jax.errors import UserError
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.launch import check_machine

_USUAL_FOLDER = "data"


class TypedRun(NamedTuple):
    """A run as the user typed it, where --features may be what its store is to be made from."""

    config: Config
    flags: DataFlags

    @classmethod
    def of(cls, arguments: Sequence[Argument], dataset: str = "") -> "TypedRun":
        return cls(to_config(arguments, dataset), split_off(DataFlags, arguments)[0])

    @property
    def features_name(self) -> str | None:
        return named.name_of([self.config.features]) if self.config.features else None

    @property
    def names_a_source(self) -> bool:
        path = self.config.features
        is_no_store = path and self.flags.download and not store.is_store(Path(path))
        return bool(self.features_name or is_no_store)

    def to_train(self, datasets: Sequence[str]) -> Config:
        """Returns the run's settings once its data is prepared."""
        is_built_in = all(reported_as(name).stand_in for name in datasets)
        is_real = self.flags.download or (self.flags.preview and not is_built_in)
        data_dir = self.config.data_dir or (_USUAL_FOLDER if is_real else None)
        if self.features_name and not (data_dir or self.flags.preview):
            raise UserError(f"--features={self.features_name} is for real data. Add --download.")
        features = None if self.names_a_source else self.config.features
        return self.config.replace(data_dir=data_dir, features=features)


def _request(run: TypedRun, dataset: str) -> Request | None:
    """Returns what --download would prepare for a run, if anything."""
    (config, flags), data_dir = run, run.config.data_dir or _USUAL_FOLDER
    benchmark = benchmark_of(dataset, data_dir)
    options: dict[str, Any] = {"download": True, "mirror": flags.mirror}
    if is_vqa := "features" in benchmark.options:
        features = run.features_name or config.features or flags.default_features
        options |= {"features": features, "model": flags.model or DEFAULT_MODEL}
        if flags.model and features in (named.BOTTOM_UP, named.OBJECTS):
            raise UserError(f"--model is for photographs. Add --features={named.PHOTOGRAPHS}.")
    request = Request(name=dataset, data_dir=Path(data_dir), **options)
    if not benchmark.is_prepared(data_dir):
        return request if "source" in benchmark.options else None  # If it has official files.
    if is_vqa and run.names_a_source:
        preparing.check_same_features(request, benchmark.folder_in(data_dir), flags.model)
    return None


def missing_data(runs: Sequence[TypedRun], datasets: Sequence[str]) -> list[Request]:
    """Returns a request for each data set that is to be downloaded. Its first run decides how."""
    requests: dict[tuple, Request] = {}
    for dataset, run in itertools.product(datasets, runs):
        if (request := _request(run, dataset)) and (run.flags.download or run.flags.preview):
            requests.setdefault((request.name, request.data_dir), request)
    return list(requests.values())


def _run_bytes(config: Config) -> float:
    """Estimates a run's checkpoints before there is data: by UpDn's layers, or as BERT-base."""
    weights = 110e6
    if joint := config.joint_size:
        words, question = config.word_size or 0, config.question_size or 0
        weights = 20_000 * words + 3 * question * (question + words)
        weights += 2 * joint * (2_048 + question + joint + 2_274)
    checkpoints = 2 if config.select == "last" else 3
    return 12 * weights * len(config.students) * checkpoints  # Float32, with two moments each.


def show(requests: Sequence[Request], flags: DataFlags, runs: Sequence[Config]) -> None:
    """Says what is to be downloaded, or in a preview, what would be."""
    for request in requests:
        features = f", with the features {request.features[0]}" if request.features else ""
        verb = "will" if flags.download else "would"
        console.say(f"--download {verb} prepare {request.name} in {request.data_dir}{features}.")
    console.say(preparing.describe_downloads(requests, sum(map(_run_bytes, runs))) + "\n")


def prepare(requests: Sequence[Request], configs: Sequence[Config]) -> Devices:
    """Downloads and prepares, once the machine and the disk are known to suffice."""
    devices, *_ = map(check_machine, configs)
    if requests:
        devices.announce()
        preparing.check_downloads(requests)
    for request in requests:
        console.say(f"{preparing.carry_out(request)}\n")
    return devices
