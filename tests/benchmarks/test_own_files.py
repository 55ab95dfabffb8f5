"""Nothing of the user's is lost, any path works, and a message's advice is followed here."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lbsd_jax
from lbsd_jax.cli import experiment as command
from lbsd_jax.cli import parsing
from tests import toy


@pytest.fixture
def run(toy_run, tmp_path):
    return shutil.copytree(toy_run.workdir, tmp_path / "run")


@pytest.fixture
def follow(experiment, lbsd):
    def advice(message):
        words = shlex.split(re.findall("`(.*?)`", message)[-1])
        return (
            lbsd(*words[1:])
            if words[0] == "lbsd"
            else experiment("custom", *words[3:], "--devices=1")
        )

    return advice


@pytest.mark.slow
def test_an_ordinary_path_needs_no_symbolic_link(tmp_path, toy_run, monkeypatch):
    def forbidden(*_, **__):
        raise OSError("as on Windows")

    (odd := tmp_path / "Program Files (x86)/ANNA~1/lr=0.1,R&D+Bob's!").mkdir(parents=True)
    monkeypatch.setattr("pathlib.Path.symlink_to", forbidden)
    run = toy.train(toy.prepare(odd), odd / "run")
    assert run.results == toy_run.results == run.evaluate()
    with pytest.raises(lbsd_jax.UserError, match="needs a symbolic link"):
        toy.train(odd / "data", odd / "run[1]")


@pytest.mark.slow
def test_any_legal_path_trains_evaluates_and_repeats(tmp_path, toy_run, experiment, lbsd):
    (odd := tmp_path / 'a[1]*\\b --v2 " #é%s').mkdir()
    run = toy.train(toy.prepare(odd), odd / "run[1]")
    assert run.results == toy_run.results == run.evaluate()
    flags = f"--flagfile={run.workdir / 'config.flags'}", f"--workdir={run.workdir}"
    assert "finished already" in experiment("custom", *flags)
    assert os.listdir(tmp_path) == [odd.name]


@given(st.text(st.sampled_from(" -#\"'\\$=,\n\x85a"), max_size=8))
def test_config_flags_holds_any_path(tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("flags")
    (method := folder / f"{name}.py").touch()
    config = lbsd_jax.Config(data_dir=f"/x{name}", imports=[method])
    (folder / "config.flags").write_text(config.to_flags())
    arguments = parsing.expand([parsing.Argument("flagfile", str(folder / "config.flags"))], [])
    assert command.to_config(arguments, "custom") == config


def test_more_epochs_keep_the_users_notes(run, toy_data):
    notes = [run / name for name in ("predictions/notes.json", "details/notes.npz", ".my.draft")]
    for path in notes:
        path.write_text("mine")
    toy.train(toy_data, run, epochs=3)
    assert [path.read_text() for path in notes] == ["mine"] * 3


@pytest.mark.slow
def test_a_report_and_a_picture_replace_only_ours(toy_run, tmp_path, lbsd):
    report = "report", toy_run.workdir, f"--out={tmp_path}"
    (mine := tmp_path / "tables.tex").write_text("mine")
    assert "or that you have changed (tables.tex)" in lbsd(*report, status=2)
    assert os.listdir(tmp_path) == ["tables.tex"]
    for _ in range(2):
        lbsd("ask", toy_run.workdir, "--image=41", "--question=Is it red?", f"--out={mine}")
    assert mine.read_text() == "mine" and sorted(os.listdir(tmp_path)) == [
        "tables-2.png",
        "tables.tex",
    ]
    mine.unlink()
    lbsd(*report)
    (tmp_path / ".report.json").unlink()  # As the first release left it.
    lbsd(*report)


def test_other_files_replace_a_data_set_only_on_request(tmp_path, lbsd):
    arguments = toy.write_sources(tmp_path)
    lbsd(*arguments)
    (notes := tmp_path / "data/custom/1.0.0/arrays/train_backup.npz").write_text("mine")
    before = toy.snapshot(tmp_path / "data")
    arguments[4] = f"--test={toy.write_jsonl(tmp_path / 'other.jsonl', toy.questions([41]))}"
    assert "--replace" in lbsd(*arguments, status=2)
    assert toy.snapshot(tmp_path / "data") == before
    lbsd(*arguments, "--replace")
    arguments[4] = f"--test={(tmp_path / 'other.jsonl').rename(tmp_path / 'moved.jsonl')}"
    lbsd(*arguments)
    assert notes.read_text() == "mine"


def test_a_read_only_run_evaluates(run, lbsd, monkeypatch):
    access, before = os.access, toy.snapshot(run)  # Root could write there, whatever its mode.
    monkeypatch.setattr(
        os, "access", lambda p, mode: not str(p).startswith(str(run)) and access(p, mode)
    )
    (run / ".lock").unlink()
    printed = lbsd("evaluate", run, "--logit_adjustment=1")
    assert "nothing is saved" in printed and "student 1" in printed
    assert toy.snapshot(run) == before and not (run / ".lock").exists()


@pytest.mark.parametrize("cut", [False, True])
def test_a_damaged_store_changes_no_result_and_is_made_again(cut, run, tmp_path, lbsd):
    lbsd(*(arguments := toy.write_sources(tmp_path)))
    evaluate, before = ("evaluate", run, f"--data_dir={tmp_path / 'data'}"), toy.snapshot(run)
    (path,) = tmp_path.rglob("regions.f16")
    path.write_bytes(path.read_bytes()[:-50] + bytes(50 * (not cut)))
    message = lbsd(*evaluate, status=2)
    assert toy.snapshot(run) == before
    shutil.rmtree(re.search(r"remove (\S+) and repeat", message)[1])
    lbsd(*arguments)
    lbsd(*evaluate)


@pytest.mark.parametrize("lost", ["checkpoints", "checkpoints/*/params", "priors.npz"])
@pytest.mark.slow
def test_a_run_without_its_weights_is_trained_again(lost, run, toy_run, lbsd, follow):
    for path in list(run.glob(lost)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    follow(lbsd("evaluate", run, status=2))
    assert lbsd_jax.load(f"{run}-again").results == toy_run.results


def test_damaged_results_are_scored_again(run, toy_run, tmp_path, lbsd, follow):
    (run / "results.json").write_text("{")
    follow(lbsd("report", run, f"--out={tmp_path / 'report'}", status=2))
    assert lbsd_jax.load(run).results == toy_run.results


def test_another_run_in_the_folder_gets_advice_that_fits(
    run, toy_data, tmp_path, experiment, follow
):
    flags = *toy.FLAGS, f"--workdir={run}"
    other_seed = experiment("custom", *flags, f"--data_dir={toy_data}", "--seed=1", status=2)
    assert "finished already" in follow(other_seed)
    other = toy.prepare(tmp_path, test=toy.questions([41]))
    message = experiment("custom", *flags, f"--data_dir={other}", status=2)
    assert "bring back the data" in message and "config.flags" not in message


@pytest.mark.slow
def test_two_students_train_on_yes_and_no_alone(tmp_path):
    train, test = (
        [r for r in toy.questions(ids) if "Is" in r["question"]]
        for ids in (range(1, 41), range(41, 53))
    )
    run = toy.train(toy.prepare(tmp_path, train=train, test=test), tmp_path / "run", epochs=1)
    assert 1 <= run.metrics[0]["gu"] <= 2.72 and run.ask(41, "Is it red?").answer in ("yes", "no")


def test_sigterm_ends_any_command_with_75():
    code = (
        "import time; from lbsd_jax.cli.parsing import run\n"
        "run(lambda: print(flush=True) or time.sleep(60))"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGTERM)
        assert "same command continues" in child.communicate()[1] and child.returncode == 75


@pytest.mark.parametrize(
    "error", [MemoryError(), OSError(12, os.strerror(12)), RuntimeError("RESOURCE_EXHAUSTED: 9 GB")]
)
def test_running_out_of_memory_is_one_message(error, capsys):
    def fail():
        raise error

    assert parsing.run(fail) == 1 and "ran out of memory" in capsys.readouterr().err
