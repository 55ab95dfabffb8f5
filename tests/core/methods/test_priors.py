import jax
import numpy as np

from lbsd_jax.core.losses.objectives import Sigmoid
from lbsd_jax.core.models.backbone import Encoded
from lbsd_jax.training.methods import make_method
from tests import golden

OPTIONS = {
    "smooth": "learn_smoothing",
    "constant_smooth": "constant_smoothing",
    "w": "entropy_weight",
}


@golden.each_case("vqa/clark_losses")
def test_values_and_gradients_match_the_reference(case, float64):
    x, name = golden.arrays(case["inputs"]), case["kind"].replace("learned_mixin", "lmh")
    method = make_method(
        name, {f"{name}.{OPTIONS[k]}": v for k, v in case["config"].items()}, Sigmoid()
    )
    batch = {"targets": x["labels"], "prior": x["bias"]}
    # Only here is Reweight divided by its total weight, as in the reference.
    scale = (1 - x["bias"]).sum() if name == "reweight" else len(x["labels"])

    def loss(params, logits, hidden):
        encoded = Encoded(logits, hidden, {})
        return method.apply({"params": params}, encoded, batch, None, method="loss").sum() / scale

    value, grads = jax.value_and_grad(loss, (0, 1, 2))(
        golden.mixin_params(case["params"]), x["logits"], x["hidden"]
    )
    golden.close(value, case["outputs"]["loss"])
    golden.trees_close(grads[0], golden.mixin_params(case["grads"]))
    golden.close(grads[1], case["grads"]["logits"])
    golden.close(grads[2], case["grads"].get("hidden", 0))


def test_a_capped_gate_bends_towards_its_cap():
    params = {"smoothing": 0.0, "gate": {"kernel": np.ones((1, 1)), "bias": np.zeros(1)}}
    encoded = Encoded(np.zeros((2, 1)), np.array([[0.0], [50.0]]), {})

    def shift(**options):
        method = make_method("lmh", options, Sigmoid())
        return method.apply({"params": params}, encoded, {"prior": np.ones((2, 1))}, method="shift")

    golden.close(shift()[:, 0], np.log(3) * np.array([np.log(2), 50]), 1e-5)
    golden.close(shift(**{"lmh.gate_cap": 2})[:, 0], np.log(3) * np.array([2 / 3, 2]), 1e-5)
