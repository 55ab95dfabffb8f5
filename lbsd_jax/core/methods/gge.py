"""Greedy gradient ensemble (Han et al., 2021): GGE-DQ, with both stages in one update."""

from collections.abc import Mapping
from typing import Any

import jax
from jaxtyping import Array, Float

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.losses.objectives import Objective, Sigmoid
from lbsd_jax.core.methods.base import Context, Method, named
from lbsd_jax.core.methods.branch import Branch
from lbsd_jax.core.models.backbone import Encoded

Scores = Float[Array, "batch answers"]


def reduced_targets(targets: Scores, explained: Scores) -> Scores:
    """Returns what is left to learn after the biased models' `explained` scores."""
    return 2 * targets * jax.nn.sigmoid(-2 * targets * jax.lax.stop_gradient(explained))


@named("gge")
class GGE(Method):
    """The question learns what the prior leaves, and the model what both leave."""

    branch_size: int | None = None
    needs = frozenset({"question", "prior"})

    @classmethod
    def choose_objective(cls, objective: Objective, options: Mapping[str, Any]) -> Objective:
        return Sigmoid()  # A softmax would scale the reduced targets back up.

    def setup(self) -> None:
        self.question = Branch("question", self.branch_size)

    def loss(self, encoded: Encoded, batch: Batch, context: Context) -> Float[Array, " batch"]:
        targets, prior = batch["targets"], batch["prior"]
        _, blind = self.question(encoded)
        blind_loss = self.objective.loss(blind, reduced_targets(targets, prior))
        unexplained = reduced_targets(targets, prior + jax.nn.sigmoid(blind))
        return blind_loss + self.objective.loss(encoded.logits, unexplained)
