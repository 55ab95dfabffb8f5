import collections
import gzip
import io
import os
import pickle
import shutil
import types
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from lbsd_jax import columns
from lbsd_jax.data import pictures
from lbsd_jax.data.store import FeatureStore
from lbsd_jax.io import files
from tests import toy

IMAGES = {7: toy.features(7), 3: toy.features(3), 42: toy.features(42)}
ADAPTIVE = {key: value[: 10 + key % 3] for key, value in IMAGES.items()}
PYTHON_2_MAP = b"(dp1\nI3\nI1\nsL7L\nI0\ns."  # {3: 1, 7L: 0}
SAVED = Path(__file__).parent / "saved_by_torch"


def tsv_parts(folder):
    first, *rest = (toy.tsv_row(*item) for item in ADAPTIVE.items())
    (folder / "train.tsv.0").write_text(first)
    (folder / "train.tsv.1.gz").write_bytes(gzip.compress("\r\n".join(rest).encode()))
    return ADAPTIVE


def official_zip(folder):
    with zipfile.ZipFile(folder / "trainval_36.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            "trainval_36/no_suffix", "".join(toy.tsv_row(*item) for item in IMAGES.items())
        )
        archive.writestr("trainval_36/README.txt", "Hello")
        archive.writestr("__MACOSX/._x.npy", "junk")
    return IMAGES


def hdf5_pair(folder):
    for name, keys in (("train36", [7, 3]), ("val36", [42])):
        with h5py.File(folder / f"{name}.hdf5", "w") as file:
            file["image_features"] = np.stack([IMAGES[key] for key in keys])
    (folder / "train36_imgid2idx.pkl").write_bytes(PYTHON_2_MAP)
    (folder / "val36_imgid2img.pkl").write_bytes(pickle.dumps({np.int64(42): np.int32(0)}))
    return IMAGES


def hdf5_adaptive(folder):
    ends = np.cumsum([0, *map(len, ADAPTIVE.values())])
    with h5py.File(folder / "train.hdf5", "w") as file:
        file["image_features"] = np.vstack(list(ADAPTIVE.values()))
        file["spatial_features"] = np.full((ends[-1], 6), 0.5)
        file["pos_boxes"] = np.stack([ends[:-1], ends[1:]], axis=1)
    (folder / "train_imgid2idx.pkl").write_bytes(
        pickle.dumps(collections.OrderedDict({42: 2, 3: 1, 7: 0}), 2)
    )
    return ADAPTIVE


def numpy_files(folder):
    np.savez_compressed(
        folder / "COCO_val2014_000000000007.npz",
        x=IMAGES[7].T,
        bbox=np.ones((12, 4)),
        num_bbox=12,
        image_w=4,
        image_h=2,
    )
    np.savez(folder / "3.jpg.npz", feat=IMAGES[3])
    np.save(folder / "42.npy", np.asfortranarray(IMAGES[42]))
    (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    return IMAGES


def raw_files(folder):
    values = toy.features(5, 36, 2048)
    values.tofile(folder / "5.bin")
    return {5: values}


def torch_files(folder):
    """Transposed, offset views of arange(24), in torch.save's zip format and in its older one."""
    shutil.copytree(SAVED, folder, dirs_exist_ok=True)
    return dict.fromkeys((1, 2), np.arange(24.0).reshape(4, 6).T[1:])


@pytest.fixture
def fill(tmp_path, lbsd):
    (tmp_path / "in").mkdir()
    return lambda *more, status=0: lbsd(
        "features", tmp_path / "in", f"--out={tmp_path / 'store'}", *more, status=status
    )


@pytest.mark.parametrize(
    "write",
    [tsv_parts, official_zip, hdf5_pair, hdf5_adaptive, numpy_files, raw_files, torch_files],
)
def test_every_layout_gives_its_features_and_a_rerun_adds_nothing(write, tmp_path, fill):
    expected = write(tmp_path / "in")
    fill()
    store, before = FeatureStore(tmp_path / "store"), toy.snapshot(tmp_path / "store")
    assert len(store.entries) == len(expected)
    for row, values in zip(
        store.require(columns.texts(map(str, expected))), expected.values(), strict=True
    ):
        np.testing.assert_array_equal(store.image(row).regions, values.astype(np.float16))
    fill()
    assert toy.snapshot(tmp_path / "store") == before


@pytest.mark.parametrize("write", [official_zip, hdf5_pair, numpy_files, raw_files, torch_files])
def test_a_half_downloaded_file_is_refused_by_name(write, tmp_path, fill):
    write(tmp_path / "in")
    for path in [path for path in (tmp_path / "in").iterdir() if path.name[0] != "."]:
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        assert path.name in fill(status=2)
        path.write_bytes(whole)


def test_hdf5_rows_are_never_guessed(tmp_path, fill):
    hdf5_pair(tmp_path / "in")
    (tmp_path / "in/train36_imgid2idx.pkl").write_bytes(pickle.dumps({7: 0}))
    assert "exactly one image id" in fill(status=2)
    (tmp_path / "in/train36_imgid2idx.pkl").rename(tmp_path / "in/ids.pkl")
    assert "never guessed" in fill(status=2)


@pytest.mark.parametrize("name", ["train36_imgid2idx.pkl", "9.pth", "9.npy", "zipped.pth"])
def test_a_pickle_that_would_run_code_is_refused(name, tmp_path, fill):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    hdf5_pair(tmp_path / "in")
    path = tmp_path / "in" / name
    if name == "9.npy":
        np.save(path, np.array([Trap()]))
    elif name == "zipped.pth":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(Trap()))
    else:
        path.write_bytes(pickle.dumps(Trap()))
    assert "would run code" in fill(status=2)
    assert not (tmp_path / "sprung").exists()


