"""What both the models and the losses do to vectors."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def unit(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Scales the last axis to length 1. A vector of zeros stays, and has a finite gradient."""
    return x / jnp.sqrt(jnp.maximum(jnp.sum(x**2, axis=-1, keepdims=True), 1e-24))
