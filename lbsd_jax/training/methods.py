"""The table of methods by the names that `--students` takes: the core's, and the user's."""

from collections.abc import Mapping
from typing import Any

from lbsd_jax.core.losses.objectives import Objective
from lbsd_jax.core.methods.base import BY_NAME, Method
from lbsd_jax.registry import Registry

METHODS: Registry[Method] = Registry("method", Method, BY_NAME)


def register_method(name: str, method: type[Method] | None = None) -> Any:
    """Makes a `Method` subclass usable as a student called `name`. Also works as a decorator."""
    return METHODS.register(name, method)


def make_method(name: str, options: Mapping[str, Any], objective: Objective) -> Method:
    """Returns the method called `name`, with those of the run's `options` that belong to it."""
    arguments = METHODS.arguments(name, options)
    objective = METHODS[name].choose_objective(objective, arguments)
    return METHODS[name](objective=objective, **arguments)
