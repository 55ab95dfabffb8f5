import numpy as np
import pytest
from PIL import Image

from lbsd_jax import columns
from lbsd_jax.data.features.extractors import base as extractors
from lbsd_jax.data.store import FeatureStore

PIXELS = ("--model=pixels", "--pixels=8", "--grid=2")


def paint(folder, count):
    folder.mkdir(exist_ok=True)
    for number in range(count):
        if not (path := folder / f"COCO_val2014_{number:012}.png").exists():
            Image.new("RGB", (20, 10), (number * 10, 0, 255)).save(path)
    return folder


def test_extraction_continues_and_reads_nothing_twice(tmp_path, lbsd, monkeypatch):
    lbsd("features", paint(tmp_path / "photos", 9), f"--out={tmp_path / 'store'}", *PIXELS)
    seen, square = [], extractors.Extractor.square
    monkeypatch.setattr(extractors.Extractor, "square", lambda *a: seen.append(1) or square(*a))
    printed = lbsd(
        "features", paint(tmp_path / "photos", 12), f"--out={tmp_path / 'store'}", *PIXELS
    )
    assert "12 images of 4 x 48" in printed and len(seen) == 3
    store = FeatureStore(tmp_path / "store")
    (row,) = store.find(columns.texts(["11"]))
    np.testing.assert_allclose(
        store.image(row).regions[0, :3], [4 * (110 / 255 - 0.5), -2, 2], atol=1e-3
    )


def test_a_store_keeps_to_one_extractor(tmp_path, lbsd):
    arguments = "features", paint(tmp_path / "photos", 1), f"--out={tmp_path / 'store'}", *PIXELS
    lbsd(*arguments)
    assert "Choose another --out" in lbsd(*arguments, "--grid=4", status=2)


@pytest.mark.download
def test_dinov2_matches_transformers_at_168_pixels():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    extractor = extractors.make_extractor()
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 255, (30, 40, 3), np.uint8))
    square = extractor.square(picture)
    pixels = (square - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])
    model = transformers.AutoModel.from_pretrained(extractors.DEFAULT_MODEL).eval()
    with torch.no_grad():
        tokens = model(torch.tensor(pixels).permute(2, 0, 1)[None]).last_hidden_state[:, 1:]
    pooled = torch.nn.functional.avg_pool2d(tokens.reshape(1, 12, 12, 384).permute(0, 3, 1, 2), 2)
    np.testing.assert_allclose(extractor([square]), pooled.flatten(2).mT.numpy(), atol=5e-4)
