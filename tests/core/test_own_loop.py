"""The core as a researcher with a loop of their own uses it."""

import subprocess
import sys
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest

from lbsd_jax import UserError, core
from lbsd_jax.core.methods.base import BY_NAME
from tests import toy

KEY = jax.random.key(0)
MODEL = core.UpDn(words=9, answers=5, word_size=4, question_size=8, joint_size=8)
_RANDOM = np.random.default_rng(0)
TYPES, TARGETS = np.arange(8) % 2, np.eye(5, dtype=np.float32)[_RANDOM.integers(5, size=8)]
INPUTS = {
    "words": _RANDOM.integers(9, size=(8, 3)),
    "regions": _RANDOM.normal(size=(8, 2, 6)).astype(np.float32),
}
BATCH = INPUTS | {"targets": TARGETS, "prior": np.asarray(core.type_prior(TYPES, TARGETS))[TYPES]}
PAIR = (core.Student(MODEL, core.LMH(), optax.sgd(0.1)),) * 2


class Mine(nn.Module):
    @nn.compact
    def __call__(self, batch):
        question = nn.Embed(9, 8, name="method")(batch["words"]).mean(axis=1)  # A name of ours.
        image = nn.Dense(8)(batch["regions"]).mean(axis=1)
        hidden = nn.Dropout(0.1, deterministic=not self.has_rng("dropout"))(question * image)
        return core.Encoded(nn.Dense(5)(hidden), hidden, {"question": question, "image": image})


def stepper(students, **settings):
    return jax.jit(partial(core.train_step, students=students, **settings))


@pytest.fixture(scope="module")
def state():
    return core.init_state(KEY, BATCH, students=PAIR)


@pytest.fixture(scope="module")
def stepped(state):
    return stepper(PAIR)(state, BATCH, None)


def test_a_types_prior_is_its_mean_target():
    prior = core.type_prior([0, 2, 0], [[1, 0], [0, 1], [0.5, 0.5]])
    assert prior.tolist() == [[0.75, 0.25], [0, 0], [0, 1]]


def test_the_metrics_are_means_of_the_public_equations(state, stepped):
    one, two = core.predict(state, INPUTS, students=PAIR)
    metrics, plain_kl = stepped[1], partial(core.mutual_loss, use_gu=False)
    np.testing.assert_allclose(
        metrics["gu"], core.generalization_uncertainty(one, two).mean(), 1e-5
    )
    np.testing.assert_allclose(
        metrics["kl"], (plain_kl(one, two) + plain_kl(two, one)).mean() / 2, 1e-4
    )
    assert metrics["loss_1"] != metrics["loss_2"] and metrics["examples"] == 8


def test_a_key_turns_dropout_on(state, stepped):
    step = stepper(PAIR)
    losses = [step(state, BATCH, jax.random.key(seed))[1]["loss_1"] for seed in (0, 0, 1)]
    assert losses[0] == losses[1] != losses[2] != stepped[1]["loss_1"]


def test_padding_micro_batches_and_pmap_change_nothing(state, stepped):
    padded = jax.tree.map(lambda x: np.concatenate([x, x[:4]]), BATCH) | {"mask": np.arange(12) < 8}
    count = toy.up_to(2)
    spread = jax.tree.map(lambda x: x.reshape(count, 2, -1, *x.shape[1:]), padded)
    step = partial(core.train_step, key=None, students=PAIR, axis_name="mine", micro_batches=2)
    mapped = jax.pmap(step, "mine", in_axes=(None, 0), devices=jax.devices()[:count])
    for device in range(count):
        result = jax.tree.map(lambda x, device=device: np.asarray(x)[device], mapped(state, spread))
        toy.assert_trees_close(result, stepped, 1e-5)


def test_orbax_saves_the_state(stepped, tmp_path):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", stepped[0])
        checkpointer.wait_until_finished()
        toy.assert_trees_equal(checkpointer.restore(tmp_path / "state", stepped[0]), stepped[0])


