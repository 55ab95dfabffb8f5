"""Methods that train against a fixed prior (Clark et al., 2019)."""

import flax.linen as nn
from jaxtyping import Array, Float

from lbsd_jax.core.batch import Batch
from lbsd_jax.core.methods.base import Context, Heads, Losses, Method, named
from lbsd_jax.core.models.backbone import Encoded
from lbsd_jax.core.models.layers import Linear


@named("reweight")
class Reweight(Method):
    """Gives less weight to what the prior gets right."""

    needs = frozenset({"prior"})

    def loss(self, encoded: Encoded, batch: Batch, context: Context) -> Losses:
        return self.objective.reweighted_loss(encoded.logits, batch["targets"], batch["prior"])


@named("bias_product")
class BiasProduct(Method):
    """Trains the product of the model and the prior, so that the model learns the rest."""

    learn_smoothing: bool = True
    constant_smoothing: float = 0.0
    needs = frozenset({"prior"})
    fuses = True

    @nn.compact
    def shift(self, encoded: Encoded, batch: Batch) -> Float[Array, "batch *slots classes"]:
        """Returns what fusion adds to the logits."""
        smoothing: Array | float = self.constant_smoothing
        if self.objective.smoothed and self.learn_smoothing:
            learned = self.param("smoothing", nn.initializers.constant(-1), (), float)
            smoothing += nn.sigmoid(learned)
        return self.gate(encoded) * self.objective.prior_logits(batch["prior"], smoothing)

    def gate(self, encoded: Encoded) -> Array | float:
        return 1.0

    def heads(self, encoded: Encoded, batch: Batch) -> Heads:
        return Heads(encoded.logits + self.shift(encoded, batch), encoded.logits)


@named("lm")
class LM(BiasProduct):
    """LM: a gate decides, for each example, how far to trust the prior."""

    entropy_weight: float | None = 0.0
    # A gate above 1 teaches the model the prior's opposite. 0 is no cap, as published.
    gate_cap: float = 0.0

    def gate(self, encoded: Encoded) -> Array:
        gate = self._free_gate(encoded)
        return self.gate_cap * nn.tanh(gate / self.gate_cap) if self.gate_cap else gate

    @nn.nowrap
    def _free_gate(self, encoded: Encoded) -> Array:
        if encoded.hidden.ndim == 2:
            return nn.softplus(Linear(1, name="gate")(encoded.hidden))
        # With a state for each token, the gate is the largest of their scores (Ko et al., 2020).
        scores = Linear(1, use_bias=False, std=0.02, name="gate")(encoded.hidden)
        real = encoded.logits[:, 0, :, None] > -float("inf")
        return nn.softplus(scores.max(axis=1, keepdims=True, where=real, initial=-float("inf")))

    def loss(self, encoded: Encoded, batch: Batch, context: Context) -> Losses:
        shift, weight = self.shift(encoded, batch), self.entropy_weight
        if weight is None:
            weight = self.objective.entropy_weight
        return self.objective.learned_mixin_loss(encoded.logits, batch["targets"], shift, weight)


@named("lmh")
class LMH(LM):
    """LMH: an entropy penalty keeps the gate from closing. Its default suits the objective."""

    entropy_weight: float | None = None
