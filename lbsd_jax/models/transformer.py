"""The attention and feed-forward layers that DINOv2, BERT and XLNet share."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lbsd_jax.models.layers import Linear, dropout
from lbsd_jax.models.products import batched_matmul

INIT_STD = 0.02
MASKED = -1e30


def layer_norm(epsilon: float, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)


def gelu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Flax's goes through erfc, which takes a CPU several times as long."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def split_heads(
    x: Float[Array, "batch tokens width"], heads: int
) -> Float[Array, "batch heads tokens depth"]:
    return x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3)


def join_heads(x: Float[Array, "batch heads tokens depth"]) -> Float[Array, "batch tokens width"]:
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], -1)


class SelfAttention(nn.Module):
    heads: int
    rate: float = 0.0

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch tokens width"], mask: Bool[Array, "batch tokens"] | None = None
    ) -> Float[Array, "batch tokens width"]:
        query, key, value = (
            split_heads(Linear(x.shape[-1], std=INIT_STD, name=name)(x), self.heads)
            for name in ("query", "key", "value")
        )
        scores = batched_matmul(query * query.shape[-1] ** -0.5, key.mT)
        if mask is not None:
            scores += jnp.where(mask, 0, MASKED)[:, None, None, :]
        weights = dropout(self, nn.softmax(scores), self.rate)
        attended = join_heads(batched_matmul(weights, value))
        return Linear(x.shape[-1], std=INIT_STD, name="output")(attended)


class FeedForward(nn.Module):
    size: int
    rate: float = 0.0
    tanh_gelu: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        inner = (nn.gelu if self.tanh_gelu else gelu)(Linear(self.size, std=INIT_STD, name="up")(x))
        return Linear(x.shape[-1], std=INIT_STD, name="down")(dropout(self, inner, self.rate))
