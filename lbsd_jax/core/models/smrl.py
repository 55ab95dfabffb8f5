"""S-MRL (Cadene et al., 2019): the question is fused with each region, then max-pooled."""

import functools
import math
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.models import regions
from lbsd_jax.core.models.backbone import Backbone, Body, Logits, Views
from lbsd_jax.core.models.gru import gru_step
from lbsd_jax.core.models.layers import (
    Linear,
    Mlp,
    dropout,
    masked_softmax,
    uniform,
    unit,
)
from lbsd_jax.core.models.products import matmul


def _signed_sqrt(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    # The argument is guarded, not the result, so that the gradient at zero is zero.
    return jnp.sign(x) * jnp.sqrt(jnp.where(x == 0, 1, jnp.abs(x)))


class _Factors(nn.Module):
    """Projects one input, cuts it into chunks, and maps each chunk to `rank` factors."""

    inner: int
    chunk: int
    rank: int

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch chunks rank n"]:
        # A short last chunk is padded with zeros, so that all chunks are one product.
        chunks, init = math.ceil(self.inner / self.chunk), uniform(self.chunk)
        padding = [(0, 0)] * (x.ndim - 1) + [(0, chunks * self.chunk - self.inner)]
        projected = jnp.pad(Linear(self.inner, name="project")(x), padding)
        chunked = projected.reshape(*x.shape[:-1], chunks, -1)
        kernel = self.param("kernel", init, (chunks, self.chunk, self.rank, self.chunk))
        bias = self.param("bias", init, (chunks, self.rank, self.chunk))
        mask = jnp.arange(chunks * self.chunk).reshape(chunks, 1, -1) < self.inner
        return jnp.einsum("...ci,cirs->...crs", chunked, kernel * mask[:, None]) + bias * mask


class Block(nn.Module):
    inner: int
    chunks: int
    rank: int
    features: int

    @nn.compact
    def __call__(
        self, first: Array, second: Array, align: Callable[[Array], Array] = lambda factors: factors
    ) -> Float[Array, "... features"]:
        """Fuses two inputs. `align` maps the rows of the second's factors to those of the first."""
        sizes = self.inner, math.ceil(self.inner / self.chunks), self.rank
        first_factors = _Factors(*sizes, name="first")(first)
        second_factors = align(_Factors(*sizes, name="second")(second))
        chunks = unit(_signed_sqrt(jnp.sum(first_factors * second_factors, axis=-2)))
        fused = chunks.reshape(*chunks.shape[:-2], -1)[..., : self.inner]
        return Linear(self.features, name="output")(fused)


class _BayesianGru(nn.Module):
    """A GRU whose gates each have their own dropout masks, which are the same at every word."""

    size: int

    @nn.compact
    def __call__(self, vectors: Float[Array, "batch words _"]) -> Float[Array, "batch words size"]:
        (rows, _, inputs), size = vectors.shape, self.size
        input_kernel = self.param("input_kernel", uniform(inputs), (3, inputs, size))
        state_kernel = self.param("state_kernel", uniform(size), (3, size, size))
        bias = self.param("bias", uniform(inputs), (3 * size,))
        input_masks = dropout(self, jnp.ones((3, rows, inputs)), 0.25)
        state_masks = dropout(self, jnp.ones((3, rows, size)), 0.25)

        def gates(x: Array, masks: Array, kernels: Array) -> Array:
            return jnp.concatenate([matmul(x * masks[i], kernels[i]) for i in range(3)], axis=-1)

        def step(state: Array, from_input: Array) -> tuple[Array, Array]:
            state = gru_step(from_input, gates(state, state_masks, state_kernel), state)
            return state, state

        from_inputs = gates(vectors.swapaxes(0, 1), input_masks, input_kernel) + bias
        return jax.lax.scan(step, jnp.zeros((rows, size)), from_inputs)[1].swapaxes(0, 1)


class SmrlBody(Body):
    words: int
    word_size: int
    question_size: int
    attention_size: int
    fusion: Block
    views = frozenset({"question", "image"})

    @nn.compact
    def __call__(self, batch: Batch) -> tuple[Float[Array, "batch joint"], Views]:
        regions.check(batch, self)
        table = self.param("embedding", nn.initializers.normal(1), (self.words, self.word_size))
        states = _BayesianGru(self.question_size, name="gru")(table[batch["words"]])
        scores = Mlp((self.attention_size, 2), name="attention")(states).swapaxes(1, 2)
        glimpses = masked_softmax(scores, batch["words"][:, None] != 0) @ states
        question = glimpses.reshape(len(states), -1)
        align = functools.partial(regions.own_image, batch)
        fused = self.fusion(question[:, None], batch["regions"], align)
        if "region_mask" in batch:
            fused = jnp.where(batch["region_mask"][..., None], fused, -jnp.inf)
        return fused.max(axis=1), {"question": question, "image": regions.mean_region(batch)}


class SmrlHead(nn.Module):
    sizes: Sequence[int]

    @nn.compact
    def __call__(self, joint: Float[Array, "batch joint"], batch: Batch) -> Logits:
        return Mlp(self.sizes, name="mlp")(joint)


class SMRL(Backbone):
    """The model of RUBi and CF-VQA. Inner widths scale with the joint size, published as 2048."""

    words: int
    answers: int
    word_size: int = 620
    question_size: int = 2400
    joint_size: int = 2048

    def setup(self) -> None:
        joint = self.joint_size
        inner, attention, hidden = (max(1, joint * width // 2048) for width in (1000, 512, 1024))
        fusion = Block(inner, chunks=20, rank=15, features=joint, parent=None)
        self.body = SmrlBody(self.words, self.word_size, self.question_size, attention, fusion)
        self.head = SmrlHead((hidden, hidden, self.answers))
