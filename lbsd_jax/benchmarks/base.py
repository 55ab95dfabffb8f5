"""What a benchmark declares, and their table."""

import abc
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import ClassVar

from lbsd_jax.config import Data, Recipe
from lbsd_jax.data import prepared
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.data.request import Request
from lbsd_jax.io import files
from lbsd_jax.io.download import Remote
from lbsd_jax.registry import Registry

Sources = Mapping[str, list[files.Source]]


class Benchmark(abc.ABC):
    task: ClassVar[str]  # A file of `training/tasks`.
    asks = ("image", "question")  # The two inputs of a question.
    recipe: ClassVar[Recipe]
    options: ClassVar[set[str]]  # Of a `Request`, beside those that every benchmark takes.
    columns: ClassVar[tuple[str, ...]] = ()  # The names that --columns can give.
    fields: ClassVar[str]  # Columns of its TFDS records. `[]` marks texts, and `#` numbers.
    tfds_name = ""  # If it is not the benchmark's own.
    stand_in: str | None = None  # What to train on without --data_dir.
    how = "--download"  # The flags that fetch or name its files.

    # For reports.
    title = ""
    headline = "overall"  # The figure that stands for a split.
    roles = ("holdout", "test")  # The split like training's, and the one to be judged by.
    shifted: bool | None = True  # Whether the second is out of distribution; None to measure it.
    twin: str | None = None  # The benchmark that its gap index is taken against.
    private = True  # Whether its photographs may be.
    published: Path | None = None  # A CSV of the papers' figures: method, source and scores.

    def __init__(self, name: str) -> None:
        self.name = name

    @abc.abstractmethod
    def find(self, request: Request) -> Sources:
        """Returns the files that a request means, by their roles."""

    @abc.abstractmethod
    def read(self, request: Request, sources: Sources) -> Dataset: ...

    @abc.abstractmethod
    def describe(self, dataset: Dataset) -> str: ...

    def downloads(self, request: Request) -> list[Remote]:
        """Returns the files that --download fetches for a request."""
        return []

    def is_current(self, request: Request, dataset: Dataset) -> bool:
        """Tells whether data that was prepared from the same files can stay as it is."""
        return True

    def suited_to(self, dataset: Dataset) -> Recipe:
        """Returns settings that suit this data, where no paper has set them."""
        return {}

    def folder_in(self, data_dir: str | Path) -> Path:
        return prepared.folder_of(data_dir, self.tfds_name or self.name)

    def is_prepared(self, data_dir: str | Path) -> bool:
        return self.name == self.stand_in or (self.folder_in(data_dir) / "lbsd.json").exists()

    def open(self, config: Data) -> Dataset:
        command = self.name if self.name in BENCHMARKS.classes else f"custom --dataset={self.name}"
        folder = str(config.data_dir)
        return prepared.load(folder, self.name, config.features, self.tfds_name, command)

    @classmethod
    def roles_among(cls, splits: Collection[str]) -> tuple[str, str]:
        """Returns the roles. Where test splits have names of their own, the first is judged."""
        inside, outside = cls.roles
        tests = [name for name in splits if name not in (inside, *prepared.NOT_TESTS)]
        return (inside, tests[0]) if tests and outside not in splits else cls.roles


BENCHMARKS: Registry[Benchmark] = Registry("data set", Benchmark)


def benchmark_of(name: str, data_dir: str | Path | None = None) -> Benchmark:
    """Returns a benchmark. In a data folder, an unknown name is one given to `custom` data."""
    return (reported_as(name) if data_dir else BENCHMARKS[name])(name)


def reported_as(name: str) -> type[Benchmark]:
    """Returns the class to report by. That runs no user's code, so unknown names are `custom`."""
    return BENCHMARKS.classes.get(name, BENCHMARKS["custom"])
