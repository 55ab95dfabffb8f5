"""What the two text tasks share: a pretrained encoder and its tokeniser."""

import abc
import functools
from typing import Any, ClassVar, Protocol

from lbsd_jax.columns import Columns
from lbsd_jax.config import Optimisation, TextSettings
from lbsd_jax.data import subwords
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.training.tasks.base import Examples, Task


class Encoder(Protocol):
    """What a text task asks of its backbone."""

    embedding: ClassVar[str]  # The published name of its table of tokens.

    def read(self, settings: TextSettings) -> dict[str, Any]:
        """Returns its sizes as `encoder` and its tokeniser as `subwords`, for the run to keep."""


class TextTask(Task):
    settings_group = TextSettings
    settings: TextSettings
    pooled: ClassVar[bool]  # Whether the head reads one vector, or every token's.

    @functools.cached_property
    def subwords(self) -> subwords.Subwords:
        return subwords.subwords_of(self.statistics.vocabulary["subwords"])

    def describe(self, dataset: Dataset, optimisation: Optimisation) -> list[str]:
        sizes = f"--batch_size={optimisation.batch_size} --epochs={optimisation.epochs}"
        return [f"Encoder: {self.settings.encoder}; {sizes}."]

    def examples(self, dataset: Dataset, split: str, resident: bool = False) -> Examples:
        return self.examples_of(dataset.splits[split])

    @abc.abstractmethod
    def examples_of(self, split: Columns) -> Examples: ...
