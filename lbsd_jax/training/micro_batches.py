"""Gradient accumulation: a device's shard as several smaller ones, which take turns."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import PyTree


@dataclasses.dataclass(frozen=True)
class MicroBatches:
    """If there are several, every argument has a first axis that runs over them."""

    count: int = 1

    @property
    def numbers(self) -> Any:
        return 0 if self.count == 1 else jnp.arange(self.count)

    def map(self, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        if self.count == 1:
            return function(*arguments)
        return jax.lax.map(lambda own: function(*own), arguments)

    def sum(self, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        if self.count == 1:
            return function(*arguments)

        def add(total: PyTree, own: tuple) -> tuple[PyTree, None]:
            return optax.tree.add(total, function(*own)), None

        shapes = jax.eval_shape(function, *jax.tree.map(lambda x: x[0], arguments))
        return jax.lax.scan(add, optax.tree.zeros_like(shapes), arguments)[0]
