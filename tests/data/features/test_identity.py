"""An image is known by its path below its source."""

import unicodedata

import numpy as np
import pytest
from PIL import Image

from lbsd_jax.data import prepared
from lbsd_jax.data.image_ids import ImageIndex
from lbsd_jax.data.store import FeatureStore
from tests.io.saving import save

PIXELS = ("--model=pixels", "--pixels=1", "--grid=1")


@pytest.fixture(params=["png", "npy"])
def paint(request, tmp_path):
    """Saves an image whose largest feature is number `channel`."""

    def write(name, channel):
        (path := tmp_path / f"in/{name}.{request.param}").parent.mkdir(parents=True, exist_ok=True)
        pixel = 255 * np.eye(3, dtype=np.uint8)[None, channel]
        np.save(path, pixel) if request.param == "npy" else Image.fromarray(pixel[None]).save(path)

    return write


@pytest.fixture
def prepare(tmp_path, lbsd):
    def run(source, *ids, status=0, more=()):
        flags = [f"--data_dir={tmp_path / 'data'}", f"--features={tmp_path / source}", *PIXELS]
        for split, own in (("train", ids[:1]), ("test", ids)):
            rows = [{"image_id": name, "question": "What?", "answer": "a"} for name in own]
            flags.append(f"--{split}={save(tmp_path / f'{split}.csv', rows)}")
        printed = lbsd("prepare", "custom", *flags, *more, status=status)
        if status:
            return printed
        data = prepared.load(tmp_path / "data", "custom")
        rows = data.features.require(data.splits["test"]["image_id"])
        return data.features.gather(rows, 1)[:, 0].argmax(axis=1).tolist()

    return run


def test_namesakes_in_two_folders_are_two_images_in_any_unicode_form(paint, prepare):
    for channel, name in enumerate(["a/1", "b/1", unicodedata.normalize("NFD", "é/café")]):
        paint(name, channel)
    assert prepare("in", "b\\1", "/home/me/a/1", "é/café") == [1, 0, 2]


@pytest.mark.parametrize("source", ["in", "in/a"])
def test_a_namesake_never_stands_in_and_nothing_is_extracted_first(
    source, paint, prepare, tmp_path
):
    paint("a/1", 2)
    message = prepare(source, "a/1", "b/1", status=2)
    assert "(b/1)" in message and "has 1, such as" in message
    assert not list(tmp_path.rglob("regions.f16"))
    assert prepare(source, "a/1", "b/1", more=["--skip_missing_images"]) == [2]


def test_a_namesake_never_replaces_and_the_advice_works(paint, prepare, tmp_path, lbsd):
    for name, channel in (("a/1", 0), ("b/0", 2), ("b/1", 1)):
        paint(name, channel)
    command = "features", f"--out={tmp_path / 'store'}", *PIXELS
    lbsd(*command, tmp_path / "in/a")
    assert "the folder that holds both" in lbsd(*command, tmp_path / "in/b", status=2)
    assert len(FeatureStore(tmp_path / "store").entries) == 1
    lbsd(*command, tmp_path / "in")
    assert prepare("store", "a/1", "b/1", "0") == [0, 1, 2]


def test_what_matched_before_still_does():
    index = ImageIndex(["val2014/COCO_val2014_000000000042.jpg", "7.jpg"])
    ids = ["42", "images/COCO_val2014_000000000042.jpg", "images/7.jpg", "007"]
    assert [*map(index.find, ids)] == [0, 0, 1, 1] and not index.missing(ids)
    index = ImageIndex(["1.jpg", "2.jpg", "7.jpg"], ["/p/train/1.jpg", "/p/train/2.jpg", "7.jpg"])
    assert index.missing(["train/2.jpg", "val/1.jpg"]) == ["val/1.jpg"]
    assert index.missing(["7.jpg", "7.png"]) == ["7.png"]
