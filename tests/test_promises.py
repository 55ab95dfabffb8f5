"""What was offered keeps working, and what was stored keeps opening."""

import dataclasses
import inspect
import json
import shutil
from pathlib import Path

import pytest

import lbsd_jax
from experiments import FLAG_FILES
from lbsd_jax import core
from lbsd_jax.cli import experiment, main, study
from lbsd_jax.cli.parsing import flags_of
from lbsd_jax.training.comparing import figures
from lbsd_jax.training.comparing.collection import collect
from lbsd_jax.training.methods import METHODS
from tests import toy

HERE = Path(__file__).parent
LISTED = (HERE / "public.txt").read_text().splitlines()


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


def lines_of(name, function):
    """A keyword that came after a function's release has a line of its own, so no line changes."""
    parameters = signature(function).parameters.values()
    later = {p: f"{name}({p})" for p in parameters if p.kind == p.KEYWORD_ONLY}
    later = {p: line for p, line in later.items() if line in LISTED}
    return [
        name + str(inspect.Signature([p for p in parameters if p not in later])),
        *later.values(),
    ]


def public_surface():
    for name in lbsd_jax.__all__:
        value = getattr(lbsd_jax, name)
        yield from lines_of(name, value) if inspect.isfunction(value) else [name]
    for name in core.__all__:
        value, whole = getattr(core, name), f"core.{name}"
        yield from lines_of(whole, value) if inspect.isfunction(value) else [whole]
    for kind in (lbsd_jax.Run, lbsd_jax.Answer, lbsd_jax.Audit, lbsd_jax.Heads):
        for name in {*vars(kind), *inspect.get_annotations(kind)}:
            value = vars(kind).get(name)
            if not name.startswith("_"):
                whole = f"{kind.__name__}.{name}"
                yield from lines_of(whole, value) if inspect.isfunction(value) else [whole]
    for name in ("heads", "loss", "follow_ups"):
        yield f"Method.{name}{signature(getattr(lbsd_jax.Method, name))}"
    yield from (f"Config({field.name}=)" for field in dataclasses.fields(lbsd_jax.Config))
    commands = {"experiment": experiment.FLAGS, "study": study.FLAGS}
    commands |= {f"lbsd {name}": flags_of(c.settings) for name, c in main.COMMANDS.items()}
    for command, flags in commands.items():
        yield from (f"{command} --{name}={flag.default}" for name, flag in flags.items())
    yield from (f"experiment --students={name}" for name in METHODS.built_in)
    yield from (f"experiment --{k}={v}" for k, v in METHODS.options(METHODS.built_in, {}).items())
    yield from (f"--flagfile={path.name}" for path in FLAG_FILES.rglob("*.flags"))


def test_the_public_surface_is_the_listed_one():
    assert sorted(public_surface()) == LISTED


@pytest.fixture(params=sorted(path.name for path in HERE.glob("stored/format-*")))
def stored(request, tmp_path):
    return shutil.copytree(HERE / "stored" / request.param, tmp_path / "stored")


def test_a_stored_run_evaluates_answers_reports_and_resumes(stored):
    run = lbsd_jax.load(stored / "run")
    before = run.results["scores"]
    assert run.evaluate(data_dir=stored / "data")["scores"] == before
    assert run.results["adjustment_curve"]["student_1"]
    first = json.loads((stored / "run/predictions/test.json").read_text())[0]
    assert run.ask(toy.features(41), "What color is it?").answer == first["answer"]
    assert lbsd_jax.write_report(run.workdir, stored / "report").exists()
    resumed = lbsd_jax.train(dataclasses.replace(run.config, data_dir=stored / "data", epochs=2))
    assert resumed.metrics[:1] == [
        json.loads((HERE / "stored/format-1/run/metrics.jsonl").read_text())
    ]
    assert len(resumed.metrics) == 2


def test_a_stored_export_gives_its_runs_answer():
    first = json.loads((HERE / "stored/format-1/run/predictions/test.json").read_text())[0]
    model = lbsd_jax.load(HERE / "stored/export-1")
    assert model.ask(toy.features(41), "What color is it?").answer == first["answer"]
    assert model.results["scores"]["test"]


def test_what_the_last_release_wrote_opens(tmp_path):
    stored = shutil.copytree(HERE / "stored/release-59b2da8", tmp_path / "stored")
    first = json.loads((HERE / "stored/format-1/run/predictions/test.json").read_text())[0]
    assert "lbsd-jax 0.1.0" in (stored / "export/README.md").read_text()
    model = lbsd_jax.load(stored / "export")
    assert model.ask(toy.features(41), "What color is it?").answer == first["answer"]

    def never_asked(photos, questions):
        pytest.fail("The stored answers were not used.")

    table, hard = stored / "test.jsonl", stored / "inspection/subsets/hard.json"
    places = table, HERE / "stored/audit-2/images", stored / "audit"
    found = lbsd_jax.audit({"m": never_asked}, *places, subset=hard, resume=True).results
    truths = [json.loads(line)["answer"] for line in table.read_text().splitlines()]
    always_red = 100 * truths.count("red") / len(truths)
    assert found["scores"]["test"]["m"]["overall"] == pytest.approx(always_red, abs=0.01)
    assert found["splits"]["test-hard"]["questions"] == 32
    assert lbsd_jax.inspect(test=table, out=stored / "inspection").results["format"] == 2


