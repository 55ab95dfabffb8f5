"""What every backbone is: a body that encodes the inputs, and a head that scores the classes."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.batch import Batch

Views = dict[str, Array]


class Encoded(NamedTuple):
    logits: Float[Array, "batch *slots classes"]
    hidden: Float[Array, "batch ..."]  # What a gate reads: a vector, or one for each token.
    views: Views  # Inner values that methods may need: question, image, attended, attention.


class Body(nn.Module):
    """Returns the hidden state and the views named in `views`.

    `masking` is no array. It says that an edit of `words` or `region_mask` hides a thing.
    """

    views: ClassVar[frozenset[str]] = frozenset()


class NoHead(nn.Module):
    """Stands in where a method has a head of its own. Its logits only have the right shape."""

    def __call__(self, hidden: Float[Array, "batch ..."], batch: Batch) -> Array:
        return jnp.zeros_like(batch["prior"])


class Backbone(nn.Module):
    """Its parameters are {"body": ..., "head": ...}, so either can be loaded or frozen alone."""

    body: Body
    head: nn.Module

    def __call__(self, batch: Batch) -> Encoded:
        return self.classify(*self.encode(batch), batch)

    def encode(self, batch: Batch) -> tuple[Float[Array, "batch ..."], Views]:
        return self.body(batch)

    def classify(self, hidden: Float[Array, "batch ..."], views: Views, batch: Batch) -> Encoded:
        return Encoded(self.head(hidden, batch), hidden, views)
