"""Train and compare question-answering models that do not lean on shortcuts.

The names in `__all__` are the whole public interface. They load on first use, so that commands
which need no JAX start without it.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lbsd_jax.api.ask import Answer
    from lbsd_jax.api.prepare import prepare
    from lbsd_jax.api.run import Run, load
    from lbsd_jax.api.training import train
    from lbsd_jax.config import Config
    from lbsd_jax.errors import Interrupted, LbsdError, UserError
    from lbsd_jax.losses.lbsd import (
        generalization_uncertainty,
        mutual_loss,
        topk_entropy,
        topk_uncertainty,
    )
    from lbsd_jax.losses.objectives import (
        bias_product_loss,
        learned_mixin_loss,
        plain_loss,
        reweight_loss,
    )
    from lbsd_jax.methods.base import Heads, Method, register_method
    from lbsd_jax.report.page import write_report

__version__ = "0.1.0"

_HOMES = {
    "api.ask": ("Answer",),
    "api.prepare": ("prepare",),
    "report.page": ("write_report",),
    "api.run": ("Run", "load"),
    "api.training": ("train",),
    "config": ("Config",),
    "errors": ("Interrupted", "LbsdError", "UserError"),
    "losses.lbsd": (
        "generalization_uncertainty",
        "mutual_loss",
        "topk_entropy",
        "topk_uncertainty",
    ),
    "losses.objectives": ("bias_product_loss", "learned_mixin_loss", "plain_loss", "reweight_loss"),
    "methods.base": ("Heads", "Method", "register_method"),
}

__all__ = [
    "Answer",
    "Config",
    "Heads",
    "Interrupted",
    "LbsdError",
    "Method",
    "Run",
    "UserError",
    "bias_product_loss",
    "generalization_uncertainty",
    "learned_mixin_loss",
    "load",
    "mutual_loss",
    "plain_loss",
    "prepare",
    "register_method",
    "reweight_loss",
    "topk_entropy",
    "topk_uncertainty",
    "train",
    "write_report",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
