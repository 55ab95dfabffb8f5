"""Small layers that start as PyTorch's do, since the published recipes assume that."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from lbsd_jax.core.models.products import matmul, on_cpu

Activations = Float[Array, "*batch features"]


def uniform(fan_in: int) -> nn.initializers.Initializer:
    """Returns PyTorch's default initialiser for a layer with this many inputs."""
    bound = fan_in**-0.5
    return lambda key, shape, dtype=float: jax.random.uniform(key, shape, dtype, -bound, bound)


def unit(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Scales the last axis to length 1. A vector of zeros stays, and has a finite gradient."""
    return x / jnp.sqrt(jnp.maximum(jnp.sum(x**2, axis=-1, keepdims=True), 1e-24))


class Linear(nn.Module):
    """A dense layer. With `std`, it starts normal with a zero bias, as in transformers."""

    features: int
    use_bias: bool = True
    std: float | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch features"]:
        init = uniform(x.shape[-1]) if self.std is None else nn.initializers.normal(self.std)
        y = matmul(x, self.param("kernel", init, (x.shape[-1], self.features)))
        if not self.use_bias:
            return y
        bias_init = init if self.std is None else nn.initializers.zeros
        return y + self.param("bias", bias_init, (self.features,))


class WeightNorm(nn.Module):
    """A dense layer with W = g V / |V|, where g is one number that starts at |V|."""

    features: int

    @nn.compact
    def weights(self, inputs: int) -> tuple[Array, Array, Array]:
        """Returns V, the scale g / |V|, and the bias."""
        kernel = self.param("kernel", uniform(inputs), (inputs, self.features))
        norm = jnp.sqrt(jnp.sum(kernel**2))
        gain = self.param("gain", lambda _: norm)
        return kernel, gain / norm, self.param("bias", uniform(inputs), (self.features,))

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch features"]:
        kernel, scale, bias = self.weights(x.shape[-1])
        if x.size < len(kernel) ** 2:  # With few rows, the output is cheaper to scale than V.
            return matmul(x, kernel) * scale + bias
        return matmul(x, kernel * scale) + bias


class Mlp(nn.Module):
    """Dense layers with a ReLU between each two."""

    sizes: Sequence[int]

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        for i, size in enumerate(self.sizes):
            if i > 0:
                x = nn.relu(x)
            x = Linear(size, name=f"layer_{i}")(x)
        return x


def byte_dropout(x: Activations, rate: float, key: PRNGKeyArray) -> Activations:
    """Drops units with 8 random bits each instead of 32, so the rate is rounded to 256ths."""
    dropped = round(256 * rate)
    if on_cpu():  # A CPU would draw a whole word for each byte. Elsewhere, cutting them costs more.
        words = jax.random.bits(key, (math.ceil(x.size / 4),), jnp.uint32)
        draws = jax.lax.bitcast_convert_type(words, jnp.uint8).ravel()[: x.size].reshape(x.shape)
    else:
        draws = jax.random.bits(key, x.shape, jnp.uint8)
    return jnp.where(draws >= dropped, x * (256 / (256 - dropped)), 0)


def dropout(module: nn.Module, x: Activations, rate: float) -> Activations:
    """Drops units if the caller gave a `dropout` key, as training does and evaluation does not."""
    if not rate or not module.has_rng("dropout"):
        return x
    return byte_dropout(x, rate, module.make_rng("dropout"))


def masked_softmax(scores: Activations, mask: Bool[Array, "..."] | None) -> Activations:
    """Returns a softmax over each row's unmasked items, and zeros for a row without any."""
    if mask is None:
        return nn.softmax(scores)
    return nn.softmax(jnp.where(mask, scores, jnp.finfo(scores.dtype).min)) * mask
