"""Optimisers and learning-rate schedules. The rate enters each step as a number."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float, PyTree

from lbsd_jax.config import Optimisation
from lbsd_jax.training.parts import global_norm


def _is_decayed(params: PyTree) -> PyTree:
    """BERT's rule: matrices decay; biases, norms and a method's gate do not."""
    return {
        part: jax.tree.map(lambda leaf, part=part: part != "method" and leaf.ndim > 1, tree)
        for part, tree in params.items()
    }


def _clip(most: float) -> optax.GradientTransformation:
    """Optax's `clip_by_global_norm` as one product, which XLA fuses into the moments' updates."""

    def clipped(grads: PyTree, params: PyTree) -> PyTree:
        return optax.tree.scale(most / jnp.maximum(global_norm(grads), most), grads)

    return optax.stateless(clipped)


def make_optimizer(config: Optimisation, trains_body: bool = True) -> optax.GradientTransformation:
    """Returns the transformation from gradients to a direction of unit learning rate."""
    # A checkpoint names the moments by their place in this chain.
    clip = _clip(config.clip_norm) if config.clip_norm else optax.identity()
    direction = {
        "adamax": [optax.scale_by_adamax()],
        "adam": [optax.scale_by_adam()],
        "bert_adam": [optax.scale_by_adam(eps=1e-6), optax.add_decayed_weights(0.01, _is_decayed)],
    }[config.optimizer]
    frozen = optax.freeze({"body": not trains_body, "head": False, "method": False})
    return optax.chain(clip, *direction, frozen)


def learning_rates(config: Optimisation, steps_per_epoch: int) -> Float[np.ndarray, " steps"]:
    """Reads the schedule at each of the run's steps, which are not its updates: CSS makes two."""
    steps = np.arange(total := config.epochs * steps_per_epoch)
    line, epochs = optax.linear_schedule, steps // steps_per_epoch
    share = {
        "constant": lambda: np.ones(total),
        # RUBi's: from a quarter up to the peak, then quartered every two epochs from the 15th.
        "smrl": lambda: (
            line(0.25, 1, 6)(epochs) * optax.exponential_decay(1, 2, 0.25, 12, True)(epochs)
        ),
        # Halved after 9, 14, 19 and 24 epochs.
        "dvqa": lambda: 0.5 ** np.searchsorted([9, 14, 19, 24], epochs, side="right"),
        "linear": lambda: line(1, 0, total)(steps),
        "warmup_linear": lambda: np.minimum(
            line(0, 10, total)(steps), line(1 / 0.9, 0, total)(steps)
        ),
    }[config.schedule]()
    return config.learning_rate * np.asarray(share, float)
