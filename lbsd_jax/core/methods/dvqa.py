"""D-VQA (Wen et al., 2021): biased features are told apart, and mismatched pairs are punished."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int

from lbsd_jax.core.losses.objectives import Objective, Sigmoid, plain_loss, random_image_loss
from lbsd_jax.core.methods.base import Context, Heads, Losses, Method, named
from lbsd_jax.core.models import regions
from lbsd_jax.core.models.backbone import Encoded
from lbsd_jax.core.models.layers import WeightNorm, unit

Features = Float[Array, "batch size"]
_THREE_OF_TEN = 0.9  # VQA's accuracy where three people agree. D-VQA's targets are 1 from there on.


class BatchNorm(nn.Module):
    """Has no scale or shift. With a context it uses the batch's statistics, else running ones."""

    @nn.compact
    def __call__(self, x: Features, context: Context | None = None, moves: Any = True) -> Features:
        running_mean = self.variable("state", "mean", jnp.zeros, x.shape[-1:])
        running_variance = self.variable("state", "variance", jnp.ones, x.shape[-1:])
        mean, variance = running_mean.value, running_variance.value
        if context:
            mean = context.mean(x)
            variance, count = context.mean((x - mean) ** 2), context.gather(context.mask).sum()
            unbiased = variance * count / jnp.maximum(count - 1, 1)
            if not self.is_initializing():
                momentum = jnp.where(moves, 0.1, 0)
                running_mean.value += momentum * (mean - running_mean.value)
                running_variance.value += momentum * (unbiased - running_variance.value)
        return (x - mean) * jax.lax.rsqrt(variance + 1e-5)


class Branches(nn.Module):
    """Returns the losses of the question's, the image's and the debiased branch, and L_con."""

    @nn.compact
    def __call__(self, q: Features, v: Features, h: Features, targets: Array) -> Losses:
        def fc(x: Features, name: str) -> Features:
            return nn.relu(WeightNorm(h.shape[-1], name=name)(x))

        def gated(e: Features, name: str) -> Features:
            return nn.sigmoid(WeightNorm(1, name=name)(e)) * e

        def loss(e: Features, name: str) -> Losses:
            return plain_loss(WeightNorm(targets.shape[-1], name=name)(e), targets)

        e_q = fc(fc(stop_gradient(q), "q_0"), "q_1")
        e_v = fc(fc(stop_gradient(v), "v_0"), "v_1")
        biases = jnp.stack([gated(e_q, "q_gate"), gated(e_v, "v_gate")])
        e_b = jnp.sum(nn.softmax(WeightNorm(1, name="mix")(biases), axis=0) * biases, axis=0)
        e_d = fc(stop_gradient(h) - e_b, "d_0")
        contrastive = nn.softplus(jnp.sum(unit(h) * (unit(e_b) - unit(e_d)), axis=-1))
        branches = loss(e_q, "q_answers") + loss(e_v, "v_answers") + loss(e_d, "d_answers")
        return contrastive + branches


@named("dvqa")
class DVQA(Method):
    """D-VQA: subtracts the biased features, and punishes answers to mismatched pairs."""

    start: int = 12  # Epochs before the mismatched pairs begin.
    pair_weight: float = 3.0
    question_weight: float = 0.7
    batch_norm: bool = True
    own_head = True
    needs = frozenset({"question", "image"})
    why_not_teacher = "Its branches never join its answer, so it has no fused prediction."

    @classmethod
    def choose_objective(cls, objective: Objective, options: Mapping[str, Any]) -> Objective:
        return Sigmoid()

    def setup(self) -> None:
        self.norm, self.branches = BatchNorm(), Branches()

    def classify(self, hidden: Features, batch: Any, *training: Any) -> Array:
        return self.twin.head(self.norm(hidden, *training) if self.batch_norm else hidden, batch)

    def heads(self, encoded: Encoded, batch: Any) -> Heads:
        logits = self.classify(encoded.hidden, batch)
        return Heads(logits, logits)

    @nn.nowrap
    def draw(self, context: Context) -> Int[Array, "2 batch"]:
        """Returns, for two permutations of the whole batch, the row that each example is given."""
        draws = jax.vmap(lambda key: jax.random.uniform(key, (2,)))(context.keys)
        draws = context.gather(jnp.where(context.mask[:, None], draws, jnp.inf))
        rank = jnp.cumsum(context.gather(context.mask)) - 1
        return jnp.argsort(draws, axis=0)[rank[context.rows]].T

    def mismatch_loss(self, encoded: Encoded, batch: Any, context: Context) -> Losses:
        """Returns the probability of the best answer under another image, or another question."""
        rows, started = self.draw(context), context.epoch >= self.start

        def mismatched(rows: Array) -> tuple[Features, Array]:
            unshared = regions.unshared(batch)
            all_images = context.gather((unshared["regions"], unshared.get("region_mask")))
            features, mask = jax.tree.map(lambda x: x[rows], all_images)
            # Batches hold an image's questions together, which must not add pairs that do match.
            counted = (features != unshared["regions"]).any(axis=(1, 2)) | (rows == context.rows)
            return context.encode(regions.with_images(batch, features, mask)).hidden, counted

        def loss(pairs: tuple[Features, Array], targets: Array) -> Losses:
            hidden, counted = pairs
            logits = self.classify(hidden, batch, context, started)
            return counted * random_image_loss(logits, targets)

        idle = jnp.zeros_like(encoded.hidden), jnp.zeros_like(context.mask)
        first, second = jax.lax.cond(started, lambda: [*map(mismatched, rows)], lambda: [idle] * 2)
        of_image = loss(first, batch["targets"])
        # Permuting the questions is permuting the images back, with the targets going along.
        of_question = loss(second, context.gather(batch["targets"])[rows[1]])
        return of_image + self.question_weight * of_question

    def loss(self, encoded: Encoded, batch: Any, context: Context) -> Losses:
        h, views = encoded.hidden, encoded.views
        targets = jnp.minimum(1, batch["targets"] / _THREE_OF_TEN)
        loss = plain_loss(self.classify(h, batch, context), targets)
        loss += self.branches(views["question"], views.get("attended", views["image"]), h, targets)
        return loss + self.pair_weight * self.mismatch_loss(encoded, batch, context)