@pytest.mark.parametrize("name", sorted(BY_NAME.keys() - {"dvqa"}))
def test_every_method_trains_a_users_module(name):
    method = BY_NAME[name]
    if not method.__module__.startswith("lbsd_jax"):
        pytest.skip("another test registered it")
    assert getattr(core, method.__name__) is method
    students, batch = [core.Student(Mine(), method(), optax.adamw(0.01))], dict(BATCH)
    if "answer_counts" in method.needs:
        batch["answer_counts"] = 400 * BATCH["prior"]
    if method.needs_teacher:
        teacher = core.Student(Mine(), core.LMH(), optax.sgd(0))
        params = core.init_state(KEY, batch, students=[teacher])[0].params
        batch = core.with_teacher(batch, teacher, params)
    state, step = core.init_state(KEY, batch, students=students), stepper(students)
    before = core.predict(state, INPUTS, students=students)
    for number in range(20):
        state, metrics = step(state, batch, KEY, step=number)
    after = core.predict(state, INPUTS, students=students)
    assert after.shape == (1, 8, 5) and np.isfinite(metrics["loss_1"])
    assert np.sum(nn.log_softmax(after) * TARGETS) > np.sum(nn.log_softmax(before) * TARGETS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prior": None}, 'no "prior"'),
        ({"targets": None}, 'no "targets"'),
        ({"words": None}, 'no "words"'),
        ({"regions": None}, 'no "regions"'),
        ({"prior": BATCH["prior"][:1]}, r'"prior"\] has the shape \[1, 5\], and needs \[8, 5\]'),
        ({"targets": TARGETS.argmax(1)}, r'"targets"\] has the shape \[8\], and needs \[8, 5\]'),
        ({"targets": TARGETS[:7]}, r'"targets"\] has the shape \[7, 5\]'),
        ({"regions": INPUTS["regions"][:, 0]}, r'"regions"\] has the shape \[8, 6\]'),
        ({"regions": INPUTS["regions"][..., :5]}, r"needs \[8, regions, 6\]"),
        ({"words": INPUTS["words"] / 1}, r'"words"\] is float'),
        ({"mask": np.ones((8, 1), bool)}, r'"mask"\] has the shape \[8, 1\]'),
        ({"region_mask": np.ones((8, 3), bool)}, r'"region_mask"\] .* needs \[8, 2\]'),
    ],
)
def test_a_fault_in_the_batch_is_named(change, message, state):
    batch = {name: value for name, value in (BATCH | change).items() if value is not None}
    with pytest.raises(UserError, match=message):
        stepper(PAIR).trace(state, batch, KEY)


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        (MODEL, core.AdaVQA(), 'no "answer_counts"'),
        (MODEL, core.IntroD(), "with_teacher"),
        (Mine(), core.DVQA(), "Mine is in one piece"),
        (nn.Sequential([lambda batch: jnp.zeros((8, 5))]), core.Plain(), "core.Encoded"),
        (nn.Sequential([lambda _: core.Encoded(TARGETS, TARGETS)]), core.RUBi(), "views question"),
    ],
)
def test_what_a_method_lacks_is_named(model, method, message):
    with pytest.raises(UserError, match=message):
        core.init_state(KEY, BATCH, students=[core.Student(model, method, optax.sgd(1))])


def test_a_word_past_the_vocabulary_is_not_taken_for_the_last(state):
    logits = core.predict(state, INPUTS | {"words": INPUTS["words"] + 9}, students=PAIR)
    assert np.isnan(logits).all()


def test_the_core_loads_nothing_heavy_and_nothing_else_of_ours():
    code = "import sys, lbsd_jax.core; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"orbax", "tensorflow_datasets", "matplotlib", "pyarrow"} & set(loaded)
    ours = {name.split(".")[1] for name in loaded if name.startswith("lbsd_jax.")}
    assert ours == {"core", "errors"}
