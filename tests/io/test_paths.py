from pathlib import Path

import pytest

import lbsd_jax
from lbsd_jax.io import paths
from tests import toy


@pytest.mark.parametrize("flag", ["data_dir", "train", "features"])
def test_prepare_refuses_a_bucket(flag, lbsd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = [word for word in toy.write_sources(tmp_path) if not word.startswith(f"--{flag}")]
    assert "gcsfuse" in lbsd(*words, f"--{flag}=gs://bucket/x", status=2)
    assert not list(tmp_path.glob("gs*"))


def test_every_other_command_refuses_one(lbsd, experiment, toy_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for words in (
        ["features", ".", "--out=gs://bucket/x"],
        ["split", "a.csv", "--out=s3://bucket/x"],
        ["report", toy_run.workdir, "--out=gs://bucket/x"],
        ["evaluate", "gs://bucket/x"],
    ):
        assert "gcsfuse" in lbsd(*words, status=2)
    assert "gcsfuse" in experiment("custom", "--workdir=gs://bucket/x", status=2)
    with pytest.raises(lbsd_jax.UserError, match="gcsfuse"):
        lbsd_jax.Config(workdir=Path("gs://bucket/x"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", ["C:/data", "run:/1", "gs", "./gs://x"])
def test_other_colons_are_paths(path):
    assert paths.local(path) == Path(path)
