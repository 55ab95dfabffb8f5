"""A small model on frozen SigLIP 2 vectors. It scores an answer by its text, not by its class.

    logit = (what the question and the picture suggest) . answer + gated (picture . answer)

The second term is SigLIP's own match, so an answer that training saw once, or never, can win.
An image's first region is the whole picture, and the others are the cells of a grid.
`training/backbones/siglip.py` makes the batch's `tables`, `question_vectors` and `mentions`.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.models import regions
from lbsd_jax.core.models.backbone import Body, Logits, Views
from lbsd_jax.core.models.layers import Linear, dropout, masked_softmax, unit
from lbsd_jax.core.models.products import matmul

Regions = Float[Array, "batch regions size"]
_DROPOUT, _QUESTION_DROPOUT = 0.3, 0.1
_QUERY_SCALE = 0.03  # The learned part of the query must not outrun the words that it starts from.
_BEST_CELL = 2  # About the highest of 49 standard normal matches.


def _zero_linear(features: int, name: str) -> Linear:
    return Linear(features, std=0.0, name=name)


def _standardized(batch: Batch) -> Regions:
    """Scales regions so that their product with an answer has mean 0 and spread 1 over pictures."""
    kind = jnp.minimum(jnp.arange(batch["regions"].shape[1]), 1)  # The whole picture, then cells.
    centred = unit(batch["regions"]) - batch["tables"]["region_mean"][kind]
    return regions.own_image(batch, centred / batch["tables"]["region_spread"][kind, None])


class _Mentions(nn.Module):
    """Looks for the things that the question names: its words that are also answers."""

    @nn.compact
    def __call__(
        self, batch: Batch, question: Float[Array, "batch width"], features: Regions
    ) -> tuple[Float[Array, "batch size"], Float[Array, "batch 9"]]:
        """Returns a query for the cells, and nine measures of whether those things are there."""
        named, size = batch["mentions"] >= 0, features.shape[-1]
        words = batch["tables"]["answers"][batch["mentions"], :size] * named[..., None]
        by_place = _zero_linear(named.shape[1], "place")(question)
        by_word = _zero_linear(1, "word")(10 * words)[..., 0]
        weights = masked_softmax(by_word + by_place, named)[:, None]
        match = jnp.einsum("bwd,brd->bwr", words, features)
        in_picture, in_cells = match[..., 0], match[..., 1:]
        present = jnp.stack([in_picture, in_cells.max(-1) - _BEST_CELL, in_cells.mean(-1)], -1)
        present *= named[..., None]
        evidence = jnp.hstack([(weights @ present)[:, 0], present.min(axis=1), present.max(axis=1)])
        return (weights @ words)[:, 0] * nn.softplus(_zero_linear(1, "trust")(question)), evidence


class MatcherBody(Body):
    """Its hidden state is the joint vector, and then the probe that answers are matched against."""

    width: int
    views = frozenset({"question", "image", "attended", "attention"})

    @nn.compact
    def __call__(self, batch: Batch) -> tuple[Float[Array, "batch hidden"], Views]:
        features, mask = _standardized(batch), batch.get("region_mask")
        text = dropout(self, batch["question_vectors"].astype(float), _QUESTION_DROPOUT)
        question = nn.gelu(nn.LayerNorm(name="norm")(Linear(self.width, name="question")(text)))
        query, evidence = _Mentions(name="mentions")(batch, question, features)
        query += _QUERY_SCALE * _zero_linear(features.shape[-1], "query")(question)
        scores = jnp.einsum("bd,brd->br", query, features[:, 1:])
        attention = masked_softmax(scores, None if mask is None else mask[:, 1:])
        picture, attended = features[:, 0], jnp.einsum("br,brd->bd", attention, features[:, 1:])
        image = dropout(self, jnp.hstack([picture, attended]), _DROPOUT)
        image = Linear(self.width, name="image")(image)
        image += Linear(self.width, name="evidence")(evidence)
        gates = nn.softplus(_zero_linear(2, "gates")(question))
        probe = gates[:, :1] * picture + gates[:, 1:] * attended
        views = {"question": question, "image": picture, "attended": attended}
        views["attention"] = jnp.pad(attention, ((0, 0), (1, 0)))
        return jnp.hstack([question, question * image, probe]), views


class MatcherHead(nn.Module):
    """Scores each answer by its product with the probe and with what the joint vector suggests."""

    width: int

    @nn.compact
    def __call__(self, hidden: Float[Array, "batch hidden"], batch: Batch) -> Logits:
        answers = batch["tables"]["answers"]
        joint, probe = jnp.split(hidden, [2 * self.width], axis=1)
        suggested = Linear(answers.shape[1], name="output")(dropout(self, joint, _DROPOUT))
        target = suggested.at[:, : probe.shape[1]].add(probe)
        # The answers are centred, so a sigmoid needs a level of its own. A softmax ignores it.
        return matmul(target, answers.T) + _zero_linear(1, "level")(joint)
