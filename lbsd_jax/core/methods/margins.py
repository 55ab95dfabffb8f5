"""AdaVQA and RMLVQA: cosine classifiers whose margins are wider for a type's rare answers."""

from collections.abc import Iterable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.core.losses import margins
from lbsd_jax.core.losses.entropy import softmax_cross_entropy
from lbsd_jax.core.losses.margins import Scores
from lbsd_jax.core.losses.objectives import Objective, Softmax
from lbsd_jax.core.methods.base import Context, Heads, Losses, Method, Part, named
from lbsd_jax.core.models.backbone import Encoded
from lbsd_jax.core.models.layers import WeightNorm, dropout, uniform, unit
from lbsd_jax.core.models.products import matmul
from lbsd_jax.errors import UserError


def cosine(x: Float[Array, "batch size"], kernel: Float[Array, "size answers"]) -> Scores:
    return matmul(unit(x), unit(kernel.T).T)


class _Margin(Method):
    min_count: int = 50  # Of people's answers, ten to a question, in the whole of VQA-CP.
    entropy_bits: float = 4.5
    needs = frozenset({"answer_counts"})

    @classmethod
    def choose_objective(cls, objective: Objective, options: Mapping[str, Any]) -> Objective:
        return Softmax()

    @nn.nowrap
    def cautions(self, tables: Mapping[str, Any]) -> Iterable[str]:
        if "answer_counts" not in tables:
            raise UserError("The teacher's run has no answer counts. Use --train_teacher instead.")
        counts = tables["answer_counts"]
        if 2 * counts[counts.max(axis=1) < self.min_count].sum() > counts.sum():
            yield (
                f"Most questions' types have no answer {self.min_count} times, and so no margin. "
                f"Lower --{type(self).__name__.lower()}.min_count."
            )

    @nn.nowrap
    def frequency(self, batch: Any) -> Scores:
        return margins.frequency(batch["answer_counts"], self.min_count, self.entropy_bits)


@named("adavqa")
class AdaVQA(_Margin):
    """AdaVQA (Guo et al., 2021): a cosine classifier, with a margin from the answer counts."""

    scale: float = 32.0
    own_head = fuses = True

    @nn.compact
    def heads(self, encoded: Encoded, batch: Any) -> Heads:
        size, answers = 2 * encoded.hidden.shape[-1], encoded.logits.shape[-1]
        x = dropout(self, nn.relu(WeightNorm(size, name="fusion")(encoded.hidden)), 0.5)
        cosines = cosine(x, self.param("kernel", uniform(size**2), (size, answers)))
        return Heads(self.scale * (cosines + self.frequency(batch)), self.scale * cosines)

    def loss(self, encoded: Encoded, batch: Any, context: Context) -> Losses:
        return softmax_cross_entropy(self.heads(encoded, batch).fused, batch["targets"])


@named("rmlvqa")
class RMLVQA(_Margin):
    """RMLVQA (Basu et al., 2023): two classifiers, one with a noisy and learned margin."""

    scale: float = 16.0
    temperature: float = 0.2
    alpha: float = 0.5  # The cosine head's share of the prediction.
    noise: float = 0.1
    margin_epochs: int = 15  # The learned margin gains a tenth of the weight this often; 0 never.
    parts = (Part(("arc",), clip_norm=0),)
    why_not_teacher = "Its margin reads the true answer, so it has no fused prediction."
    why_not_adjusted = "Its probabilities are nearly flat, so the prior alone would decide."

    @nn.compact
    def cosine(self, encoded: Encoded) -> Scores:
        shape = encoded.hidden.shape[-1], encoded.logits.shape[-1]
        kernel = self.param("arc", nn.initializers.xavier_uniform(), shape, float)
        return cosine(encoded.hidden, kernel)

    def heads(self, encoded: Encoded, batch: Any) -> Heads:
        two_heads = self.cosine(encoded), encoded.logits
        log_p = jnp.log(margins.two_head_prediction(*two_heads, self.alpha, self.temperature))
        return Heads(log_p, log_p)

    @nn.nowrap
    def draw(self, context: Context, answers: int) -> Scores:
        return jax.vmap(lambda key: jax.random.normal(key, (answers,)))(context.keys)

    def margin_logits(self, encoded: Encoded, batch: Any, context: Context) -> Scores:
        """Returns u, the cosine head's logits with each answer's angular margin."""
        m, z = self.frequency(batch), encoded.logits
        r = margins.learned_margin(z, m, self.temperature)
        beta = 1 - 0.1 * (context.epoch // self.margin_epochs) if self.margin_epochs else 1
        noisy = m + self.noise * self.draw(context, z.shape[-1])
        mu = margins.margin_angle(noisy, r, batch["targets"], beta)
        return self.scale * margins.with_angular_margin(self.cosine(encoded), mu)

    def loss(self, encoded: Encoded, batch: Any, context: Context) -> Losses:
        targets, u = batch["targets"], self.margin_logits(encoded, batch, context)
        seen = jnp.where(batch["answer_counts"] > 0, targets, 0)
        all_rows = context.gather((encoded.hidden, targets.argmax(axis=-1), batch["mask"]))
        heads_loss = softmax_cross_entropy(u, seen) + softmax_cross_entropy(encoded.logits, seen)
        return heads_loss + margins.contrastive_loss(*all_rows)
