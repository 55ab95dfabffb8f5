"""What a model returns, and our own kind of model: a body with a head."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
from jaxtyping import Array, Float

from lbsd_jax.core.batch import Batch

Params = dict[str, Any]
Views = dict[str, Array]
Hidden = Float[Array, "batch ..."]  # A vector for each example, or one for each token.
Logits = Float[Array, "batch *slots classes"]


class Encoded(NamedTuple):
    """What a model returns for a batch. Any Flax module that does so can be a student's.

    Attributes:
        logits: [batch, answers].
        hidden: [batch, size], which the classifier and a method's gate read.
        views: Inner values that some methods need, each [batch, size]: `question` and `image`,
            which hold that input alone, and `attended` and `attention`.
    """

    logits: Logits
    hidden: Hidden
    views: Mapping[str, Array] = {}


class Body(nn.Module):
    """Encodes a batch. It returns the hidden state, and the views that it names in `views`.

    The name `masking` has no array. It promises that editing `words` or `region_mask` hides things.
    """

    views: ClassVar[frozenset[str]] = frozenset()


class Backbone(nn.Module):
    """A model with a `body` and a `head`, so that either can be loaded, frozen or replaced."""

    def __call__(self, batch: Batch) -> Encoded:
        return self.classify(*self.encode(batch), batch)

    def encode(self, batch: Batch) -> tuple[Hidden, Views]:
        return self.body(batch)

    def classify(self, hidden: Hidden, views: Views, batch: Batch) -> Encoded:
        return Encoded(self.head(hidden, batch), hidden, views)

    @property
    def views(self) -> frozenset[str]:
        return self.bind({}).body.views


class Joined(Backbone):
    """Any body with any head."""

    body: Body
    head: nn.Module
