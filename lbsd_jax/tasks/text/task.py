"""What the two text tasks share: a pretrained encoder and its tokeniser."""

import abc
import functools
from typing import Any

from lbsd_jax.columns import Columns
from lbsd_jax.config import Config
from lbsd_jax.data.batches import Examples
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.errors import UserError
from lbsd_jax.io import hub
from lbsd_jax.tasks.base import Task
from lbsd_jax.tasks.text import subwords

_SIZES = {
    "bert": (
        "vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads",
        "intermediate_size", "max_position_embeddings", "type_vocab_size",
    ),
    "xlnet": ("vocab_size", "d_model", "n_layer", "n_head", "d_inner"),
}  # fmt: skip
_GELUS = ("gelu", "gelu_new", "gelu_pytorch_tanh")


def read_encoder(config: Config) -> dict[str, Any]:
    """Returns the encoder's configuration and tokeniser, as a run keeps them."""
    model, backbone = config.encoder, config.backbone
    sizes = hub.model_config(model)
    kind = sizes.get("model_type", backbone)
    if kind != backbone or not all(isinstance(sizes.get(name), int) for name in _SIZES[backbone]):
        raise UserError(
            f"--backbone is {backbone}, and the config.json of {model} describes "
            f"{'no whole ' * (kind == backbone)}{kind}. Give a BERT, or an XLNet with "
            "--backbone=xlnet."
        )
    if (activation := sizes.get("hidden_act", sizes.get("ff_activation", "gelu"))) not in _GELUS:
        raise UserError(f"{model} uses {activation}, and only GELU is implemented. Choose another.")
    if backbone == "bert" and config.max_length > (most := sizes["max_position_embeddings"]):
        raise UserError(
            f"--max_length is {config.max_length}, and {model} has {most} positions. Lower it."
        )
    return {"encoder": sizes, "subwords": subwords.describe(model, backbone, sizes["vocab_size"])}


class TextTask(Task):
    @functools.cached_property
    def subwords(self) -> subwords.Subwords:
        return subwords.subwords_of(self.statistics.vocabulary["subwords"])

    def describe(self, dataset: Dataset) -> list[str]:
        config = self.config
        return [
            f"Encoder: {config.encoder}; --batch_size={config.batch_size} --epochs={config.epochs}."
        ]

    def examples(self, dataset: Dataset, split: str) -> Examples:
        return self.examples_of(dataset.splits[split])

    @abc.abstractmethod
    def examples_of(self, split: Columns) -> Examples: ...

    def details(self, split: Columns) -> Columns:
        return super().details(split) | {"cluster": split["group"]}
