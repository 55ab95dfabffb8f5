"""Block fusion (Ben-Younes et al., 2019): a bilinear map as low-rank products of chunks."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from lbsd_jax.core.models.layers import Linear, uniform, unit


def _signed_sqrt(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    # The argument is guarded, not the result, so that the gradient at zero is zero.
    return jnp.sign(x) * jnp.sqrt(jnp.where(x == 0, 1, jnp.abs(x)))


class _Factors(nn.Module):
    """Projects one input, cuts it into chunks, and maps each chunk to `rank` factors."""

    inner: int
    chunk: int
    rank: int

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch chunks rank n"]:
        # A short last chunk is padded with zeros, so that all chunks are one product.
        chunks, init = math.ceil(self.inner / self.chunk), uniform(self.chunk)
        padding = [(0, 0)] * (x.ndim - 1) + [(0, chunks * self.chunk - self.inner)]
        projected = jnp.pad(Linear(self.inner, name="project")(x), padding)
        chunked = projected.reshape(*x.shape[:-1], chunks, -1)
        kernel = self.param("kernel", init, (chunks, self.chunk, self.rank, self.chunk))
        bias = self.param("bias", init, (chunks, self.rank, self.chunk))
        mask = jnp.arange(chunks * self.chunk).reshape(chunks, 1, -1) < self.inner
        return jnp.einsum("...ci,cirs->...crs", chunked, kernel * mask[:, None]) + bias * mask


class Block(nn.Module):
    inner: int
    chunks: int
    rank: int
    features: int

    @nn.compact
    def __call__(
        self, first: Array, second: Array, align: Callable[[Array], Array] = lambda factors: factors
    ) -> Float[Array, "... features"]:
        """Fuses two inputs. `align` maps the rows of the second's factors to those of the first."""
        sizes = self.inner, math.ceil(self.inner / self.chunks), self.rank
        first_factors = _Factors(*sizes, name="first")(first)
        second_factors = align(_Factors(*sizes, name="second")(second))
        chunks = unit(_signed_sqrt(jnp.sum(first_factors * second_factors, axis=-2)))
        fused = chunks.reshape(*chunks.shape[:-2], -1)[..., : self.inner]
        return Linear(self.features, name="output")(fused)
