import re
import types

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments.accelerators import compiling
from experiments.accelerators.targets import TARGETS
from lbsd_jax import Config
from lbsd_jax.core import sharding
from lbsd_jax.training import checkpoints
from lbsd_jax.training.devices import Devices
from lbsd_jax.training.trainer import Memory, Trainer
from tests import toy

STEADY = {"dropout": False, "learning_rate": 1e-3}


def state(workdir):
    """The optimiser's moments too: Adamax's step hides the scale of a gradient."""
    params, moments = checkpoints.read_newest(workdir / "checkpoints", "params", "optimizer")[1]
    return {k: v for k, v in params.items() if not k.endswith("score:bias")}, moments


def job_of(toy_data, **settings):
    return compiling.Job.of(toy.config(toy_data, None, **settings), 0, None)


def trainer_of(toy_data, **settings):
    job = job_of(toy_data, **settings)
    return job.trainer(Devices(job.spec.config))[0]


@given(st.lists(st.integers(1, 9), max_size=3), st.integers(2, 5))
def test_parts_join_to_the_whole(shape, count):
    whole = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    part = sharding.cut(whole, count)
    assert part.value.sum() == whole.sum() and part.value.ndim == 1 + max(len(shape), 1)
    np.testing.assert_array_equal(sharding.joined(part, np.asarray), whole, strict=True)


@pytest.mark.parametrize(("sharded", "share"), [(True, 0.25), (False, 1)])
def test_each_of_four_devices_holds_its_share(sharded, share, toy_data):
    sizes = {"joint_size": 64, "question_size": 64}
    trainer = trainer_of(toy_data, devices=4, shard_parameters=sharded, **sizes)
    whole = sum(array.nbytes for array in jax.tree.leaves(trainer.settled()))
    for device in jax.devices():
        shards = (s for array in jax.tree.leaves(trainer.state) for s in array.addressable_shards)
        held = sum(shard.data.nbytes for shard in shards if shard.device == device)
        assert held / whole == pytest.approx(share, rel=0.02)
    program = trainer.lowered().as_text()
    assert ("all_gather" in program) == ("reduce_scatter" in program) == sharded
    assert program.count("buffer_donor") + program.count("aliasing_output") == len(
        jax.tree.leaves(trainer.state)
    )


@pytest.mark.slow
def test_the_compiler_keeps_the_gather_and_the_reduce_scatter(toy_data):
    program = trainer_of(toy_data, devices=4).lowered().compile().as_text()
    assert " all-gather(" in program and " reduce-scatter(" in program


@pytest.mark.slow
def test_a_run_moved_from_four_devices_to_one_to_two_ends_as_an_unbroken_one(toy_data, tmp_path):
    settings = STEADY | {"students": "lmh", "optimizer": "bert_adam"}  # It decays only matrices.
    for epochs, count in enumerate((4, 1, 2), 1):
        moved = toy.train(toy_data, tmp_path / "moved", **settings, epochs=epochs, devices=count)
    unbroken = toy.train(toy_data, tmp_path / "unbroken", **settings, epochs=3)
    toy.assert_trees_close(state(moved.workdir), state(unbroken.workdir), 2e-6)
    assert moved.results == unbroken.results
    for actual, expected in zip(moved.metrics, unbroken.metrics, strict=True):
        assert actual["grad_norm_1"] == pytest.approx(expected["grad_norm_1"], rel=1e-4)


@pytest.mark.slow
def test_micro_batches_stand_for_devices_dropout_and_all(toy_data, tmp_path):
    settings = {"students": "css,introd", "teacher": tmp_path / "teacher", "epochs": 1}
    toy.train(toy_data, tmp_path / "teacher", students="lmh", epochs=1)
    toy.train(toy_data, tmp_path / "four", **settings, devices=4, shard_parameters=False)
    toy.train(toy_data, tmp_path / "two", **settings, devices=2, micro_batches=2)
    toy.assert_trees_close(state(tmp_path / "four"), state(tmp_path / "two"), 2e-4)


def test_a_step_that_does_not_fit_accumulates(toy_data, tmp_path, monkeypatch, capsys):
    settings = STEADY | {"students": "plain", "epochs": 1}
    toy.train(toy_data, tmp_path / "whole", **settings)
    monkeypatch.setattr(Devices, "_free_bytes", lambda _: 1000)
    monkeypatch.setattr(Trainer, "memory", lambda t: Memory(500, 1000 / t.step.micro_batches))
    toy.train(toy_data, tmp_path / "parts", **settings)
    printed = capsys.readouterr().out
    assert "gradients of 4 micro-batches" in printed and "stay on the device" not in printed
    toy.assert_trees_close(state(tmp_path / "parts"), state(tmp_path / "whole"), 2e-6)


def test_what_lies_on_a_device_already_is_not_free():
    stats = {"bytes_limit": 1000, "bytes_in_use": 600}
    card = types.SimpleNamespace(platform="gpu", process_index=0, memory_stats=lambda: stats)
    devices = Devices(Config(), [card])
    assert devices.exceeds(250, 0.6) and not devices.exceeds(230, 0.6)


def lowered_for_tpu(toy_data, **settings):
    job = job_of(toy_data, **settings)
    devices = compiling.AbsentDevices(job.spec.config, TARGETS["v5e"], compiler=False)
    trainer = job.trainer(devices)[0]
    return trainer, trainer.traced().lower(lowering_platforms=("tpu",)).as_text()


@pytest.mark.parametrize("backbone", ["updn", "smrl"])
def test_float32_is_asked_for_in_every_product(backbone, toy_data):
    with jax.default_matmul_precision(None):
        _, program = lowered_for_tpu(toy_data, backbone=backbone, students="rubi")
    products = re.findall(r"stablehlo.dot_general.*", program)
    assert len(products) > 20 and all("[HIGHEST, HIGHEST]" in line for line in products)


def test_a_tpus_step_has_none_of_the_cpus_tricks(toy_data):
    trainer, program = lowered_for_tpu(toy_data, students="plain", precision="auto")
    assert "bf16" in program and "HIGHEST" not in program and "LayoutConstraint" not in program
    assert "prefixes" not in str(trainer.largest_shard().structure) and "x4xui8>" not in program
