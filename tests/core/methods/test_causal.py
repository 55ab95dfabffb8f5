import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lbsd_jax import UserError
from lbsd_jax.core.losses import causal
from lbsd_jax.core.losses.objectives import Sigmoid, Softmax
from lbsd_jax.core.methods.causal import CFVQA, RUBi
from lbsd_jax.core.methods.gge import reduced_targets
from lbsd_jax.core.models.backbone import Encoded
from lbsd_jax.training.methods import make_method
from tests import golden


def renamed(params):
    branches = {"c": "question", "q": "question", "v": "vision"}
    branches = {
        ours: {"mlp": golden.mlp(params, f"{name}_1"), "output": golden.linear(params, f"{name}_2")}
        for name, ours in branches.items()
        if f"{name}_2.bias" in params
    }
    return branches | ({"constant": jnp.array(params["constant"])} if "constant" in params else {})


def check(method, case):
    """Compares the loss and every gradient, and returns the heads."""
    x = golden.arrays(case["inputs"])
    batch = {"targets": jax.nn.one_hot(x["class_id"], 6)}
    encoded = Encoded(x["logits"], x["logits"], {"question": x["q_emb"], "image": x.get("v_emb")})

    def loss(params, encoded):
        return method.apply({"params": params}, encoded, batch, None, method="loss").mean()

    params = renamed(case["params"])
    value, (to_params, to_encoded) = jax.jit(jax.value_and_grad(loss, (0, 1)))(params, encoded)
    golden.close(value, case["outputs"]["loss"])
    golden.trees_close(to_params, renamed(case["grads"]))
    golden.close(to_encoded.logits, case["grads"]["logits"])
    assert not any(view.any() for view in jax.tree.leaves(to_encoded.views))
    return method.apply({"params": params}, encoded, batch, method="heads")


@golden.each_case("vqa/rubi")
def test_rubi_matches_the_reference(case, float64):
    heads = check(RUBi(case["config"]["question_loss_weight"], branch_size=5), case)
    golden.close(heads.fused, case["outputs"]["fused"])
    golden.close(heads.debiased, case["inputs"]["logits"])


@golden.each_case("vqa/cfvqa")
def test_cfvqa_matches_the_reference(case, float64):
    fusion, vision = case["config"]["fusion_mode"], case["config"]["vision_branch"]
    heads = check(CFVQA(fusion, vision, branch_size=5), case)
    golden.close(heads.fused, case["outputs"]["te"])
    golden.close(heads.debiased, case["outputs"]["tie"])


@pytest.mark.parametrize("fusion", ["sum", "hm", "rubi"])
def test_the_natural_indirect_effect_ranks_as_the_main_branch(fusion):
    logits, constant = jnp.array([[0.3, -2.0, 1.0, -0.5]]), jnp.array(0.3)
    effect = causal.natural_indirect_effect(logits, logits, constant, fusion)
    assert effect.argsort().tolist() == logits.argsort().tolist()
    np.testing.assert_allclose(effect[0, 0], 0, atol=1e-6)


def test_rubi_fusion_has_no_vision_branch():
    with pytest.raises(UserError, match="no vision branch"):
        CFVQA("rubi", vision_branch=True)


def test_gge_leaves_what_the_biased_models_do_not_explain():
    left = reduced_targets(jnp.array([[1.0, 1.0, 0.0]]), jnp.array([[0, np.log(3) / 2, 0.9]]))
    np.testing.assert_allclose(left, [[1, 0.5, 0]], rtol=1e-6)


@pytest.mark.parametrize("name", ["rubi", "cfvqa"])
def test_they_train_with_softmax_on_a_sigmoid_backbone_too(name):
    assert make_method(name, {}, Sigmoid()).objective == Softmax()
    sigmoid = {"rubi.likelihood": "sigmoid"}
    assert (make_method(name, sigmoid, Softmax()).objective == Sigmoid()) == (name == "rubi")
