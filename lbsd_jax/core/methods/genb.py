"""GenB (Cho et al., 2023): a second model learns the bias from generated images.

The losses are those of the released code, and not the paper's: see docs/explanation/departures.md.
"""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from lbsd_jax.core.losses.objectives import Objective, Sigmoid, plain_loss
from lbsd_jax.core.methods.base import Context, Losses, Method, Part, named
from lbsd_jax.core.methods.gge import Scores, reduced_targets
from lbsd_jax.core.models import regions
from lbsd_jax.core.models.backbone import Encoded
from lbsd_jax.core.models.layers import Linear

_EPSILON = 0.8  # Of the batch norm. It was probably meant as a momentum.


def _kaiming(x: Float[Array, "*batch inputs"], size: int, name: str) -> Float[Array, "*batch size"]:
    return Linear(max(size, 1), std=(2 / x.shape[-1]) ** 0.5, name=name)(x)


class Generator(nn.Module):
    """G: turns noise into regions. Its batch norms keep no statistics, as it only ever trains."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch regions noise"], size: int, features: int, context: Context
    ) -> Float[Array, "batch regions features"]:
        for i, width in enumerate((size // 4, size // 2, size)):
            x = _kaiming(x, width, f"layer_{i}")
            x -= context.mean(x.mean(axis=1))
            x *= jax.lax.rsqrt(context.mean(jnp.mean(x**2, axis=1)) + _EPSILON)
            scale = self.param(f"scale_{i}", nn.initializers.ones, x.shape[-1:])
            shift = self.param(f"shift_{i}", nn.initializers.zeros, x.shape[-1:])
            x = nn.leaky_relu(scale * x + shift, 0.2)
        return nn.relu(_kaiming(x, features, "layer_3"))


class Discriminator(nn.Module):
    """D: tells the student's logits from the bias model's. It returns a logit."""

    @nn.compact
    def __call__(self, x: Scores, size: int) -> Losses:
        for i, width in enumerate((size, size // 2, size // 4)):
            x = nn.relu(_kaiming(x, width, f"layer_{i}"))
        return _kaiming(x, 1, "layer_3")[:, 0]


def distillation_loss(z: Scores, z_g: Scores) -> Losses:
    """Returns L_distill: the formula of a KL divergence, fed with raw logits, so not one."""
    z = stop_gradient(z)
    return jnp.sum(z * (jnp.log(jnp.where(z > 0, z, 1)) - z_g), axis=-1, where=z > 0)


@named("genb")
class GenB(Method):
    """GenB: lowers the targets that a bias model, trained on generated images, can guess."""

    size: int | None = None  # Of G and D; by default the backbone's.
    noise_size: int = 128
    distill_weight: float = 5.0
    parts = (Part(("twin", "generator"), first=True), Part(("discriminator",), clip_norm=0))
    needs = frozenset({"image"})
    why_not_teacher = "Its bias model only lowers the targets, so it has no fused prediction."

    @classmethod
    def choose_objective(cls, objective: Objective, options: Mapping[str, Any]) -> Objective:
        return Sigmoid()

    def setup(self) -> None:
        self.generator, self.discriminator = Generator(), Discriminator()

    @nn.nowrap
    def draw(self, context: Context, count: int) -> Float[Array, "batch regions noise"]:
        return jax.vmap(lambda key: jax.random.normal(key, (count, self.noise_size)))(context.keys)

    def first_loss(self, encoded: Encoded, batch: Any, context: Context) -> Losses:
        """Returns L_bias, and D's loss on z_g. D learns from both, as in the released code."""
        size = self.size or encoded.hidden.shape[-1]
        _, count, features = batch["regions"].shape
        fake = self.generator(self.draw(context, count), size, features, context)
        z_g = self.twin(regions.with_images(batch, fake)).logits
        as_real = nn.softplus(-self.discriminator(z_g, size))
        as_fake = nn.softplus(self.discriminator(stop_gradient(z_g), size))
        distilled = self.distill_weight * distillation_loss(encoded.logits, z_g)
        return plain_loss(z_g, batch["targets"]) + distilled + as_real + as_fake

    def loss(self, encoded: Encoded, batch: Any, context: Context) -> Losses:
        """Returns L_target, and twice D's loss on z, which trains both D and the student."""
        twin, weights = self.twin.unbind()  # Outside this module it has no key, and so no dropout.
        z, z_b = encoded.logits, twin.apply(weights, batch).logits
        as_real = nn.softplus(-self.discriminator(z, self.size or encoded.hidden.shape[-1]))
        return plain_loss(z, jnp.minimum(1, reduced_targets(batch["targets"], z_b))) + 2 * as_real
