"""Introspective distillation (Niu and Zhang, 2021)."""

import jax
import jax.numpy as jnp

from lbsd_jax.core.losses.entropy import Logits, PerExample, softmax_cross_entropy
from lbsd_jax.core.losses.objectives import Objective

_FLOOR = 1e-12


def ood_weight(
    id_logits: Logits, ood_logits: Logits, targets: Logits, objective: Objective, *, hard: bool
) -> PerExample:
    """Returns w_OOD. The teacher that fits an example worse gets the larger weight."""
    id_error, ood_error = (
        jnp.maximum(objective.error(logits, targets), _FLOOR)
        for logits in (objective.bounded(id_logits), ood_logits)
    )
    if hard:
        return (ood_error > id_error).astype(ood_error.dtype)
    return ood_error / (ood_error + id_error)


def introd_loss(
    logits: Logits,
    id_logits: Logits,
    ood_logits: Logits,
    targets: Logits,
    objective: Objective,
    *,
    hard: bool,
) -> PerExample:
    """Blends the OOD teacher with the ground truth. The ID teacher only sets the weights."""
    id_logits, ood_logits = jax.lax.stop_gradient((id_logits, ood_logits))
    weight = ood_weight(id_logits, ood_logits, targets, objective, hard=hard)
    distilled = softmax_cross_entropy(logits, jax.nn.softmax(ood_logits))
    return weight * distilled + (1 - weight) * objective.loss(logits, targets)
