"""On a user's own data the defaults train, and what cannot work is refused with its cause."""

import pytest

import lbsd_jax
from lbsd_jax.benchmarks.base import benchmark_of
from lbsd_jax.training.recipes import resolve
from tests import toy


def test_own_data_gets_the_safe_options_and_a_benchmark_the_papers(toy_data):
    config = lbsd_jax.Config(dataset="custom", data_dir=toy_data, students="lmh,adavqa")
    options = resolve(config, benchmark_of("custom").open(config)).options
    assert (options["lmh.gate_cap"], options["adavqa.scale"]) == (1.3, 8)
    assert options["adavqa.min_count"] == 5
    published = resolve(config.replace(dataset="vqacp_v2")).options
    assert published.keys().isdisjoint({"lmh.gate_cap", "adavqa.scale", "adavqa.min_count"})


def test_rubi_with_a_sigmoid_is_refused_on_small_data(toy_data, tmp_path):
    with pytest.raises(lbsd_jax.UserError, match="never learns to say either"):
        toy.train(toy_data, tmp_path, students="rubi", options={"rubi.likelihood": "sigmoid"})
    assert not (tmp_path / "run.json").exists()


@pytest.mark.slow
def test_logit_adjustment_is_refused_for_rmlvqa(toy_data, tmp_path):
    with pytest.raises(lbsd_jax.UserError, match="nearly flat"):
        toy.train(toy_data, tmp_path, students="rmlvqa", logit_adjustment=1)
    run = toy.train(toy_data, tmp_path, students="rmlvqa", epochs=1)
    assert not run.results["adjustment_curve"]
    with pytest.raises(lbsd_jax.UserError, match="nearly flat"):
        run.evaluate(logit_adjustment=1)
    with pytest.raises(lbsd_jax.UserError, match="nearly flat"):
        run.ask(41, "What color is it?", logit_adjustment=1)
    assert lbsd_jax.write_report(run.workdir, tmp_path / "report").exists()


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.parametrize("student", ["lmh", "adavqa"])
def test_the_defaults_do_not_collapse_on_vqa_rad_cp(student, real_data, tmp_path):
    folder = real_data / "vqa_rad"
    lbsd_jax.prepare(
        "custom",
        tmp_path / "data",
        train=folder / "cp_train.json.gz",
        test=folder / "cp_test.json.gz",
        columns="image_id=image_name",
        features=folder / "images",
        model="pixels",
        pixels=24,
        grid=3,
    )
    places = {"data_dir": tmp_path / "data", "workdir": tmp_path / "run"}
    config = lbsd_jax.Config(dataset="custom", students=student, devices=1, **places)
    results = lbsd_jax.train(config).results
    assert "collapse" not in results
    prior = results["controls"]["holdout"]["prior"]["overall"]
    assert results["scores"]["holdout"]["student_1"]["overall"] > prior - 10
