"""BERT and XLNet as backbones, with a head that scores classes or one that scores spans."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.config import TextSettings
from lbsd_jax.core.batch import Batch
from lbsd_jax.core.models.backbone import Backbone, Joined, Logits, Params
from lbsd_jax.core.models.layers import Linear, dropout
from lbsd_jax.data import subwords
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.encoders import bert, xlnet
from lbsd_jax.encoders.pretrained import PretrainedWeights
from lbsd_jax.encoders.transformer import INIT_STD, States
from lbsd_jax.errors import UserError
from lbsd_jax.io import files, hub
from lbsd_jax.training.backbones.base import BACKBONES, BackboneSpec
from lbsd_jax.training.tasks.text import TextTask

_GELUS = ("gelu", "gelu_new", "gelu_pytorch_tanh")


class SpanHead(nn.Module):
    """Scores each token as the answer's start and as its end. Padding is ruled out."""

    @nn.compact
    def __call__(self, states: States, batch: Batch) -> Float[Array, "batch 2 tokens"]:
        logits = Linear(2, std=INIT_STD, name="output")(states).swapaxes(1, 2)
        return jnp.where(batch["token_mask"][:, None], logits, -jnp.inf)


class ClassHead(nn.Module):
    """Scores the classes from the encoder's pooled vector."""

    classes: int

    @nn.compact
    def __call__(self, pooled: Float[Array, "batch width"], batch: Batch) -> Logits:
        return Linear(self.classes, std=INIT_STD, name="output")(dropout(self, pooled, 0.1))


class TextEncoder(BackboneSpec):
    """A pretrained encoder. A subclass says how its published files are laid out."""

    tasks = (TextTask,)
    model_type: ClassVar[str]
    required_sizes: ClassVar[str]  # The names of the whole numbers that its config.json must have.
    prefix: ClassVar[str]  # Of its weights' names, in a model saved with a head.
    embedding: ClassVar[str]  # The published name of its table of tokens.
    body: ClassVar[Any]
    params_of: ClassVar[Any]  # From published weights to the body's parameters.
    read_pieces: ClassVar[Any]  # From the model's name to a description of its tokeniser.

    @property
    def text(self) -> "TextEncoder":
        return self

    def _check_config(self, config: dict[str, Any], model: str, max_length: int) -> None:
        """Refuses a config.json that describes another model than this class builds."""
        described = config.get("model_type", self.model_type)
        has_sizes = all(isinstance(config.get(name), int) for name in self.required_sizes.split())
        if described == self.model_type and not has_sizes:
            described = f"no whole {described}"
        if described != self.model_type:
            raise UserError(
                f"--backbone is {self.model_type}, and the config.json of {model} describes "
                f"{described}. Give an --encoder of that backbone."
            )
        activation = config.get("hidden_act", config.get("ff_activation", "gelu"))
        if activation not in _GELUS:
            raise UserError(f"{model} uses {activation}, and only GELU is built. Choose another.")
        positions = config.get("max_position_embeddings", 0)
        if 0 < positions < max_length:
            raise UserError(f"{model} has {positions} positions. Lower --max_length to that.")

    def read(self, settings: TextSettings) -> dict[str, Any]:
        """Returns the encoder's config.json and its tokeniser, for the run to keep."""
        model = settings.encoder
        config = hub.model_config(model)
        self._check_config(config, model, settings.max_length)
        with files.decoding(f"The tokeniser of {model}"):
            pieces = type(self).read_pieces(model)
            count, rows = subwords.subwords_of(pieces).size, config["vocab_size"]
            if count > rows:
                raise ValueError(f"{count:,} pieces for {rows:,} rows of weights")
        return {"encoder": config, "subwords": pieces}

    def build(self, task: TextTask) -> Backbone:
        body = self.body(task.statistics.vocabulary["encoder"], task.pooled)
        return Joined(body, ClassHead(task.classes) if task.pooled else SpanHead())

    def pretrained(self, task: TextTask, dataset: Dataset) -> Params:
        model, config = task.settings.encoder, task.statistics.vocabulary["encoder"]
        weights = PretrainedWeights(model, hub.model_weights(model), self.prefix)
        return type(self).params_of(weights, config, task.pooled)


@BACKBONES.register("bert")
class Bert(TextEncoder):
    recipe: ClassVar = {"encoder": "google-bert/bert-base-uncased"}
    model_type = "bert"
    required_sizes = """vocab_size hidden_size num_hidden_layers num_attention_heads
        intermediate_size max_position_embeddings type_vocab_size"""
    prefix = "bert."
    embedding = "word_embeddings.weight"
    body = bert.Bert
    params_of = bert.bert_params
    read_pieces = subwords.read_word_pieces


@BACKBONES.register("xlnet")
class Xlnet(TextEncoder):
    recipe: ClassVar = {"encoder": "xlnet/xlnet-base-cased"}
    model_type = "xlnet"
    required_sizes = "vocab_size d_model n_layer n_head d_inner"
    prefix = "transformer."
    embedding = "word_embedding.weight"
    body = xlnet.Xlnet
    params_of = xlnet.xlnet_params
    read_pieces = subwords.read_sentence_pieces
