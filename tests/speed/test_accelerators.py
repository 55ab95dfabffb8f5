import importlib.util
import os
import subprocess
import sys

import jax
import pytest

from experiments import check
from experiments.accelerators import isolation
from experiments.speed import hours, workload
from lbsd_jax import Config, UserError
from lbsd_jax.cli import process


def run(module, *flags, folder=None):
    command = [sys.executable, "-m", module, *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder)


def test_the_compiler_gets_no_network(tmp_path):
    if not isolation.unshare():
        pytest.skip("this machine has no network namespaces")
    (tmp_path / "inside.py").write_text(
        "import os, socket, sys\n"
        "from experiments.accelerators.isolation import leave_network\n"
        "leave_network()\n"
        "print(os.readlink('/proc/self/ns/net'), 'jax' in sys.modules, os.environ['JAX_PLATFORMS'])"
    )
    namespace, *rest = run("inside", folder=tmp_path).stdout.split()
    assert namespace != os.readlink("/proc/self/ns/net") and rest == ["False", "cpu"]


def test_libtpu_is_refused_where_it_cannot_be_kept_off_the_network(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(isolation, "unshare", lambda: None)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == "libtpu")
    with pytest.raises(UserError, match="without libtpu"):
        isolation.leave_network()


@pytest.mark.parametrize(
    ("platforms", "accelerator", "restarts"),
    [("", False, True), ("", True, False), ("cpu", True, True), ("cuda", False, False)],
)
def test_only_a_cpu_restarts_to_set_malloc(platforms, accelerator, restarts, monkeypatch):
    calls = []
    monkeypatch.setattr(os, "environ", {"JAX_PLATFORMS": platforms})
    monkeypatch.setattr(os, "execv", lambda *arguments: calls.append(arguments))
    monkeypatch.setattr(process.platform, "libc_ver", lambda: ("glibc", "2.36"))
    monkeypatch.setattr(process, "_is_the_command", lambda: True)
    monkeypatch.setattr(process, "_DEVICE_FILES", [os.devnull] * accelerator)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: True)
    monkeypatch.setattr(process, "quiet_libraries", lambda: None)
    process.prepare_for_training()
    assert bool(calls) == restarts


def test_a_runs_hours_count_its_steps_and_its_scoring():
    config = Config(epochs=30, batch_size=512)
    assert hours.run_hours(config, 1, 0) == pytest.approx(30 * 430_183 / 512 / 3600)
    assert hours.run_hours(config, 0, 1) == pytest.approx((30 * 29_992 + 455_856) / 512 / 3600)


@pytest.mark.slow
def test_the_tables_hours_are_those_of_its_runs(monkeypatch, capsys):
    monkeypatch.setattr(workload, "IMAGES", 1200)
    monkeypatch.setattr(hours, "run_hours", lambda config, *_: len(config.students))
    hours.main(question_size=8, joint_size=8, word_size=8, batch_size=16, device_features=True)
    assert "about 36.0 hours" in capsys.readouterr().out


def test_a_stage_that_takes_too_long_is_stopped(tmp_path, monkeypatch, capsys):
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(600)")
    monkeypatch.chdir(tmp_path)
    with open("check.txt", "w") as report:
        assert not check._run_stage(["slow"], report, 0.1)
    assert "python -m slow" in capsys.readouterr().err


@pytest.mark.slow
def test_the_check_writes_a_report_and_overwrites_none(tmp_path, monkeypatch):
    def but_the_hours(stage, report, *seconds, run_stage=check._run_stage):
        return stage == [hours.__name__] or run_stage(stage, report)

    monkeypatch.setattr(check, "_run_stage", but_the_hours)
    flags = [f"--out={tmp_path / 'check.txt'}", "--width=16", "--batch_size=16", "--turns=1"]
    status, report = check.main([*flags, "--pytorch="]), (tmp_path / "check.txt").read_text()
    assert status == 0, report
    checks = 7 if jax.device_count() > 1 else 5
    assert (
        report.count("\npassed  ") == checks
        and "times its products" in report
        and "jaxlib" in report
    )
    with pytest.raises(UserError, match="exists"):
        check.main(flags)
    assert (tmp_path / "check.txt").read_text() == report
