"""DINOv2 (Oquab et al., 2023), as a frozen encoder of photographs."""

import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.models.layers import Linear
from lbsd_jax.models.pretrained import Params, PretrainedWeights
from lbsd_jax.models.transformer import FeedForward, SelfAttention, layer_norm


class _Block(nn.Module):
    config: Mapping[str, Any]

    @nn.compact
    def __call__(self, x: Float[Array, "batch tokens width"]) -> Float[Array, "batch tokens width"]:
        width, epsilon = x.shape[-1], self.config["layer_norm_eps"]
        attention = SelfAttention(self.config["num_attention_heads"], name="attention")
        feed_forward = FeedForward(int(width * self.config["mlp_ratio"]), name="feed_forward")
        for i, layer in enumerate((attention, feed_forward), 1):
            scale = self.param(f"scale_{i}", nn.initializers.ones, (width,))
            x += scale * layer(layer_norm(epsilon, f"norm_{i}")(x))
        return x


class Dinov2(nn.Module):
    """Turns normalised square pictures into a class token followed by one token per patch."""

    config: Mapping[str, Any]  # The model's config.json.

    def _positions(self, side: int) -> Float[Array, "tokens width"]:
        width = self.config["hidden_size"]
        trained = self.config["image_size"] // self.config["patch_size"]
        table = self.param("positions", nn.initializers.zeros, (1 + trained**2, width))
        grid = jax.image.resize(
            table[1:].reshape(trained, trained, width),
            (side, side, width),
            jax.image.ResizeMethod.CUBIC_PYTORCH,
            antialias=False,
        )
        return jnp.concatenate([table[:1], grid.reshape(-1, width)])

    @nn.compact
    def __call__(
        self, pixels: Float[Array, "batch side side 3"]
    ) -> Float[Array, "batch tokens width"]:
        width, patch = self.config["hidden_size"], self.config["patch_size"]
        batch, side = len(pixels), pixels.shape[1] // patch
        patches = pixels.reshape(batch, side, patch, side, patch, 3).transpose(0, 1, 3, 5, 2, 4)
        x = Linear(width, name="patches")(patches.reshape(batch, side * side, -1))
        first = self.param("class_token", nn.initializers.zeros, (1, 1, width))
        x = jnp.concatenate([first.repeat(batch, axis=0), x], axis=1) + self._positions(side)
        for i in range(self.config["num_hidden_layers"]):
            x = _Block(self.config, name=f"block_{i}")(x)
        return layer_norm(self.config["layer_norm_eps"], "norm")(x)


def dinov2_params(weights: PretrainedWeights, config: Mapping[str, Any]) -> Params:
    projection = weights["embeddings.patch_embeddings.projection.weight"]
    params = {
        "class_token": weights["embeddings.cls_token"],
        "positions": weights["embeddings.position_embeddings"][0],
        "patches": {
            "kernel": projection.reshape(len(projection), math.prod(projection.shape[1:])).T,
            "bias": weights["embeddings.patch_embeddings.projection.bias"],
        },
        "norm": weights.norm("layernorm"),
    }
    for i in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{i}"
        attention = {
            name: weights.linear(f"{layer}.attention.attention.{name}")
            for name in ("query", "key", "value")
        }
        params[f"block_{i}"] = {
            "attention": attention | {"output": weights.linear(f"{layer}.attention.output.dense")},
            "feed_forward": {
                "up": weights.linear(f"{layer}.mlp.fc1"),
                "down": weights.linear(f"{layer}.mlp.fc2"),
            },
            **{f"norm_{n}": weights.norm(f"{layer}.norm{n}") for n in (1, 2)},
            **{f"scale_{n}": weights[f"{layer}.layer_scale{n}.lambda1"] for n in (1, 2)},
        }
    return params
