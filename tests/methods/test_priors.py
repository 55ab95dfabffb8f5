import jax

from lbsd_jax.losses.objectives import Sigmoid
from lbsd_jax.methods.base import make_method
from lbsd_jax.models.backbone import Encoded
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
