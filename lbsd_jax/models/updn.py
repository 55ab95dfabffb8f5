"""Bottom-up and top-down attention (Anderson et al., 2018), as the debiasing papers build it."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lbsd_jax.batch import VqaBatch
from lbsd_jax.models import regions
from lbsd_jax.models.backbone import Backbone, Body, Logits, Views
from lbsd_jax.models.gru import Gru
from lbsd_jax.models.layers import WeightNorm, dropout, masked_softmax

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
