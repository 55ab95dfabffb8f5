from functools import partial

import jax
import jax.numpy as jnp
import optax
import pytest

from lbsd_jax import core
from lbsd_jax.core.methods import genb
from lbsd_jax.core.models.backbone import Encoded
from tests import golden
from tests.golden import close, linear, trees_close

pytestmark = pytest.mark.usefixtures("float64")


def discriminator(reference):
    return {f"layer_{i}": linear(reference, f"net.{2 * i}") for i in range(4)}


def student(reference):
    bias = reference["bias"]
    generator = {f"layer_{i}": linear(bias, f"generate.{3 * i}") for i in range(4)}
    for i in range(3):
        norm = linear(bias, f"generate.{3 * i + 1}")
        generator |= {f"scale_{i}": norm["kernel"], f"shift_{i}": norm["bias"]}
    twin = {tree: golden.updn_params(bias)[tree] for tree in ("body", "head")}
    method = {
        "twin": twin,
        "generator": generator,
        "discriminator": discriminator(reference["discriminator"]),
    }
    return golden.updn_params(reference["target"]) | {"method": method}


@golden.each_case("newer/genb_losses")
def test_each_update_has_the_released_gradient(case):
    inputs = golden.arrays(case["inputs"])

    class Given(genb.GenB):
        """Its bias model answers with whatever stands in the batch's first region."""

        def setup(self):
            self.generator = lambda *_: self.variables["given"]["z_g"][:, None]
            self.discriminator = genb.Discriminator()

        def draw(self, context, count):
            return None

    class Twin(genb.nn.Module):
        def __call__(self, batch):
            return Encoded(batch["regions"][:, 0], None, {})

    method = Given(size=12, twin=Twin())
    batch = {"targets": inputs["labels"], "regions": inputs["logits_bias"][:, None]}

    def loss(net, z, z_g, name):
        variables = {"params": {"discriminator": net}, "given": {"z_g": z_g}}
        return method.apply(variables, Encoded(z, None, {}), batch, None, method=name).mean()

    given = discriminator(case["params"]), inputs["logits"], inputs["logits_noise"]
    first, second = (jax.grad(loss, (0, 1, 2))(*given, name) for name in ("first_loss", "loss"))
    close(genb.distillation_loss(*given[1:]).mean(), case["outputs"]["loss_distill"])
    close(first[2], case["grads"]["logits_noise"])
    close(second[1], case["grads"]["logits"])
    trees_close(jax.tree.map(jnp.add, first[0], second[0]), discriminator(case["grads"]))


def test_two_whole_steps_of_the_three_networks():
    case = golden.load("newer/genb_step")
    noise = jnp.array([batch["noise"] for batch in case["batches"]])

    class Given(genb.GenB):
        def draw(self, context, count):
            return noise[context.epoch]

    params, adamax = student(case["params"]), golden.optimizer(0.001)
    backbone = core.UpDn(8, 7, params["body"]["question"]["embedding"].shape[1], 8, 8)
    learner = core.Student(backbone, Given(), adamax, (adamax, optax.adamax(0.001)))
    advance, states = jax.jit(partial(core.train_step, students=[learner])), [learner.start(params)]
    for number, (batch, step) in enumerate(zip(case["batches"], case["steps"], strict=True)):
        data = {"regions": jnp.array(batch["v"]), "targets": jnp.array(batch["labels"])}
        data["words"] = golden.updn_words(batch["q"], 6)
        states, metrics = advance(states, data, None, epoch=number)
        close(metrics["grad_norm_1"], step["grad_norm"]["target"])
    trees_close(states[0].params, student(step["params_after"]))
