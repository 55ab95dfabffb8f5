"""A branch that answers from one input alone, and so learns the shortcut."""

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from lbsd_jax.core.models.backbone import Encoded
from lbsd_jax.core.models.layers import Linear, Mlp

_PUBLISHED_SIZE = 1024


class Branch(nn.Module):
    """Returns the logits that are fused, and after one more layer, those for its own loss."""

    view: str
    size: int | None = None  # By default the published width, or the backbone's if that is less.

    @nn.compact
    def __call__(
        self, encoded: Encoded
    ) -> tuple[Float[Array, "batch answers"], Float[Array, "batch answers"]]:
        answers = encoded.logits.shape[-1]
        size = self.size or min(_PUBLISHED_SIZE, encoded.hidden.shape[-1])
        # The shortcut must not shape the backbone's encoding.
        seen = jax.lax.stop_gradient(encoded.views[self.view])
        logits = Mlp((size, size, answers), name="mlp")(seen)
        return logits, Linear(answers, name="output")(logits)
