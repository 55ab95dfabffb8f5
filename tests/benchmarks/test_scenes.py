"""The built-in data: its versions and its recipe."""

import json
from pathlib import Path

import pytest

from lbsd_jax import Config
from lbsd_jax.benchmarks.base import benchmark_of
from lbsd_jax.training.recipes import resolve, with_data


@pytest.fixture(scope="module")
def scenes():
    return benchmark_of("scenes").open(Config())


@pytest.fixture(scope="module")
def first_scenes():
    return benchmark_of("scenes").open(Config(scenes_version=1))


def test_the_scenes_recipe_caps_the_gate_and_a_benchmarks_does_not(scenes):
    config = resolve(Config(dataset="scenes"), scenes)
    assert (config.options["lmh.gate_cap"], config.joint_size) == (1.3, 128)
    assert "lmh.gate_cap" not in resolve(Config(dataset="vqacp_v2")).options
    uncapped = resolve(Config(dataset="scenes", options={"lmh.gate_cap": 0}), scenes)
    assert "lmh.gate_cap" not in resolve(uncapped, scenes).options  # As its saved flags are read.


def test_each_version_of_the_scenes_stays_as_it_was_drawn(first_scenes, scenes):
    def fingerprints(dataset):
        return [*dataset.fingerprints.values(), dataset.features.fingerprint(range(3600))]

    assert fingerprints(first_scenes) == [
        "478f8a8e60fbfb1f",
        "f9e86c410811dd7d",
        "d71da311a8844a47",
    ]
    assert fingerprints(scenes) == ["2c10bc1f07b0eb8e", "99db8961623f719f", "33e7f7b0c18a94ee"]


@pytest.mark.parametrize("place", ["workdir", "teacher", "study"])
def test_what_began_on_the_first_scenes_stays_on_them(place, first_scenes, tmp_path):
    record = json.loads((Path(__file__).parents[1] / "stored/format-1/run/run.json").read_text())
    run = tmp_path / "scenes/lmh/seed0"
    run.mkdir(parents=True)
    (run / "run.json").write_text(json.dumps(record))
    settings = {"workdir": tmp_path} if place == "study" else {place: run}
    assert with_data(Config(**settings)).scenes_version == 1
    assert with_data(Config(workdir=tmp_path / "new")).scenes_version == 2
    assert resolve(Config(dataset="scenes"), first_scenes).epochs == 60


def test_a_run_of_the_first_release_keeps_its_size_and_its_free_gate(first_scenes, tmp_path):
    record = json.loads((Path(__file__).parents[1] / "stored/format-1/run/run.json").read_text())
    record["config"] |= {"dataset": "scenes", "joint_size": 128, "word_size": 32, "epochs": 30}
    (tmp_path / "run.json").write_text(json.dumps(record))
    config = resolve(Config(dataset="scenes", workdir=tmp_path), first_scenes)
    assert (config.joint_size, config.word_size, config.epochs) == (128, 32, 30)
    assert "lmh.gate_cap" not in config.options
