"""Kills, signals, full disks and damaged files lose nothing."""

import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import time

import pytest

import lbsd_jax
from experiments import FLAG_FILES
from lbsd_jax.cli import experiment, main, study
from lbsd_jax.data import prepared, records, store
from lbsd_jax.training import checkpoints
from lbsd_jax.training.trainer import Trainer
from tests import toy

# Children fork from a server that has imported everything, so kills land in the work itself.
PROCESSES = multiprocessing.get_context("forkserver")
PRELOADED = [__name__, "lbsd_jax.training.study", "lbsd_jax.benchmarks.preparing"]
PRELOADED += ["lbsd_jax.training.comparing.page", "sklearn.metrics"]  # A study ends with a report.
PROCESSES.set_forkserver_preload(PRELOADED)
KILLS_EACH = 8


def child(words, log, file_limit=None):
    sys.stdout = sys.stderr = open(log, "a")  # noqa: SIM115
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    store._COMMIT_BYTES = 20_000  # So that a small import has many commits to be killed between.
    command, *rest = map(str, words)
    if command == "train":
        sys.exit(experiment.main("custom", FLAG_FILES, rest))
    sys.exit(study.main(FLAG_FILES, rest) if command == "study" else main.main([command, *rest]))


def start(words, log, **options):
    process = PROCESSES.Process(target=child, args=(words, log), kwargs=options)
    process.start()
    return process


def finish(words, log, status=0, **options):
    process = start(words, log, **options)
    process.join(400)
    process.kill()
    assert process.exitcode == status, log.read_text()
    return log.read_text()


@pytest.mark.slow
def test_children_begin_with_their_imports_done():
    """The fork server passes over a module that it cannot import, without a word."""
    check = f"import sys; sys.exit(not set({PRELOADED}) <= set(sys.modules))"
    process = PROCESSES.Process(target=exec, args=(check,))  # Unlike `child`, it imports nothing.
    process.start()
    process.join(400)
    assert process.exitcode == 0


def run_state(folder):
    state = {}
    for path in sorted(folder.rglob("results.json")):
        run = lbsd_jax.load(path.parent)
        weights = checkpoints.checksum(checkpoints.named(toy.weights(path.parent)))
        state[path.relative_to(folder)] = (
            run.results,
            weights,
            [m | {"seconds": 0} for m in run.metrics],
        )
    return state


def store_state(folder):
    features = store.FeatureStore(folder)
    return [
        (image.name, image.regions.tobytes())
        for image in map(features.image, range(len(features.entries)))
    ]


def data_state(folder):
    dataset = prepared.load(folder, "custom")
    sources = records.tfds.builder_from_directory(folder / "custom/1.0.0").as_data_source()
    texts = [record["question"] for split in ("train", "test") for record in sources[split]]
    return dataset.fingerprints, store_state(dataset.features.folder), texts


@pytest.mark.slow
@pytest.mark.parametrize("command", ["prepare", "features", "train", "study"])
def test_sigkill_at_any_moment_loses_nothing(command, toy_data, tmp_path):
    sources, log = toy.write_sources(tmp_path), tmp_path / "log"
    (tmp_path / "many.tsv").write_text("".join(map(toy.tsv_row, range(1500))))
    training = f"--data_dir={toy_data}", *toy.FLAGS, "--checkpoint_seconds=0"
    rows = "--row=lm --students=lm", "--row=introd --students=introd --train_teacher=lm"
    words, target, state = {
        "prepare": (sources, "--data_dir", data_state),
        "features": (["features", tmp_path / "many.tsv"], "--out", store_state),
        "train": (["train", *training, "--epochs=3", "--select=holdout"], "--workdir", run_state),
        "study": (
            ["study", *rows, "--seeds=0", "--benchmarks=custom", *training],
            "--workdir",
            run_state,
        ),
    }[command]
    for name in ("warming the caches", "unbroken"):
        began = time.monotonic()
        finish([*words, f"{target}={tmp_path / name}"], log)
    seconds, expected = time.monotonic() - began, state(tmp_path / "unbroken")
    assert expected
    draws, kills, words = random.Random(0), 0, [*words, f"{target}={tmp_path / 'killed'}"]
    while kills < KILLS_EACH:
        for _ in range(4):  # A repair may be killed too.
            process = start(words, log)
            process.join(draws.uniform(0.1, 1) * seconds)
            process.kill()
            process.join()
            assert process.exitcode in (0, -signal.SIGKILL), log.read_text()
            kills += process.exitcode != 0
            if process.exitcode == 0 or (tmp_path / "killed/results.json").exists():
                break
        finish(words, log)
        assert state(tmp_path / "killed") == expected
        shutil.rmtree(tmp_path / "killed")


