"""A task on the host: from questions to examples, and from a model's outputs to answers."""

import abc
import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Int

from lbsd_jax.columns import Columns
from lbsd_jax.config import Optimisation, Recipe, TaskSettings
from lbsd_jax.data.batches import Examples
from lbsd_jax.data.prepared import Dataset, TrainStatistics
from lbsd_jax.scoring.outcomes import Outcomes, Scorer

if TYPE_CHECKING:
    from lbsd_jax.training.tasks.device import OnDevice


class Decoded(NamedTuple):
    answers: np.ndarray  # Text, one for each question.
    rows: Int[np.ndarray, " questions"]  # The example that gave each answer.


class Task(abc.ABC):
    """Encodes questions and decodes answers. It holds no data set, so a loaded run can use it."""

    device_module: ClassVar[str]  # Has its `OnDevice`, and is the only one that needs JAX.
    settings_group: ClassVar[type[TaskSettings]]  # The only settings that it is given.
    scorer: Scorer
    supports_logit_adjustment: ClassVar[bool] = False  # Whether its questions have types.
    offers: ClassVar[frozenset[str]] = frozenset()  # What else they have that a method may need.
    classes: int
    labels: np.ndarray  # Each class as text, where classes are the answers.

    def __init__(self, settings: Any, statistics: TrainStatistics, text: Any) -> None:
        """`text` is how the backbone reads: VQA's `Words`, or a text task's `Encoder`."""
        self.settings = settings
        self.statistics = statistics
        self.text = text

    def on_device(self) -> "OnDevice":
        return importlib.import_module(self.device_module).Device(self.settings, self.classes)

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
        """Returns the tables that `OnDevice.expand` reads."""
        return self.statistics.arrays

    def resident(self, dataset: Dataset) -> Any:
        """Returns a table of inputs that may stay on the device, if the task has one."""
        return None

    # From outputs to answers.

    def decode(self, examples: Examples, outputs: Mapping[str, np.ndarray]) -> Decoded:
        """Returns each question's answer, from what `OnDevice.read_out` gave."""
        return Decoded(self.labels[outputs["class"]], np.arange(len(examples)))

    def ranked(
        self, examples: Examples, outputs: Mapping[str, np.ndarray]
    ) -> list[tuple[str, float]]:
        """Returns a single question's answers with their probabilities, best first."""
        probabilities = scipy.special.softmax(outputs["logits"][0])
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
    """Returns the task that a benchmark names: `vqa` is the class `Vqa` in `vqa/task.py`."""
    return getattr(importlib.import_module(f"{__package__}.{name}.task"), name.capitalize())
