"""What a task decides: examples, batches, the objective, decoding and the metric."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Array, Float, Int, PRNGKeyArray

from lbsd_jax.columns import Columns
from lbsd_jax.config import Config
from lbsd_jax.data import prepared
from lbsd_jax.data.batches import Examples, Shard
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.losses.objectives import Objective
from lbsd_jax.runs.folder import TrainStatistics

Grades = dict[str, Float[np.ndarray, " questions"]]  # From 0 to 1; `score` is the main one.


class Decoded(NamedTuple):
    answers: np.ndarray  # Text, one for each question.
    rows: Int[np.ndarray, " questions"]  # The example that gave each answer.


class Task(abc.ABC):
    """A task is whole without its data, so that a loaded run can answer new questions."""

    headline: ClassVar[str] = "overall"  # The figure of `summarize` that stands for a split.
    asks: ClassVar[tuple[str, str]] = ("image", "question")  # What one asks about, and what.
    objective: Objective
    classes: int
    labels: np.ndarray  # Each class as text, where classes are the answers.
    metric: str  # Its name, for tables.

    def __init__(self, config: Config, statistics: TrainStatistics) -> None:
        self.config, self.statistics = config, statistics

    # Before there is a model.

    @classmethod
    def splits(cls, config: Config, dataset: Dataset) -> dict[str, Columns]:
        """Returns `train` and the splits to score, with the holdouts set aside."""
        splits = prepared.set_aside(dataset.splits, "train", "holdout", config.holdout)
        if config.select == "test_holdout":
            first = next(name for name in splits if name != "train")
            unlimited = len(splits[first]["question_id"])
            splits = prepared.set_aside(splits, first, "test_holdout", unlimited)
        return splits

    @classmethod
    def suggestions(cls, config: Config, dataset: Dataset) -> dict[str, Any]:
        """Returns settings that the data itself decides, unless the user does."""
        return {}

    @classmethod
    @abc.abstractmethod
    def learn(cls, config: Config, dataset: Dataset) -> TrainStatistics:
        """Counts vocabularies and priors on `train`."""

    @classmethod
    def inputs(cls, config: Config, dataset: Dataset) -> dict[str, Any]:
        """Returns fingerprints of all that training reads, wherever it lies."""
        return {f"data ({name})": value for name, value in dataset.fingerprints.items()}

    @abc.abstractmethod
    def sizes(self) -> dict[str, Any]:
        """Returns what a backbone must know about the data."""

    @abc.abstractmethod
    def describe(self, dataset: Dataset) -> list[str]:
        """Returns lines that tell the user what is about to be trained on."""

    # From questions to batches.

    @abc.abstractmethod
    def examples(self, dataset: Dataset, split: str) -> Examples: ...

    def constants(self) -> dict[str, np.ndarray]:
        """Returns tables that stay on the device, for `expand`."""
        return {}

    def keep_on_device(self, dataset: Dataset, capacity: float) -> dict[str, Any]:
        """Returns more constants, if the inputs fit in `capacity` bytes."""
        return {}

    @abc.abstractmethod
    def expand(
        self, shard: Shard, constants: Mapping[str, Array], key: PRNGKeyArray | None
    ) -> dict[str, Any]:
        """Makes a batch from a shard, on the device: `prior`, and with a `key`, `targets`."""

    # From logits to scores.

    def read_out(
        self, logits: Float[Array, "batch *slots classes"], keep_logits: bool = False
    ) -> dict[str, Array]:
        """Reduces logits, on the device, to what `decode` needs; `keep_logits`, `ranked` too."""
        return {"class": logits.argmax(axis=-1)} | ({"logits": logits} if keep_logits else {})

    def decode(self, examples: Examples, outputs: Mapping[str, np.ndarray]) -> Decoded:
        return Decoded(self.labels[outputs["class"]], np.arange(len(examples)))

    def ranked(
        self, examples: Examples, outputs: Mapping[str, np.ndarray]
    ) -> list[tuple[str, float]]:
        """Returns a lone question's answers with their probabilities, best first."""
        probabilities = scipy.special.softmax(outputs["logits"][0])
        order = np.argsort(-probabilities, kind="stable")
        return list(zip(self.labels[order], probabilities[order].tolist(), strict=True))

    @abc.abstractmethod
    def grader(self, split: Columns) -> Callable[[np.ndarray], Grades] | None:
        """Returns a function that grades answers, or None if the split has no true ones."""

    @abc.abstractmethod
    def summarize(self, split: Columns, grades: Grades) -> dict[str, float]:
        """Returns a split's figures, in percent."""

    @abc.abstractmethod
    def submission(self, split: Columns, answers: np.ndarray) -> Any: ...

    def parts(self, name: str, split: Columns) -> dict[str, np.ndarray]:
        """Returns subsets of a split that are reported as splits of their own."""
        return {}

    def details(self, split: Columns) -> Columns:
        """Returns what a run keeps of each question. `cluster` names what is resampled whole."""
        return {name: column for name, column in split.items() if column.ndim == 1}

    def perturbed(self, examples: Examples) -> dict[str, Examples]:
        """Returns controls that give the same weights other inputs."""
        return {}

    def controls(self, dataset: Dataset) -> Callable[[Columns], dict[str, np.ndarray]]:
        """Returns a function that answers a split in ways that use only the shortcut."""
        return lambda split: {}

    def illustrations(
        self, dataset: Dataset, details: Columns, attention: np.ndarray | None
    ) -> list[dict[str, Any]]:
        return []
