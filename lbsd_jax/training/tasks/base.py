"""A task: from questions to batches, and from a model's logits to answers.

A shard is one device's part of a batch. Its shape is the sizes that its arrays are padded to, in a
form that each task chooses. JAX compiles the step anew for every shape, so there are only a few.
"""

import abc
import importlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from lbsd_jax.columns import Columns
from lbsd_jax.config import Optimisation, Recipe, TaskSettings
from lbsd_jax.core.batch import Batch
from lbsd_jax.core.losses.objectives import Objective
from lbsd_jax.data.prepared import Dataset, TrainStatistics
from lbsd_jax.scoring.outcomes import Outcomes, Scorer

Shard = dict[str, Any]
Plan = Int[np.ndarray, "steps devices rows"]  # The example in each row; -1 is padding.


class EpochSeed(NamedTuple):
    """All that the order of an epoch's training batches depends on."""

    seed: int
    epoch: int

    def generator(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.epoch, 0])


class Examples(abc.ABC):
    """One split, encoded for a model."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def order(self, batch_size: int, draw: EpochSeed | None) -> Int[np.ndarray, " examples"]:
        """Returns the examples in the order of training, or of evaluation if `draw` is None."""

    @abc.abstractmethod
    def shapes(self, plan: Plan, draw: EpochSeed | None) -> Sequence[Any]:
        """Returns each step's shape: one of a few, and the same on every host."""

    @abc.abstractmethod
    def padded_shard(self, rows: Int[np.ndarray, " rows"], shape: Any) -> Shard:
        """Returns one device's arrays for its rows of a plan. `mask` is false for padding."""

    def quick_to_compile(self) -> "Examples":
        """Returns the same batches in fewer and plainer shapes, for a slow compiler."""
        return self

    def plan(self, batch_size: int, devices: int, draw: EpochSeed | None) -> Plan:
        """Cuts the order into batches and those into shards; devices do not affect the batches."""
        order = self.order(batch_size, draw)
        batches = np.pad(order, (0, -len(order) % batch_size), constant_values=-1)
        batches = batches.reshape(-1, batch_size)
        batches = np.pad(batches, ((0, 0), (0, -batch_size % devices)), constant_values=-1)
        return batches.reshape(len(batches), devices, -1)


def padding_replaced(rows: Int[np.ndarray, "*shards rows"]) -> Int[np.ndarray, "*shards rows"]:
    """Replaces padding by a real example, which keeps every loss finite and counts for nothing."""
    return np.where(rows >= 0, rows, np.maximum(rows[..., :1], 0))


def best_class(logits: Float[Array, "*batch classes"]) -> Int[Array, "*batch"]:
    """Returns `logits.argmax(axis=-1)`, over which a CPU takes ten times as long."""
    classes = jnp.arange(logits.shape[-1], dtype=jnp.float32)  # Its fast minimum is for floats.
    is_best = logits == logits.max(axis=-1, keepdims=True)
    return jnp.where(is_best, classes, classes[-1]).min(axis=-1).astype(jnp.int32)


class Decoded(NamedTuple):
    answers: np.ndarray  # Text, one for each question.
    rows: Int[np.ndarray, " questions"]  # The example that gave each answer.


class Task(abc.ABC):
    """Encodes questions and decodes answers. It holds no data set, so a loaded run can use it."""

    settings_group: ClassVar[type[TaskSettings]]  # The only settings that it is given.
    scorer: Scorer
    objective: Objective
    supports_logit_adjustment: ClassVar[bool] = False  # Whether its questions have types.
    offers: ClassVar[frozenset[str]] = frozenset()  # What else they have that a method may need.
    classes: int
    labels: np.ndarray  # Each class as text, where classes are the answers.

    def __init__(self, settings: Any, statistics: TrainStatistics, text: Any) -> None:
        """`text` is how the backbone reads: VQA's `Words`, or a text task's `Encoder`."""
        self.settings = settings
        self.statistics = statistics
        self.text = text

    # Before there is a model.

    @classmethod
    def training_questions(cls, settings: Any, train: Columns) -> Columns:
        """Returns the part of the training split that the task learns from."""
        return train

    @classmethod
    @abc.abstractmethod
    def learn(cls, settings: Any, dataset: Dataset, text: Any) -> TrainStatistics:
        """Counts vocabularies and priors on `train`."""

    @classmethod
    def suited_to(cls, dataset: Dataset) -> Recipe:
        """Returns settings that the data's own wording calls for."""
        return {}

    @classmethod
    def inputs(cls, dataset: Dataset) -> dict[str, Any]:
        """Returns fingerprints of all that training reads, wherever it lies."""
        return {f"data ({name})": value for name, value in dataset.fingerprints.items()}

    @abc.abstractmethod
    def describe(self, dataset: Dataset, optimisation: Optimisation) -> list[str]:
        """Returns lines that tell the user what is about to be trained on."""

    # From questions to batches.

    @abc.abstractmethod
    def examples(self, dataset: Dataset, split: str, resident: bool = False) -> Examples:
        """Returns a split's examples. With `resident`, they point into the table on the device."""

    def constants(self) -> dict[str, np.ndarray]:
        """Returns the tables that `expand` reads."""
        return self.statistics.arrays

    def resident(self, dataset: Dataset) -> Any:
        """Returns a table of inputs that may stay on the device, if the task has one."""
        return None

    # Inside the compiled step.

    @abc.abstractmethod
    def expand(self, shard: Shard, constants: Shard, key: PRNGKeyArray | None) -> Batch:
        """Adds `prior`, and with a `key`, `targets`. `constants` are the run's tables."""

    def adjusted(self, logits: Array, strength: Array, batch: Batch, constants: Shard) -> Array:
        """Applies logit adjustment, and any `ruled_out`, or `offsets` with their `temperature`."""
        return logits

    def read_out(self, logits: Float[Array, "batch *slots classes"]) -> dict[str, Array]:
        """Reduces logits to what the task's `decode` needs."""
        return {"class": best_class(logits)}

    # From outputs to answers.

    def decode(self, examples: Examples, outputs: Mapping[str, np.ndarray]) -> Decoded:
        """Returns each question's answer, from what `read_out` gave."""
        return Decoded(self.labels[outputs["class"]], np.arange(len(examples)))

    def ranked(
        self, examples: Examples, outputs: Mapping[str, np.ndarray]
    ) -> list[tuple[str, float]]:
        """Returns a single question's answers with their probabilities, best first."""
        odds = np.exp(outputs["logits"][0] - outputs["logits"].max())
        probabilities = odds / odds.sum()
        order = np.argsort(-probabilities, kind="stable")
        return list(zip(self.labels[order], probabilities[order].tolist(), strict=True))

    def perturbed(self, examples: Examples) -> dict[str, Examples]:
        """Returns controls that give the same weights other inputs."""
        return {}

    def controls(self, dataset: Dataset) -> dict[str, Columns]:
        """Returns, by split, the answers of each control. They use only the shortcut."""
        return {}

    def ceiling(self, train: Columns, test: Columns) -> list[list[float]] | None:
        """Returns the corners of the region of train and test scores that blind guesses reach."""
        return None

    def illustrations(
        self, dataset: Dataset, outcomes: Outcomes, attention: np.ndarray | None
    ) -> list[dict[str, Any]]:
        """Returns a few questions with their attention, for the report."""
        return []


def task_named(name: str) -> type[Task]:
    """Returns the task that a benchmark names: `vqa` is the class `Vqa` in `vqa.py`."""
    return getattr(importlib.import_module(f"{__package__}.{name}"), name.capitalize())
