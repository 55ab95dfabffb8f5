"""A small model on frozen SigLIP vectors. It scores an answer by its text, and not by its class.

    logit = (what the question and the picture suggest) . answer + gated (picture . answer)

The second term is SigLIP's own match, so an answer that training saw once, or never, can win.
`batch["tables"]` has `answers`, each as SigLIP's vector and then the question encoder's, and the
`region_mean` and `region_spread` of training's pictures, for whole ones and for cells.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.batch import VqaBatch
from lbsd_jax.models import regions
from lbsd_jax.models.backbone import Backbone, Body, Views
from lbsd_jax.models.layers import Linear, dropout, masked_softmax
from lbsd_jax.models.products import matmul
from lbsd_jax.vectors import unit

Regions = Float[Array, "batch regions size"]
_DROPOUT, _QUESTION_DROPOUT = 0.3, 0.1
_QUERY_SCALE = 0.03  # The learned part of the query must not outrun the words that it starts from.
_BEST_CELL = 2  # About the highest of 49 standard normal matches.


def _blank(features: int, name: str) -> Linear:
    return Linear(features, std=0.0, name=name)


def _centred(batch: VqaBatch) -> Regions:
    """Scales regions so that their product with an answer has mean 0 and spread 1 over pictures."""
    tables, kind = batch["tables"], jnp.minimum(jnp.arange(batch["regions"].shape[1]), 1)
    moved = unit(batch["regions"]) - tables["region_mean"][kind]
    return regions.own_image(batch, moved / tables["region_spread"][kind, None])


class _Mentions(nn.Module):
    """Looks for the things that the question names: its words that are also answers."""

    @nn.compact
    def __call__(
        self, batch: VqaBatch, question: Float[Array, "batch width"], seen: Regions
    ) -> tuple[Float[Array, "batch size"], Float[Array, "batch 9"]]:
        """Returns where to look, and how far those things are in the picture."""
        named = batch["mentions"] >= 0
        words = batch["tables"]["answers"][batch["mentions"], : seen.shape[-1]] * named[..., None]
        by_place = _blank(named.shape[1], "place")(question)
        weights = masked_softmax(_blank(1, "word")(10 * words)[..., 0] + by_place, named)[:, None]
        match = jnp.einsum("bwd,brd->bwr", words, seen)
        whole, cells = match[..., 0], match[..., 1:]
        present = (
            jnp.stack([whole, cells.max(-1) - _BEST_CELL, cells.mean(-1)], -1) * named[..., None]
        )
        evidence = jnp.hstack([(weights @ present)[:, 0], present.min(axis=1), present.max(axis=1)])
        return (weights @ words)[:, 0] * nn.softplus(_blank(1, "trust")(question)), evidence


class MatcherBody(Body):
    """Its hidden state is the joint vector, and then the probe that answers are matched against."""

    width: int
    views = frozenset({"question", "image", "attended", "attention"})

    @nn.compact
    def __call__(self, batch: VqaBatch) -> tuple[Float[Array, "batch hidden"], Views]:
        seen, mask = _centred(batch), batch.get("region_mask")
        asked = dropout(self, batch["question_vectors"].astype(float), _QUESTION_DROPOUT)
        question = nn.gelu(nn.LayerNorm(name="norm")(Linear(self.width, name="question")(asked)))
        query, evidence = _Mentions(name="mentions")(batch, question, seen)
        query += _QUERY_SCALE * _blank(seen.shape[-1], "query")(question)
        scores = jnp.einsum("bd,brd->br", query, seen[:, 1:])
        attention = masked_softmax(scores, None if mask is None else mask[:, 1:])
        whole, part = seen[:, 0], jnp.einsum("br,brd->bd", attention, seen[:, 1:])
        image = Linear(self.width, name="image")(dropout(self, jnp.hstack([whole, part]), _DROPOUT))
        image += Linear(self.width, name="evidence")(evidence)
        gates = nn.softplus(_blank(2, "gates")(question))
        probe = gates[:, :1] * whole + gates[:, 1:] * part
        views = {"question": question, "image": whole, "attended": part}
        views["attention"] = jnp.pad(attention, ((0, 0), (1, 0)))
        return jnp.hstack([question, question * image, probe]), views


class MatcherHead(nn.Module):
    width: int

    @nn.compact
    def __call__(
        self, hidden: Float[Array, "batch hidden"], batch: VqaBatch
    ) -> Float[Array, "batch answers"]:
        (joint, probe), answers = jnp.split(hidden, [2 * self.width], 1), batch["tables"]["answers"]
        suggested = Linear(answers.shape[1], name="output")(dropout(self, joint, _DROPOUT))
        wanted = suggested.at[:, : probe.shape[1]].add(probe)
        # The answers are centred, so a sigmoid needs a level of its own. A softmax ignores it.
        return matmul(wanted, answers.T) + _blank(1, "level")(joint)


def matcher(width: int) -> Backbone:
    return Backbone(MatcherBody(width), MatcherHead(width))
