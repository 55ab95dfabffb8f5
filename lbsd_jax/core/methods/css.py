"""Counterfactual samples synthesizing (Chen et al., 2020), on top of LMH.

After each batch comes a second update, on the same questions with their critical word or their
critical objects hidden, and without the answers that those alone give.
"""

from collections.abc import Iterable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.methods.base import Context, named
from lbsd_jax.core.methods.priors import LMH
from lbsd_jax.core.models import regions
from lbsd_jax.core.models.updn import UNKNOWN_WORD

_WITHDRAWN_ANSWERS = 5
_CRITICAL_SHARE = 0.65


def _evidence(context: Context, batch: Batch) -> Float[Array, ""]:
    return jnp.sum(context.encode(batch).logits, where=batch["targets"] > 0)


def word_scores(context: Context, batch: Batch) -> Float[Array, "batch words"]:
    """Returns the gradient of the true answers' logits, summed over each word's vector."""
    offsets = jnp.zeros((*batch["words"].shape, 1))
    return jax.grad(lambda x: _evidence(context, batch | {"word_offsets": x}))(offsets)[..., 0]


def object_scores(context: Context, batch: Batch) -> Float[Array, "batch regions"]:
    """Returns the gradient of the true answers' logits, summed over each object's features."""
    batch = regions.unshared(batch)  # A shared image would sum over its questions.
    gradient = jax.grad(lambda x: _evidence(context, batch | {"regions": x}))(batch["regions"])
    return gradient.sum(axis=-1)


def _ranks(
    values: Float[Array, "batch items"], among: Bool[Array, "batch items"]
) -> Int[Array, "batch items"]:
    """Ranks from 0 for the largest; items that are not `among` come last."""
    return jnp.argsort(jnp.argsort(jnp.where(among, -values, jnp.inf), axis=1), axis=1)


def dynamic_count(
    scores: Float[Array, "batch regions"], candidates: Bool[Array, "batch regions"]
) -> Int[Array, "batch 1"]:
    """Returns how many of the best objects together stay within the critical share; at least 1."""
    shares = jnp.sort(nn.softmax(10 * scores, where=candidates), axis=1, descending=True)
    return jnp.maximum(1, jnp.sum(shares.cumsum(axis=1) <= _CRITICAL_SHARE, axis=1, keepdims=True))


def assign_answers(
    targets: Float[Array, "batch answers"], probe_logits: Float[Array, "batch answers"]
) -> Float[Array, "batch answers"]:
    """Withdraws the answers that the critical items give on their own."""
    top = jax.lax.top_k(probe_logits, min(_WITHDRAWN_ANSWERS, targets.shape[1]))[1]
    return targets.at[jnp.arange(len(targets))[:, None], top].set(0)


@named("css")
class CSS(LMH):
    """CSS: LMH, with a second update on questions whose critical word or objects are hidden."""

    counterfactual: Literal["both", "question", "image"] = "both"
    candidates: int = 9  # With hints: how many of the most relevant objects can be critical.
    critical_objects: int = 0  # 0 finds the number for each question.
    dynamic_order: Literal["hints", "scores"] = "hints"  # The published code goes by hints.
    needs = frozenset({"prior", "masking"})  # Words and objects are hidden from it.

    @nn.nowrap
    def critical_mask(self, scores: Float[Array, "batch regions"], batch: Batch) -> Array:
        """Marks each question's critical objects."""
        candidates = batch.get("region_mask", jnp.ones(scores.shape, bool))
        order = scores
        if "hints" in batch:
            candidates &= _ranks(batch["hints"], candidates) < self.candidates
            if not self.critical_objects and self.dynamic_order == "hints":
                order = batch["hints"]
        count = self.critical_objects or dynamic_count(scores, candidates)
        return candidates & (_ranks(order, candidates) < count)

    @nn.nowrap
    def _hide_objects(self, before: Context, after: Context, batch: Batch) -> Any:
        critical = self.critical_mask(object_scores(before, batch), batch)
        probe = after.encode(batch | {"region_mask": critical})
        others = batch.get("region_mask", True) & ~critical
        return {"region_mask": others, "targets": assign_answers(batch["targets"], probe.logits)}

    @nn.nowrap
    def _hide_word(self, before: Context, after: Context, batch: Batch) -> Any:
        words, mask_word = batch["words"], batch.get("mask_word", UNKNOWN_WORD)
        content = batch.get("content_mask", words != 0)
        critical = content & (_ranks(word_scores(before, batch), content) == 0)
        kept = critical | (~content & (words != 0))  # Not the padding, as in the published code.
        probe = after.encode(batch | {"words": jnp.where(kept, words, mask_word)})
        return {
            "words": jnp.where(critical, mask_word, words),
            "targets": assign_answers(batch["targets"], probe.logits),
            "mask": batch["mask"] & content.any(axis=1),  # A bare prefix has no word to hide.
        }

    @nn.nowrap
    def follow_ups(self, before: Context, after: Context, batch: Any) -> Iterable[Batch]:
        if self.counterfactual != "both":
            hide = self._hide_objects if self.counterfactual == "image" else self._hide_word
            return [batch | hide(before, after, batch)]
        # Both branches must return the same arrays.
        unchanged = {name: batch[name] for name in ("words", "mask")}
        shape = len(batch["words"]), batch["regions"].shape[1]
        unchanged["region_mask"] = batch.get("region_mask", jnp.ones(shape, bool))
        changes = jax.lax.cond(
            jax.random.bernoulli(before.batch_key),
            lambda: unchanged | self._hide_word(before, after, batch),
            lambda: unchanged | self._hide_objects(before, after, batch),
        )
        return [batch | changes]
