"""Matrix products. In mixed precision they read bfloat16, and all else stays in float32."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float

_TALL = 1024  # From this many rows on, transposing an input repays itself.
_mixed = contextvars.ContextVar("mixed_precision", default=False)
_platform = contextvars.ContextVar("platform", default="")


def gains_from_bfloat16(device: Any) -> bool:
    if device.platform == "cpu":
        with contextlib.suppress(OSError):
            return "avx512_bf16" in Path("/proc/cpuinfo").read_text()
        return False
    capability = str(getattr(device, "compute_capability", "8"))  # NVIDIA has it from 8.0 on.
    return not capability[0].isdigit() or float(capability) >= 8


@contextlib.contextmanager
def mixed_precision(enabled: bool) -> Iterator[None]:
    """Sets the precision of the products that are traced inside. Enter it under `jit`."""
    token = _mixed.set(enabled)
    try:
        yield
    finally:
        _mixed.reset(token)


@contextlib.contextmanager
def for_platform(name: str, exact: bool) -> Iterator[None]:
    """Says what the code traced inside is compiled for, which need not be this machine.

    Unless told to be `exact`, a TPU or a recent GPU rounds the inputs of every float32 product.
    """
    token, rounds = _platform.set(name), name != "cpu"
    try:
        with (
            jax.default_matmul_precision("highest")
            if exact and rounds
            else contextlib.nullcontext()
        ):
            yield
    finally:
        _platform.reset(token)


def on_cpu() -> bool:
    return (_platform.get() or jax.default_backend()) == "cpu"


def frozen_network(apply: Callable[..., Any], mixed: bool = False) -> Callable[..., Any]:
    """Compiles an encoder whose results are stored, to round alike on every kind of device."""
    return jax.jit(for_platform(jax.default_backend(), exact=True)(mixed_precision(mixed)(apply)))


def _row_major(x: Float[Array, "*batch m n"]) -> Float[Array, "*batch m n"]:
    """Has a CPU store `x` row by row, even if it comes from a transpose.

    XLA would fold the transpose into a slower product, and widen bfloat16 to float32 for it.
    """
    if not on_cpu():
        return x
    return with_layout_constraint(x, Layout(major_to_minor=tuple(range(x.ndim))))


def is_mixed() -> bool:
    """A backward rule may be traced after `mixed_precision` has ended, so bind this beforehand."""
    return _mixed.get()


def _product(mixed: bool, a: Float[Array, "*batch m k"], b: Array, axis: int = 0) -> Array:
    """Returns a @ b, or with `axis` 1, a @ b.mT."""
    batch = tuple(range(a.ndim - 2))
    summed = (((len(batch) + 1,), (len(batch) + axis,)), (batch, batch))
    if not mixed:
        return jax.lax.dot_general(a, b, summed)
    a, b = (_row_major(x.astype(jnp.bfloat16)) for x in (a, b))
    # Constrained too: a CPU has no bfloat16 product that a later transpose has been folded into.
    return _row_major(jax.lax.dot_general(a, b, summed, preferred_element_type=jnp.float32))


def kernel_gradient(mixed: bool, x: Float[Array, "*batch m k"], g: Array) -> Array:
    return _product(mixed, x.mT if mixed else _row_major(x.mT), g)


def _backward(mixed: bool, saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    x, kernel = saved
    if x.ndim > 2 and g.size < x.size:  # Attention's weights are the larger to transpose.
        return _product(mixed, g, kernel, axis=1), kernel_gradient(mixed, g, x).mT
    return _product(mixed, g, kernel, axis=1), kernel_gradient(mixed, x, g)


# Autodiff's own backward pass would multiply in float32, and with the left operand transposed.
_tuned_product = jax.custom_vjp(lambda mixed, x, kernel: _product(mixed, x, kernel), (0,))
_tuned_product.defvjp(lambda mixed, x, kernel: (_product(mixed, x, kernel), (x, kernel)), _backward)


def batched_matmul(
    a: Float[Array, "*batch m k"], b: Float[Array, "*batch k n"]
) -> Float[Array, "*batch m n"]:
    return _tuned_product(is_mixed(), a, b)


def matmul(x: Float[Array, "*batch k"], kernel: Float[Array, "k n"]) -> Float[Array, "*batch n"]:
    """Multiplies as one flat product, in the current precision."""
    rows = x.reshape(-1, x.shape[-1])
    product = _tuned_product if is_mixed() or len(rows) >= _TALL else _product
    return product(is_mixed(), rows, kernel).reshape(*x.shape[:-1], kernel.shape[-1])
