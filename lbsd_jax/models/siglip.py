"""SigLIP and SigLIP 2 (Zhai et al., 2023; Tschannen et al., 2025), as frozen encoders.

A picture's vector and a text's vector have a high cosine if the text describes the picture.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.models.layers import Linear
from lbsd_jax.models.pretrained import Params, PretrainedWeights
from lbsd_jax.models.transformer import FeedForward, SelfAttention, layer_norm

States = Float[Array, "batch tokens width"]


class Tower(NamedTuple):
    """A tower's sizes. A config.json leaves out those that equal the base model's."""

    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    layer_norm_eps: float = 1e-6
    image_size: int = 224
    patch_size: int = 16
    max_position_embeddings: int = 64
    projection_size: int | None = None

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Tower":
        return cls(**{name: config[name] for name in cls._fields if name in config})


class _Block(nn.Module):
    sizes: Tower

    @nn.compact
    def __call__(self, x: States) -> States:
        sizes, epsilon = self.sizes, self.sizes.layer_norm_eps
        attention = SelfAttention(sizes.num_attention_heads, name="attention")
        feed_forward = FeedForward(sizes.intermediate_size, tanh_gelu=True, name="feed_forward")
        x += attention(layer_norm(epsilon, "norm_1")(x))
        return x + feed_forward(layer_norm(epsilon, "norm_2")(x))


def _encoded(x: States, sizes: Tower) -> States:
    for i in range(sizes.num_hidden_layers):
        x = _Block(sizes, name=f"block_{i}")(x)
    return layer_norm(sizes.layer_norm_eps, "norm")(x)


def _by_cell(x: Float[Array, "batch patches *rest"], grid: int) -> Array:
    """Returns [batch, cells, a cell's patches, *rest]."""
    cell = math.isqrt(x.shape[1]) // grid
    cut = x.reshape(len(x), grid, cell, grid, cell, *x.shape[2:]).swapaxes(2, 3)
    return cut.reshape(len(x), grid**2, cell**2, *x.shape[2:])


class _Pooling(nn.Module):
    """The model's own attention pooling, over all patches and over each cell's alone."""

    sizes: Tower
    grid: int

    @nn.compact
    def __call__(self, x: States) -> Float[Array, "batch regions width"]:
        sizes, (batch, patches, width) = self.sizes, x.shape
        probe = self.param("probe", nn.initializers.zeros, (1, width))
        query = Linear(width, name="query")(probe).reshape(sizes.num_attention_heads, -1)
        key, value = (
            Linear(width, name=name)(x).reshape(batch, patches, *query.shape)
            for name in ("key", "value")
        )
        scores = jnp.sum(key * query, axis=-1, keepdims=True) * query.shape[-1] ** -0.5
        pooled = [
            jnp.sum(nn.softmax(_by_cell(scores, grid), axis=2) * _by_cell(value, grid), axis=2)
            for grid in (1, self.grid)
        ]
        y = Linear(width, name="output")(jnp.concatenate(pooled, 1).reshape(batch, -1, width))
        feed_forward = FeedForward(sizes.intermediate_size, tanh_gelu=True, name="feed_forward")
        return y + feed_forward(layer_norm(sizes.layer_norm_eps, "norm")(y))


class ImageTower(nn.Module):
    """Returns the whole picture's vector, then one for each cell, all in the text tower's space."""

    sizes: Tower
    grid: int

    @nn.compact
    def __call__(
        self, pixels: Float[Array, "batch side side 3"]
    ) -> Float[Array, "batch regions width"]:
        width, patch = self.sizes.hidden_size, self.sizes.patch_size
        batch, side = len(pixels), pixels.shape[1] // patch
        whole = pixels[:, : side * patch, : side * patch]  # 384 is no multiple of 14.
        patches = whole.reshape(batch, side, patch, side, patch, 3).transpose(0, 1, 3, 5, 2, 4)
        x = Linear(width, name="patches")(patches.reshape(batch, side**2, -1))
        x += self.param("positions", nn.initializers.zeros, (side**2, width))
        return _Pooling(self.sizes, self.grid, name="pooling")(_encoded(x, self.sizes))


class TextTower(nn.Module):
    """Reads the last position, and masks nothing: the padding is part of what it was trained on."""

    sizes: Tower

    @nn.compact
    def __call__(self, embedded: States) -> Float[Array, "batch width"]:
        x = embedded + self.param("positions", nn.initializers.zeros, embedded.shape[1:])
        width = self.sizes.projection_size or self.sizes.hidden_size
        return Linear(width, name="output")(_encoded(x, self.sizes)[:, -1])


def _feed_forward(weights: PretrainedWeights, name: str) -> Params:
    return {"up": weights.linear(f"{name}.fc1"), "down": weights.linear(f"{name}.fc2")}


def _shared_params(weights: PretrainedWeights, sizes: Tower) -> Params:
    params: Params = {"positions": weights["embeddings.position_embedding.weight"]}
    names = {"query": "q", "key": "k", "value": "v", "output": "out"}
    for i in range(sizes.num_hidden_layers):
        layer = f"encoder.layers.{i}"
        params[f"block_{i}"] = {
            "attention": {
                ours: weights.linear(f"{layer}.self_attn.{theirs}_proj")
                for ours, theirs in names.items()
            },
            "feed_forward": _feed_forward(weights, f"{layer}.mlp"),
            **{f"norm_{n}": weights.norm(f"{layer}.layer_norm{n}") for n in (1, 2)},
        }
    return params


def image_params(weights: PretrainedWeights, sizes: Tower) -> Params:
    width, projection = sizes.hidden_size, weights["embeddings.patch_embedding.weight"]
    kernels = weights["head.attention.in_proj_weight"].reshape(3, -1, width)
    biases = weights["head.attention.in_proj_bias"].reshape(3, -1)
    pooling: Params = {
        name: {"kernel": kernels[i].T, "bias": biases[i]}
        for i, name in enumerate(("query", "key", "value"))
    }
    pooling |= {
        "probe": weights["head.probe"][0],
        "output": weights.linear("head.attention.out_proj"),
        "norm": weights.norm("head.layernorm"),
        "feed_forward": _feed_forward(weights, "head.mlp"),
    }
    return _shared_params(weights, sizes) | {
        "patches": {
            "kernel": projection.reshape(len(projection), -1).T,
            "bias": weights["embeddings.patch_embedding.bias"],
        },
        "norm": weights.norm("post_layernorm"),
        "pooling": pooling,
    }


def text_params(weights: PretrainedWeights, sizes: Tower) -> Params:
    return _shared_params(weights, sizes) | {
        "norm": weights.norm("final_layer_norm"),
        "output": weights.linear("head"),
    }