def test_an_exports_card_asks_for_this_release(tmp_path):
    card = lbsd_jax.load(HERE / "stored/format-1/run").export(tmp_path / "model") / "README.md"
    assert f"Install lbsd-jax {lbsd_jax.__version__} or later" in card.read_text()


@pytest.fixture
def stored_study(tmp_path):
    """Two seeds with an extra column and an unused import. `evaluate` overwrote the second."""
    return shutil.copytree(HERE / "stored/study-35877d4", tmp_path / "stored")


def rows_of(study_folder):
    (section,), _ = collect([study_folder])
    assert section.baseline_group.label == "plain"
    return {group.label: len(group.runs) for group in section.rows}


def test_a_stored_study_is_reported_truthfully(stored_study, lbsd, monkeypatch):
    monkeypatch.setattr(figures, "FIGURES", figures.FIGURES[:1])
    shutil.rmtree(stored_study / "data")  # Its runs still hold the extra column.
    printed = lbsd("report", stored_study / "study", "--by=site", f"--out={stored_study / 'out'}")
    assert "seed1 has only the scores of --logit_adjustment=4" in printed
    assert "plain (collapsed)" in printed and "unused.py ran" not in printed
    assert "north" in (stored_study / "out/tables/custom-by-site.csv").read_text()
    assert rows_of(stored_study / "study") == {
        "plain": 1,
        "plain [evaluated with logit_adjustment=4]": 1,
    }


def test_overwritten_results_come_back_and_their_variant_stays(stored_study, lbsd):
    run = lbsd_jax.load(stored_study / "study/custom/plain/seed1")
    overwritten = run.results
    assert "With --logit_adjustment=4" in str(run)
    assert "unused.py" not in lbsd("evaluate", run.workdir, f"--data_dir={stored_study / 'data'}")
    variant = json.loads((run.workdir / "variants/logit_adjustment=4/results.json").read_text())
    assert variant == overwritten | {"variant": {"logit_adjustment": 4}}
    assert run.results["logit_adjustment"] == 0
    (unadjusted,) = (p for p in overwritten["adjustment_curve"]["student_1"] if not p["adjustment"])
    assert unadjusted["test"] == run.results["scores"]["test"]["student_1"]["overall"]
    assert not any(b"north" in data for data in toy.snapshot(run.workdir).values())
    assert list(rows_of(stored_study / "study").values()) == [2, 1]


def test_a_stored_study_continues_and_sheds_its_unused_code(stored_study, capsys):
    words = [f"--data_dir={stored_study / 'data'}", f"--workdir={stored_study / 'study'}"]
    words += ["--benchmarks=custom", "--seeds=0", *toy.FLAGS, "--row=plain --students=plain"]
    printed = toy.outcome(capsys, lambda argv: study.main(FLAG_FILES, argv), words, 0)
    assert "Resuming from step 5" in printed
    assert not list((stored_study / "study/custom/plain/seed0").rglob("*.py"))


def test_a_stored_feature_store_takes_more_images(stored, lbsd):
    (stored / "more.tsv").write_text(toy.tsv_row(99))
    (store,) = (stored / "data/features").iterdir()
    assert "53 images" in lbsd("features", stored / "more.tsv", f"--out={store}")


@pytest.mark.parametrize(
    "name", ["run.json", "vocabulary.json", "meta/metadata", "lbsd.json", "store.json"]
)
def test_a_newer_format_is_refused(name, stored, lbsd):
    (path,) = stored.rglob(name)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "Upgrade lbsd-jax" in lbsd(
        "evaluate", stored / "run", f"--data_dir={stored / 'data'}", status=2
    )


def test_a_run_from_before_a_methods_option_existed_continues(toy_run, toy_data, tmp_path):
    workdir = shutil.copytree(toy_run.workdir, tmp_path / "run")
    record = json.loads((workdir / "run.json").read_text())
    del record["config"]["options"]["lmh.learn_smoothing"]
    (workdir / "run.json").write_text(json.dumps(record))
    assert toy.train(toy_data, workdir).results == toy_run.results
    with pytest.raises(lbsd_jax.UserError, match="learn_smoothing: true before, false now"):
        toy.train(toy_data, workdir, options={"lmh.learn_smoothing": False})
