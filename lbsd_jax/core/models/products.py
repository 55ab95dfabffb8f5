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

Matrices = Float[Array, "*batch _rows _columns"]
_TALL = 1024  # From this many rows on, transposing an input repays itself.
_mixed = contextvars.ContextVar("mixed_precision", default=False)
_platform = contextvars.ContextVar("platform", default="")


def gains_from_bfloat16(device: Any) -> bool:
    """Tells whether a device has instructions that multiply bfloat16."""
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
    """Says what the code traced inside is compiled for, which need not be this machine."""
    with contextlib.ExitStack() as stack:
        stack.callback(_platform.reset, _platform.set(name))
        if exact and name != "cpu":  # A TPU or a recent GPU would round float32 products' inputs.
            stack.enter_context(jax.default_matmul_precision("highest"))
        yield


def on_cpu() -> bool:
    return (_platform.get() or jax.default_backend()) == "cpu"


def frozen_network(apply: Callable[..., Any], mixed: bool = False) -> Callable[..., Any]:
    """Compiles an encoder whose results are stored, to round alike on every kind of device."""
    apply = mixed_precision(mixed)(apply)
    return jax.jit(for_platform(jax.default_backend(), exact=True)(apply))


def row_major(x: Matrices) -> Matrices:
    """Makes a CPU store `x` row by row, even if it comes from a transpose."""
    if not on_cpu():
        return x
    # XLA would fold the transpose into a slower product, and widen bfloat16 to float32 for it.
    return with_layout_constraint(x, Layout(major_to_minor=tuple(range(x.ndim))))


def is_mixed() -> bool:
    """Tells whether precision is mixed. A backward rule is traced too late to ask, so pass it."""
    return _mixed.get()


def _product(mixed: bool, a: Matrices, b: Matrices, transpose_b: bool = False) -> Matrices:
    batch = tuple(range(a.ndim - 2))
    summed_in_b = a.ndim - 1 if transpose_b else a.ndim - 2
    axes = (((a.ndim - 1,), (summed_in_b,)), (batch, batch))
    if not mixed:
        return jax.lax.dot_general(a, b, axes)
    a, b = row_major(a.astype(jnp.bfloat16)), row_major(b.astype(jnp.bfloat16))
    # The result too: a CPU has no bfloat16 product that a later transpose has been folded into.
    return row_major(jax.lax.dot_general(a, b, axes, preferred_element_type=jnp.float32))


def kernel_gradient(mixed: bool, x: Matrices, grad: Matrices) -> Matrices:
    """Returns x.mT @ grad, the kernel's gradient in `x @ kernel`."""
    return _product(mixed, x.mT if mixed else row_major(x.mT), grad)


def _backward(mixed: bool, saved: tuple[Matrices, Matrices], grad: Matrices) -> tuple[Array, Array]:
    x, kernel = saved
    to_x = _product(mixed, grad, kernel, transpose_b=True)
    if x.ndim > 2 and grad.size < x.size:  # As for attention's weights: transpose the smaller one.
        return to_x, kernel_gradient(mixed, grad, x).mT
    return to_x, kernel_gradient(mixed, x, grad)


# Autodiff's own backward pass would multiply in float32, and with the left operand transposed.
_tuned_product = jax.custom_vjp(lambda mixed, x, kernel: _product(mixed, x, kernel), (0,))
_tuned_product.defvjp(lambda mixed, x, kernel: (_product(mixed, x, kernel), (x, kernel)), _backward)


def batched_matmul(a: Matrices, b: Matrices) -> Matrices:
    return _tuned_product(is_mixed(), a, b)


def matmul(x: Float[Array, "*batch k"], kernel: Float[Array, "k n"]) -> Float[Array, "*batch n"]:
    """Returns x @ kernel, computed as one flat product in the current precision."""
    rows = x.reshape(-1, x.shape[-1])
    product = _tuned_product if is_mixed() or len(rows) >= _TALL else _product
    return product(is_mixed(), rows, kernel).reshape(*x.shape[:-1], kernel.shape[-1])
