"""Matrix products. In mixed precision they read bfloat16, and all else stays in float32."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_TALL = 1024  # From this many rows on, transposing an input repays itself.
_mixed = contextvars.ContextVar("mixed_precision", default=False)


@contextlib.contextmanager
def mixed_precision(enabled: bool) -> Iterator[None]:
    """Sets the precision of the products that are traced inside. Enter it under `jit`."""
    token = _mixed.set(enabled)
    try:
        yield
    finally:
        _mixed.reset(token)


def _row_major(x: Float[Array, "m n"]) -> Float[Array, "m n"]:
    """Has a CPU store `x` row by row, even if it comes from a transpose.

    Otherwise XLA picks a slower kernel, and widens bfloat16 to float32 for it. A barrier alone
    would pass the layout on, but a flat array has only one.
    """
    if jax.default_backend() != "cpu":
        return x
    return jax.lax.optimization_barrier(x.ravel()).reshape(x.shape)


def _product(a: Float[Array, "m k"], b: Float[Array, "k n"]) -> Float[Array, "m n"]:
    if not _mixed.get():
        return a @ b
    halves = (_row_major(x.astype(jnp.bfloat16)) for x in (a, b))
    return jnp.dot(*halves, preferred_element_type=jnp.float32)


def kernel_gradient(x: Float[Array, "m k"], cotangent: Float[Array, "m n"]) -> Float[Array, "k n"]:
    return _product(x.T if _mixed.get() else _row_major(x.T), cotangent)


# Autodiff's own backward pass would multiply in float32, and with a transposed operand.
_tuned_product = jax.custom_vjp(_product)
_tuned_product.defvjp(
    lambda x, kernel: (_product(x, kernel), (x, kernel)),
    lambda saved, g: (_product(g, saved[1].T), kernel_gradient(saved[0], g)),
)


def matmul(x: Float[Array, "*batch k"], kernel: Float[Array, "k n"]) -> Float[Array, "*batch n"]:
    """Multiplies as one flat product, in the current precision."""
    rows = x.reshape(-1, x.shape[-1])
    product = _tuned_product if _mixed.get() or len(rows) >= _TALL else _product
    return product(rows, kernel).reshape(*x.shape[:-1], kernel.shape[-1])
