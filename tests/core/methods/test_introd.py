import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lbsd_jax.core.losses import causal, introd
from lbsd_jax.core.losses.objectives import Sigmoid, Softmax
from lbsd_jax.core.methods.base import Context, Heads, Teacher
from lbsd_jax.core.methods.introd import IntroD
from lbsd_jax.core.methods.priors import LMH
from lbsd_jax.core.models.backbone import Encoded
from tests import golden


def loss_and_gradient(logits, targets, teacher):
    def loss(logits):
        arguments = Encoded(logits, None, {}), {"targets": targets}, Context(None, None, teacher)
        return IntroD().apply({}, *arguments, method="loss").mean()

    return jax.value_and_grad(loss)(logits)


def check(case, targets, teacher):
    weight = introd.ood_weight(
        *teacher.heads, targets, teacher.objective, hard=teacher.weights == "hard"
    )
    golden.close(weight, case["outputs"]["w_ood"])
    loss, gradient = loss_and_gradient(
        jnp.array(case["inputs"]["student_logits"]), targets, teacher
    )
    golden.close(loss, case["outputs"]["loss"])
    golden.close(gradient, case["grads"]["student_logits"])


@golden.each_case("vqa/introd_lmh")
def test_an_lmh_teacher(case, float64):
    x, params = golden.arrays(case["inputs"]), golden.mixin_params(case["params"])
    encoded = Encoded(x["teacher_logits"], x["teacher_hidden"], {})
    heads = LMH().apply({"params": params}, encoded, {"prior": x["bias"]}, method="heads")
    check(case, x["labels"], Teacher(heads, Sigmoid(), "soft"))


@golden.each_case("vqa/introd_cfvqa_rubi")
def test_a_causal_teacher(case, float64):
    x, fusion = golden.arrays(case["inputs"]), case["config"]["fusion_mode"]
    branches = x["teacher_logits"], x["z_q"], x.get("z_v")
    debiased = x["teacher_logits"]
    if fusion:
        debiased = causal.total_indirect_effect(
            *branches, jnp.array(case["params"]["constant"]), fusion
        )
    heads = Heads(causal.total_effect(*branches, fusion or "rubi"), debiased)
    check(
        case,
        jax.nn.one_hot(x["class_id"], 6),
        Teacher(heads, Softmax(), case["config"]["weighting"]),
    )


@pytest.mark.parametrize("weights", ["soft", "hard"])
@golden.each_case("text/introd_softmax")
def test_the_general_form(case, weights, float64):
    x = golden.arrays(case["inputs"])
    teacher = Teacher(Heads(x["id_logits"], x["ood_logits"]), Softmax(), weights)
    targets = jax.nn.one_hot(x["labels"], x["id_logits"].shape[1])
    loss, gradient = loss_and_gradient(x["student_logits"], targets, teacher)
    golden.close(loss, case[weights]["loss"], 1e-10)
    golden.close(gradient, case[weights]["grad_student_logits"], 1e-10)


def test_two_perfect_teachers_weigh_the_same():
    sure, targets = jnp.array([[200.0, 0]]), jnp.array([[1.0, 0]])
    np.testing.assert_allclose(introd.ood_weight(sure, sure, targets, Softmax(), hard=False), [0.5])
