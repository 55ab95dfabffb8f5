"""A model that `transformers` runs."""

import json
import os
import sys

import pytest
from PIL import Image

from lbsd_jax.auditing.hub_model import dtype_for, hub_model
from lbsd_jax.auditing.probes import YES_NO, Probe
from lbsd_jax.errors import LbsdError
from tests.auditing import tiny_models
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


@pytest.mark.parametrize(
    "saved, device, has_bfloat16, expected",
    [
        ("bfloat16", "cpu", True, "float32"),
        ("bfloat16", "cuda", True, "auto"),
        ("bfloat16", "cuda", False, "float16"),
        ("float32", "cuda", False, "float32"),
    ],
)
def test_a_model_computes_in_a_type_that_the_card_has(saved, device, has_bfloat16, expected):
    assert dtype_for(saved, device, has_bfloat16) == expected


def test_commands_leave_the_gpus_memory_to_pytorch(lbsd, words, monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    lbsd(*words, status=2)
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def tiny(family, folder, max_tokens=2048, length=1):
    pytest.importorskip("torchvision" if family == "qwen" else "transformers")
    tiny_models.save(family, folder)
    model = hub_model(str(folder), False, max_tokens)
    model.prepare()
    if family != "vilt":
        tiny_models.dictate(getattr(model._model, "text_decoder", model._model), length)
    return model


PHOTOS = [Image.new("RGB", (64, 64), "red"), Image.new("RGB", (96, 64), "blue")]
PROBES = [Probe("", "is it red ?", YES_NO), Probe("", "is it red or blue ?", YES_NO)]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["vilt", "blip", "t5gemma2", "llava", "qwen"])
def test_each_family_answers_in_a_batch_as_it_does_alone(family, tmp_path):
    model = tiny(family, tmp_path)
    for photo, probe, reply in zip(PHOTOS, PROBES, model(PHOTOS, PROBES), strict=True):
        assert reply.text == "yes"
        assert reply.logprobs == pytest.approx(model([photo], [probe])[0].logprobs, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("max_tokens, text", [(18, ""), (2048, "yes" + " red" * 19)])
def test_a_reply_that_opens_with_a_label_must_finish_too(max_tokens, text, tmp_path):
    (reply,) = tiny("llava", tmp_path, max_tokens, length=20)(PHOTOS[:1], PROBES[:1])
    assert (reply.text, reply.finished, bool(reply.logprobs)) == (text, bool(text), bool(text))


@pytest.mark.slow
def test_a_lack_of_memory_names_the_batch_size(tmp_path, monkeypatch):
    model = tiny("llava", tmp_path)

    def fail(**_):
        raise sys.modules["torch"].OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(model._model, "generate", fail)
    with pytest.raises(LbsdError, match="--batch_size"):
        model(PHOTOS, PROBES)


@pytest.mark.slow
def test_a_folders_answers_are_reused_while_its_bytes_are_the_same(lbsd, words, tmp_path):
    tiny("vilt", tmp_path / "model")
    words.append(f"--model={tmp_path / 'model'}")
    assert "model: 6 requests" in lbsd(*words)
    answers = (tmp_path / "out/answers/model.jsonl").read_text().splitlines()[1:]
    assert {json.loads(line)["text"] for line in answers} == {"Is it red?", "What color is it?"}
    (weights := tmp_path / "model/model.safetensors").touch()
    assert "model: 0 requests" in lbsd(*words)
    before = weights.stat()
    weights.write_bytes(weights.read_bytes()[:-4] + b"\1\0\0\0")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "model: 6 requests" in lbsd(*words, "--resume")


@pytest.mark.download
def test_a_batch_that_shares_pictures_gives_what_single_questions_do():
    pytest.importorskip("transformers")
    model = hub_model(SMOLVLM, False, 2048)
    model.prepare()
    red, blue = (Image.new("RGB", (64, 64), color) for color in ("red", "blue"))
    texts = ["What color is it?", "Is there a dog anywhere in this picture?", "Is there a dog?"]
    probes = [Probe("", f"{text}\nAnswer with one word.", YES_NO) for text in texts]
    together = model([red, red, blue], probes)
    assert together[0].text == "Red." and together[2].logprobs["no"] > together[2].logprobs["yes"]
    (alone,) = model([blue], probes[2:])
    assert together[2].logprobs == pytest.approx(alone.logprobs, abs=0.01)
