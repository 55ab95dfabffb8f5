import jax
import jax.numpy as jnp
import numpy as np

from lbsd_jax.core.models import regions


def test_attentions_products_have_the_gradients_of_plain_ones():
    random = np.random.default_rng(0)
    queries, features = random.normal(size=(2, 3)), random.normal(size=(2, 4, 3))

    def ours(queries, features):
        scores = regions.region_dots(queries[:, None], features)[:, 0]
        return jnp.sin(regions.pooled({"regions": features}, scores)).sum()

    def plain(queries, features):
        return jnp.sin(jnp.einsum("qs,qrs,qrt->qt", queries, features, features)).sum()

    found, expected = (jax.jit(jax.grad(f, (0, 1)))(queries, features) for f in (ours, plain))
    for gradient, plain_gradient in zip(found, expected, strict=True):
        np.testing.assert_allclose(gradient, plain_gradient, atol=1e-4)
