"""A study's runs, side by side."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest

from experiments import FLAG_FILES
from lbsd_jax import Config, UserError
from lbsd_jax.cli import process, scheduling, study
from lbsd_jax.training.runs.folder import RunFolder
from tests import toy

DIES = """
import multiprocessing, os, signal
import lbsd_jax
from lbsd_jax.training.methods import METHODS

if multiprocessing.parent_process():
    os.kill(os.getpid(), signal.SIGKILL)
lbsd_jax.register_method("dies", type("Dies", (METHODS["plain"],), {}))
"""


@pytest.mark.parametrize(
    ("platform", "devices", "settings", "gigabytes", "count"),
    [
        ("cpu", 1, {"joint_size": 128}, 100, 8),
        ("cpu", 1, {"joint_size": 128}, 5, 3),
        ("cpu", 1, {"joint_size": 128}, 1, 1),
        ("cpu", 1, {"joint_size": 2048}, 100, 1),
        ("cpu", 1, {"dataset": "nli"}, 100, 1),
        ("cpu", 1, {"joint_size": 128, "devices": 1}, 100, 1),
        ("gpu", 4, {"joint_size": 2048}, 100, 4),
        ("gpu", 4, {"coordinator": "auto"}, 100, 1),
        ("tpu", 8, {"joint_size": 128}, 100, 1),
    ],
)
def test_the_default_suits_the_machine(platform, devices, settings, gigabytes, count, monkeypatch):
    machine = SimpleNamespace(platform=platform, count=devices, is_cpu=platform == "cpu")
    monkeypatch.setattr(scheduling, "Devices", lambda config: machine)
    monkeypatch.setattr(scheduling.joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr(process, "free_memory", lambda: gigabytes * 1e9)
    jobs = [SimpleNamespace(identity=SimpleNamespace(config=Config(**settings)), questions=100)]
    assert scheduling.job_count(jobs, None) == count
    if platform == "tpu" or "coordinator" in settings:
        with pytest.raises(UserError, match="--jobs"):
            scheduling.job_count(jobs, 2)
    else:
        assert scheduling.job_count(jobs, 2) == 2


def test_cores_and_gpus_are_shared_out(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {2, 3, 6, 7}, raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,3,4,5")

    def shared_out(*arguments):
        return [(share.cores, *share.environment.values()) for share in process.shares(*arguments)]

    assert shared_out(2, 4, 2) == [([2, 3], "1,3"), ([6, 7], "4,5")]
    assert shared_out(3, 2, 1) == [([2], "1", "0.375"), ([3], "3"), ([6, 7], "1", "0.375")]
    assert shared_out(5, 0, 1) == [([2],), ([2],), ([3],), ([6],), ([7],)]


def test_the_time_left_goes_by_the_work_since_the_start(monkeypatch):
    shares, clock = {"short": 0.5, "long": 0.0}, [0]
    monkeypatch.setattr(scheduling.time, "monotonic", lambda: clock[0])
    jobs = [
        SimpleNamespace(name=name, work=work, share_done=lambda name=name: shares[name])
        for name, work in (("short", 2), ("long", 4))
    ]
    progress = scheduling._Progress(jobs)
    shares["short"], clock[0], progress.statuses["short"] = 1, 60, 0
    assert str(progress) == "1 of 2 runs finished; about 0:04:00 left"


def long_product():
    left, right = np.random.default_rng(0).normal(size=(2, 6144, 128)).astype(np.float32)
    return np.asarray(jax.jit(lambda a, b: a.T @ b + b.sum(0))(left, right))


@pytest.mark.slow
def test_a_pinned_worker_rounds_as_its_study_does(tmp_path):
    code = "from tests.cli.test_jobs import compare_rounding; compare_rounding"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1", "XLA_FLAGS": ""}
    command = [sys.executable, "-c", f"{code}({str(tmp_path)!r})"]
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], check=True)


def compare_rounding(folder):
    with contextlib.closing(process.Worker(process.shares(1000, 0, 1)[0])) as worker:
        pinned = worker.call(Path(folder, "log"), long_product)
        np.testing.assert_array_equal(long_product(), pinned.result())


def flags(toy_data, workdir):
    return ["--benchmarks=custom", f"--data_dir={toy_data}", f"--workdir={workdir}", *toy.FLAGS]


@pytest.mark.slow
def test_two_jobs_give_one_jobs_results_whatever_else_fails(toy_data, toy_run, tmp_path, capsys):
    (tmp_path / "dies.py").write_text(DIES)
    words = [
        "--row=introd --students=introd --train_teacher=lmh,lmh",
        "--row=pair --students=lmh,lmh",
        "--row=broken --students=lmh,lmh --learning_rate=1e30",
        f"--row=dies --students=dies --import={tmp_path / 'dies.py'}",
        *flags(toy_data, tmp_path / "study"),
        *("--seeds=0", "--jobs=2"),
    ]
    printed = toy.outcome(capsys, lambda argv: study.main(FLAG_FILES, argv), words, 1)
    runs = tmp_path / "study/custom"
    toy.assert_trees_equal(toy.weights(runs / "pair/seed0"), toy.weights(toy_run.workdir))
    assert RunFolder(runs / "pair/seed0").results() == toy_run.results
    assert "Waiting" not in (runs / "introd/seed0.log").read_text()
    assert "epoch 2/2" in (runs / "pair/seed0.log").read_text()
    assert RunFolder(runs / "introd/seed0").finished and RunFolder(runs / "dies/seed0").finished
    assert "3 of 4 runs finished, 1 failed" in printed


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 75)])
def test_a_kill_leaves_no_orphan(number, status, toy_data, tmp_path):
    command = [sys.executable, "-m", "experiments.study", *flags(toy_data, tmp_path)]
    command += ["--row=pair", "--seeds=0,1", "--jobs=2", "--epochs=100000"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        runs = [RunFolder(tmp_path / f"custom/pair/seed{seed}") for seed in (0, 1)]
        while process.poll() is None and not all(run.metrics() for run in runs):
            time.sleep(0.2)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
    assert process.returncode == status and len(children) >= 2
    alive = psutil.wait_procs(children, timeout=10)[1]
    orphans = [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]
    for child in orphans:
        child.kill()
    assert not orphans and not list(tmp_path.glob("custom/pair/*.failed"))
