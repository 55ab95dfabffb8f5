"""UpDn (Anderson et al., 2018), as the debiasing papers build it and Clark et al. train it."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from lbsd_jax import console
from lbsd_jax.config import Recipe, VqaSettings
from lbsd_jax.core.batch import VqaBatch
from lbsd_jax.core.models import regions
from lbsd_jax.core.models.backbone import Backbone, Body, Logits, Views
from lbsd_jax.core.models.gru import Gru
from lbsd_jax.core.models.layers import WeightNorm, dropout, masked_softmax
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.encoders.pretrained import Params
from lbsd_jax.errors import UserError
from lbsd_jax.training.backbones.base import BACKBONES, BackboneSpec
from lbsd_jax.training.tasks.vqa.task import Vqa
from lbsd_jax.training.tasks.vqa.words import Words

_BLANK_WORDS = 2  # Padding and the unknown word are zero vectors that never train.


class WordVectors(nn.Module):
    """Embeds the questions' words. CSS differentiates by `word_offsets` to rank them."""

    words: int
    word_size: int

    def setup(self) -> None:
        shape = (self.words, self.word_size)
        self.embedding = self.param("embedding", nn.initializers.normal(1), shape)

    def embed(self, ids: Int[Array, "*shape"]) -> Float[Array, "*shape word_size"]:
        return jnp.where(ids[..., None] < _BLANK_WORDS, 0, self.embedding[ids])

    def __call__(self, batch: VqaBatch) -> Float[Array, "batch words word_size"]:
        return self.embed(batch["words"]) + batch.get("word_offsets", 0)


class _Question(WordVectors):
    """Returns a GRU's last state for each question, through the batch's prefix tree if any."""

    size: int

    @nn.compact
    def __call__(self, batch: VqaBatch) -> Float[Array, "batch size"]:
        gru = Gru(self.size, self.word_size, name="gru")
        if (tree := batch.get("prefixes")) is not None:
            return gru.packed(self.embed(tree.words), tree.node_words, tree.parents, tree.leaves)
        return gru(super().__call__(batch))


class _Attention(nn.Module):
    """Returns each question's weights over the regions of its image."""

    size: int

    @nn.compact
    def __call__(self, batch: VqaBatch, question: Array) -> Float[Array, "batch regions"]:
        # The published code drops units of the product of the question and each region. Dropping
        # the region's units does the same, with one mask for all of an image's questions, and that
        # large product is then never stored.
        keys = dropout(self, nn.relu(WeightNorm(self.size, name="image")(batch["regions"])), 0.2)
        kernel, scale, bias = WeightNorm(1, name="score").weights(self.size)
        queries = nn.relu(WeightNorm(self.size, name="question")(question)) * (scale * kernel.T)
        scores = regions.region_dots(regions.by_image(batch, queries), keys)
        return masked_softmax(regions.by_question(batch, scores) + bias, batch.get("region_mask"))


class UpDnBody(Body):
    """Returns the product of the question's projection and the attended image's."""

    words: int
    word_size: int
    question_size: int
    joint_size: int
    views = frozenset({"question", "image", "attended", "attention", "masking"})

    @nn.compact
    def __call__(self, batch: VqaBatch) -> tuple[Float[Array, "batch joint"], Views]:
        question = _Question(self.words, self.word_size, self.question_size, name="question")(batch)
        attention = _Attention(self.joint_size, name="attention")(batch, question)
        from_question = WeightNorm(self.joint_size, name="question_net")(question)
        attended = regions.pooled(batch, attention)
        from_image = WeightNorm(self.joint_size, name="image_net")(attended)
        views = {"question": question, "image": regions.mean_region(batch), "attention": attention}
        return nn.relu(from_question) * nn.relu(from_image), views | {"attended": attended}


class UpDnHead(nn.Module):
    answers: int

    @nn.compact
    def __call__(self, joint: Float[Array, "batch joint"], batch: VqaBatch) -> Logits:
        hidden = nn.relu(WeightNorm(2 * joint.shape[-1], name="hidden")(joint))
        return WeightNorm(self.answers, name="output")(dropout(self, hidden, 0.5))


def updn(words: int, answers: int, word_size: int, question_size: int, joint_size: int) -> Backbone:
    return Backbone(UpDnBody(words, word_size, question_size, joint_size), UpDnHead(answers))


@BACKBONES.register("updn")
class UpDn(BackboneSpec):
    tasks = (Vqa,)
    text = Words(pad_front=True, packed=True, pretrained=True)
    recipe: ClassVar = {
        "objective": "sigmoid",
        "optimizer": "adamax",
        "learning_rate": 0.002,
        "schedule": "constant",
        "tokenizer": "updn",
        "max_words": 14,
        "min_answer_count": 9,
        "max_answers": 0,
        "sample_targets": False,
    }

    def build(self, task: Vqa) -> Backbone:
        sizes = task.settings.word_size, task.settings.question_size, task.settings.joint_size
        return updn(task.words, task.classes, *sizes)

    def suited_to(self, settings: VqaSettings, dataset: Dataset) -> Recipe:
        vectors = dataset.word_vectors
        return {"word_size": vectors["vector"].shape[1]} if vectors else {}

    def pretrained(self, task: Vqa, dataset: Dataset) -> Params:
        """Returns word embeddings from the data's GloVe vectors, if it has any."""
        if not dataset.word_vectors:
            console.say("Word embeddings start at random: the data was prepared without --glove.")
            return {}
        words, vectors = dataset.word_vectors["word"], dataset.word_vectors["vector"]
        if vectors.shape[1] != task.settings.word_size:
            raise UserError(
                f"--word_size is {task.settings.word_size}, and the data's word vectors are "
                f"{vectors.shape[1]} wide. Add --word_size={vectors.shape[1]}, or prepare the data "
                "with --glove= to leave them out."
            )
        # Words that GloVe lacks start at zero, as in the published code.
        table = np.zeros((task.words, vectors.shape[1]), np.float32)
        table[[task.vocabulary.word_ids[word] for word in words]] = vectors
        console.say(f"Word embeddings start from GloVe for {len(words):,} words.")
        return {"question": {"embedding": table}}