@pytest.mark.slow
def test_eight_jobs_may_start_at_once_on_one_data_dir(toy_data, tmp_path):
    jobs = [start(words, tmp_path / "log") for words in [toy.write_sources(tmp_path)] * 8]
    for job in jobs:
        job.join(400)
    assert [job.exitcode for job in jobs] == [0] * 8
    assert data_state(tmp_path / "data") == data_state(toy_data)


@pytest.mark.slow
def test_training_writes_nothing_to_the_data_dir(toy_data, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in toy_data.rglob("*")}
    toy.train(toy_data, tmp_path, epochs=1)
    assert {path: path.stat().st_mtime_ns for path in toy_data.rglob("*")} == before


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_in_mid_epoch_and_the_same_command_continues(
    number, toy_run, toy_data, tmp_path, experiment, monkeypatch
):
    advance = Trainer.advance

    def signalled(trainer, shard):
        advance(trainer, shard)
        if trainer.progress.step == 7:
            os.kill(os.getpid(), number)

    monkeypatch.setattr(Trainer, "advance", signalled)
    words = f"--data_dir={toy_data}", f"--workdir={tmp_path}", *toy.FLAGS
    assert "Stopped at step 7 of 10, unfinished" in experiment("custom", *words, status=75)
    assert "Resuming from step 7" in experiment("custom", *words)
    assert run_state(tmp_path) == run_state(toy_run.workdir)


@pytest.mark.slow
def test_a_long_epoch_is_saved_by_time(toy_data, tmp_path):
    toy.train(toy_data, tmp_path, epochs=1, checkpoint_seconds=0)
    assert checkpoints.saved_steps(tmp_path / "checkpoints") == [4, 5]


@pytest.mark.parametrize("damage", ["cut", "flipped", "missing"])
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(
    damage, toy_run, toy_data, tmp_path, capsys
):
    folder = shutil.copytree(toy_run.workdir, tmp_path / "run")
    (folder / "results.json").unlink()
    for path in (folder / "checkpoints/10/params").rglob("d/*") if damage != "missing" else ():
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 0xFF
        path.write_bytes(data[: len(data) // (2 if damage == "cut" else 1)])
    if damage == "missing":
        shutil.rmtree(folder / "checkpoints/10/optimizer")
    toy.train(toy_data, folder)
    assert "checkpoints/10 is damaged; using the one before" in capsys.readouterr().err
    assert run_state(folder) == run_state(toy_run.workdir)


@pytest.mark.slow
def test_a_full_disk_leaves_the_last_checkpoint_usable(toy_data, tmp_path):
    words = [
        "train",
        f"--data_dir={toy_data}",
        f"--workdir={tmp_path / 'run'}",
        *toy.FLAGS,
        "--joint_size=64",
    ]
    toy.train(toy_data, tmp_path / "run", epochs=1, joint_size=64)
    printed = finish(words, tmp_path / "log", status=1, file_limit=20_000)
    assert "checkpoint could not be written" in printed and "Traceback" not in printed
    assert checkpoints.saved_steps(tmp_path / "run/checkpoints") == [5]
    assert toy.train(toy_data, tmp_path / "run", joint_size=64).results["epoch"] == 2


@pytest.mark.slow
def test_a_loss_that_is_not_finite_stops_before_it_is_saved(toy_data, tmp_path, monkeypatch, lbsd):
    rates = [0.002] * 6 + [float("nan")]
    monkeypatch.setattr("lbsd_jax.training.trainer.learning_rates", lambda *_: rates)
    with pytest.raises(lbsd_jax.LbsdError, match="stopped being finite"):
        toy.train(toy_data, tmp_path)
    assert "Epoch 1, the last" in lbsd("evaluate", tmp_path)
    assert not (tmp_path / "results.json").exists()  # Or the run would pass for finished.


def test_running_out_of_memory_is_one_message(toy_data, tmp_path, monkeypatch, experiment):
    import jax

    def exhausted(trainer, shard):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 GiB")

    monkeypatch.setattr(Trainer, "advance", exhausted)
    words = f"--data_dir={toy_data}", f"--workdir={tmp_path}", *toy.FLAGS
    assert "ran out of memory" in experiment("custom", *words, status=1)


@toy.CPU_ONLY
def test_an_unused_gpu_is_warned_of(toy_run, monkeypatch, lbsd, tmp_path):
    monkeypatch.setattr("lbsd_jax.training.devices._has_unused_gpu", lambda: True)
    printed = lbsd("evaluate", shutil.copytree(toy_run.workdir, tmp_path / "run"))
    assert "Devices: 4 x cpu" in printed and "a GPU that JAX cannot use" in printed


def test_features_from_another_extractor_are_refused(toy_run, toy_data, tmp_path, lbsd):
    other = shutil.copytree(prepared.load(toy_data, "custom").features.folder, tmp_path / "store")
    header = json.loads((other / "store.json").read_text())
    (other / "store.json").write_text(json.dumps(header | {"extractor": {"kind": "dinov2"}}))
    assert "extractor" in lbsd("evaluate", toy_run.workdir, f"--features={other}", status=2)
