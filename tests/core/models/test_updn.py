import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lbsd_jax import core
from lbsd_jax.core.models.layers import WeightNorm, byte_dropout
from lbsd_jax.training.tasks.base import EpochSeed
from lbsd_jax.training.tasks.vqa_examples import VqaExamples
from tests import golden


def test_the_forward_pass_matches_the_reference(float64):
    reference = golden.load("vqa/updn")
    params, inputs = golden.updn_params(reference["params"]), reference["batches"][0]
    model = core.UpDn(words=14, answers=7, word_size=5, question_size=6, joint_size=6)
    batch = {"regions": jnp.array(inputs["v"]), "words": golden.updn_words(inputs["q"], 12)}
    encoded = model.apply({"params": params}, batch)
    golden.close(encoded.views["question"], reference["forward"]["q_emb"])
    golden.close(encoded.views["attention"], reference["forward"]["attention"])
    golden.close(encoded.hidden, reference["forward"]["joint"])
    golden.close(encoded.logits, reference["forward"]["logits"])


class Regions:
    def __init__(self, counts):
        self.counts = counts
        values = np.random.default_rng(1).normal(size=(len(counts), 4, 5))
        self.values = values * (np.arange(4) < counts[:, None])[..., None]

    def gather(self, rows, width):
        return self.values[rows]


@pytest.mark.parametrize("ragged", [False, True])
def test_the_fast_path_equals_the_direct_one_in_value_and_gradient(ragged, float64):
    random = np.random.default_rng(0)
    words = random.integers(1, 6, (21, 6)) * (np.arange(6) >= random.integers(0, 7, (21, 1)))
    store = Regions(random.integers(1, 5, 6) if ragged else np.full(6, 4))
    images = random.integers(0, 6, 21)
    fast = VqaExamples({"words": words}, images, store, width=4, questions_per_image=3, pack=True)
    direct = VqaExamples(
        {"words": words}, images, store, width=4, questions_per_image=1, pack=False
    )
    plan = fast.plan(24, 1, EpochSeed(0, 0))
    batches = [
        e.padded_shard(plan[0, 0], e.shapes(plan, EpochSeed(0, 0))[0]) for e in (fast, direct)
    ]
    assert len(batches[0]["regions"]) < len(batches[1]["regions"])
    assert sum(map(len, batches[0]["prefixes"].parents)) < words.size
    model = core.UpDn(words=6, answers=3, word_size=4, question_size=7, joint_size=5)
    params = jax.jit(model.init)(jax.random.key(0), batches[1])

    @jax.jit
    @jax.value_and_grad
    def total(params, batch):
        encoded = model.apply(params, batch)
        values = jnp.hstack([encoded.logits, *encoded.views.values()])
        return (jnp.sin(values + jnp.arange(24)[:, None]) * batch["mask"][:, None]).sum()

    golden.trees_close(total(params, batches[0]), total(params, batches[1]), 1e-11)


def test_a_weight_norm_layer_starts_as_a_plain_one():
    x = jnp.eye(50)
    y, variables = WeightNorm(30).init_with_output(jax.random.key(0), x)
    params = variables["params"]
    np.testing.assert_allclose(y, params["kernel"] + params["bias"], atol=1e-6)
    assert 0.13 < abs(params["kernel"]).max() <= 50**-0.5


@pytest.mark.parametrize(("rate", "obtained"), [(0.2, 51 / 256), (0.5, 0.5)])
def test_dropout_is_scaled_by_the_rate_that_it_obtains(rate, obtained):
    dropped = byte_dropout(jnp.ones((501, 999)), rate, jax.random.key(0))
    np.testing.assert_allclose(np.unique(dropped), [0, 1 / (1 - obtained)], rtol=1e-6)
    np.testing.assert_allclose(dropped.mean(), 1, atol=5e-3)
