"""BERT (Devlin et al., 2019)."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.models.backbone import Body, Hidden, Params, Views
from lbsd_jax.core.models.layers import Linear, dropout
from lbsd_jax.encoders.pretrained import PretrainedWeights
from lbsd_jax.encoders.transformer import INIT_STD, FeedForward, SelfAttention, States, layer_norm

_TABLES = {  # Each table of embeddings, and the entry of config.json that counts its rows.
    "word": "vocab_size",
    "position": "max_position_embeddings",
    "token_type": "type_vocab_size",
}


class _Block(nn.Module):
    config: Mapping[str, Any]

    @nn.compact
    def __call__(self, x: States, mask: Bool[Array, "batch tokens"]) -> States:
        config = self.config
        rate, epsilon = config.get("hidden_dropout_prob", 0.1), config.get("layer_norm_eps", 1e-12)
        attention_rate = config.get("attention_probs_dropout_prob", 0.1)
        attention = SelfAttention(config["num_attention_heads"], attention_rate, name="attention")
        x = layer_norm(epsilon, "norm_1")(x + dropout(self, attention(x, mask), rate))
        tanh_gelu = config.get("hidden_act", "gelu") != "gelu"
        fed = FeedForward(config["intermediate_size"], tanh_gelu=tanh_gelu, name="feed_forward")(x)
        return layer_norm(epsilon, "norm_2")(x + dropout(self, fed, rate))


class Bert(Body):
    """Returns every token's state, or if `pooled`, one vector for the whole input."""

    config: Mapping[str, Any]  # The model's config.json.
    pooled: bool

    @nn.compact
    def __call__(self, batch: Batch) -> tuple[Hidden, Views]:
        config, width, tokens = self.config, self.config["hidden_size"], batch["tokens"]
        word, position, segment = (
            self.param(name, nn.initializers.normal(INIT_STD), (config[size], width))
            for name, size in _TABLES.items()
        )
        x = word[tokens] + position[: tokens.shape[1]] + segment[batch["segments"]]
        x = layer_norm(config.get("layer_norm_eps", 1e-12), "norm")(x)
        x = dropout(self, x, config.get("hidden_dropout_prob", 0.1))
        for i in range(config["num_hidden_layers"]):
            x = _Block(config, name=f"block_{i}")(x, batch["token_mask"])
        if self.pooled:
            x = jnp.tanh(Linear(width, std=INIT_STD, name="pooler")(x[:, 0]))
        return x, {}


def bert_params(weights: PretrainedWeights, config: Mapping[str, Any], pooled: bool) -> Params:
    """Returns the published weights as `Bert`'s parameters."""
    params: Params = {name: weights[f"embeddings.{name}_embeddings.weight"] for name in _TABLES}
    params["norm"] = weights.norm("embeddings.LayerNorm")
    if pooled and "pooler.dense.weight" in weights:
        params["pooler"] = weights.linear("pooler.dense")
    attention = {name: f"self.{name}" for name in ("query", "key", "value")}
    for i in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{i}"
        params[f"block_{i}"] = {
            "attention": weights.linears(f"{layer}.attention", **attention, output="output.dense"),
            "norm_1": weights.norm(f"{layer}.attention.output.LayerNorm"),
            "feed_forward": weights.linears(layer, up="intermediate.dense", down="output.dense"),
            "norm_2": weights.norm(f"{layer}.output.LayerNorm"),
        }
    return params
