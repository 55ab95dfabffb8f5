"""DINOv2 (Oquab et al., 2023), as a frozen encoder of photographs."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.core.models.backbone import Params
from lbsd_jax.encoders import transformer
from lbsd_jax.encoders.pretrained import PretrainedWeights
from lbsd_jax.encoders.transformer import FeedForward, Pixels, SelfAttention, States, layer_norm


class _Block(nn.Module):
    config: Mapping[str, Any]

    @nn.compact
    def __call__(self, x: States) -> States:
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
        """Returns the position embeddings, resized to a grid with this many patches a side."""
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
    def __call__(self, pixels: Pixels) -> States:
        width, patch = self.config["hidden_size"], self.config["patch_size"]
        patches = transformer.embed_patches(pixels, patch, width)
        class_token = self.param("class_token", nn.initializers.zeros, (1, 1, width))
        x = jnp.concatenate([class_token.repeat(len(pixels), axis=0), patches], axis=1)
        x += self._positions(pixels.shape[1] // patch)
        for i in range(self.config["num_hidden_layers"]):
            x = _Block(self.config, name=f"block_{i}")(x)
        return layer_norm(self.config["layer_norm_eps"], "norm")(x)


def dinov2_params(weights: PretrainedWeights, config: Mapping[str, Any]) -> Params:
    """Returns the published weights as `Dinov2`'s parameters."""
    params = {
        "class_token": weights["embeddings.cls_token"],
        "positions": weights["embeddings.position_embeddings"][0],
        "patches": weights.linear("embeddings.patch_embeddings.projection"),
        "norm": weights.norm("layernorm"),
    }
    attention = {name: f"attention.{name}" for name in ("query", "key", "value")}
    for i in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{i}"
        params[f"block_{i}"] = {
            "attention": weights.linears(f"{layer}.attention", **attention, output="output.dense"),
            "feed_forward": weights.linears(f"{layer}.mlp", up="fc1", down="fc2"),
            "norm_1": weights.norm(f"{layer}.norm1"),
            "norm_2": weights.norm(f"{layer}.norm2"),
            "scale_1": weights[f"{layer}.layer_scale1.lambda1"],
            "scale_2": weights[f"{layer}.layer_scale2.lambda1"],
        }
    return params
