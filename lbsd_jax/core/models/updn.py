"""UpDn (Anderson et al., 2018), as the debiasing papers build it, and its variant SSL."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.models import regions
from lbsd_jax.core.models.backbone import Backbone, Body, Logits, Views
from lbsd_jax.core.models.gru import Gru
from lbsd_jax.core.models.layers import WeightNorm, dropout, masked_softmax

UNKNOWN_WORD = 1  # It and the padding before it are zero vectors that never train.


class WordVectors(nn.Module):
    """Embeds the questions' words. CSS differentiates by `word_offsets` to rank them."""

    words: int
    word_size: int

    def setup(self) -> None:
        shape = (self.words, self.word_size)
        self.embedding = self.param("embedding", nn.initializers.normal(1), shape)

    def embed(self, ids: Int[Array, "*shape"]) -> Float[Array, "*shape word_size"]:
        vectors = jnp.take(self.embedding, ids, axis=0)  # An id past the end gives NaN.
        return jnp.where(ids[..., None] <= UNKNOWN_WORD, 0, vectors)

    def __call__(self, batch: Batch) -> Float[Array, "batch words word_size"]:
        return self.embed(batch["words"]) + batch.get("word_offsets", 0)


class _Question(WordVectors):
    """Returns a GRU's last state for each question, through the batch's prefix tree if any."""

    size: int

    @nn.compact
    def __call__(self, batch: Batch) -> Float[Array, "batch size"]:
        gru = Gru(self.size, self.word_size, name="gru")
        if (tree := batch.get("prefixes")) is not None:
            return gru.packed(self.embed(tree.words), tree.node_words, tree.parents, tree.leaves)
        return gru(super().__call__(batch))


class _Attention(nn.Module):
    """Returns each question's weights over the regions of its image."""

    size: int

    @nn.compact
    def __call__(self, batch: Batch, question: Array) -> Float[Array, "batch regions"]:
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
    def __call__(self, batch: Batch) -> tuple[Float[Array, "batch joint"], Views]:
        regions.check(batch, self, "image_net")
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
    def __call__(self, joint: Float[Array, "batch joint"], batch: Batch) -> Logits:
        hidden = nn.relu(WeightNorm(2 * joint.shape[-1], name="hidden")(joint))
        return WeightNorm(self.answers, name="output")(dropout(self, hidden, 0.5))


class UpDn(Backbone):
    """A GRU reads the question, attends to the image's regions, and a classifier answers.

    It reads `words`, `regions` and any `region_mask`. The papers pad questions at the front, since
    the GRU runs through the padding too. The default sizes are those of the published LMH code.
    """

    words: int  # In the vocabulary, with 0 for padding and 1 for an unknown word.
    answers: int
    word_size: int = 300
    question_size: int = 1024
    joint_size: int = 1024

    def setup(self) -> None:
        self.body = UpDnBody(self.words, self.word_size, self.question_size, self.joint_size)
        self.head = UpDnHead(self.answers)


class SslBody(UpDnBody):
    """Has the sizes and the views of UpDn's body, and adds up two attentions."""

    @nn.compact
    def __call__(self, batch: Batch) -> tuple[Float[Array, "batch joint"], Views]:
        def dense(x: Array, name: str, rate: float) -> Array:
            return dropout(self, nn.relu(WeightNorm(self.joint_size, name=name)(x)), rate)

        def glimpse(name: str) -> Float[Array, "batch regions"]:
            keys = regions.own_image(batch, dense(batch["regions"], f"{name}_image", 0.2))
            query = dense(question, f"{name}_question", 0.2)
            joint = dense(keys * query[:, None], f"{name}_joint", 0.2)
            scores = WeightNorm(1, name=f"{name}_score")(joint)[..., 0]
            return masked_softmax(scores, batch.get("region_mask"))

        regions.check(batch, self, "image_net")
        vectors = WordVectors(self.words, self.word_size, name="question")(batch)
        question = Gru(self.question_size, self.word_size, name="gru")(dropout(self, vectors, 0.4))
        attention = glimpse("first") + glimpse("second")
        attended = regions.pooled(batch, attention)
        views = {"question": question, "image": regions.mean_region(batch), "attended": attended}
        hidden = dense(question, "question_net", 0.1) * dense(attended, "image_net", 0.1)
        return hidden, views | {"attention": attention / 2}


class SSL(UpDn):
    """The UpDn of Zhu et al. (2020), which D-VQA builds on: two glimpses, and more dropout."""

    def setup(self) -> None:
        self.body = SslBody(self.words, self.word_size, self.question_size, self.joint_size)
        self.head = UpDnHead(self.answers)
