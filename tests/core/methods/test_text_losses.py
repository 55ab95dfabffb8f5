import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lbsd_jax.core.losses.objectives import Softmax, Span
from lbsd_jax.core.models.backbone import Encoded
from lbsd_jax.training.backbones.encoders import SpanHead
from lbsd_jax.training.methods import make_method
from tests import golden


def span_loss(name, x, prior, mask):
    logits = SpanHead().apply(
        {"params": {"output": {"kernel": x["head_weight"].T, "bias": x["head_bias"]}}},
        x["hidden"],
        {"token_mask": mask},
    )
    targets = jax.nn.one_hot(
        jnp.stack([x["start_positions"], x["end_positions"]], 1), mask.shape[1]
    )
    params = {"gate": {"kernel": x["gate_weight"][:, None]}}
    arguments = Encoded(logits, x["hidden"], {}), {"targets": targets, "prior": prior}, None
    return make_method(name, {}, Span()).apply({"params": params}, *arguments, method="loss").mean()


def check(loss, x, value, grads):
    actual, gradients = jax.jit(jax.value_and_grad(loss, allow_int=True))(x)
    golden.close(actual, value, 1e-10)
    for name in set(grads) & set(x):
        golden.close(gradients[name], grads[name], 1e-10)


@golden.each_case("text/span_losses")
def test_span_losses_match_the_reference_unmasked(case, float64):
    x, given = golden.arrays(golden.load("text/span_losses")["inputs"]), case.get("inputs", {})
    prior = jnp.stack(
        [jnp.array(given.get(f"{end}_prior", np.zeros((3, 10)))) for end in ("start", "end")], 1
    )
    name = case["method"].replace("learned_mixin", "lm")
    check(
        lambda x: span_loss(name, x, prior, jnp.ones((3, 10), bool)),
        x,
        case["outputs"]["loss"],
        case["grads"],
    )


def test_with_the_mask_padding_changes_nothing(float64):
    x = golden.arrays(golden.load("text/span_losses")["inputs"])
    prior = jnp.broadcast_to(jnp.arange(15) < 4, (3, 2, 15)).astype(float)
    longer = x | {"hidden": jnp.pad(x["hidden"], ((0, 0), (0, 5), (0, 0)), constant_values=9)}
    mask = jnp.broadcast_to(jnp.arange(15) < 10, (3, 15))
    value, grads = jax.value_and_grad(lambda x: span_loss("lmh", x, prior, mask), allow_int=True)(
        longer
    )
    golden.close(value, span_loss("lmh", x, prior[..., :10], mask[:, :10]))
    assert np.isfinite(grads["hidden"]).all() and not grads["hidden"][:, 10:].any()


@pytest.mark.parametrize(
    "case", golden.load("text/nli_losses")["cases"], ids=lambda case: case["method"]
)
def test_nli_losses_match_the_reference(case, float64):
    x = golden.arrays(golden.load("text/nli_losses")["inputs"])
    name = {"learned_mixin": "lm", "reweighting": "reweight"}.get(case["method"], case["method"])
    method = make_method(
        name, {"lm.entropy_weight": case.get("penalty") or 0}, Softmax(smoothed=False)
    )
    batch = {"targets": jax.nn.one_hot(x["labels"], 3), "prior": jnp.exp(x["bias_log_probs"])}
    # Only here is Reweight divided by its total weight, as in the reference.
    scale = ((1 - batch["prior"]) * batch["targets"]).sum() if name == "reweight" else 5

    def loss(x):
        params = {"gate": {"kernel": x["gate_weight"][:, None], "bias": x["gate_bias"][None]}}
        encoded = Encoded(x["logits"], x["hidden"], {})
        return method.apply({"params": params}, encoded, batch, None, method="loss").sum() / scale

    check(loss, x, case["loss"], case["grads"])
