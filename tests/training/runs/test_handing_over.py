"""A run folder holds, and runs, only what the run uses. What it reuses is what it began with."""

import json
import shutil

import pytest

import lbsd_jax
from lbsd_jax import columns
from lbsd_jax.scoring.outcomes import Outcomes
from lbsd_jax.training.assembly import weights_fingerprint
from lbsd_jax.training.comparing import figures
from lbsd_jax.training.comparing.collection import collect
from lbsd_jax.training.runs.folder import RunFolder
from lbsd_jax.training.study import Study
from tests import toy

METHOD = """import lbsd_jax
print("{0} ran")
@lbsd_jax.register_method("{0}")
class Mine(lbsd_jax.Method):
    pass
"""


def with_patients(images):
    private = ({"patient_name": f"Patient{i // 2}", "born": f"born{i % 2}"} for i in images)
    return [
        row | extra for i, extra in zip(images, private, strict=True) for row in toy.questions([i])
    ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run grouped by patient, which imports two files and uses the second."""
    folder = tmp_path_factory.mktemp("private")
    tables = {"train": with_patients(range(2, 42)), "test": with_patients(range(42, 52))}
    assert toy.main([*toy.write_sources(folder, **tables), "--group=patient_name"]) == 0
    for name in ("unused", "used"):
        (folder / f"{name}.py").write_text(METHOD.format(name))
    imports = [folder / "unused.py", folder / "used.py"]
    return toy.train(folder / "data", folder / "run", students="used", imports=imports, epochs=1)


def test_a_run_holds_no_value_of_an_extra_column_and_still_knows_its_groups(run):
    for path, data in toy.snapshot(run.workdir).items():
        assert b"Patient2" not in data and b"born" not in data, path
    assert len(set(columns.load(run.workdir / "details/test.npz")["cluster"])) == 5


def test_a_text_run_stores_neither_its_passages_nor_its_other_columns():
    names = ("question_id", "answer", "title", "context", "premise", "group", "cluster", "genre")
    stored = Outcomes({name: columns.texts([name]) for name in names}, {}, {}, {}).as_columns()
    assert {name: column.tolist() for name, column in stored.items()} == {
        "question_id": ["question_id"],
        "answer": ["answer"],
        "cluster": [0],
    }


def test_a_breakdown_reads_its_column_from_the_prepared_data(run, tmp_path, lbsd, monkeypatch):
    monkeypatch.setattr(figures, "FIGURES", figures.FIGURES[:1])
    lbsd("report", run.workdir, "--by=born", f"--out={tmp_path}")
    rows = (tmp_path / "tables/custom-by-born.csv").read_text().splitlines()[1:]
    assert [row.split(",")[:2] for row in rows] == [["born1", "15"], ["born0", "10"]]
    assert "Patient2" not in (tmp_path / "index.html").read_text("utf-8")
    assert "no column ward" in lbsd(
        "report", run.workdir, "--by=ward", f"--out={tmp_path}", status=2
    )


@pytest.mark.parametrize("replaced", [False, True])
def test_a_breakdown_without_the_runs_data_is_refused(replaced, run, toy_data, tmp_path, lbsd):
    record = shutil.copytree(run.workdir, tmp_path / "run") / "run.json"
    made = json.loads(record.read_text())
    made["config"]["data_dir"] = str(toy_data if replaced else tmp_path / "gone")
    record.write_text(json.dumps(made))
    message = lbsd("report", record.parent, "--by=born", f"--out={tmp_path / 'out'}", status=2)
    assert "prepared data" in message and "no longer has it" in message


def test_a_run_holds_and_runs_only_the_code_that_it_uses(run, capsys):
    assert [path.name for path in run.workdir.rglob("*.py")] == ["used.py"]
    assert not any(b"unused" in data for data in toy.snapshot(run.workdir).values())
    lbsd_jax.load(run.workdir).ask(42, "What color is it?")
    printed = capsys.readouterr().out
    assert "used ran" in printed and "unused" not in printed


def test_a_run_without_code_of_the_users_holds_none(run, toy_run, tmp_path):
    workdir = shutil.copytree(toy_run.workdir, tmp_path / "run")
    (workdir / "results.json").unlink()
    toy.train(toy_run.config.data_dir, workdir, imports=[run.workdir.parent / "unused.py"])
    assert (
        not list(workdir.rglob("*.py")) and "import" not in (workdir / "config.flags").read_text()
    )


def test_a_studys_status_follows_its_data_and_code(run, toy_data, tmp_path):
    shutil.copytree(run.workdir, tmp_path / "custom/row/seed0")
    (edited := tmp_path / "edited.py").write_text(METHOD.format("used") + "# Edited.\n")

    def status(**changes):
        config = run.config.replace(**changes)
        return Study(tmp_path, {"row": config}, ["custom"], [0]).jobs()[0].status()

    assert "other settings, data or code" in status(data_dir=toy_data)
    assert "other settings, data or code" in status(imports=[edited])
    (tmp_path / "custom/row/seed0.failed").write_text("The disk was full.\n")
    assert status() == "finished"


def test_rows_share_no_teacher_whose_code_or_pretrained_weights_differ(toy_data, tmp_path):
    rows = {}
    for name in ("one", "two"):
        (folder := tmp_path / name).mkdir()
        (folder / "uni_skip.npz").write_text(name)
        (folder / "code.py").write_text(METHOD.format("teaching") + f"    fuses = True  # {name}\n")
        config = toy.config(toy_data, None, students="introd", train_teacher="lmh")
        rows[f"weights_{name}"] = config.replace(backbone="smrl", skip_thoughts=folder)
        rows[f"code_{name}"] = config.replace(
            train_teacher="teaching", imports=[folder / "code.py"]
        )
    jobs = Study(tmp_path, rows, ["custom"], [0]).jobs()
    assert len({job.teacher.name for job in jobs if job.teacher}) == 4


def test_other_pretrained_weights_in_the_same_folder_are_another_run(toy_run, tmp_path):
    (weights := tmp_path / "model.safetensors").write_text("before")
    config = toy_run.config.replace(encoder=tmp_path, workdir=tmp_path / "0")
    for seed, known in enumerate((weights_fingerprint(config), None, "another")):
        record = shutil.copytree(toy_run.workdir, tmp_path / str(seed)) / "run.json"
        made = json.loads(record.read_text()) | {"weights": known}
        made["config"] |= {"seed": seed, "encoder": config.encoder}
        record.write_text(json.dumps(made))
    (section,), _ = collect([tmp_path])
    assert [len(group.runs) for group in section.rows] == [2, 1]
    assert lbsd_jax.train(config).results == toy_run.results
    weights.write_text("fine-tuned")
    with pytest.raises(lbsd_jax.UserError, match="pretrained weights"):
        lbsd_jax.train(config)
    assert RunFolder(tmp_path / "0").finished
