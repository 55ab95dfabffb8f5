"""The random-image regulariser of SSL (Zhu et al., 2020) and RandImg (Teney et al., 2020)."""

import jax
import jax.numpy as jnp

from lbsd_jax.core.losses.entropy import Logits, PerExample


def random_image_loss(logits: Logits, targets: Logits) -> PerExample:
    """Returns the probability of the best answer, given logits from an unrelated image."""
    best = targets.argmax(axis=-1, keepdims=True)
    probability = jnp.take_along_axis(jax.nn.softmax(logits), best, axis=-1)[..., 0]
    return jnp.where(targets.max(axis=-1) > 0, probability, 0)
