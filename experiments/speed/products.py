"""A step's matrix products alone, whose time is a lower bound for the step's."""

import collections
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.extend
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from lbsd_jax.core.models.products import for_platform
from lbsd_jax.training.devices import Devices


class Product(NamedTuple):
    left: tuple[int, ...]
    right: tuple[int, ...]
    dimensions: Any  # The summed axes and the batch axes, as `dot_general` takes them.
    dtype: Any


def _products(jaxpr: Any) -> Iterator[Product]:
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            left, right = (variable.aval for variable in equation.invars)
            yield Product(left.shape, right.shape, equation.params["dimension_numbers"], left.dtype)
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            for _ in range(equation.params.get("length", 1)):  # A scan repeats its body.
                yield from _products(inner)


def products_of(traced: jax.stages.Traced) -> collections.Counter[Product]:
    """Counts the products that a function really needs on one device, leaving out unused ones."""
    jaxpr = traced.jaxpr.jaxpr
    pruned, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return collections.Counter(_products(pruned))


def flops(products: collections.Counter[Product]) -> float:
    """Counts the products' multiplications and additions."""
    total = 0
    for product, count in products.items():
        (_, summed), (_, batch) = product.dimensions
        columns = [size for axis, size in enumerate(product.right) if axis not in (*summed, *batch)]
        total += 2 * count * math.prod(product.left) * math.prod(columns)
    return total


def runner(
    products: collections.Counter[Product], devices: Devices, steps: int = 1
) -> Callable[[], None]:
    """Returns a function that runs each product as often as these steps do, and nothing else."""
    random, axes, operands = np.random.default_rng(0), [], []
    for (left, right, dimensions, dtype), count in products.items():
        pair = [random.random(shape, np.float32).astype(dtype) for shape in (left, right)]
        axes += [dimensions] * count
        operands += [jax.device_put(pair)] * count

    @functools.partial(jax.jit, static_argnums=0)
    @for_platform(devices.platform, exact=not devices.mixed_precision)
    def multiply(axes: tuple[Any, ...], operands: list[Any]) -> list[jax.Array]:
        return [
            jax.lax.dot_general(left, right, dimensions, preferred_element_type=np.float32)
            for dimensions, (left, right) in zip(axes, operands, strict=True)
        ]

    # An accelerator ends a small product before Python asks for the next, so it gets all at once.
    size = 1 if devices.is_cpu else len(axes)
    calls = [(tuple(axes[i : i + size]), operands[i : i + size]) for i in range(0, len(axes), size)]

    def run() -> None:
        for arguments in calls * steps:
            last = multiply(*arguments)
        jax.block_until_ready(last)

    return run
