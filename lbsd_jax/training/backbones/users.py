"""`register_backbone`, which lets the trainer build a user's own `Network`."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import MISSING
from typing import Any, ClassVar

from lbsd_jax.config import SETTINGS
from lbsd_jax.core.models.backbone import Backbone
from lbsd_jax.core.models.network import Network, as_backbone
from lbsd_jax.errors import UserError, did_you_mean
from lbsd_jax.training.backbones.base import BACKBONES
from lbsd_jax.training.backbones.updn import UpDnSpec
from lbsd_jax.training.tasks.vqa import Vqa
from lbsd_jax.training.tasks.vqa_words import Words


class _UserBackbone(UpDnSpec):
    text = Words(pretrained=True)
    made_from: ClassVar[type[Network]]

    def build(self, task: Vqa) -> Backbone:
        settings = task.settings
        network = self.made_from(settings.question_size, settings.joint_size, **vars(self))
        return as_backbone(network, task.words, settings.word_size, task.classes)


def check_class(network: Any) -> None:
    """Refuses a class that is no `Network`, has no `__call__`, or has an impossible recipe."""
    if not (isinstance(network, type) and issubclass(network, Network)):
        raise UserError("A backbone must be a subclass of lbsd_jax.Network.")
    user_classes = network.__mro__[: network.__mro__.index(Network)]
    if not any("__call__" in vars(user_class) for user_class in user_classes):
        raise UserError(f"{network.__name__} has no __call__(self, inputs). Define it.")
    settable = [name for name in (*UpDnSpec.recipe, *SETTINGS) if SETTINGS[name].default is None]
    for name in network.recipe:
        if name not in settable:
            raise UserError(
                f"{network.__name__}.recipe has {name}, which no recipe can set."
                f"{did_you_mean(name, settable)} Give it as a flag."
            )


def _options(network: type[Network]) -> Iterator[tuple[str, Any, Any]]:
    """Yields the name, type and default of each field that a flag can set, so not of a function."""
    for field in dataclasses.fields(network):
        if field.name in Network.__dataclass_fields__ or field.default_factory is not MISSING:
            continue
        default = None if field.default is MISSING else field.default
        values = default if isinstance(default, tuple) else [default]
        if all(isinstance(value, bool | int | float | str | None) for value in values):
            yield field.name, field.type, default


def register_backbone(name: str, network: type[Network] | None = None) -> Any:
    """Makes a `Network` subclass usable as `--backbone=name`. Also works as a decorator."""
    if network is None:
        return functools.partial(register_backbone, name)
    check_class(network)
    members = {"made_from": network, "recipe": {**UpDnSpec.recipe, **network.recipe}}
    spec = dataclasses.make_dataclass(
        network.__name__, _options(network), bases=(_UserBackbone,), namespace=members, frozen=True
    )
    spec.__module__ = network.__module__
    BACKBONES.register(name, spec)
    return network
