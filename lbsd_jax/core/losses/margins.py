"""Margins from each question type's answer counts: AdaVQA (2021) and RMLVQA (2023)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, ScalarLike

from lbsd_jax.core.models.layers import unit

Scores = Float[Array, "*batch answers"]


def frequency(counts: Scores, min_count: float, entropy_bits: float) -> Scores:
    """Returns m: the shares of a type's frequent answers, or zeros if they are too even."""
    kept = jnp.where(counts >= min_count, counts, 0)
    m = kept / jnp.maximum(kept.sum(axis=-1, keepdims=True), 1)
    bits = jax.scipy.special.entr(m).sum(axis=-1, keepdims=True) / jnp.log(2)
    return jnp.where(bits < entropy_bits, m, 0)


def learned_margin(logits: Scores, m: Scores, temperature: float) -> Scores:
    """Returns r, the second head's shares of the frequent answers."""
    return jax.nn.softmax(jnp.where(m > 1e-12, logits, -1000) / temperature)


def margin_angle(m: Scores, r: Scores, targets: Scores, beta: ScalarLike) -> Scores:
    """Returns mu, in radians. Only true answers take a part of the learned margin."""
    return 1 - jnp.where(targets != 0, beta * m + (1 - beta) * r, m)


def with_angular_margin(cosine: Scores, mu: Scores) -> Scores:
    """Returns cos(theta + mu), and past theta + mu = pi a line that keeps falling."""
    sine = jnp.sqrt(jnp.clip(1 - cosine**2, 1e-12, 1))  # The root's slope is infinite at 0.
    turned = cosine * jnp.cos(mu) - sine * jnp.sin(mu)
    return jnp.where(cosine > -jnp.cos(mu), turned, cosine - mu * jnp.sin(mu))


def contrastive_loss(
    hidden: Float[Array, "batch size"], answers: Int[Array, " batch"], real: Bool[Array, " batch"]
) -> Float[Array, ""]:
    """Returns RMLVQA's L_con, which has one denominator for the whole batch."""
    similarity, pairs = unit(hidden) @ unit(hidden).T, real[:, None] & real
    same = pairs & (answers[:, None] == answers)
    apart = jnp.sum(jnp.exp(similarity), where=pairs & ~same)
    together = jnp.sum(similarity, where=same) / jnp.maximum(same.sum(), 1)
    return jnp.log(jnp.where(apart > 0, apart, 1)) - together


def two_head_prediction(cosine: Scores, logits: Scores, alpha: float, temperature: float) -> Scores:
    """Returns RMLVQA's p. Here `unit` runs across the answers."""
    cosine_head = jax.nn.softmax(unit(cosine))
    return alpha * cosine_head + (1 - alpha) * jax.nn.softmax(unit(logits) / temperature)
