"""D-VQA (Wen et al., 2021): biased features are told apart, and mismatched pairs are punished."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int

from lbsd_jax.losses.objectives import Objective, Sigmoid, plain_loss
from lbsd_jax.losses.random_image import random_image_loss
from lbsd_jax.methods.base import Context, Heads, Losses, Method, register_method
from lbsd_jax.models import regions
from lbsd_jax.models.backbone import Encoded
from lbsd_jax.models.layers import WeightNorm
from lbsd_jax.vectors import unit

Features = Float[Array, "batch size"]
_THREE_OF_TEN = 0.9  # VQA's accuracy where three people agree. D-VQA's targets are 1 from there on.


class BatchNorm(nn.Module):
    """Without scale or shift. Given a context it trains, and then `moves` its running figures."""

    @nn.compact
    def __call__(self, x: Features, context: Context | None = None, moves: Any = True) -> Features:
        running = [
            self.variable("state", name, start, x.shape[-1:])
            for name, start in (("mean", jnp.zeros), ("variance", jnp.ones))
        ]
        mean, variance = (own.value for own in running)
        if context:
            mean = context.mean(x)
            variance, count = context.mean((x - mean) ** 2), context.gather(context.mask).sum()
            unbiased = variance * count / jnp.maximum(count - 1, 1)
            for own, now in zip(running, (mean, unbiased), strict=True):
                own.value += 0.1 * moves * (not self.is_initializing()) * (now - own.value)
        return (x - mean) * jax.lax.rsqrt(variance + 1e-5)


class Branches(nn.Module):
    """Returns the losses of the question's, the image's and the debiased branch, and L_con."""

    @nn.compact
    def __call__(self, q: Features, v: Features, h: Features, targets: Array) -> Losses:
        def fc(x: Features, name: str) -> Features:
            return nn.relu(WeightNorm(h.shape[-1], name=name)(x))

        e = {k: fc(fc(stop_gradient(x), f"{k}_0"), f"{k}_1") for k, x in (("q", q), ("v", v))}
        b = jnp.stack([nn.sigmoid(WeightNorm(1, name=f"{k}_gate")(e[k])) * e[k] for k in e])
        e_b = jnp.sum(nn.softmax(WeightNorm(1, name="mix")(b), axis=0) * b, axis=0)
        e["d"] = fc(stop_gradient(h) - e_b, "d_0")
        contrastive = nn.softplus(jnp.sum(unit(h) * (unit(e_b) - unit(e["d"])), axis=-1))
        logits = (WeightNorm(targets.shape[-1], name=f"{k}_answers")(e[k]) for k in e)
        return contrastive + sum(plain_loss(z, targets) for z in logits)


@register_method("dvqa")
class DVqa(Method):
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
        return Heads(z := self.classify(encoded.hidden, batch), z)

    @nn.nowrap
    def draw(self, context: Context) -> Int[Array, "2 batch"]:
        """Returns, for two permutations of the whole batch, the row that each example is given."""
        draws = jax.vmap(lambda key: jax.random.uniform(key, (2,)))(context.keys)
        draws = context.gather(jnp.where(context.mask[:, None], draws, jnp.inf))
        rank = jnp.cumsum(context.gather(context.mask)) - 1
        return jnp.argsort(draws, axis=0)[rank[context.rows]].T

    def mismatch_loss(self, encoded: Encoded, batch: Any, context: Context) -> Losses:
        """Permuting the questions is permuting the images back, with the targets going along."""
        rows, on = self.draw(context), context.epoch >= self.start

        def mismatched(rows: Array) -> tuple[Features, Array]:
            own = regions.unshared(batch)
            images = jax.tree.map(
                lambda x: x[rows], context.gather((own["regions"], own.get("region_mask")))
            )
            # Batches hold an image's questions together, which must not add pairs that do match.
            counts = (images[0] != own["regions"]).any(axis=(1, 2)) | (rows == context.rows)
            return context.encode(regions.with_images(batch, *images)).hidden, counts

        idle = jnp.zeros_like(encoded.hidden), jnp.zeros_like(context.mask)
        passes = jax.lax.cond(on, lambda: [*map(mismatched, rows)], lambda: [idle] * 2)
        targets = batch["targets"], context.gather(batch["targets"])[rows[1]]
        of_image, of_question = (
            counts * random_image_loss(self.classify(hidden, batch, context, on), own)
            for (hidden, counts), own in zip(passes, targets, strict=True)
        )
        return of_image + self.question_weight * of_question

    def loss(self, encoded: Encoded, batch: Any, context: Context) -> Losses:
        h, views = encoded.hidden, encoded.views
        targets = jnp.minimum(1, batch["targets"] / _THREE_OF_TEN)
        loss = plain_loss(self.classify(h, batch, context), targets)
        loss += self.branches(views["question"], views.get("attended", views["image"]), h, targets)
        return loss + self.pair_weight * self.mismatch_loss(encoded, batch, context)
