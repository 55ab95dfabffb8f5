"""RUBi and CF-VQA: a question-only branch takes the shortcut, and prediction leaves it out."""

from collections.abc import Mapping
from typing import Any, Literal

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.losses import causal
from lbsd_jax.core.losses.objectives import Objective, Sigmoid, Softmax
from lbsd_jax.core.methods.base import Context, Heads, Method, named
from lbsd_jax.core.methods.branch import Branch
from lbsd_jax.core.models.backbone import Encoded
from lbsd_jax.errors import UserError

_WHOLE_BENCHMARK = 200_000  # Questions. The sigmoid version is published only on more than this.


@named("rubi")
class RUBi(Method):
    """Masks the logits with the question branch's, which so decides what is worth learning."""

    question_weight: float = 1.0
    # Under a sigmoid, a mask of 0 is an even chance. The branch alone can then hedge between yes
    # and no, and the backbone need never learn to say either.
    likelihood: Literal["softmax", "sigmoid"] = "softmax"
    branch_size: int | None = None
    needs = frozenset({"question"})
    fuses = True
    introd_weights = "hard"

    @classmethod
    def choose_objective(cls, objective: Objective, options: Mapping[str, Any]) -> Objective:
        return Softmax() if options["likelihood"] == "softmax" else Sigmoid()

    @nn.nowrap
    def refusal(self, questions: int) -> str | None:
        if self.likelihood == "softmax" or questions >= _WHOLE_BENCHMARK:
            return None
        return (
            f"--rubi.likelihood=sigmoid collapses on as few as {questions:,} questions: the "
            "question branch hedges between yes and no, and the model never learns to say either. "
            "Leave the flag out."
        )

    def setup(self) -> None:
        self.question = Branch("question", self.branch_size)

    def heads(self, encoded: Encoded, batch: Batch) -> Heads:
        fused = causal.total_effect(encoded.logits, self.question(encoded)[0], None, "rubi")
        return Heads(fused, encoded.logits)

    def loss(self, encoded: Encoded, batch: Batch, context: Context) -> Float[Array, " batch"]:
        alone = self.objective.loss(self.question(encoded)[1], batch["targets"])
        return super().loss(encoded, batch, context) + self.question_weight * alone


@named("cfvqa")
class CFVQA(Method):
    """Trains on the total effect of all branches, and predicts without the question's part."""

    fusion: causal.Fusion = "sum"
    vision_branch: bool | None = None  # By default there is one, unless the fusion is RUBi's.
    effect: Literal["tie", "nie"] = "tie"
    branch_size: int | None = None
    needs = frozenset({"question", "image"})
    fuses = True

    def __post_init__(self) -> None:
        if self.fusion == "rubi" and self.vision_branch:
            raise UserError("--cfvqa.fusion=rubi has no vision branch. Leave one of the two out.")
        super().__post_init__()

    @classmethod
    def choose_objective(cls, objective: Objective, options: Mapping[str, Any]) -> Objective:
        return Softmax()  # An effect is a log-probability, which no sigmoid could raise past 1/2.

    def setup(self) -> None:
        self.question = Branch("question", self.branch_size)
        has_vision = self.fusion != "rubi" and self.vision_branch is not False
        self.vision = Branch("image", self.branch_size) if has_vision else None
        self.constant = self.param("constant", nn.initializers.zeros, (), float)

    def _shortcuts(self, encoded: Encoded) -> tuple[Array, Array | None]:
        return self.question(encoded)[0], self.vision(encoded)[0] if self.vision else None

    def heads(self, encoded: Encoded, batch: Batch) -> Heads:
        question, vision = self._shortcuts(encoded)
        fused = causal.total_effect(encoded.logits, question, vision, self.fusion)
        z, c = encoded.logits, jax.lax.stop_gradient(self.constant)  # Only L_c trains c.
        if self.effect == "nie":
            return Heads(fused, causal.natural_indirect_effect(z, vision, c, self.fusion))
        return Heads(fused, causal.total_indirect_effect(z, question, vision, c, self.fusion))

    def loss(self, encoded: Encoded, batch: Batch, context: Context) -> Float[Array, " batch"]:
        fused = self.heads(encoded, batch).fused
        loss = causal.calibration_loss(fused, *self._shortcuts(encoded), self.constant, self.fusion)
        alone = [branch(encoded)[1] for branch in (self.question, self.vision) if branch]
        return loss + sum(self.objective.loss(z, batch["targets"]) for z in (fused, *alone))
