import pytest

from lbsd_jax import columns
from lbsd_jax.data import prepared
from lbsd_jax.training.spec import RunSpec, resolve
from tests import toy


def untrained_task(data_dir, **changes):
    dataset = prepared.load(data_dir, "custom")
    spec = RunSpec.of(resolve(toy.config(data_dir, None, **changes), dataset))
    return spec.task(spec.learn(dataset))


@pytest.mark.parametrize(("metric", "score"), [("current", 0.3), ("vqa", 1.0)])
def test_a_run_can_ask_for_the_official_metric_on_a_table(toy_data, metric, score):
    task = untrained_task(toy_data, metric=metric)
    grade = task.scorer.grader({"answers": columns.padded([["two"] + ["2"] * 9])})
    assert grade(columns.texts(["two"]))["score"] == pytest.approx([score])
    assert task.vocabulary.official == (metric == "vqa")
