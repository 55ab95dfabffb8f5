"""The built-in data's recipe caps the gate, and nothing else is capped unasked."""

import json
from pathlib import Path

import pytest

from lbsd_jax import Config
from lbsd_jax.benchmarks.base import benchmark_of
from lbsd_jax.training.spec import resolve


@pytest.fixture(scope="module")
def scenes():
    return benchmark_of("scenes").open(Config())


def test_only_the_scenes_recipe_caps_the_gate(scenes):
    config = resolve(Config(dataset="scenes"), scenes)
    assert (config.options["lmh.gate_cap"], config.joint_size) == (1.3, 256)
    assert "lmh.gate_cap" not in resolve(Config(dataset="vqacp_v2")).options
    uncapped = resolve(Config(dataset="scenes", options={"lmh.gate_cap": 0}), scenes)
    assert "lmh.gate_cap" not in resolve(uncapped, scenes).options  # As its saved flags are read.


def test_the_scenes_are_the_first_releases(scenes):
    assert scenes.fingerprints == {"train": "478f8a8e60fbfb1f", "test": "f9e86c410811dd7d"}


def test_a_run_of_the_first_release_keeps_its_size_and_its_free_gate(scenes, tmp_path):
    record = json.loads((Path(__file__).parents[1] / "stored/format-1/run/run.json").read_text())
    record["config"] |= {"dataset": "scenes", "joint_size": 128, "word_size": 32, "epochs": 30}
    (tmp_path / "run.json").write_text(json.dumps(record))
    config = resolve(Config(dataset="scenes", workdir=tmp_path), scenes)
    assert (config.joint_size, config.word_size, config.epochs) == (128, 32, 30)
    assert "lmh.gate_cap" not in config.options
