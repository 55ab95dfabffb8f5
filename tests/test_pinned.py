"""Training still does what the first release did, and continues what that release began."""

import copy
import json
import shutil
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pytest

import lbsd_jax
from experiments import FLAG_FILES
from lbsd_jax.cli import study
from lbsd_jax.core import updates
from lbsd_jax.core.models import layers
from lbsd_jax.training import checkpoints
from lbsd_jax.training.runs.identity import default_workdir
from tests import toy

ARCHIVE = Path(__file__).parent / "stored/pinned/runs.zip"
SLOW = ("own", "css", "introd", "squad", "nli")
RUNS = ["lmh", "frozen", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]
# Its signed root magnifies rounding: on an H100, a moment ended 2.3e-4 from the CPU's.
RUNS.append(pytest.param("smrl", marks=[pytest.mark.slow, toy.CPU_ONLY]))
# A softmax ignores these biases, so Adam only magnifies rounding noise in them.
IDLE = ["*score:bias", "*key:bias", "*attention:layer_1:bias"]
ALSO_IDLE = {
    "squad": ["*head:output:bias", "*1:body:block_1:norm_2:bias"],  # The plain student's last.
    # Its chunks hold one number, whose norm is 1, so no gradient passes them.
    "smrl": [
        f"0:body:{part}*"
        for part in ("embedding", "gru", "attention", "fusion:first", "fusion:second")
    ],
}
TRAIN_AS_RELEASED = """
import json, os, sys, lbsd_jax
assert lbsd_jax.__file__.startswith(os.getcwd())
lbsd_jax.train(lbsd_jax.Config(workdir="released", **json.loads(sys.argv[1])))
"""


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    monkeypatch.chdir(tmp_path)
    for module in (updates, layers):  # On a GPU too, dropout must draw as the stored runs' did.
        monkeypatch.setattr(module, "on_cpu", lambda: True)
    return json.loads((tmp_path / "settings.json").read_text())


def with_free_gates(settings):
    """Gives a new run that release's defaults, which a begun one keeps by itself."""
    free = {f"{method}.gate_cap": 0 for method in ("lm", "lmh", "css")}
    return settings | {"options": free | settings.get("options", {})}


def final_arrays(workdir):
    params, optimizer = checkpoints.read_newest(workdir / "checkpoints", "params", "optimizer")[1]
    return params | {f"optimizer/{key}": value for key, value in optimizer.items()}


def assert_alike(found, expected, also_idle=()):
    assert set(found) == set(expected)
    for key, value in found.items():
        if not any(fnmatchcase(key, pattern) for pattern in (*IDLE, *also_idle)):
            np.testing.assert_allclose(value, expected[key], 2e-4, 2e-4, err_msg=key)


def assert_ends_as_the_unbroken_run(run, name):
    with np.load(f"unbroken/{name}.npz") as expected:
        assert_alike(final_arrays(run.workdir), expected, ALSO_IDLE.get(name, ()))
    results, metrics = json.loads(Path(f"unbroken/{name}.json").read_text())
    ours = copy.deepcopy(run.results)
    for controls in ours["controls"].values():
        controls.pop("blind_model", None)  # That release had none.
    assert {key: ours[key] for key in results} == results
    assert run.metrics[-1]["loss_1"] == pytest.approx(metrics[-1]["loss_1"], rel=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_stopped_in_mid_epoch_resumes_and_a_new_one_ends_alike(name, pinned, capsys):
    settings = pinned["runs"][name]
    for workdir, given in ((f"stopped/{name}", settings), ("new", with_free_gates(settings))):
        run = lbsd_jax.train(lbsd_jax.Config(workdir=workdir, **given))
        assert_ends_as_the_unbroken_run(run, name)
    assert capsys.readouterr().out.count("Resuming from step 3") == 1


@pytest.mark.slow
def test_a_stopped_run_with_random_images_resumes_as_a_new_one_ends(pinned):
    """Its stored end will not do: in an epoch's last batch, that release drew the true image."""
    settings = pinned["runs"]["sequential"]
    resumed = lbsd_jax.train(lbsd_jax.Config(workdir="stopped/sequential", **settings))
    new = lbsd_jax.train(lbsd_jax.Config(workdir="new", **with_free_gates(settings)))
    assert_alike(final_arrays(resumed.workdir), final_arrays(new.workdir))


@toy.CPU_ONLY
@pytest.mark.slow
def test_a_wider_smrl_ends_as_under_the_releases_own_code(pinned, tmp_path):
    """The signed root magnifies each CPU's rounding, so no stored numbers would do for these."""
    archive = ["git", "archive", "-o", tmp_path / "code.zip", "ef17d8e", "lbsd_jax"]
    if not shutil.which("git") or subprocess.run(archive, cwd=ARCHIVE.parents[3]).returncode:
        pytest.skip("the first release is not in this checkout's history")
    shutil.unpack_archive("code.zip")
    settings = pinned["runs"]["smrl"] | {"joint_size": 92}
    subprocess.run([sys.executable, "-c", TRAIN_AS_RELEASED, json.dumps(settings)], check=True)
    found = final_arrays(lbsd_jax.train(lbsd_jax.Config(workdir="new", **settings)).workdir)
    assert_alike(found, final_arrays(tmp_path / "released"))
    assert np.abs(found["optimizer/0:1:mu:body:fusion:first:kernel"]).max() > 1e-6


@pytest.mark.slow
def test_an_edit_of_the_words_counts_although_they_are_packed(pinned):
    settings = pinned["runs"]["own"] | {"pack_questions": True}
    assert_ends_as_the_unbroken_run(
        lbsd_jax.train(lbsd_jax.Config(workdir="new", **settings)), "own"
    )


def test_a_study_finds_its_runs_and_its_teachers(pinned, capsys):
    printed = toy.outcome(
        capsys, lambda argv: study.main(FLAG_FILES, argv), [*pinned["study"], "--preview"], 0
    )
    table = printed[printed.index("\njob ") + 1 :]
    assert [line.split()[-1] for line in table.splitlines()[1:]] == ["finished"] * 6


def test_default_folders_keep_their_names(pinned):
    for settings, name in pinned["names"]:
        assert default_workdir(lbsd_jax.Config(**settings)) == name
