"""A step without data or files, for golden tests."""

import jax.numpy as jnp

from lbsd_jax import Config
from lbsd_jax.core.step import Shared, Step
from lbsd_jax.core.student import Student
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.spec import make_student, resolve

CONFIG = resolve(Config(devices=1, dropout=False))


def bare_student(backbone, method):
    return make_student(CONFIG, backbone, method)


def bare_step(students, params, epoch=0, **settings):
    """Returns a function from states and a batch to new states and metrics, and first states."""
    config = CONFIG.replace(**settings)
    step = Step(tuple(students), lambda shard, *_: shard, config, config, Devices(config))
    compiled, shared = (
        step.devices.compile(step, "step"),
        Shared({}, 0, 0, config.learning_rate, 0.0, epoch),
    )

    def advance(states, batch):
        return compiled(states, batch | {"mask": jnp.ones(len(batch["targets"]), bool)}, shared)

    return advance, tuple(map(Student.start, students, params))
