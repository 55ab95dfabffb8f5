"""Language bias-driven self-distillation (Yuan et al., 2022)."""

import math

import jax
import jax.numpy as jnp

from lbsd_jax.core.losses.entropy import Logits, PerExample, entropy, js_divergence, kl_divergence
from lbsd_jax.errors import UserError

DIVERGENCES = {"kl": kl_divergence, "js": js_divergence}


def topk_entropy(logits: Logits, k: int = 3) -> PerExample:
    """Returns the entropy, in nats, of the softmax over the `k` largest logits (Eq. 8 and 9)."""
    logits = jnp.asarray(logits)
    if not 2 <= k <= logits.shape[-1]:
        raise UserError(f"k is {k}, and must lie between 2 and the {logits.shape[-1]} classes.")
    return entropy(jax.lax.top_k(logits, k)[0].astype(jnp.result_type(logits, jnp.float32)))


def topk_uncertainty(logits: Logits, k: int = 3) -> PerExample:
    """Returns C, the top-k entropy over log k: 0 for one sure answer, 1 for a tie (Eq. 10)."""
    return jnp.clip(topk_entropy(logits, k) / math.log(k), 0, 1)


def generalization_uncertainty(logits: Logits, peer_logits: Logits, k: int = 3) -> PerExample:
    """Returns GU = exp |C1 - C2|, which lies between 1 and e."""
    return jnp.exp(jnp.abs(topk_uncertainty(logits, k) - topk_uncertainty(peer_logits, k)))


def mutual_loss(
    logits: Logits, peer_logits: Logits, *, k: int = 3, use_gu: bool = True, divergence: str = "kl"
) -> PerExample:
    """Returns GU * KL(peer || student), the peer term of Eq. 11 and 12 before its coefficient.

    Only `logits` receive a gradient, and none of it flows through GU.

    Args:
        logits: The debiased logits of the student that learns.
        peer_logits: Those of the student that it imitates.
        k: How many of the top answers GU looks at.
        use_gu: If false, every question weighs 1, as in deep mutual learning.
        divergence: "kl" or "js".
    """
    if divergence not in DIVERGENCES:
        raise UserError(f"The divergence is {divergence!r}, and must be 'kl' or 'js'.")
    logits, peer_logits = jnp.asarray(logits), jax.lax.stop_gradient(jnp.asarray(peer_logits))
    distance = DIVERGENCES[divergence](peer_logits, logits)
    if not use_gu:
        return distance
    return generalization_uncertainty(jax.lax.stop_gradient(logits), peer_logits, k) * distance
