import re

import jax
import jax.numpy as jnp
import pytest

from lbsd_jax.core.models.products import matmul, mixed_precision
from tests import toy


@mixed_precision(True)
def loss(x, kernel):
    return jnp.sin(matmul(x, kernel)).sum()


gradients = jax.grad(loss, (0, 1))  # Its backward pass is traced outside the precision's block.


def compiled_operand_types(function, *arguments):
    text = jax.jit(function).lower(*arguments).compile().as_text()
    types = dict(re.findall(r"(%\S+) = (\w+)\[", text))
    return [types[name] for name in re.findall(r" dot\((%[^,]+),", text)]


def test_mixed_precision_multiplies_in_bfloat16_both_ways_and_returns_float32():
    x, kernel = jax.random.normal(jax.random.key(0), (2, 6, 6)) / 3
    text = jax.jit(gradients).lower(x, kernel).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert len(products) == 3
    assert all("xbf16>, tensor<6x6xbf16>) -> tensor<6x6xf32>" in line for line in products)
    exact = jax.grad(lambda a, b: jnp.sin(a @ b).sum(), (0, 1))(x, kernel)
    toy.assert_trees_close(gradients(x, kernel), exact, 0.02)


def test_the_compiler_does_not_widen_the_backward_products():
    x, kernel = jnp.ones((256, 128)), jnp.ones((128, 192))
    with jax.default_matmul_precision(None):
        if compiled_operand_types(loss, x, kernel) != ["bf16"]:
            pytest.skip("XLA has no bfloat16 kernel of its own for this processor")
        assert compiled_operand_types(gradients, x, kernel) == ["bf16"] * 3


def test_a_mixed_precision_product_may_be_transposed():
    x, kernel = jnp.ones((256, 128)), jnp.ones((128, 192))
    with jax.default_matmul_precision(None):
        turned = jax.jit(mixed_precision(True)(lambda x, kernel: matmul(x, kernel).T))(x, kernel)
    assert turned.shape == (192, 256) and (turned == 128).all()


def test_a_tall_float32_product_has_autodiffs_gradients():
    x = jax.random.normal(jax.random.key(0), (4, 256, 6)) / 3
    kernel = jax.random.normal(jax.random.key(1), (6, 5))
    tuned, direct = (
        jax.grad(lambda a, b, product=product: jnp.sin(product(a, b)).mean(), (0, 1))(x, kernel)
        for product in (matmul, jnp.matmul)
    )
    toy.assert_trees_close(tuned, direct, 1e-6)
