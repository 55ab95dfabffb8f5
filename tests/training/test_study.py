import dataclasses
import json
from pathlib import Path

import pytest

from experiments import FLAG_FILES
from lbsd_jax import core
from lbsd_jax.benchmarks.base import Benchmark
from lbsd_jax.cli import scheduling
from lbsd_jax.cli import study as study_command
from lbsd_jax.data import prepared
from lbsd_jax.io import storage
from lbsd_jax.training.runs import folder as runs
from lbsd_jax.training.study import Study
from tests import toy


@pytest.fixture
def study(toy_data, tmp_path, capsys):
    def run(*words, status=0):
        common = (
            "--benchmarks=custom",
            f"--data_dir={toy_data}",
            f"--workdir={tmp_path}",
            *toy.FLAGS,
        )
        return toy.outcome(
            capsys, lambda argv: study_command.main(FLAG_FILES, argv), (*common, *words), status
        )

    return run


def planned(printed):
    return [line.split()[1] for line in printed.splitlines() if "to do" in line]


def test_a_preview_lists_sweeps_and_trains_nothing(study, tmp_path):
    rows = "--row=alone --students=lmh", "--row=pair --flagfile=lmh.flags"
    printed = study(*rows, "--sweep=top_k=2,3", "--seeds=4", "--preview")
    assert planned(printed) == [
        "custom/alone/seed4",
        "custom/pair-top_k=2/seed4",
        "custom/pair-top_k=3/seed4",
    ]
    assert not toy.snapshot(tmp_path)


def test_a_methods_option_sweeps_only_its_rows(study):
    rows = "--row=plain --students=plain", "--row=mine --students=lmh", "--seeds=0", "--preview"
    printed = study(*rows, "--sweep=lmh.gate_cap=1,2")
    names = ["plain", "mine-lmh.gate_cap=1", "mine-lmh.gate_cap=2"]
    assert planned(printed) == [f"custom/{name}/seed0" for name in names]
    assert "no row uses lm." in study(*rows, "--sweep=lm.gate_cap=1,2", status=2)


def test_rows_that_run_later_keep_the_studys_baseline(tmp_path):
    for rows, baseline in (("ab", "b"), ("c", None)):
        Study(tmp_path, {row: {} for row in rows}, ["custom"], [0], baseline).record()
    recorded = json.loads((tmp_path / "study.json").read_text())
    assert (recorded["rows"], recorded["baseline"]) == (["a", "b", "c"], "b")


@pytest.mark.parametrize(
    ("name", "count"),
    {
        "table2": 8,
        "table3": 8,
        "table4": 6,
        "table5": 10,
        "table6": 16,
        "table7": 7,
        "tableA1": 14,
        "tableA2": 18,
    }.items(),
)
def test_each_of_the_papers_tables_plans_its_runs_and_reuses_its_teachers(
    name, count, toy_data, tmp_path, capsys, monkeypatch
):
    def stand_in(benchmark, config):
        return dataclasses.replace(prepared.load(toy_data, "custom"), name=config.dataset)

    monkeypatch.setattr(Benchmark, "open", stand_in)
    words = (
        f"--flagfile={name}.flags",
        "--data_dir=D",
        f"--workdir={tmp_path}",
        "--seeds=0",
        "--preview",
    )
    assert (
        len(
            planned(
                toy.outcome(capsys, lambda argv: study_command.main(FLAG_FILES, argv), words, 0)
            )
        )
        == count
    )


def test_a_teacher_with_hints_is_not_the_row_without(study, tmp_path):
    (hints := tmp_path / "hints.json").write_text("{}")
    rows = "--row=css --students=css", "--row=introd --students=introd --train_teacher=css"
    assert len(planned(study(*rows, "--seeds=0", "--preview"))) == 2
    assert len(planned(study(rows[0], f"{rows[1]} --hints={hints}", "--seeds=0", "--preview"))) == 3


def test_table_a3_is_five_students_of_one_teacher(study):
    names = planned(
        study("--flagfile=tableA3.flags", "--benchmarks=custom", "--rows=introd_lmh", "--preview")
    )
    assert ["teacher" in name for name in names] == [True, *[False] * 5]


@pytest.mark.slow
def test_a_job_array_shares_teachers_survives_a_failure_and_skips_what_is_done(
    study, tmp_path, lbsd
):
    rows = [
        "--row=lmh --students=lmh",
        "--row=broken --students=lmh --learning_rate=1e30",
        "--row=introd --students=introd --train_teacher=lmh",
        "--seeds=0",
        "--job_count=2",
    ]
    study(*rows, "--job_index=0")
    assert runs.RunFolder(tmp_path / "custom/introd/seed0").config.teacher == str(
        tmp_path / "custom/lmh/seed0"
    )
    capture = study(*rows[:-1], status=1)
    assert capture.count("finished already") == 3 and "failed: The loss or the weights" in capture
    assert json.loads((tmp_path / "study.json").read_text())["baseline"] == "lmh"
    printed = lbsd("report", tmp_path, f"--out={tmp_path / 'report'}")
    assert "no verdict: one seed" in printed and "broken/seed0 failed" in printed


@pytest.mark.slow
def test_a_rows_later_seeds_compile_nothing_and_train_as_they_would_alone(
    study, toy_data, tmp_path, monkeypatch
):
    traced, call = [], core.train_step
    monkeypatch.setattr(core, "train_step", lambda *a, **k: traced.append(1) or call(*a, **k))
    study("--row=pair --flagfile=lmh.flags", "--seeds=0,1", "--epochs=1", "--nopack_questions")
    together = len(traced)
    alone = toy.train(toy_data, tmp_path / "alone", seed=1, epochs=1, pack_questions=False)
    assert together == len(traced) - together > 0
    toy.assert_trees_equal(toy.weights(alone.workdir), toy.weights(tmp_path / "custom/pair/seed1"))


def test_a_table_keeps_a_holdout_unless_it_began_without(study, tmp_path, monkeypatch):
    def holdouts(*words):
        monkeypatch.setattr(scheduling, "run_jobs", lambda jobs, count: seen.extend(jobs) or 0)
        seen = []
        study("--flagfile=table2.flags", "--benchmarks=custom", "--seeds=0", *words)
        return {job.config.holdout for job in seen}

    assert holdouts() == {8000}
    stored = Path(__file__).parents[1] / "stored/format-1/run/run.json"
    record = json.loads(stored.read_text())
    record["config"] |= {"select": "test_holdout", "holdout": 0}
    storage.write_json(tmp_path / "custom/lmh/seed0/run.json", record)
    assert holdouts() == {0}
    assert holdouts("--holdout=8000") == {8000}
