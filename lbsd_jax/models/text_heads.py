"""The heads that BERT and XLNet share."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.batch import TextBatch
from lbsd_jax.models.backbone import Logits
from lbsd_jax.models.layers import Linear, dropout
from lbsd_jax.models.transformer import INIT_STD, States


class SpanHead(nn.Module):
    """Scores each token as the answer's start and as its end. Padding is ruled out."""

    @nn.compact
    def __call__(self, states: States, batch: TextBatch) -> Float[Array, "batch 2 tokens"]:
        logits = Linear(2, std=INIT_STD, name="output")(states).swapaxes(1, 2)
        return jnp.where(batch["token_mask"][:, None], logits, -jnp.inf)


class ClassHead(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, pooled: Float[Array, "batch width"], batch: TextBatch) -> Logits:
        return Linear(self.classes, std=INIT_STD, name="output")(dropout(self, pooled, 0.1))
