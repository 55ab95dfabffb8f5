"""What a backbone declares, and the table of backbones."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from lbsd_jax.config import Recipe
from lbsd_jax.core.models.backbone import Backbone, Params
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.registry import Registry
from lbsd_jax.training.tasks.base import Task


@dataclasses.dataclass(frozen=True)
class BackboneSpec(abc.ABC):
    """All that the rest of the package knows of a backbone. A subclass's fields are its options."""

    tasks: ClassVar[tuple[type[Task], ...]]
    recipe: ClassVar[Recipe]  # Values for the settings that the user leaves out.
    lacks: ClassVar[Mapping[str, str]] = {}  # Why it cannot offer a view that some method needs.

    @property
    @abc.abstractmethod
    def text(self) -> Any:
        """How the task encodes questions for it."""

    @abc.abstractmethod
    def build(self, task: Any) -> Backbone:
        """Returns the network, sized for the task's vocabulary and settings."""

    def suited_to(self, settings: Any, dataset: Dataset) -> Recipe:
        """Returns the changes to the recipe that this data or pretrained weights call for."""
        return {}

    def pretrained(self, task: Any, dataset: Dataset) -> Params:
        """Returns starting values for a part of the body's parameters."""
        return {}


BACKBONES: Registry[BackboneSpec] = Registry("backbone", BackboneSpec)
