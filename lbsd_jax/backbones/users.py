"""`register_backbone`: a user's `Network` as an entry of the table of backbones."""

import dataclasses
import functools
from typing import Any, ClassVar

from lbsd_jax.backbones.base import BACKBONES
from lbsd_jax.backbones.updn import UpDn
from lbsd_jax.config import SETTINGS
from lbsd_jax.errors import UserError, did_you_mean
from lbsd_jax.models.backbone import Backbone
from lbsd_jax.models.network import Network, as_backbone
from lbsd_jax.tasks.vqa.task import Vqa
from lbsd_jax.tasks.vqa.words import Words


class _Users(UpDn):
    text = Words(pretrained=True)
    made_from: ClassVar[type[Network]]

    def build(self, task: Vqa) -> Backbone:
        settings = task.settings
        network = self.made_from(settings.question_size, settings.joint_size, **vars(self))
        return as_backbone(network, task.words, settings.word_size, task.classes)


def check_class(network: Any) -> None:
    if not (isinstance(network, type) and issubclass(network, Network)):
        raise UserError("A backbone must be a subclass of lbsd_jax.Network.")
    if not any(
        "__call__" in vars(base) for base in network.__mro__[: network.__mro__.index(Network)]
    ):
        raise UserError(f"{network.__name__} has no __call__(self, inputs). Define it.")
    for name in network.recipe:
        if name not in SETTINGS or SETTINGS[name].default is not None:
            free = [key for key in (*UpDn.recipe, *SETTINGS) if SETTINGS[key].default is None]
            raise UserError(
                f"{network.__name__}.recipe has {name}, which no recipe can set."
                f"{did_you_mean(name, free)} Give it as a flag."
            )


def _fits_a_flag(field: dataclasses.Field) -> bool:
    """A function or a dtype stays as the file has it."""
    values = field.default if isinstance(field.default, tuple) else [field.default]
    plain = all(isinstance(value, bool | int | float | str | None) for value in values)
    return plain or field.default is field.default_factory  # Both are missing.


def register_backbone(name: str, network: type[Network] | None = None) -> Any:
    """Makes a `Network` subclass usable as `--backbone=name`. Also works as a decorator."""
    if network is None:
        return functools.partial(register_backbone, name)
    check_class(network)
    options = [
        (own.name, own.type, None if own.default is dataclasses.MISSING else own.default)
        for own in dataclasses.fields(network)
        if own.name not in Network.__dataclass_fields__ and _fits_a_flag(own)
    ]
    members = {"made_from": network, "recipe": {**UpDn.recipe, **network.recipe}}
    spec = dataclasses.make_dataclass(
        network.__name__, options, bases=(_Users,), namespace=members, frozen=True
    )
    spec.__module__ = network.__module__
    BACKBONES.register(name, spec)
    return network
