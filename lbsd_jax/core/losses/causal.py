"""The causal effects of RUBi (Cadene et al., 2019) and CF-VQA (Niu et al., 2021).

`logits` are the main branch's. `question` and `vision` are those of the branches that see only
one input; `vision` is None in the simple variant. `constant` stands for a blocked input.
"""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.core.losses.entropy import Logits, PerExample, softmax_cross_entropy

Fusion = Literal["sum", "hm", "rubi"]
Constant = Float[Array, ""]
_EPSILON = 1e-12  # It floors an effect at -27.63, so a log-sigmoid would be another function.


def total_effect(logits: Logits, question: Logits, vision: Logits | None, fusion: Fusion) -> Logits:
    """Returns TE, the fusion of all branches, less a term that is the same for every answer."""
    if fusion == "rubi":
        return logits * jax.nn.sigmoid(question)
    present = [logits, question] if vision is None else [logits, question, vision]
    branches = jnp.stack(jnp.broadcast_arrays(*present))
    if fusion == "sum":
        return jnp.log(jax.nn.sigmoid(branches.sum(axis=0)) + _EPSILON)
    product = jax.nn.sigmoid(branches).prod(axis=0)
    return jnp.log(product + _EPSILON) - jnp.log1p(product)


def _blocked(vision: Logits | None, constant: Constant) -> Constant | None:
    return None if vision is None else constant


def natural_direct_effect(
    question: Logits, vision: Logits | None, constant: Constant, fusion: Fusion
) -> Logits:
    """Returns NDE: what the question does alone, which is the shortcut."""
    return total_effect(constant, question, _blocked(vision, constant), fusion)


def total_indirect_effect(
    logits: Logits, question: Logits, vision: Logits | None, constant: Constant, fusion: Fusion
) -> Logits:
    """Returns TIE = TE - NDE, CF-VQA's prediction."""
    shortcut = natural_direct_effect(question, vision, constant, fusion)
    return total_effect(logits, question, vision, fusion) - shortcut


def natural_indirect_effect(
    logits: Logits, vision: Logits | None, constant: Constant, fusion: Fusion
) -> Logits:
    """Returns NIE, the main branch's effect with the others blocked. It ranks as `logits` do."""
    others = constant, _blocked(vision, constant), fusion
    return total_effect(logits, *others) - total_effect(constant, *others)


def calibration_loss(
    effect: Logits, question: Logits, vision: Logits | None, constant: Constant, fusion: Fusion
) -> PerExample:
    """Returns L_c, which makes NDE as sharp as the total `effect`. It trains only the constant."""
    effect, question = jax.lax.stop_gradient((effect, question))
    shortcut = natural_direct_effect(question, vision, constant, fusion)
    return softmax_cross_entropy(shortcut, jax.nn.softmax(effect))
