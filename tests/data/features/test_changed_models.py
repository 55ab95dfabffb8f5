"""Nothing that a model computed is reused once any part of that model has changed."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from lbsd_jax import UserError
from lbsd_jax.data.features.extractors.base import extractor_of
from lbsd_jax.data.features.texts import Captions, Sentences
from lbsd_jax.data.store import FeatureStore
from tests import tiny_siglip
from tests.training.backbones.test_siglip import change_weights
from tests.training.tasks.text.toy import write_encoder

EXTRACTOR = """
import numpy as np
import lbsd_jax

@lbsd_jax.register_extractor("projected")
class Projected(lbsd_jax.Extractor):
    weights: str = ""

    def encode(self, squares):
        return squares.mean(axis=1) @ np.load(self.weights)
"""


def swap_two_words(model):
    text = (model / "vocab.txt").read_text()
    (model / "vocab.txt").write_text(text.replace("red\ngreen", "green\nred"))


def use_one_head(model):
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"num_attention_heads": 1}))


@pytest.mark.parametrize(
    ("kind", "write", "change"),
    [
        (Sentences, write_encoder, lambda model: change_weights(model, "value")),
        (Sentences, write_encoder, swap_two_words),
        (Sentences, write_encoder, use_one_head),
        (Captions, tiny_siglip.write, lambda model: change_weights(model, "v_proj")),
    ],
)
def test_each_text_encoder_has_its_own_vectors(kind, write, change, tmp_path):
    model, texts = write(tmp_path / "model"), ["the door is red"]
    first = kind(str(model))
    assert kind(str(shutil.copytree(model, tmp_path / "copy"))).fingerprint == first.fingerprint
    before = first(texts)
    change(model)
    changed = kind(str(model))
    assert not np.array_equal(changed(texts), before)
    np.testing.assert_array_equal(changed(texts), changed(texts, cache=False))


def test_a_users_extractor_is_known_by_the_files_that_its_options_name(tmp_path, lbsd):
    (tmp_path / "mine.py").write_text(EXTRACTOR)
    Image.new("RGB", (4, 4), "red").save(tmp_path / "1.png")
    np.save(weights := tmp_path / "weights.npy", np.eye(3))
    command = ["features", tmp_path / "1.png", f"--out={tmp_path / 'store'}", "--pixels=4"]
    command += [f"--import={tmp_path / 'mine.py'}", "--model=projected"]
    command += [f"--projected.weights={weights}"]
    lbsd(*command)
    description = FeatureStore(tmp_path / "store").extractor
    np.save(weights, 2 * np.eye(3))
    assert "Choose another --out" in lbsd(*command, status=2)
    with pytest.raises(UserError, match="does not have the weights"):
        extractor_of(description)
    del description["files"]  # As earlier releases recorded it.
    assert extractor_of(description).description == description


def test_an_extractor_is_known_by_its_configuration(tmp_path, lbsd):
    model, photos = tiny_siglip.write(tmp_path / "model"), tmp_path / "photos"
    photos.mkdir()
    Image.new("RGB", (4, 4), "red").save(photos / "1.png")
    command = "features", photos, f"--out={tmp_path / 'store'}", f"--model={model}"
    lbsd(*command)
    header = json.loads((tmp_path / "store/store.json").read_text())
    config = json.loads((model / "config.json").read_text())
    config["vision_config"]["layer_norm_eps"] = 0.5
    (model / "config.json").write_text(json.dumps(config))
    assert "Choose another --out" in lbsd(*command, status=2)
    with pytest.raises(UserError, match="the configuration"):
        extractor_of(header["extractor"])
    del header["extractor"]["config"]  # As earlier releases recorded it.
    (tmp_path / "store/store.json").write_text(json.dumps(header))
    lbsd(*command)
    assert extractor_of(header["extractor"]).description == header["extractor"]
