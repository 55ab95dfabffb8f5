import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lbsd_jax import columns
from lbsd_jax.core.losses import margins
from lbsd_jax.core.losses.entropy import softmax_cross_entropy
from lbsd_jax.core.methods.base import Context
from lbsd_jax.core.methods.margins import RMLVQA, AdaVQA
from lbsd_jax.core.models.backbone import Encoded
from lbsd_jax.core.models.updn import UpDnHead
from lbsd_jax.core.sharding import global_norm
from lbsd_jax.data.vocabulary import Vocabulary
from tests import golden
from tests.golden import close, trees_close, weight_norm

pytestmark = pytest.mark.usefixtures("float64")


def test_the_frequency_table():
    case = golden.load("newer/margins")
    counts = jnp.array(case["inputs"]["counts"], float).at[:, 0].set(0)  # The reference's bug.
    close(margins.frequency(counts, **case["config"]), case["outputs"]["frequency"], 1e-6)
    close(counts > 0, case["outputs"]["seen"])


def test_our_answer_0_is_counted_and_has_a_margin():
    vocabulary = Vocabulary([], ["2", "no"], ["how", "is"], "updn", official=True)
    answers = columns.padded([["two", "2", "3"], ["No", "2"]])
    counts = vocabulary.answer_counts(
        {"answers": answers, "question_type": columns.texts(["how", "is"])}
    )
    assert counts.tolist() == [[2, 0], [1, 1], [0, 0]]
    assert margins.frequency(counts, 1, 4.5).tolist() == [[1, 0], [0.5, 0.5], [0, 0]]
    warned = ([*AdaVQA(min_count=n).cautions({"answer_counts": counts})] for n in (1, 3))
    assert [*map(len, warned)] == [0, 1]


class GivenAda(AdaVQA):
    def frequency(self, batch):
        return batch["frequency"]


@golden.each_case("newer/adavqa")
def test_adavqa(case):
    def converted(reference):
        return {
            "fusion": weight_norm(reference, "fusion.main.0"),
            "kernel": jnp.array(reference["kernel"]),
        }

    inputs, method = golden.arrays(case["inputs"]), GivenAda(**case["config"])
    batch = inputs | {"targets": inputs["labels"]}

    def run(params, hidden, name, *more):
        encoded = Encoded(batch["targets"], hidden, {})
        return method.apply({"params": params}, encoded, batch, *more, method=name)

    given = converted(case["params"]), inputs["hidden"]
    loss, grads = jax.value_and_grad(lambda *x: run(*x, "loss", None).mean(), (0, 1))(*given)
    close(loss, case["outputs"]["loss"])
    trees_close(grads, (converted(case["grads"]), jnp.array(case["grads"]["hidden"])))
    fused, debiased = run(*given, "heads")
    close(debiased / method.scale, case["outputs"]["cosine"])
    close((fused - debiased) / method.scale, inputs["frequency"])


@golden.each_case("newer/rmlvqa")
def test_rmlvqa(case):
    inputs, config, expected = golden.arrays(case["inputs"]), case["config"], case["outputs"]

    class Given(RMLVQA):
        frequency = GivenAda.frequency

        def draw(self, context, answers):
            return inputs["noise"]

    def converted(reference):
        head = {
            "hidden": weight_norm(reference, "weight.main.0"),
            "output": weight_norm(reference, "weight.main.3"),
        }
        return head, jnp.array(reference["arc.weight"]).T

    method = Given(noise=config["noise_std"], margin_epochs=15 * config["learned_margin"])
    batch = inputs | {
        "targets": inputs["labels"],
        "answer_counts": inputs["seen"],
        "mask": np.ones(6, bool),
    }
    context = Context(None, None, epoch=config["epoch"])

    def run(head, arc, hidden, name, *more):
        encoded = Encoded(UpDnHead(7).apply({"params": head}, hidden, batch), hidden, {})
        return method.apply({"params": {"arc": arc}}, encoded, batch, *more, method=name)

    def loss(*given):
        if config["contrastive"]:
            return run(*given, "loss", context).mean()
        u = run(*given, "margin_logits", context)
        return softmax_cross_entropy(u, inputs["labels"] * inputs["seen"]).mean()

    given = *converted(case["params"]), inputs["hidden"]
    value, (head, arc, hidden) = jax.value_and_grad(loss, (0, 1, 2))(*given)
    close(run(*given, "margin_logits", context), expected["margin_logits"])
    close(value, expected["loss"])
    close(hidden, case["grads"]["hidden"])
    close(arc.T, case["grads"]["arc.weight"])
    if config["contrastive"]:
        trees_close(head, converted(case["grads"])[0])
        close(global_norm(head), expected["grad_norm"])
        close(jnp.exp(run(*given, "heads").debiased), expected["prediction"])


def test_one_class_and_a_cosine_of_one_leave_gradients_finite():
    hidden, answers, real = jnp.eye(2), jnp.zeros(2, int), jnp.ones(2, bool)
    value, grad = jax.value_and_grad(margins.contrastive_loss)(hidden, answers, real)
    slope = jax.grad(margins.with_angular_margin)(1.0, 0.5)
    assert value == -0.5 and np.isfinite(grad).all() and np.isfinite(slope)
