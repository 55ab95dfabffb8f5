"""S-MRL (Cadene et al., 2019): the question is fused with each region, then max-pooled."""

import functools
from collections.abc import Sequence
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax import console
from lbsd_jax.config import Recipe, VqaSettings
from lbsd_jax.core.batch import VqaBatch
from lbsd_jax.core.models import regions
from lbsd_jax.core.models.backbone import Backbone, Body, Logits, Views
from lbsd_jax.core.models.block import Block
from lbsd_jax.core.models.gru import gru_step
from lbsd_jax.core.models.layers import Mlp, dropout, masked_softmax, uniform
from lbsd_jax.core.models.products import matmul
from lbsd_jax.data.prepared import Dataset
from lbsd_jax.data.vocabulary import SPECIAL_WORDS
from lbsd_jax.encoders.pretrained import Params
from lbsd_jax.training.backbones.base import BACKBONES, BackboneSpec
from lbsd_jax.training.backbones.skip_thoughts import read_skip_thoughts
from lbsd_jax.training.tasks.vqa.task import Vqa
from lbsd_jax.training.tasks.vqa.words import Words

# Under this joint size each chunk of the fusion is one number, whose norm passes no gradient.
_NARROWEST = 44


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
    def __call__(self, batch: VqaBatch) -> tuple[Float[Array, "batch joint"], Views]:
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
    def __call__(self, joint: Float[Array, "batch joint"], batch: VqaBatch) -> Logits:
        return Mlp(self.sizes, name="mlp")(joint)


@BACKBONES.register("smrl")
class Smrl(BackboneSpec):
    tasks = (Vqa,)
    text = Words()
    recipe: ClassVar = {
        "objective": "softmax",
        "optimizer": "adam",
        "learning_rate": 6e-4,
        "schedule": "smrl",
        "epochs": 22,
        "batch_size": 256,
        "question_size": 2400,
        "joint_size": 2048,
        "word_size": 620,
        "tokenizer": "mcb",
        "max_words": 25,
        "min_answer_count": 1,
        "max_answers": 3000,
        "sample_targets": True,
    }

    def build(self, task: Vqa) -> Backbone:
        """Returns S-MRL. Inner widths scale with the joint size, and are as published at 2048."""
        settings, joint = task.settings, task.settings.joint_size
        inner, attention, hidden = (max(1, joint * width // 2048) for width in (1000, 512, 1024))
        fusion = Block(inner, chunks=20, rank=15, features=joint)
        body = SmrlBody(task.words, settings.word_size, settings.question_size, attention, fusion)
        return Backbone(body, SmrlHead((hidden, hidden, task.classes)))

    def suited_to(self, settings: VqaSettings, dataset: Dataset) -> Recipe:
        return {"question_size": 2400, "word_size": 620} if settings.skip_thoughts else {}

    def pretrained(self, task: Vqa, dataset: Dataset) -> Params:
        if task.settings.joint_size < _NARROWEST:
            console.warn(
                "At this size S-MRL cannot learn its fusion or its question encoder. Give a "
                f"--joint_size of {_NARROWEST} or more."
            )
        if folder := task.settings.skip_thoughts:
            return read_skip_thoughts(folder, [*SPECIAL_WORDS, *task.vocabulary.words])
        console.say("S-MRL's words and GRU start at random: --skip_thoughts was not given.")
        return {}
