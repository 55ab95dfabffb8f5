"""SigLIP and SigLIP 2 (Zhai et al., 2023; Tschannen et al., 2025), as frozen encoders.

A picture's vector and a text's vector have a high cosine if the text describes the picture.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.core.models.backbone import Params
from lbsd_jax.core.models.layers import Linear
from lbsd_jax.encoders import transformer
from lbsd_jax.encoders.pretrained import PretrainedWeights
from lbsd_jax.encoders.transformer import FeedForward, Pixels, SelfAttention, States, layer_norm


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
    """Groups the patches by their cell of the grid: [batch, cells, a cell's patches, *rest]."""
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
        key = Linear(width, name="key")(x).reshape(batch, patches, *query.shape)
        value = Linear(width, name="value")(x).reshape(batch, patches, *query.shape)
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
    def __call__(self, pixels: Pixels) -> Float[Array, "batch regions width"]:
        x = transformer.embed_patches(pixels, self.sizes.patch_size, self.sizes.hidden_size)
        x += self.param("positions", nn.initializers.zeros, x.shape[1:])
        return _Pooling(self.sizes, self.grid, name="pooling")(_encoded(x, self.sizes))


class TextTower(nn.Module):
    """Returns a text's vector, from its last position. It was trained with padding unmasked."""

    sizes: Tower

    @nn.compact
    def __call__(self, embedded: States) -> Float[Array, "batch width"]:
        x = embedded + self.param("positions", nn.initializers.zeros, embedded.shape[1:])
        width = self.sizes.projection_size or self.sizes.hidden_size
        return Linear(width, name="output")(_encoded(x, self.sizes)[:, -1])


def _shared_params(weights: PretrainedWeights, sizes: Tower) -> Params:
    params: Params = {"positions": weights["embeddings.position_embedding.weight"]}
    attention = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}
    for i in range(sizes.num_hidden_layers):
        layer = f"encoder.layers.{i}"
        params[f"block_{i}"] = {
            "attention": weights.linears(f"{layer}.self_attn", **attention),
            "feed_forward": weights.linears(f"{layer}.mlp", up="fc1", down="fc2"),
            "norm_1": weights.norm(f"{layer}.layer_norm1"),
            "norm_2": weights.norm(f"{layer}.layer_norm2"),
        }
    return params


def image_params(weights: PretrainedWeights, sizes: Tower) -> Params:
    """Returns the published weights as `ImageTower`'s parameters."""
    pooling = {
        "probe": weights["head.probe"][0],
        "output": weights.linear("head.attention.out_proj"),
        "norm": weights.norm("head.layernorm"),
        "feed_forward": weights.linears("head.mlp", up="fc1", down="fc2"),
    }
    kernels = weights["head.attention.in_proj_weight"].reshape(3, -1, sizes.hidden_size)
    biases = weights["head.attention.in_proj_bias"].reshape(3, -1)
    for i, name in enumerate(("query", "key", "value")):
        pooling[name] = {"kernel": kernels[i].T, "bias": biases[i]}
    return _shared_params(weights, sizes) | {
        "patches": weights.linear("embeddings.patch_embedding"),
        "norm": weights.norm("post_layernorm"),
        "pooling": pooling,
    }


def text_params(weights: PretrainedWeights, sizes: Tower) -> Params:
    """Returns the published weights as `TextTower`'s parameters."""
    last_layers = {"norm": weights.norm("final_layer_norm"), "output": weights.linear("head")}
    return _shared_params(weights, sizes) | last_layers
