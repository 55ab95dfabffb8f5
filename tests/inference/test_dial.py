"""Logit adjustment in training, `evaluate` and `ask`, its variants, and a collapsed run."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest

import lbsd_jax
from lbsd_jax.cli import experiment, parsing
from lbsd_jax.training.comparing.collection import collect
from lbsd_jax.training.recipes import resolve
from lbsd_jax.training.results import warn_of_collapse
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.spec import RunSpec
from tests import toy
from tests.report import planted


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


def test_the_curve_holds_what_each_adjustment_scores(run):
    before, turned = run.results, run.evaluate(logit_adjustment=4)
    assert len({p["test"] for p in before["adjustment_curve"]["student_1"]}) > 1
    for model, own in turned["scores"]["test"].items():
        holdout = turned["scores"]["holdout"][model]["overall"]
        found = {"holdout": holdout, "test": own["overall"], "other": own["other"]}
        assert point(before, 4, model) == {"adjustment": 4, **found}
    assert run.evaluate() == before


def test_a_variant_is_saved_beside_the_results_and_is_a_row_of_its_own(run, tmp_path, lbsd):
    record = shutil.copytree(run.workdir, tmp_path / "second") / "run.json"
    record.write_text(record.read_text().replace('"seed": 0', '"seed": 1'))
    before = toy.snapshot(run.workdir)
    assert "variants/logit_adjustment=4" in lbsd("evaluate", run.workdir, "--logit_adjustment=4")
    assert before.items() < toy.snapshot(run.workdir).items()
    (section,), notices = collect([tmp_path])
    assert [(group.label, len(group.runs)) for group in section.rows] == [
        ("LBSD plain,lmh", 2),
        ("LBSD plain,lmh [evaluated with logit_adjustment=4]", 1),
    ]
    assert section.baseline_group.label == "LBSD plain,lmh" and not notices


def test_more_epochs_remove_the_variants_and_nothing_of_the_users(run):
    run.evaluate(logit_adjustment=4)
    (notes := run.workdir / "variants/logit_adjustment=4/notes.txt").write_text("mine")
    lbsd_jax.train(run.config.replace(epochs=9))
    assert list(toy.snapshot(run.workdir / "variants")) == [notes]


def test_asking_adjusts_the_logits_as_evaluating_does(run):
    run.evaluate(logit_adjustment=4)
    said = json.loads(
        (run.workdir / "variants/logit_adjustment=4/predictions/test.json").read_text()
    )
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


def test_estimating_priors_is_refused_but_a_stored_run_keeps_its_flags(run, lbsd):
    assert "lbsd adapt" in lbsd("evaluate", run.workdir, "--estimate_priors", status=2)
    flags = run.workdir / "config.flags"
    flags.write_text(flags.read_text() + "--estimate_priors=true\n")
    stored = parsing.expand([parsing.Argument("flagfile", str(flags))], [])
    assert experiment.to_config(stored, "custom").seed == run.config.seed


def test_a_stored_variant_with_estimated_priors_is_still_reported(run):
    files, results = RunFolder(run.workdir), run.results
    stored = results | {"estimated_priors": results["scores"], "variant": {"estimate_priors": True}}
    files.scores.copy_to(files.variant(stored["variant"]), stored)
    (section,), _ = collect([run.workdir])
    assert [group.variant for group in section.estimates] == [{"estimate_priors": True}]


def test_the_reweighted_holdout_selects_with_the_logits_adjusted(trained):
    run = trained
    curve = [line["reweighted_holdout/student_1"] for line in run.metrics]
    assert run.results["epoch"] == 1 + np.argmax(curve)
    assert run.results["reweighted_holdout"]["student_1"] == max(curve)
    assert point(run.results, 0.07)["test"] == run.results["scores"]["test"]["student_1"]["overall"]


def test_a_task_without_question_types_has_no_logit_adjustment():
    with pytest.raises(lbsd_jax.UserError, match="squad has no question types"):
        RunSpec.of(resolve(lbsd_jax.Config(dataset="squad", logit_adjustment=1)))


def test_a_collapse_is_saved_and_warned_of_with_a_remedy_that_works(
    trained, tmp_path, lbsd, capsys
):
    run = lbsd_jax.load(shutil.copytree(trained.workdir, tmp_path / "run"))
    record = run.workdir / "run.json"
    record.write_text(
        record.read_text().replace('"logit_adjustment": 0.07', '"logit_adjustment": 16')
    )
    run = lbsd_jax.load(run.workdir)
    assert "student 1 (plain), collapsed" in lbsd("evaluate", run.workdir)
    assert run.results["collapse"]["student_1"]
    warn_of_collapse(RunFolder(run.workdir))
    command, promised = re.search(r"`lbsd (.*)` gives (\S+)", capsys.readouterr().err).groups()
    assert re.search(rf"holdout \(ID\) +student 1\D+{promised}", lbsd(*shlex.split(command)))
    assert float(promised) > run.results["scores"]["holdout"]["student_1"]["overall"] + 10


def test_a_free_gate_is_named_as_a_cause(toy_run, tmp_path, capsys):
    said = planted.outcomes(["yes", "no"] * 10, ["no"] * 20)
    settings = {"students": ["lmh"], "options": {"lmh.gate_cap": 0}}
    warn_of_collapse(RunFolder(planted.run(toy_run, tmp_path / "run", {"test": said}, **settings)))
    assert "--lmh.gate_cap=1.3" in capsys.readouterr().err
