import gzip
import json

import numpy as np
import pytest
from PIL import Image

from lbsd_jax import UserError
from lbsd_jax.data.features.extractors import pretrained
from lbsd_jax.data.features.extractors.base import make_extractor
from lbsd_jax.data.features.texts import Captions, Sentences
from lbsd_jax.data.store import FeatureStore
from lbsd_jax.io import hub
from tests import tiny_siglip

SIGLIP, MINILM = "google/siglip2-base-patch16-224", "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return str(tiny_siglip.write(tmp_path_factory.mktemp("siglip") / "model"))


def test_a_model_brings_its_own_size_and_a_grid_that_divides_it(tiny):
    extractor = make_extractor(tiny)
    assert (extractor.pixels, extractor.grid, len(extractor.boxes())) == (8, 4, 17)
    for options, words in (({"pixels": 16}, "sees 8 pixels"), ({"grid": 3}, r"among \[1, 2, 4\]")):
        with pytest.raises(UserError, match=words):
            make_extractor(tiny, **options)


def test_a_single_cell_is_the_whole_picture(tiny):
    square = np.random.default_rng(0).random((8, 8, 3), np.float32)
    ((whole, cell),) = make_extractor(tiny, grid=1)([square])
    np.testing.assert_allclose(cell, whole, atol=1e-5)


@pytest.mark.parametrize("began", [False, True])
def test_a_store_keeps_its_precision_on_another_device(began, tiny, tmp_path, lbsd, monkeypatch):
    stores = tmp_path / "moved", tmp_path / "stayed"
    for store, photo, native in ((0, "a", began), (1, "b", began), (0, "b", not began)):
        monkeypatch.setattr(pretrained, "gains_from_bfloat16", lambda _, native=native: native)
        Image.new("RGB", (8, 8), (ord(photo), 9, 200)).save(tmp_path / f"{photo}.png")
        lbsd("features", tmp_path / f"{photo}.png", f"--out={stores[store]}", f"--model={tiny}")
    moved, stayed = map(FeatureStore, stores)
    assert ("precision" in moved.extractor) == began
    np.testing.assert_array_equal(moved.image(1).regions, stayed.image(0).regions)


def test_a_text_is_encoded_once_and_a_damaged_cache_is_made_again(tiny, monkeypatch, tmp_path):
    monkeypatch.setenv("LBSD_CACHE_DIR", str(tmp_path))
    first, seen, encode = Captions(tiny)(["red", "Blue", "red"]), [], Captions.encode
    monkeypatch.setattr(Captions, "encode", lambda s, ids: seen.extend(ids) or encode(s, ids))
    np.testing.assert_array_equal(Captions(tiny)(["Blue", "green", "red"])[[2, 0]], first[:2])
    assert len(seen) == 1
    for path in tmp_path.rglob("*.npz"):
        path.write_bytes(b"cut")
    np.testing.assert_allclose(Captions(tiny)(["blue"]), first[1:2], atol=2e-3)


@pytest.fixture
def real(real_data):
    with gzip.open(real_data / "vqacp_v1_val2014/test.jsonl.gz") as file:
        rows = [json.loads(line) for line in file][:40:10]
    names = (f"coco_val2014_224/COCO_val2014_{row['image_id']:012}.jpg" for row in rows)
    # Not square, so that resizing is compared too.
    return [row["question"] for row in rows], [
        Image.open(real_data / n).resize((300, 200)) for n in names
    ]


def assert_alike(ours, theirs, tolerance):
    errors = np.linalg.norm(ours - np.asarray(theirs), axis=-1) / np.linalg.norm(theirs, axis=-1)
    assert errors.max() < tolerance


@pytest.mark.download
@pytest.mark.real_data
def test_both_towers_match_transformers_on_real_photographs_and_questions(real, monkeypatch):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    monkeypatch.setattr(
        "lbsd_jax.data.features.extractors.pretrained.gains_from_bfloat16", lambda _: False
    )
    (questions, photos), extractor = real, make_extractor(SIGLIP)
    extractor.batch_size = len(photos)
    regions = extractor([extractor.square(photo) for photo in photos])
    model = transformers.AutoModel.from_pretrained(SIGLIP).eval()
    pixels = transformers.SiglipImageProcessorPil.from_pretrained(SIGLIP)(
        photos, return_tensors="pt"
    )
    ids = transformers.AutoTokenizer.from_pretrained(SIGLIP)(
        [text.lower() for text in questions],
        padding="max_length",
        max_length=64,
        return_tensors="pt",
    ).input_ids
    with torch.no_grad():
        seen = model.vision_model(**pixels)
        assert_alike(regions[:, 0], seen.pooler_output, 1e-4)
        cell = seen.last_hidden_state[:, [30, 31, 44, 45]]  # Row 1, column 1 of 7 x 7.
        assert_alike(regions[:, 9], model.vision_model.head(cell), 1e-4)
        assert_alike(Captions(SIGLIP)(questions), model.text_model(ids).pooler_output, 1e-3)


@pytest.mark.download
@pytest.mark.real_data
def test_question_vectors_match_transformers(real):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model = transformers.AutoModel.from_pretrained(MINILM).eval()
    tokenize = transformers.AutoTokenizer.from_pretrained(MINILM)
    for question, ours in zip(real[0], Sentences(MINILM)(real[0]), strict=True):
        with torch.no_grad():
            (states,) = model(**tokenize(question, return_tensors="pt")).last_hidden_state
        assert_alike(ours, torch.cat([states.mean(0), *states[1:4]]), 1e-3)


@pytest.mark.download
def test_the_tokeniser_is_the_same_as_transformers_saves_it(tmp_path):
    transformers = pytest.importorskip("transformers")
    name = "google/siglip2-base-patch16-224"
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(tmp_path)
    for file in ("config.json", "model.safetensors"):
        (tmp_path / file).symlink_to(hub.model_file(name, file))
    (tmp_path / "tokenizer.model").unlink(missing_ok=True)
    for text in ("Is Zoë's café open at 10:45?", "two  spaces", "猫", "word " * 80):
        assert Captions(str(tmp_path)).tokens(text) == Captions(name).tokens(text)
