import gc
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

from lbsd_jax.training import checkpoints, devices
from tests import toy


def optimizer_state(workdir):
    return checkpoints.read_newest(workdir / "checkpoints", "optimizer")[1]


@pytest.mark.slow
@pytest.mark.parametrize("sharded", [True, False])
def test_two_hosts_match_one_and_their_run_resumes_on_one(sharded, toy_data, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    # With a known amount of memory, as on accelerators, the step is first compiled to measure it.
    code = (
        "import runpy; from lbsd_jax.training.devices import Devices\n"
        "Devices._free_bytes = lambda _: 10**10\n"
        "runpy.run_module('experiments.custom', run_name='__main__')"
    )
    command = [sys.executable, "-c", code, *toy.FLAGS, "--devices=", "--epochs=1"]
    command += [f"--data_dir={toy_data}", f"--workdir={tmp_path / 'hosts'}", "--dropout=false"]
    command += [f"--coordinator={address}", "--process_count=2", f"--shard_parameters={sharded}"]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    options = {
        "env": environment,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
    }
    hosts = [subprocess.Popen([*command, f"--process_id={i}"], **options) for i in range(2)]
    try:
        printed = [host.communicate(timeout=400)[0] for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert [host.returncode for host in hosts] == [0, 0], printed
    assert "donated" not in printed[0] and ("sharded parameters" in printed[0]) == sharded
    assert "4 x cpu on 2 hosts" in printed[0] and "epoch" not in printed[1]
    for epochs in (1, 2):
        runs = [
            toy.train(toy_data, tmp_path / n, dropout=False, epochs=epochs)
            for n in ("hosts", "one")
        ]
        toy.assert_trees_close(*(optimizer_state(run.workdir) for run in runs), 1e-5)
        assert runs[0].results == runs[1].results


@pytest.mark.slow
def test_features_on_the_device_give_the_same_run_and_leave_with_it(
    toy_run, toy_data, tmp_path, monkeypatch
):
    monkeypatch.setattr(devices, "_UPLOAD_BYTES", 2000)  # Several slices.
    gc.collect()
    before = len(jax.live_arrays())
    gc.disable()
    try:
        run = toy.train(toy_data, tmp_path, device_features=True)
        assert len(jax.live_arrays()) <= before
    finally:
        gc.enable()
    toy.assert_trees_close(optimizer_state(tmp_path), optimizer_state(toy_run.workdir), 1e-6)
    assert run.results == toy_run.results


@pytest.mark.slow
def test_a_mixed_precision_run_keeps_float32_state(toy_run, toy_data, tmp_path):
    run = toy.train(toy_data, tmp_path, precision="bfloat16")
    leaves = jax.tree.leaves((toy.weights(tmp_path), optimizer_state(tmp_path)))
    assert {leaf.dtype.name for leaf in leaves} == {"float32", "int32"}
    half, full = (trained.metrics[-1]["loss_1"] for trained in (run, toy_run))
    assert half != full
    np.testing.assert_allclose(half, full, rtol=0.01)


@pytest.mark.slow
def test_a_host_that_has_joined_still_stops_on_sigterm():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    code = f"""
import os, signal, time
from lbsd_jax import Config
from lbsd_jax.cli import parsing
from lbsd_jax.training.launch import check_machine

def command():
    check_machine(Config(coordinator={address!r}, process_count=1, process_id=0))
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(5)

parsing.run(command)
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=200).returncode == 75
