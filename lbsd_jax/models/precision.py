"""Mixed precision: matrix products read bfloat16, and everything else stays in float32."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_mixed = contextvars.ContextVar("mixed_precision", default=False)


@contextlib.contextmanager
def mixed_precision(enabled: bool) -> Iterator[None]:
    """Sets the precision of the products that are traced inside. Enter it under `jit`."""
    token = _mixed.set(enabled)
    try:
        yield
    finally:
        _mixed.reset(token)


def _half_product(a: Float[Array, "m k"], b: Float[Array, "k n"]) -> Float[Array, "m n"]:
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    if jax.default_backend() == "cpu":
        # XLA would fold a transpose into the product, and so leave its fast bfloat16 kernel.
        a, b = jax.lax.optimization_barrier((a, b))
    return jnp.dot(a, b, preferred_element_type=jnp.float32)


# Without its own rule, the backward pass would multiply in float32.
_mixed_product = jax.custom_vjp(_half_product)
_mixed_product.defvjp(
    lambda a, b: (_half_product(a, b), (a, b)),
    lambda saved, g: (_half_product(g, saved[1].T), _half_product(saved[0].T, g)),
)


def matmul(x: Float[Array, "*batch k"], kernel: Float[Array, "k n"]) -> Float[Array, "*batch n"]:
    """Multiplies as one flat product, in the current precision."""
    product = _mixed_product if _mixed.get() else jnp.dot
    return product(x.reshape(-1, x.shape[-1]), kernel).reshape(*x.shape[:-1], kernel.shape[-1])
