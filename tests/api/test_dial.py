"""The prior's dial in training, `evaluate` and `ask`, and the warning of a collapsed run."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest

import lbsd_jax
from lbsd_jax.report.collection import collect
from lbsd_jax.runs.folder import RunFolder
from lbsd_jax.training.results import warn_of_collapse
from lbsd_jax.training.spec import RunSpec, resolve
from tests import toy


def questions(images):
    """Two types of yes-or-no question, with opposite priors."""
    rows = toy.questions(images)
    for row in rows:
        if row["question"].startswith("How many"):
            row |= {"question": "Is there a color?", "answer": "yes"}
    return rows


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dial")
    data = toy.prepare(folder, train=questions(range(1, 41)), test=questions(range(41, 53)))
    settings = {"select": "reweighted_holdout", "logit_adjustment": 0.07, "learning_rate": 0.03}
    return toy.train(
        data, folder / "run", students="plain,lmh", kl_coefficient=0, epochs=8, **settings
    )


@pytest.fixture
def run(trained, tmp_path):
    return lbsd_jax.load(shutil.copytree(trained.workdir, tmp_path / "run"))


def point(results, adjustment, model="student_1"):
    return next(p for p in results["adjustment_curve"][model] if p["adjustment"] == adjustment)


def test_the_curve_holds_what_each_adjustment_scores(run, trained, lbsd):
    before = run.results
    assert len({p["test"] for p in before["adjustment_curve"]["student_1"]}) > 1
    assert "--logit_adjustment=4" in lbsd("evaluate", run.workdir, "--logit_adjustment=4")
    for model, own in run.results["scores"]["test"].items():
        holdout = run.results["scores"]["holdout"][model]["overall"]
        found = {"holdout": holdout, "test": own["overall"], "other": own["other"]}
        assert point(before, 4, model) == {"adjustment": 4, **found}
    (section,), _ = collect([run.workdir, trained.workdir])
    assert [group.label[-5:] for group in section.recipes] == ["=4.0]", "0.07]"]
    assert run.evaluate() == before


def test_asking_turns_the_dial_as_evaluating_does(run):
    run.evaluate(logit_adjustment=4)
    said = json.loads((run.workdir / "predictions/test.json").read_text())
    for row, expected in list(zip(questions(range(41, 53)), said, strict=True))[:2]:
        turned = run.ask(row["image_id"], row["question"], logit_adjustment=4)
        assert turned.answer == expected["answer"]
    assert turned.answers != run.ask(row["image_id"], row["question"]).answers


def test_known_answers_can_be_offered_to_any_backbone(toy_run):
    offered = toy_run.ask(41, "What color is it?", answers=["Blue", "red"]).answers
    assert {text for text, _ in offered} == {"blue", "red"}
    assert sum(share for _, share in offered) == pytest.approx(1)
    with pytest.raises(lbsd_jax.UserError, match="no class for teal"):
        toy_run.ask(41, "What color is it?", answers=["teal", "red"])


def test_estimated_priors_stand_beside_the_scores_and_are_labelled(run, lbsd):
    before = run.results["scores"]
    assert "from this split's inputs" in lbsd("evaluate", run.workdir, "--estimate_priors")
    assert run.results["scores"] == before
    assert list(run.results["estimated_priors"]["test"]) == ["student_1", "student_2"]


def test_the_reweighted_holdout_selects_with_the_dial_turned(trained):
    run = trained
    curve = [line["reweighted_holdout/student_1"] for line in run.metrics]
    assert run.results["epoch"] == 1 + np.argmax(curve)
    assert run.results["reweighted_holdout"]["student_1"] == max(curve)
    assert point(run.results, 0.07)["test"] == run.results["scores"]["test"]["student_1"]["overall"]


def test_a_task_without_question_types_has_no_dial():
    with pytest.raises(lbsd_jax.UserError, match="squad has no question types"):
        RunSpec.of(resolve(lbsd_jax.Config(dataset="squad", logit_adjustment=1)))


def test_a_collapsed_run_is_warned_of_with_a_remedy_that_works(run, lbsd, capsys):
    lbsd("evaluate", run.workdir, "--logit_adjustment=16")
    warn_of_collapse(RunFolder(run.workdir))
    warning = capsys.readouterr().err
    assert "far below" in warning
    lbsd(*shlex.split(re.search("`lbsd (.*)`", warning)[1]))
    warn_of_collapse(RunFolder(run.workdir))
    assert not capsys.readouterr().err


def test_a_free_gate_is_named_as_a_cause(toy_run, capsys):
    warn_of_collapse(RunFolder(toy_run.workdir))
    assert "--lmh.gate_cap=1.3" in capsys.readouterr().err
