import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from lbsd_jax import Config
from lbsd_jax.core.models import smrl
from lbsd_jax.core.models.backbone import Joined
from lbsd_jax.core.models.smrl import Block
from lbsd_jax.training.optimizers import learning_rates
from lbsd_jax.training.recipes import resolve
from tests import golden
from tests.core.methods.test_css import reference_softmax


def block_params(params, chunks, rank, prefix=""):
    def side(number):
        layers = [
            golden.linear(params, f"{prefix}merge_linears{number}.{c}") for c in range(chunks)
        ]
        size = len(layers[0]["kernel"])
        kernels, biases = [], []
        for layer in layers:
            short = (0, size - len(layer["kernel"]))
            kernels.append(
                jnp.pad(
                    layer["kernel"].reshape(len(layer["kernel"]), rank, -1), (short, (0, 0), short)
                )
            )
            biases.append(jnp.pad(layer["bias"].reshape(rank, -1), ((0, 0), short)))
        project = golden.linear(params, f"{prefix}linear{number}")
        return {"project": project, "kernel": jnp.stack(kernels), "bias": jnp.stack(biases)}

    return {
        "first": side(0),
        "second": side(1),
        "output": golden.linear(params, f"{prefix}linear_out"),
    }


# S-MRL normalises each chunk alone. The reference can also normalise them together.
BLOCK_CASES = [
    case
    for case in golden.load("vqa/block_fusion")["cases"]
    if case["config"]["pos_norm"] == "before_cat"
]


@pytest.mark.parametrize("case", BLOCK_CASES, ids=lambda case: case["name"])
def test_block_matches_the_reference(case, float64):
    config, x = case["config"], golden.arrays(case["inputs"])
    layout = config["chunks"], config["rank"]
    block = Block(config["mm_dim"], *layout, config["output_dim"])
    fuse = jax.jit(lambda params, *inputs: block.apply({"params": params}, *inputs))
    out, pullback = jax.vjp(fuse, block_params(case["params"], *layout), x["x0"], x["x1"])
    golden.close(out, case["outputs"]["out"])
    expected = block_params(case["grads"], *layout), case["grads"]["x0"], case["grads"]["x1"]
    golden.trees_close(pullback(x["cotangent"]), expected)


def smrl_params(params):
    def gates(side, part):
        cell = "txt_enc.rnn.gru_cell.weight_"
        return jnp.stack([jnp.array(params[f"{cell}{side}{gate}.{part}"]).T for gate in "rin"])

    gru = {"input_kernel": gates("i", "weight"), "state_kernel": gates("h", "weight")}
    body = {
        "embedding": jnp.array(params["txt_enc.embedding.weight"]),
        "gru": gru | {"bias": gates("i", "bias").ravel()},
        "attention": {f"layer_{i}": golden.linear(params, f"q_att_linear{i}") for i in range(2)},
        "fusion": block_params(params, 2, 3, "fusion_module."),
    }
    return {"body": body, "head": {"mlp": golden.mlp(params, "classif_module")}}


@golden.each_case("vqa/smrl")
def test_smrl_matches_the_reference(case, float64, monkeypatch):
    monkeypatch.setattr(smrl, "masked_softmax", reference_softmax)
    x = golden.arrays(case["inputs"])
    model = Joined(smrl.SmrlBody(10, 4, 5, 4, Block(8, 2, 3, 6)), smrl.SmrlHead((7, 7, 5)))

    def loss(params):
        encoded = model.apply({"params": params}, {"regions": x["v"], "words": x["q"]})
        losses = optax.softmax_cross_entropy_with_integer_labels(encoded.logits, x["class_id"])
        return losses.mean(), encoded

    grads, encoded = jax.jit(jax.grad(loss, has_aux=True))(smrl_params(case["params"]))
    golden.close(encoded.views["question"], case["outputs"]["q_emb"])
    golden.close(encoded.hidden, case["outputs"]["pooled"])
    golden.close(encoded.logits, case["outputs"]["logits"])
    golden.trees_close(grads, smrl_params(case["grads"]))


def test_the_published_learning_rates(float64):
    config = resolve(Config(backbone="smrl"))
    rates = learning_rates(config, 10)[9::10]
    warm = [1.5e-4 + 0.75e-4 * epoch for epoch in range(7)]
    np.testing.assert_allclose(
        rates, [*warm, *[6e-4] * 7, *np.repeat([1.5e-4, 3.75e-5, 9.375e-6, 2.34375e-6], 2)]
    )
