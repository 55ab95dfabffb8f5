"""IntroD: a plain student distils a frozen teacher's fused and debiased predictions."""

from typing import Literal

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.losses.introd import introd_loss
from lbsd_jax.core.methods.base import Context, Losses, Method, named
from lbsd_jax.core.models.backbone import Encoded


@named("introd")
class IntroD(Method):
    """IntroD: blends the truth with the teacher's debiased prediction, by how each fits."""

    weights: Literal["soft", "hard"] | None = None  # By default, those published for the teacher.
    classifier_only: bool = False
    needs_teacher = True

    @property
    def trains_body(self) -> bool:
        return not self.classifier_only

    def loss(self, encoded: Encoded, batch: Batch, context: Context) -> Losses:
        teacher = context.teacher
        assert teacher is not None
        hard = (self.weights or teacher.weights) == "hard"
        return introd_loss(
            encoded.logits, *teacher.heads, batch["targets"], teacher.objective, hard=hard
        )
