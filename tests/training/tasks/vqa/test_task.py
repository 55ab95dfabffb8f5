import numpy as np
import pytest

from lbsd_jax import columns
from lbsd_jax.data import prepared
from lbsd_jax.training.recipes import resolve
from lbsd_jax.training.runs import migrate
from lbsd_jax.training.spec import RunSpec
from tests import toy


def untrained_task(data_dir, forget=None, **changes):
    dataset = prepared.load(data_dir, "custom")
    spec = RunSpec.of(resolve(toy.config(data_dir, None, **changes), dataset))
    statistics = spec.learn(dataset)
    statistics.vocabulary.pop(forget, None)
    statistics.vocabulary.update(migrate.upgrade_vocabulary(statistics.vocabulary))
    return spec.task(statistics)


@pytest.mark.parametrize(("metric", "score"), [("current", 0.3), ("vqa", 1.0)])
def test_a_run_can_ask_for_the_official_metric_on_a_table(toy_data, metric, score):
    task = untrained_task(toy_data, metric=metric)
    grade = task.scorer.grader({"answers": columns.padded([["two"] + ["2"] * 9])})
    assert grade(columns.texts(["two"]))["score"] == pytest.approx([score])
    assert task.vocabulary.official == (metric == "vqa")


@pytest.mark.parametrize(("forget", "score"), [(None, 1), ("scales_lists", 1 / 6)])
def test_a_run_keeps_the_rule_for_lists_that_it_began_with(toy_data, forget, score):
    task, split = untrained_task(toy_data, forget), {"answers": columns.padded([["red", "blue"]])}
    np.testing.assert_allclose(task.vocabulary.targets(split)[1], [[score, score]], 1e-6)
    assert task.scorer.grader(split)(columns.texts(["red"]))["score"] == pytest.approx([score])
