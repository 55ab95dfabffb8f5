"""A step without data or files, for golden tests."""

import types

import jax.numpy as jnp

from lbsd_jax import Config, recipes
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.optimizers import make_optimizer
from lbsd_jax.training.step import Shared, Step
from lbsd_jax.training.student import StudentState


def bare_step(students, params, **settings):
    """Returns a function from states and a batch to new states and metrics, and first states."""
    config = recipes.resolve(Config(devices=1, dropout=False, precision="float32", **settings), {})
    task = types.SimpleNamespace(config=config, expand=lambda shard, constants, key: shard)
    step = Step(task, tuple(students), make_optimizer(config), Devices(config))
    compiled, shared = step.devices.compile(step), Shared({}, 0, 0, config.learning_rate, 0.0)

    def advance(states, batch):
        return compiled(states, batch | {"mask": jnp.ones(len(batch["targets"]), bool)}, shared)

    return advance, tuple(StudentState(own, step.optimizer.init(own)) for own in params)