def test_an_archive_that_leaves_its_folder_is_refused(tmp_path, fill):
    with zipfile.ZipFile(tmp_path / "in/f.zip", "w") as archive:
        archive.writestr("../f.tsv", toy.tsv_row(1))
    assert "outside its folder" in fill(status=2)


def test_free_space_is_checked_first(tmp_path, fill, monkeypatch):
    official_zip(tmp_path / "in")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: types.SimpleNamespace(free=100))
    assert "Free some space" in fill(status=2)
    assert not toy.snapshot(tmp_path / "store")


@pytest.mark.parametrize("backbone", ["updn", "smrl"])
@pytest.mark.slow
def test_a_question_does_not_notice_the_padding_of_its_regions(backbone, tmp_path, lbsd):
    arguments = toy.write_sources(tmp_path)
    rows = (
        toy.tsv_row(i, toy.features(i, regions=100 if i == 1 else 10 + i % 5)) for i in range(1, 53)
    )
    (tmp_path / "features.tsv").write_text("".join(rows))
    lbsd(*arguments)
    run = toy.train(
        tmp_path / "data", tmp_path / "run", students="cfvqa", epochs=1, backbone=backbone
    )
    padded = run.ask(41, "What color is it?").answers
    run = type(run)(run.workdir)
    run._answerer.task.image["regions"] = 11  # Just this image's own.
    assert run.ask(41, "What color is it?").answers == [
        (a, pytest.approx(p, rel=1e-4)) for a, p in padded
    ]


def reread(tmp_path, picture, kind, **options):
    picture.save(buffer := io.BytesIO(), kind, **options)
    (tmp_path / "photo").write_bytes(buffer.getvalue())
    return np.asarray(pictures.read_photo(files.Source(tmp_path / "photo"))).astype(int)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG"), ("P", "GIF"), ("LA", "PNG")],
)
def test_a_photograph_of_any_mode_is_read_whole(mode, kind, tmp_path):
    pixels = reread(tmp_path, Image.new("RGB", (30, 10), (102, 102, 102)).convert(mode), kind)
    assert pixels.shape == (10, 30, 3) and abs(pixels - 102).max() <= 2


def test_sixteen_bits_are_scaled_by_their_range_and_exif_turns_a_photograph_upright(tmp_path):
    scan = Image.fromarray(np.array([[1000, 2000, 4000]], np.uint16))
    assert reread(tmp_path, scan, "PNG")[0, :, 0].tolist() == [0, 85, 255]
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = reread(tmp_path, Image.fromarray(np.uint8([[0, 255]])), "PNG", exif=exif)
    assert turned[..., 0].tolist() == [[0], [255]]


def test_several_stores_are_merged_once(tmp_path, lbsd):
    for name in "ab":
        (tmp_path / f"{name}.tsv").write_text(toy.tsv_row(ord(name)) + toy.tsv_row(2 * ord(name)))
        lbsd("features", tmp_path / f"{name}.tsv", f"--out={tmp_path / name}")
    merge = "features", tmp_path / "a", tmp_path / "b", f"--out={tmp_path / 'both'}"
    assert "4 images" in lbsd(*merge)
    before, store = toy.snapshot(tmp_path / "both"), FeatureStore(tmp_path / "both")
    np.testing.assert_array_equal(store.image(3).regions, toy.features(196).astype(np.float16))
    lbsd(*merge)
    assert toy.snapshot(tmp_path / "both") == before
