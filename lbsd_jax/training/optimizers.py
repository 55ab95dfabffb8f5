"""Optimisers and learning-rate schedules. The rate enters each step as a number."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import ArrayLike, Float, PyTree

from lbsd_jax.config import Optimisation
from lbsd_jax.core.sharding import global_norm


def _is_decayed(params: PyTree) -> PyTree:
    """Marks what BERT's rule decays: the backbone's matrices, and no bias, norm or gate."""
    decayed = jax.tree.map(lambda leaf: leaf.ndim > 1, params)
    return decayed | {"method": jax.tree.map(lambda _: False, params["method"])}


def _clip(clip_norm: float) -> optax.GradientTransformation:
    """Optax's `clip_by_global_norm` as one product, which XLA fuses into the moments' updates."""

    def clipped(grads: PyTree, params: PyTree) -> PyTree:
        return optax.tree.scale(clip_norm / jnp.maximum(global_norm(grads), clip_norm), grads)

    return optax.stateless(clipped)


def make_optimizer(name: str, clip_norm: float) -> optax.GradientTransformation:
    """Returns an optimiser with a learning rate of 1."""
    directions = {
        "adamax": [optax.scale_by_adamax()],
        "adam": [optax.scale_by_adam()],
        "bert_adam": [optax.scale_by_adam(eps=1e-6), optax.add_decayed_weights(0.01, _is_decayed)],
    }
    clip = _clip(clip_norm) if clip_norm else optax.identity()
    # A checkpoint names the moments by their place in this chain.
    return optax.chain(clip, *directions[name], optax.scale(-1))


def learning_rates(settings: Optimisation, steps_per_epoch: int) -> Float[np.ndarray, " steps"]:
    """Returns the rate of each step. CSS's second update of a step has the same."""
    total = settings.epochs * steps_per_epoch
    steps = np.arange(total)
    epochs, line = steps // steps_per_epoch, optax.linear_schedule
    share: ArrayLike = np.ones(total)
    if settings.schedule == "smrl":
        # RUBi's: from a quarter up to the peak, then quartered every two epochs from the 15th.
        share = line(0.25, 1, 6)(epochs) * optax.exponential_decay(1, 2, 0.25, 12, True)(epochs)
    elif settings.schedule == "dvqa":  # Halved after 9, 14, 19 and 24 epochs.
        share = 0.5 ** np.searchsorted([9, 14, 19, 24], epochs, side="right")
    elif settings.schedule == "linear":
        share = line(1, 0, total)(steps)
    elif settings.schedule == "warmup_linear":  # Up for a tenth of the steps, then down.
        share = np.minimum(line(0, 10, total)(steps), line(1 / 0.9, 0, total)(steps))
    return settings.learning_rate * np.asarray(share, float)
