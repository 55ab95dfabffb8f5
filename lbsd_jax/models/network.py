"""A user's own VQA model, and what makes a backbone of it that every method can train."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lbsd_jax.batch import VqaBatch
from lbsd_jax.errors import UserError
from lbsd_jax.models import regions
from lbsd_jax.models.backbone import Backbone, Body, Views
from lbsd_jax.models.updn import UpDnHead, WordVectors


class Inputs(NamedTuple):
    """A batch as a `Network` sees it. Masks are false for padding, and for what a method hides."""

    words: Float[Array, "batch words word_size"]  # From GloVe if the data has it, and trained.
    word_mask: Bool[Array, "batch words"]
    regions: Float[Array, "batch regions size"]
    region_mask: Bool[Array, "batch regions"]
    training: bool  # Whether there is a `dropout` key.


class Network(nn.Module):
    """The base of a user's own backbone. A subclass's own fields are its options.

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


def _checked(owner: object, what: str, value: Any, shape: tuple[int | None, ...]) -> Array:
    found = getattr(value, "shape", ())
    if len(found) != len(shape) or any(
        b not in (a, None) for a, b in zip(found, shape, strict=True)
    ):
        wanted = ", ".join(["batch", *(str(size or "any") for size in shape[1:])])
        raise UserError(
            f"{type(owner).__name__} returned {list(found) or type(value).__name__} as its {what}, "
            f"for a batch of {shape[0]}. Return an array of shape [{wanted}]."
        )
    return value


class _Body(Body):
    words: int
    word_size: int
    network: Network
    views = frozenset({"question", "image", "masking"})

    @nn.compact
    def __call__(self, batch: VqaBatch) -> tuple[Float[Array, "batch hidden"], Views]:
        words, real = (
            WordVectors(self.words, self.word_size, name="question")(batch),
            batch["words"] != 0,
        )
        seen = regions.own_image(batch, batch["regions"])
        mask = batch.get("region_mask", jnp.ones(seen.shape[:2], bool))
        returned = self.network(Inputs(words, real, seen, mask, self.has_rng("dropout")))
        pair = isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], dict)
        hidden, own = returned if pair else (returned, {})
        asked = words.sum(axis=1, where=real[..., None]) / jnp.maximum(real.sum(axis=1), 1)[:, None]
        views = {"question": asked, "image": regions.mean_region(batch), **own}
        for name in views.keys() & {"question", "image", "attended", "attention"}:
            shape = mask.shape if name == "attention" else (len(mask), None)
            _checked(self.network, f"view {name}", views[name], shape)
        return _checked(self.network, "hidden state", hidden, (len(mask), None)), views


class _Head(nn.Module):
    classifier: nn.Module
    answers: int

    def __call__(self, hidden: Float[Array, "batch hidden"], batch: VqaBatch) -> Array:
        logits = self.classifier(hidden)
        return _checked(self.classifier, "logits", logits, (len(hidden), self.answers))


def as_backbone(network: Network, words: int, word_size: int, answers: int) -> Backbone:
    own = network.classifier(answers)
    head = UpDnHead(answers) if own is None else _Head(own, answers)
    return Backbone(_Body(words, word_size, network), head)
