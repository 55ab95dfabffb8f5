"""Objectives: a likelihood, and the way a prior is fused into it (Clark et al., 2019)."""

import abc
import dataclasses
import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from lbsd_jax.core.losses.entropy import (
    Logits,
    PerExample,
    binary_entropy,
    entropy,
    normalized,
    sigmoid_cross_entropy,
    softmax_cross_entropy,
)


class Objective(abc.ABC):
    """Targets and priors have the logits' shape. A span's two slots count as batch axes."""

    entropy_weight = 0.03  # LMH's published weight on this objective's scale.
    smoothed = False  # Whether the prior has zeros that a learned constant must lift.
    introd_weights = "soft"

    @abc.abstractmethod
    def loss(self, logits: Logits, targets: Logits) -> PerExample:
        """Returns the cross-entropy."""

    @abc.abstractmethod
    def prior_logits(self, prior: Logits, smoothing: ArrayLike) -> Logits:
        """Returns what a product with the prior adds to the logits."""

    def reweighted_loss(self, logits: Logits, targets: Logits, prior: Logits) -> PerExample:
        """Returns the cross-entropy, with less weight on what the prior gets right."""
        return softmax_cross_entropy(logits, (1 - prior) * normalized(targets))

    def entropy(self, logits: Logits) -> PerExample:
        return entropy(logits)

    def bounded(self, fused_logits: Logits) -> Logits:
        """Returns fused logits as IntroD's ID teacher gives them."""
        return fused_logits

    def error(self, logits: Logits, targets: Logits) -> PerExample:
        """Returns how badly a teacher fits the truth: IntroD's X."""
        return self.loss(logits, normalized(targets))

    def learned_mixin_loss(
        self, logits: Logits, targets: Logits, shift: Logits, entropy_weight: float
    ) -> PerExample:
        """Returns LM's loss, given the gated prior logits `shift`; LMH's, given a weight."""
        loss = self.loss(logits + shift, targets)
        if entropy_weight:
            loss += entropy_weight * self.entropy(shift)
        return loss


@dataclasses.dataclass(frozen=True)
class Sigmoid(Objective):
    """A yes or no for each answer, summed over answers."""

    entropy_weight = 0.36
    smoothed = True

    def loss(self, logits: Logits, targets: Logits) -> PerExample:
        return sigmoid_cross_entropy(logits, targets).sum(axis=-1)

    def prior_logits(self, prior: Logits, smoothing: ArrayLike) -> Logits:
        return jnp.log((prior + smoothing) / (1 - prior + smoothing))

    def reweighted_loss(self, logits: Logits, targets: Logits, prior: Logits) -> PerExample:
        # Not divided by the total weight, or a peer's KL would swamp it.
        return ((1 - prior) * sigmoid_cross_entropy(logits, targets)).sum(axis=-1)

    def entropy(self, logits: Logits) -> PerExample:
        # A mean, although the loss is a sum: the published 0.36 assumes so.
        return binary_entropy(logits).mean(axis=-1)

    def bounded(self, fused_logits: Logits) -> Logits:
        # The published code floors both probabilities at 1e-12.
        return jnp.clip(fused_logits, -math.log(1e12), math.log(1e12))


@dataclasses.dataclass(frozen=True)
class Softmax(Objective):
    """One distribution over the classes."""

    smoothed: bool = True

    def loss(self, logits: Logits, targets: Logits) -> PerExample:
        return softmax_cross_entropy(logits, normalized(targets))

    def prior_logits(self, prior: Logits, smoothing: ArrayLike) -> Logits:
        return jnp.log(jnp.maximum(prior + smoothing, jnp.finfo(prior.dtype).tiny))


@dataclasses.dataclass(frozen=True)
class Span(Softmax):
    """A distribution over positions for the answer's start, and one for its end."""

    smoothed: bool = False
    introd_weights = "hard"

    def prior_logits(self, prior: Logits, smoothing: ArrayLike) -> Logits:
        # As a probability, after Ko et al. (2020): the log of a 0/1 prior would forbid answers.
        return prior

    def learned_mixin_loss(
        self, logits: Logits, targets: Logits, shift: Logits, entropy_weight: float
    ) -> PerExample:
        # Padding must stay out of the entropy too, or the loss would depend on the batch's length.
        shift = jnp.where(jnp.isneginf(logits), -jnp.inf, shift)
        return super().learned_mixin_loss(logits, targets, shift, entropy_weight)


SIGMOID = Sigmoid()


def plain_loss(logits: Logits, targets: Logits) -> PerExample:
    """Returns the sigmoid cross-entropy, summed over answers."""
    return SIGMOID.loss(jnp.asarray(logits), jnp.asarray(targets))


def reweight_loss(logits: Logits, targets: Logits, prior: Logits) -> PerExample:
    """Returns the sum over answers of (1 - prior) * bce."""
    return SIGMOID.reweighted_loss(*map(jnp.asarray, (logits, targets, prior)))


def bias_product_loss(
    logits: Logits, targets: Logits, prior: Logits, *, smoothing: ArrayLike
) -> PerExample:
    """Returns the plain loss of the logits plus the smoothed prior's log-odds."""
    return plain_loss(logits + SIGMOID.prior_logits(jnp.asarray(prior), smoothing), targets)


def learned_mixin_loss(
    logits: Logits,
    targets: Logits,
    prior: Logits,
    *,
    gate: PerExample,
    smoothing: ArrayLike,
    entropy_weight: float = 0.36,
) -> PerExample:
    """Returns LMH's loss, or LM's if `entropy_weight` is 0. `gate` comes after the softplus."""
    shift = jnp.asarray(gate)[..., None] * SIGMOID.prior_logits(jnp.asarray(prior), smoothing)
    return SIGMOID.learned_mixin_loss(logits, jnp.asarray(targets), shift, entropy_weight)


def random_image_loss(logits: Logits, targets: Logits) -> PerExample:
    """Returns the probability of the best answer, given logits from an unrelated image.

    It is the regulariser of SSL (Zhu et al., 2020) and RandImg (Teney et al., 2020).
    """
    best = targets.argmax(axis=-1, keepdims=True)
    probability = jnp.take_along_axis(jax.nn.softmax(logits), best, axis=-1)[..., 0]
    return jnp.where(targets.max(axis=-1) > 0, probability, 0)
