"""What every backbone is: a body that encodes the inputs, and a head that scores the classes."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.core.batch import Batch

Views = dict[str, Array]
Hidden = Float[Array, "batch ..."]  # A vector for each example, or one for each token.
Logits = Float[Array, "batch *slots classes"]


class Encoded(NamedTuple):
    logits: Logits
    hidden: Hidden  # What the head and a method's gate read.
    views: Views  # Inner values that methods may need: question, image, attended, attention.


class Body(nn.Module):
    """Encodes a batch. It returns the hidden state, and the views that it names in `views`.

    The name `masking` has no array. It promises that editing `words` or `region_mask` hides things.
    """

    views: ClassVar[frozenset[str]] = frozenset()


class NoHead(nn.Module):
    """Stands in where a method has a head of its own. Its logits only have the right shape."""

    def __call__(self, hidden: Hidden, batch: Batch) -> Logits:
        return jnp.zeros_like(batch["prior"])


class Backbone(nn.Module):
    """Its parameters are {"body": ..., "head": ...}, so either can be loaded or frozen alone."""

    body: Body
    head: nn.Module

    def __call__(self, batch: Batch) -> Encoded:
        return self.classify(*self.encode(batch), batch)

    def encode(self, batch: Batch) -> tuple[Hidden, Views]:
        return self.body(batch)

    def classify(self, hidden: Hidden, views: Views, batch: Batch) -> Encoded:
        return Encoded(self.head(hidden, batch), hidden, views)
