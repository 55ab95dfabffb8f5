"""The floor under a step: its matrix products alone."""

import collections
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.extend
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

Product = tuple[tuple[int, ...], tuple[int, ...], Any, Any]  # Shapes, contraction and type.


def _products(jaxpr: Any) -> Iterator[Product]:
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            a, b = (variable.aval for variable in equation.invars)
            yield a.shape, b.shape, equation.params["dimension_numbers"], a.dtype
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            for _ in range(equation.params.get("length", 1)):  # A scan repeats its body.
                yield from _products(inner)


def products_of(traced: jax.stages.Traced) -> collections.Counter[Product]:
    """Counts the products that a function really needs on one device, leaving out unused ones."""
    jaxpr = traced.jaxpr.jaxpr
    return collections.Counter(_products(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0]))


def flops(products: collections.Counter[Product]) -> float:
    total = 0
    for (a, b, ((_, summed), (_, batch)), _), count in products.items():
        kept = (size for axis, size in enumerate(b) if axis not in (*summed, *batch))
        total += 2 * count * math.prod(a) * math.prod(kept)
    return total


def runner(products: collections.Counter[Product]) -> Callable[[], None]:
    """Returns a function that runs each product as often as the step does, and nothing else."""
    random, calls = np.random.default_rng(0), []
    for (a, b, dimensions, dtype), count in products.items():
        operands = [
            jax.device_put(random.random(shape, np.float32).astype(dtype)) for shape in (a, b)
        ]

        def product(a: jax.Array, b: jax.Array, dimensions: Any = dimensions) -> jax.Array:
            return jax.lax.dot_general(a, b, dimensions, preferred_element_type=np.float32)

        calls += [(jax.jit(product), operands)] * count

    def run() -> None:
        for function, operands in calls:
            last = function(*operands)
        last.block_until_ready()

    return run
