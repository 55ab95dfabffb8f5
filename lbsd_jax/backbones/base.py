"""What a backbone declares, and their table."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from lbsd_jax.config import Recipe
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.models.backbone import Backbone
from lbsd_jax.models.pretrained import Params
from lbsd_jax.registry import Registry
from lbsd_jax.tasks.base import Task


@dataclasses.dataclass(frozen=True)
class BackboneSpec(abc.ABC):
    tasks: ClassVar[tuple[type[Task], ...]]
    recipe: ClassVar[Recipe]
    lacks: ClassVar[Mapping[str, str]] = {}  # Why it cannot offer a view that some method needs.

    @property
    @abc.abstractmethod
    def text(self) -> Any:
        """How the task encodes questions for it."""

    @abc.abstractmethod
    def build(self, task: Any) -> Backbone: ...

    def suited_to(self, settings: Any, dataset: Dataset) -> Recipe:
        """Returns the sizes that pretrained parts dictate."""
        return {}

    def pretrained(self, task: Any, dataset: Dataset) -> Params:
        """Returns starting values for a part of the body's parameters."""
        return {}


BACKBONES: Registry[BackboneSpec] = Registry("backbone", BackboneSpec)
