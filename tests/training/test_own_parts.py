"""What is said of a user's backbone, extractor or method that cannot work."""

import subprocess
import sys
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import lbsd_jax
from lbsd_jax import core
from lbsd_jax.training.backbones.base import BACKBONES
from lbsd_jax.training.spec import _part_optimizer
from tests import toy


def network(fault):
    class Mine(lbsd_jax.Network):
        @nn.compact
        def __call__(self, inputs):
            words = (inputs.words * inputs.word_mask[..., None]).sum(axis=1)
            seen = (inputs.regions * inputs.region_mask[..., None]).sum(axis=1)
            return fault(jnp.hstack([words, seen]), inputs)

    return Mine


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda x, inputs: x[:, None], r"returned \[3, 1, 28\] as its hidden state"),
        (lambda x, inputs: None, "returned NoneType"),
        (lambda x, inputs: (x, {"attention": x}), r"view attention.*\[batch, 5\]"),
        (lambda x, inputs: nn.BatchNorm(False)(x), "keeps batch_stats"),
        (lambda x, inputs: x[:, :16], "does not read the image"),
        (lambda x, inputs: x + inputs.regions[:, -1, :1], "regions that inputs.region_mask hides"),
        (lambda x, inputs: x + inputs.words[:, -1, :1], "words that inputs.word_mask hides"),
        (lambda x, inputs: x - x.mean(axis=0), "depends on the others"),
    ],
)
def test_a_backbones_fault_is_named(fault, words):
    with pytest.raises(lbsd_jax.UserError, match=words):
        lbsd_jax.check_backbone(network(fault))


def test_a_wrong_backbone_is_refused_before_anything_is_written(toy_data, tmp_path):
    with pytest.raises(lbsd_jax.UserError, match="has no __call__"):
        lbsd_jax.register_backbone("empty", type("Empty", (lbsd_jax.Network,), {}))
    lbsd_jax.register_backbone("flat", network(lambda x, inputs: x.ravel()))
    with pytest.raises(lbsd_jax.UserError, match="as its hidden state"):
        toy.train(toy_data, tmp_path, backbone="flat")
    with pytest.raises(lbsd_jax.UserError, match="flat has no such option"):
        toy.train(toy_data, tmp_path, backbone="flat", options={"flat.depth": 2})
    assert not toy.snapshot(tmp_path)


@pytest.mark.parametrize(
    ("encode", "words"),
    [
        (lambda x: x.mean(axis=(1, 2)), r"returned shape \[8, 3\]"),
        (lambda x: 1e6 * x.mean(axis=1), "too large for float16"),
        (lambda x: np.ones_like(x[:, 0]), "do not depend on the picture"),
        (lambda x: (x - x.mean()).mean(axis=1), "vary with its batch"),
    ],
)
def test_an_extractors_fault_is_named(encode, words):
    with pytest.raises(lbsd_jax.UserError, match=words):
        lbsd_jax.check_extractor(
            type("Mine", (lbsd_jax.Extractor,), {"encode": staticmethod(encode)})
        )


def test_a_part_has_its_own_optimiser_and_goes_first():
    class Mine(lbsd_jax.Method):
        parts = (lbsd_jax.Part(("early",), optimizer="adam", rate=10, clip_norm=0, first=True),)

        def setup(self):
            self.early = self.param("early", nn.initializers.zeros, ())
            self.seen = self.variable("state", "seen", jnp.zeros, ())

        def first_loss(self, encoded, batch, context):
            return jnp.full(2, 100 * self.early)

        def loss(self, encoded, batch, context):
            self.seen.value = self.early
            return super().loss(encoded, batch, context) - 1000 * self.early

    batch = {
        "words": np.full((2, 2), 3),
        "regions": np.ones((2, 2, 2), np.float32),
        "targets": jnp.eye(2),
    }
    of_part = _part_optimizer(Mine.parts[0], lbsd_jax.Config(optimizer="adamax", clip_norm=0.25))
    students = [core.Student(core.UpDn(4, 2, 2, 2, 2), Mine(), optax.sgd(1), (of_part,))]
    state = core.init_state(jax.random.key(0), batch, students=students)
    step = jax.jit(
        lambda: core.train_step(state, batch, None, students=students, update_scale=0.01)
    )
    ((after, moments),), _ = step()
    assert after["method"]["early"] == after["state"]["state"]["seen"] == pytest.approx(-0.1, 1e-4)
    assert optax.tree.get(moments[1], "mu")["method"]["early"] == pytest.approx(10)


def test_only_fields_that_a_flag_can_hold_are_options():
    class Fields(network(None)):
        sizes: Sequence[int] = (4, 2)
        act: Callable = nn.gelu

    lbsd_jax.register_backbone("fields", Fields)
    assert BACKBONES.options(["fields"], {"fields.sizes": "3,1"}) == {"fields.sizes": (3, 1)}


def test_a_users_method_replaces_a_built_in_one_with_a_warning(toy_data):
    code = (
        "import lbsd_jax; from lbsd_jax.training.methods import METHODS\n"
        "class Mine(lbsd_jax.Method): pass\n"
        "lbsd_jax.register_method('lmh', Mine)\n"
        "assert METHODS['lmh'] is Mine and 'lmh' not in METHODS.built_in\n"
        # The recipe of a user's own data has an option for the built-in one, which this one lacks.
        "from lbsd_jax.training.recipes import resolve\n"
        f"assert not resolve(lbsd_jax.Config(dataset='custom', data_dir={str(toy_data)!r})).options"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Your method lmh replaces the built-in one") == 1
