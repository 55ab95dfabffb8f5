"""The layers that BERT, XLNet, DINOv2 and SigLIP share."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lbsd_jax.core.models.layers import Linear, dropout
from lbsd_jax.core.models.products import batched_matmul

INIT_STD = 0.02
MASKED = -1e30

States = Float[Array, "batch tokens width"]
Heads = Float[Array, "batch heads tokens depth"]
Pixels = Float[Array, "batch side side 3"]


def layer_norm(epsilon: float, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)


def _exact_gelu(x: States) -> States:
    # Flax's goes through erfc, which takes a CPU several times as long.
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def split_heads(x: States, heads: int) -> Heads:
    return x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3)


def join_heads(x: Heads) -> States:
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], -1)


def embed_patches(pixels: Pixels, patch: int, width: int) -> States:
    """Cuts square pictures into patches, and projects each to a token."""
    batch, side = len(pixels), pixels.shape[1] // patch
    pixels = pixels[:, : side * patch, : side * patch]  # SigLIP's 384 is no multiple of 14.
    patches = pixels.reshape(batch, side, patch, side, patch, 3).transpose(0, 1, 3, 5, 2, 4)
    return Linear(width, name="patches")(patches.reshape(batch, side**2, -1))


class SelfAttention(nn.Module):
    heads: int
    rate: float = 0.0

    @nn.compact
    def __call__(self, x: States, mask: Bool[Array, "batch tokens"] | None = None) -> States:
        dense = functools.partial(Linear, x.shape[-1], std=INIT_STD)
        query = split_heads(dense(name="query")(x), self.heads)
        key = split_heads(dense(name="key")(x), self.heads)
        value = split_heads(dense(name="value")(x), self.heads)
        scores = batched_matmul(query * query.shape[-1] ** -0.5, key.mT)
        if mask is not None:
            scores += jnp.where(mask, 0, MASKED)[:, None, None, :]
        weights = dropout(self, nn.softmax(scores), self.rate)
        return dense(name="output")(join_heads(batched_matmul(weights, value)))


class FeedForward(nn.Module):
    size: int
    rate: float = 0.0
    tanh_gelu: bool = False

    @nn.compact
    def __call__(self, x: States) -> States:
        gelu = nn.gelu if self.tanh_gelu else _exact_gelu
        inner = gelu(Linear(self.size, std=INIT_STD, name="up")(x))
        return Linear(x.shape[-1], std=INIT_STD, name="down")(dropout(self, inner, self.rate))
