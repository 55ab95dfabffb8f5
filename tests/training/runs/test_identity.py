"""A later release that has one more setting, recipe field and option changes no old run."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lbsd_jax
from lbsd_jax.training.comparing.collection import collect
from lbsd_jax.training.runs.folder import RunFolder
from tests.test_pinned import ARCHIVE

LATER = """
import json, lbsd_jax
from pathlib import Path
from lbsd_jax.cli import study
from lbsd_jax.training.comparing.collection import collect
from lbsd_jax.training.runs.identity import default_workdir

pinned = json.loads(Path("settings.json").read_text())
assert lbsd_jax.Config().plain_novelty == 1
assert study.main(Path(), [*pinned["study"], "--seeds=0,1,2"]) == 0
assert all(default_workdir(lbsd_jax.Config(**typed)) == name for typed, name in pinned["names"])
(comparison,), notices = collect(["study"])
print([len(group.runs) for group in comparison.rows], notices)
"""


def add(path, after, text):
    source = path.read_text()
    assert after in source
    path.write_text(source.replace(after, after + text))


@pytest.mark.slow
def test_old_runs_resume_pool_and_keep_their_folders(tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    (tmp_path / "study/custom/introd/seed0/results.json").unlink()
    package = shutil.copytree(Path(lbsd_jax.__file__).parent, tmp_path / "lbsd_jax")
    add(package / "config.py", "class Optimisation:\n", '    plain_novelty: int = setting(1, "")\n')
    add(package / "config.py", "class Optimisation:\n", '    new: int | None = setting(None, "")\n')
    add(
        package / "training/runs/migrate.py",
        "OLDER_RUNS_MEANT: Mapping[str, Any] = {",
        '"new": 2, ',
    )
    add(package / "training/backbones/updn.py", '"objective": "sigmoid",', '"new": 2,')
    add(
        package / "core/methods/priors.py",
        "    learn_smoothing: bool = True\n",
        "    novel: int = 3\n",
    )
    done = subprocess.run(
        [sys.executable, "-c", LATER], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Resuming from step 10" in done.stdout and done.stdout.endswith("[3, 3, 3] []\n")
    assert len(list(tmp_path.glob("study/custom/teacher-*"))) == 1


def test_a_users_method_may_gain_an_option(toy_run, tmp_path):
    for seed, gained in enumerate(({}, {"mine.size": 3})):
        record = shutil.copytree(toy_run.workdir, tmp_path / str(seed)) / "run.json"
        made = json.loads(record.read_text()) | {"defaults": gained}
        made["config"] |= {"students": ["mine", "mine"], "options": gained, "seed": seed}
        record.write_text(json.dumps(made))
    (comparison,), _ = collect([tmp_path])
    assert [len(group.runs) for group in comparison.rows] == [2]
    before, now = (RunFolder(tmp_path / name).identity for name in "01")
    assert before.other_settings(now) == ["--seed: 0 before, 1 now"]


def test_a_run_keeps_what_its_recipe_gave_it_and_not_what_was_typed(toy_run, tmp_path):
    workdir = shutil.copytree(toy_run.workdir, tmp_path / "run")
    record = json.loads((workdir / "run.json").read_text())
    for part in ("config", "recipe"):  # As if the recipe had another rate in those days.
        record[part]["learning_rate"] = 0.5
    (workdir / "run.json").write_text(json.dumps(record))
    config = toy_run.config.replace(workdir=workdir, learning_rate=None)
    assert lbsd_jax.train(config).config.learning_rate == 0.5
    with pytest.raises(lbsd_jax.UserError, match="--joint_size: 12 before, 128 now"):
        lbsd_jax.train(config.replace(joint_size=None))
