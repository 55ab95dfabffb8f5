"""Optimisers and learning-rate schedules. The rate enters each step as a number."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import PyTree

from lbsd_jax.config import Config


def _is_decayed(params: PyTree) -> PyTree:
    """BERT's rule: matrices decay; biases, norms and a method's gate do not."""
    return {
        part: jax.tree.map(lambda leaf, part=part: part != "method" and leaf.ndim > 1, tree)
        for part, tree in params.items()
    }


def _clip(most: float) -> optax.GradientTransformation:
    """Optax's `clip_by_global_norm` as one product, which XLA fuses into the moments' updates."""

    def clipped(grads: PyTree, params: PyTree) -> PyTree:
        return optax.tree.scale(most / jnp.maximum(optax.tree.norm(grads), most), grads)

    return optax.stateless(clipped)


def make_optimizer(config: Config) -> optax.GradientTransformation:
    """Returns the transformation from gradients to a direction of unit learning rate."""
    clip = _clip(config.clip_norm) if config.clip_norm else optax.identity()
    if config.optimizer == "bert_adam":
        decay = optax.add_decayed_weights(0.01, _is_decayed)
        return optax.chain(clip, optax.scale_by_adam(eps=1e-6), decay)
    scale = optax.scale_by_adamax() if config.optimizer == "adamax" else optax.scale_by_adam()
    return optax.chain(clip, scale)


def learning_rate(config: Config, step: int, steps_per_epoch: int) -> float:
    epoch, done = step // steps_per_epoch, step / (steps_per_epoch * config.epochs)
    share = {
        "constant": 1.0,
        # RUBi's: from a quarter up to the peak, then quartered every two epochs from the 15th.
        "smrl": min(1, (2 + epoch) / 8) * 0.25 ** max(0, (epoch - 12) // 2),
        "linear": 1 - done,
        "warmup_linear": min(done / 0.1, (1 - done) / 0.9),
    }[config.schedule]
    return config.learning_rate * share
