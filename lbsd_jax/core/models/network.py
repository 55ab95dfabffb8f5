"""`Network`: the middle of a user's own VQA model, between our word vectors and classifier."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.models import regions
from lbsd_jax.core.models.backbone import Backbone, Body, Joined, Views
from lbsd_jax.core.models.updn import UpDnHead, WordVectors
from lbsd_jax.errors import UserError


class Inputs(NamedTuple):
    """A batch as a `Network` sees it. Masks are false for padding, and for what a method hides."""

    words: Float[Array, "batch words word_size"]  # From GloVe if the data has it, and trained.
    word_mask: Bool[Array, "batch words"]
    regions: Float[Array, "batch regions size"]
    region_mask: Bool[Array, "batch regions"]
    training: bool  # Whether there is a `dropout` key.


class Network(nn.Module):
    """The base of a user's own backbone. The fields that a subclass adds are its options.

    Its `__call__` takes `Inputs`, and returns a vector for each question, which the classifier
    reads. It may return a dictionary of views after it.
    """

    question_size: int
    joint_size: int

    recipe: ClassVar[Mapping[str, Any]] = {}  # Settings that it prefers to UpDn's.

    @nn.nowrap
    def classifier(self, answers: int) -> nn.Module | None:
        """Returns a module from that vector to the answers' logits, or None for UpDn's."""
        return None


def _checked(module: object, what: str, value: Any, rows: int, width: int | None = None) -> Array:
    """Returns what a user's module returned, if it has this many rows, and this width if given."""
    shape: tuple[int, ...] = getattr(value, "shape", ())
    if len(shape) != 2 or shape[0] != rows or width not in (None, shape[1]):
        raise UserError(
            f"{type(module).__name__} returned {list(shape) or type(value).__name__} as its "
            f"{what}, for a batch of {rows}. Return an array of shape [batch, {width or 'any'}]."
        )
    return value


class _Body(Body):
    words: int
    word_size: int
    network: Network
    views = frozenset({"question", "image", "masking"})

    @nn.compact
    def __call__(self, batch: Batch) -> tuple[Float[Array, "batch hidden"], Views]:
        words = WordVectors(self.words, self.word_size, name="question")(batch)
        word_mask, training = batch["words"] != 0, self.has_rng("dropout")
        features = regions.own_image(batch, batch["regions"])
        region_mask = batch.get("region_mask", jnp.ones(features.shape[:2], bool))
        hidden = self.network(Inputs(words, word_mask, features, region_mask, training))
        views: Views = {}
        if isinstance(hidden, tuple) and len(hidden) == 2 and isinstance(hidden[1], dict):
            hidden, views = hidden
        word_sum = words.sum(axis=1, where=word_mask[..., None])
        mean_word = word_sum / jnp.maximum(word_mask.sum(axis=1), 1)[:, None]
        views = {"question": mean_word, "image": regions.mean_region(batch)} | views
        for name in views.keys() & {"question", "image", "attended", "attention"}:
            width = region_mask.shape[1] if name == "attention" else None
            _checked(self.network, f"view {name}", views[name], len(words), width)
        return _checked(self.network, "hidden state", hidden, len(words)), views


class _Head(nn.Module):
    classifier: nn.Module
    answers: int

    def __call__(self, hidden: Float[Array, "batch hidden"], batch: Batch) -> Array:
        logits = self.classifier(hidden)
        return _checked(self.classifier, "logits", logits, len(hidden), self.answers)


def as_backbone(network: Network, words: int, word_size: int, answers: int) -> Backbone:
    """Puts word vectors before a user's network, and its classifier or UpDn's after it."""
    classifier = network.classifier(answers)
    head = UpDnHead(answers) if classifier is None else _Head(classifier, answers)
    return Joined(_Body(words, word_size, network), head)
