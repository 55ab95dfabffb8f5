"""Entropies and divergences, in nats, that stay finite where a probability is zero."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Logits = Float[Array, "*batch classes"]
PerExample = Float[Array, "*batch"]


def expectation(weights: Logits, values: Logits) -> PerExample:
    """Returns the sum of `weights * values`, with 0 * inf = 0 in value and in gradient."""
    return jnp.sum(weights * jnp.where(weights > 0, values, 0), axis=-1)


def entropy(logits: Logits) -> PerExample:
    log_p = jax.nn.log_softmax(logits)
    return expectation(jnp.exp(log_p), -log_p)


def binary_entropy(logits: Logits) -> Logits:
    """Returns the entropy of each class's yes-or-no distribution."""
    # The entropy is even in the logit, and this form needs one exponential instead of three.
    size = jnp.abs(logits)
    odds = jnp.exp(-size)
    return jnp.log1p(odds) + size * odds / (1 + odds)


def softmax_cross_entropy(logits: Logits, probabilities: Logits) -> PerExample:
    return expectation(probabilities, -jax.nn.log_softmax(logits))


# `jax.nn.softplus` has cases for NaN, with which a CPU takes four times as long over a row.
softplus = jax.custom_jvp(lambda u: jnp.maximum(u, 0) + jnp.log1p(jnp.exp(-jnp.abs(u))))
softplus.defjvps(lambda change, _, u: change * jax.nn.sigmoid(u))


def sigmoid_cross_entropy(logits: Logits, targets: Logits) -> Logits:
    """Returns bce(u, t) = softplus(u) - t u for each class."""
    return softplus(logits) - targets * jnp.where(targets > 0, logits, 0)


def kl_divergence(logits: Logits, other_logits: Logits) -> PerExample:
    """Returns KL(softmax(logits) || softmax(other_logits))."""
    # Log space: a confident model's probabilities underflow to zero.
    log_p, log_q = jax.nn.log_softmax(logits), jax.nn.log_softmax(other_logits)
    return expectation(jnp.exp(log_p), log_p - log_q)


def js_divergence(logits: Logits, other_logits: Logits) -> PerExample:
    """Returns the Jensen-Shannon divergence, which lies between 0 and log 2 (Eq. 6)."""
    floor = jnp.finfo(logits.dtype).min  # logaddexp(-inf, -inf) has no gradient.
    log_p, log_q = (jnp.maximum(jax.nn.log_softmax(z), floor) for z in (logits, other_logits))
    mixture = jnp.logaddexp(log_p, log_q)
    return (kl_divergence(logits, mixture) + kl_divergence(other_logits, mixture)) / 2


def normalized(targets: Logits) -> Logits:
    """Returns y / sum(y). An all-zero row stays zero, and so teaches nothing."""
    return targets / jnp.maximum(targets.sum(axis=-1, keepdims=True), 1e-24)
