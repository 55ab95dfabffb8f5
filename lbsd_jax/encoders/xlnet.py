"""XLNet's content stream (Yang et al., 2019), which is all that fine-tuning uses."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.models.backbone import Body, Hidden, Params, Views
from lbsd_jax.core.models.layers import Linear, dropout
from lbsd_jax.core.models.products import matmul
from lbsd_jax.encoders import transformer
from lbsd_jax.encoders.pretrained import PretrainedWeights
from lbsd_jax.encoders.transformer import INIT_STD, FeedForward, States, layer_norm, split_heads

Distances = Float[Array, "1 distances width"]
# The published names: query, key, value, output, distance; and content, position, segment.
_PROJECTIONS, _BIASES = ("q", "k", "v", "o", "r"), ("r_w_bias", "r_r_bias", "r_s_bias")
_INIT = nn.initializers.normal(INIT_STD)


def _distances(length: int, width: int) -> Distances:
    """Returns sinusoids that encode the distances from `length` down to 1 - `length`."""
    distances = jnp.arange(length, -length, -1.0)[:, None]
    angles = distances * 10000 ** (-jnp.arange(0, width, 2) / width)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)[None]


def _by_key(scores: Float[Array, "*batch queries distances"]) -> Float[Array, "*batch queries n"]:
    """Picks each query's distance to each key by reshaping, which is cheaper than a gather."""
    *batch, length, _ = scores.shape
    return scores.reshape(*batch, -1)[..., length:].reshape(*batch, length, -1)[..., :length]


class _RelativeAttention(nn.Module):
    """Scores a key by its content, its distance, and whether it is in the query's segment."""

    heads: int
    rate: float

    @nn.compact
    def __call__(self, x: States, distances: Distances, batch: Batch) -> States:
        width, depth = x.shape[-1], x.shape[-1] // self.heads
        kernels = {
            name: self.param(name, _INIT, (width, self.heads, depth)).reshape(width, -1)
            for name in _PROJECTIONS
        }
        query, key, value = (split_heads(matmul(x, kernels[name]), self.heads) for name in "qkv")
        distance_key = split_heads(matmul(distances, kernels["r"]), self.heads)
        content_query, position_query, segment_query = (
            query + self.param(name, _INIT, (self.heads, depth))[:, None] for name in _BIASES
        )
        segment_key = self.param("seg_embed", _INIT, (2, self.heads, depth))
        same, other = jnp.einsum("bhqd,shd->sbhq", segment_query, segment_key)[..., None]
        segments = batch["segments"][:, None]
        scores = jnp.einsum("bhqd,bhkd->bhqk", content_query, key)
        scores += _by_key(jnp.einsum("bhqd,hrd->bhqr", position_query, distance_key[0]))
        scores += jnp.where(segments[..., None] == segments[..., None, :], same, other)
        visible = batch["token_mask"][:, None, None] | jnp.eye(x.shape[1], dtype=bool)
        weights = nn.softmax(jnp.where(visible, scores * depth**-0.5, transformer.MASKED))
        attended = transformer.join_heads(dropout(self, weights, self.rate) @ value)
        return matmul(attended, kernels["o"].T)


class _Block(nn.Module):
    config: Mapping[str, Any]

    @nn.compact
    def __call__(self, x: States, distances: Distances, batch: Batch) -> States:
        config = self.config
        rate, epsilon = config.get("dropout", 0.1), config.get("layer_norm_eps", 1e-12)
        attended = _RelativeAttention(config["n_head"], rate, name="attention")(x, distances, batch)
        x = layer_norm(epsilon, "norm_1")(x + dropout(self, attended, rate))
        tanh_gelu = config.get("ff_activation", "gelu") != "gelu"
        fed = FeedForward(config["d_inner"], rate, tanh_gelu, name="feed_forward")(x)
        return layer_norm(epsilon, "norm_2")(x + dropout(self, fed, rate))


class Xlnet(Body):
    """Returns every token's state, or if `pooled`, one vector from the last real token."""

    config: Mapping[str, Any]  # The model's config.json.
    pooled: bool

    @nn.compact
    def __call__(self, batch: Batch) -> tuple[Hidden, Views]:
        config, width, tokens = self.config, self.config["d_model"], batch["tokens"]
        rate = config.get("dropout", 0.1)
        x = dropout(self, self.param("word", _INIT, (config["vocab_size"], width))[tokens], rate)
        distances = dropout(self, _distances(tokens.shape[1], width), rate)
        for i in range(config["n_layer"]):
            x = _Block(config, name=f"block_{i}")(x, distances, batch)
        x = dropout(self, x, rate)
        if not self.pooled:
            return x, {}
        last = jnp.argmax(batch["token_mask"] * jnp.arange(tokens.shape[1]), axis=1)
        return jnp.tanh(Linear(width, std=INIT_STD, name="pooler")(x[jnp.arange(len(x)), last])), {}


def xlnet_params(weights: PretrainedWeights, config: Mapping[str, Any], pooled: bool) -> Params:
    """Returns the published weights as `Xlnet`'s parameters."""
    params: Params = {"word": weights["word_embedding.weight"]}
    if pooled and "sequence_summary.summary.weight" in weights:
        params["pooler"] = weights.linear("sequence_summary.summary")
    attention = (*_PROJECTIONS, *_BIASES, "seg_embed")
    for i in range(config["n_layer"]):
        layer = f"layer.{i}"
        params[f"block_{i}"] = {
            "attention": {name: weights[f"{layer}.rel_attn.{name}"] for name in attention},
            "norm_1": weights.norm(f"{layer}.rel_attn.layer_norm"),
            "feed_forward": weights.linears(f"{layer}.ff", up="layer_1", down="layer_2"),
            "norm_2": weights.norm(f"{layer}.ff.layer_norm"),
        }
    return params
