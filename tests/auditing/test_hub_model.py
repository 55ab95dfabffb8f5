"""A model that `transformers` runs."""

import json
import sys

import pytest
from PIL import Image

from lbsd_jax.auditing.hub_model import HubModel
from lbsd_jax.auditing.probes import YES_NO, Probe
from tests.auditing.server import paint

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture
def words(tmp_path):
    files = [f"--annotations={paint(tmp_path, 2)}", f"--images={tmp_path / 'images'}"]
    return ["audit", *files, f"--out={tmp_path / 'out'}"]


def test_without_transformers_the_error_has_the_command(lbsd, words, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert 'pip install ".[transformers]"' in lbsd(*words, f"--model={tmp_path}", status=2)


@pytest.mark.slow
def test_a_repositorys_code_is_not_run_unasked(lbsd, words, tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "model").mkdir()
    classes = dict.fromkeys(("AutoConfig", "AutoProcessor"), "code.Mine")
    (tmp_path / "model/config.json").write_text(
        json.dumps({"model_type": "x", "auto_map": classes})
    )
    (tmp_path / "model/code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "--trust_remote_code" in lbsd(*words, f"--model={tmp_path / 'model'}", status=2)
    assert not (tmp_path / "ran").exists()


@pytest.mark.download
def test_a_batch_that_shares_pictures_gives_what_single_questions_do():
    pytest.importorskip("transformers")
    model, (red, blue) = (
        HubModel(SMOLVLM, False),
        (Image.new("RGB", (64, 64), c) for c in ("red", "blue")),
    )
    texts = ["What color is it?", "Is there a dog anywhere in this picture?", "Is there a dog?"]
    probes = [Probe("", f"{text}\nAnswer with one word.", YES_NO) for text in texts]
    together = model([red, red, blue], probes)
    assert together[0].text == "Red." and together[2].logprobs["no"] > together[2].logprobs["yes"]
    (alone,) = model([blue], probes[2:])
    assert together[2].logprobs == pytest.approx(alone.logprobs, abs=0.01)
