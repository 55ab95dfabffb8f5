import jax
import jax.numpy as jnp
import numpy as np

import lbsd_jax
from lbsd_jax.core.losses.entropy import softplus
from lbsd_jax.core.losses.objectives import Softmax
from tests import golden


@golden.each_case("vqa/clark_losses")
def test_the_public_losses_match_the_reference(case, float64):
    x, config = golden.arrays(case["inputs"]), case["config"]
    params = golden.mixin_params(case["params"])
    data = x["logits"], x["labels"], x["bias"]
    smoothing = config.get("constant_smooth", 0) + jax.nn.sigmoid(params.get("smoothing", -np.inf))
    if case["kind"] == "plain":
        loss = lbsd_jax.plain_loss(*data[:2]).mean()
    elif case["kind"] == "reweight":
        loss = lbsd_jax.reweight_loss(*data).sum() / (1 - x["bias"]).sum()
    elif case["kind"] == "bias_product":
        loss = lbsd_jax.bias_product_loss(*data, smoothing=smoothing).mean()
    else:
        gate = jax.nn.softplus(x["hidden"] @ params["gate"]["kernel"] + params["gate"]["bias"])
        options = {"gate": gate[:, 0], "smoothing": smoothing, "entropy_weight": config["w"]}
        loss = lbsd_jax.learned_mixin_loss(*data, **options).mean()
    golden.close(loss, case["outputs"]["loss"])


def test_an_answer_that_is_ruled_out_costs_nothing():
    logits, targets = jnp.array([[0.0, -np.inf]]), jnp.array([[1.0, 0.0]])
    loss, grad = jax.value_and_grad(lambda z: lbsd_jax.plain_loss(z, targets).sum())(logits)
    np.testing.assert_allclose(loss, np.log(2), rtol=1e-6)
    np.testing.assert_allclose(grad, [[-0.5, 0]])


def test_softmax_normalises_its_targets_and_learns_nothing_from_an_empty_row():
    targets = jnp.array([[0.9, 0.3, 0, 0], [0, 0, 0, 0]])
    np.testing.assert_allclose(
        Softmax().loss(jnp.zeros((2, 4)), targets), [np.log(4), 0], rtol=1e-6
    )


def test_softplus_is_jaxs_in_value_and_gradient():
    logits = jnp.array([-jnp.inf, -200, -20, -1, 0, 1e-3, 20, 200])
    np.testing.assert_allclose(softplus(logits), jax.nn.softplus(logits), rtol=1e-6)
    gradient = jax.grad(lambda logits: softplus(logits).sum())(logits)
    np.testing.assert_allclose(gradient, jax.nn.sigmoid(logits), rtol=1e-6)
    assert gradient[4] == 0.5
