"""An audit of an exported model."""

import json

import jax
import pytest
from PIL import Image

import lbsd_jax
from lbsd_jax.auditing.probes import Probe, passes
from lbsd_jax.auditing.trained_model import TrainedModel
from lbsd_jax.columns import texts


@pytest.mark.parametrize(
    "template, expected",
    [
        ("", "Look.\nWhich?"),
        ("A scan.\n{question}", "A scan.\nLook.\nWhich?"),
        ("{question}\nAnswer the question using a single word or phrase.", "Look.\nWhich?"),
    ],
)
def test_it_gets_all_of_a_prompt_but_options_and_instructions(template, expected):
    split = {"question": texts(["Look.\nWhich?"] * 2), "image_id": texts(["1", "2"])}
    split["options"] = texts(["red", "blue"] * 2).reshape(2, 2)
    asked = passes(split, TrainedModel.takes, template)
    assert {probe.text for probes in asked.values() for probe in probes} == {expected}


@pytest.mark.slow
def test_batches_of_any_size_share_one_compilation(seeing_run, caplog):
    model = TrainedModel(seeing_run)
    photos = [Image.new("RGB", (16, 16), color) for color in ["red", "blue"] * 10]
    probes = [Probe("", "What color is it" + " it" * count + "?") for count in range(20)]
    alone = [model([photo], [probe])[0].text for photo, probe in zip(photos, probes, strict=True)]
    with jax.log_compiles():
        assert [reply.text for reply in model(photos, probes)] == alone
    assert alone[:2] == ["red", "blue"] and "Compiling" not in caplog.text


@pytest.mark.slow
def test_it_is_known_by_all_of_its_bytes(seeing_run, tmp_path):
    def identity(folder):
        return TrainedModel(lbsd_jax.load(folder)).identity

    before = identity(seeing_run.export(tmp_path / "first"))
    moved = (tmp_path / "first").rename(tmp_path / "second")
    assert identity(moved) == before
    vocabulary = json.loads((moved / "vocabulary.json").read_text())
    vocabulary["answers"].reverse()
    (moved / "vocabulary.json").write_text(json.dumps(vocabulary))
    assert identity(moved) != before
