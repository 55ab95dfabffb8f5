"""A user's method that leans on all that the first release offered one."""

import flax.linen as nn
import jax
import jax.numpy as jnp

import lbsd_jax
from lbsd_jax.losses.objectives import Objective, Sigmoid
from lbsd_jax.methods.base import Context, Method
from lbsd_jax.methods.branch import Branch
from lbsd_jax.models import regions
from lbsd_jax.models.backbone import Batch, Encoded


@lbsd_jax.register_method("reworded")
class Reworded(Method):
    weight: float = 0.5
    needs = frozenset({"question", "attention"})
    fuses = True

    @classmethod
    def choose_objective(cls, objective: Objective, options):
        return Sigmoid()

    def setup(self):
        self.question = Branch("question", 4)

    def heads(self, encoded: Encoded, batch: Batch):
        logits, _, _ = encoded
        return lbsd_jax.Heads(logits + self.question(encoded)[0] + batch["prior"], logits)

    def loss(self, encoded: Encoded, batch: Batch, context: Context):
        hidden = jnp.where(batch["content_mask"], batch["mask_word"], batch["words"])
        blind = context.encode(regions.unshared(batch) | {"words": hidden}).logits
        extra = self.weight * jax.nn.softmax(blind).max(axis=1)
        return super().loss(encoded, batch, context) + extra

    @nn.nowrap
    def follow_ups(self, before, after, batch):
        kept = batch["mask"] & jax.random.bernoulli(before.batch_key, 0.9)
        targets = jax.nn.sigmoid(after.encode(dict(batch)).logits)
        return [{**batch, "words": batch["words"][:, ::-1], "targets": targets, "mask": kept}]
