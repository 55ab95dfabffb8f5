"""It imports nothing of ours, so that the notebook can install a wheel into a bare environment."""

import os
import zipfile
from pathlib import Path

import nbclient
import nbformat
import pytest


def notebook_text():
    if not (wheel := os.environ.get("LBSD_TEST_WHEEL")):
        return (Path(__file__).parents[1] / "experiments/lbsd_colab.ipynb").read_text("utf-8")
    with zipfile.ZipFile(wheel) as archive:
        text = archive.read("experiments/lbsd_colab.ipynb").decode()
    return text.replace("/content/lbsd-jax", wheel)


@pytest.mark.slow
def test_the_notebook_runs_and_continues_after_a_lost_runtime(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)  # It keeps a cache of its own.
    for epochs in (1, 2):
        notebook = nbformat.reads(notebook_text().replace("EPOCHS = None", f"EPOCHS = {epochs}"), 4)
        nbclient.execute(notebook, cwd=tmp_path, timeout=900)
    assert nbformat.writes(notebook).count("Resuming from step") == 2
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [kind for output in outputs for kind in output.get("data", ())]
    assert (shown.count("image/png"), shown.count("text/html")) == (2, 1)
    assert any((tmp_path / "lbsd/cache/compiled").iterdir())
