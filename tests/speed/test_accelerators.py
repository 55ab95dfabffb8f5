import importlib.util
import os
import subprocess
import sys

import pytest

from experiments.accelerators import isolation
from lbsd_jax import UserError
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
    process.keep_freed_memory()
    assert bool(calls) == restarts


@pytest.mark.slow
def test_the_check_writes_a_report_and_overwrites_none(tmp_path):
    flags = [f"--out={tmp_path / 'check.txt'}", "--width=16", "--batch_size=16", "--turns=1"]
    done = run("experiments.check", *flags, "--pytorch=")
    report = (tmp_path / "check.txt").read_text()
    assert done.returncode == 0, report
    assert report.count("\npassed  ") == 7 and "times its products" in report and "jaxlib" in report
    assert run("experiments.check", *flags).returncode == 2
    assert (tmp_path / "check.txt").read_text() == report
