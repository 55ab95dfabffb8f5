"""Pretrained text encoders. Each scores classes from one pooled vector, or else spans."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.backbones.base import BACKBONES, BackboneSpec
from lbsd_jax.batch import TextBatch
from lbsd_jax.config import TextSettings
from lbsd_jax.data import subwords
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.io import files, hub
from lbsd_jax.models import bert, xlnet
from lbsd_jax.models.backbone import Backbone, Logits
from lbsd_jax.models.layers import Linear, dropout
from lbsd_jax.models.pretrained import Params, PretrainedWeights
from lbsd_jax.models.transformer import INIT_STD, States
from lbsd_jax.tasks.text.task import TextTask

_GELUS = ("gelu", "gelu_new", "gelu_pytorch_tanh")


class SpanHead(nn.Module):
    """Scores each token as the answer's start and as its end. Padding is ruled out."""

    @nn.compact
    def __call__(self, states: States, batch: TextBatch) -> Float[Array, "batch 2 tokens"]:
        logits = Linear(2, std=INIT_STD, name="output")(states).swapaxes(1, 2)
        return jnp.where(batch["token_mask"][:, None], logits, -jnp.inf)


class ClassHead(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, pooled: Float[Array, "batch width"], batch: TextBatch) -> Logits:
        return Linear(self.classes, std=INIT_STD, name="output")(dropout(self, pooled, 0.1))


class TextEncoder(BackboneSpec):
    tasks = (TextTask,)
    model_type: ClassVar[str]
    sizes: ClassVar[str]  # The whole numbers that its config.json must have.
    prefix: ClassVar[str]  # Of its weights' names, in a model saved with a head.
    embedding: ClassVar[str]
    body: ClassVar[Any]
    params_of: ClassVar[Any]
    read_pieces: ClassVar[Any]

    @property
    def text(self) -> "TextEncoder":
        return self

    def read(self, settings: TextSettings) -> dict[str, Any]:
        model, wanted, sizes = settings.encoder, self.model_type, hub.model_config(settings.encoder)
        kind = sizes.get("model_type", wanted)
        if kind != wanted or not all(isinstance(sizes.get(n), int) for n in self.sizes.split()):
            raise UserError(
                f"--backbone is {wanted}, and the config.json of {model} describes "
                f"{'no whole ' * (kind == wanted)}{kind}. Give an --encoder of that backbone."
            )
        if (
            activation := sizes.get("hidden_act", sizes.get("ff_activation", "gelu"))
        ) not in _GELUS:
            raise UserError(f"{model} uses {activation}, and only GELU is built. Choose another.")
        if 0 < (most := sizes.get("max_position_embeddings", 0)) < settings.max_length:
            raise UserError(f"{model} has {most} positions. Lower --max_length to that.")
        with files.decoding(f"The tokeniser of {model}"):
            pieces = type(self).read_pieces(model)
            if (size := subwords.subwords_of(pieces).size) > sizes["vocab_size"]:
                raise ValueError(f"{size:,} pieces for {sizes['vocab_size']:,} rows of weights")
        return {"encoder": sizes, "subwords": pieces}

    def build(self, task: TextTask) -> Backbone:
        body = self.body(task.statistics.vocabulary["encoder"], task.pooled)
        return Backbone(body, ClassHead(task.classes) if task.pooled else SpanHead())

    def pretrained(self, task: TextTask, dataset: Dataset) -> Params:
        model, sizes = task.settings.encoder, task.statistics.vocabulary["encoder"]
        weights = PretrainedWeights(model, hub.model_weights(model), self.prefix)
        return type(self).params_of(weights, sizes, task.pooled)


@BACKBONES.register("bert")
class Bert(TextEncoder):
    recipe: ClassVar = {"encoder": "google-bert/bert-base-uncased"}
    model_type, prefix, embedding = "bert", "bert.", "word_embeddings.weight"
    body, params_of, read_pieces = bert.Bert, bert.bert_params, subwords.read_word_pieces
    sizes = """vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size
        max_position_embeddings type_vocab_size"""


@BACKBONES.register("xlnet")
class Xlnet(TextEncoder):
    recipe: ClassVar = {"encoder": "xlnet/xlnet-base-cased"}
    model_type, prefix, embedding = "xlnet", "transformer.", "word_embedding.weight"
    body, params_of, read_pieces = xlnet.Xlnet, xlnet.xlnet_params, subwords.read_sentence_pieces
    sizes = "vocab_size d_model n_layer n_head d_inner"
