"""Other tools' layouts give the same regions and boxes, by evidence or by --axes."""

import json
import re

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lbsd_jax import columns
from lbsd_jax.data.features.fill import fill_store
from lbsd_jax.data.request import FeatureOptions
from lbsd_jax.data.store import FeatureStore

BOX, SIDES = np.float32([100, 50, 200, 150]), {"width": 400, "height": 200}


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def each_image(write):
    return lambda folder, x, boxes: [write(folder / str(7 + i), x[i], boxes[i]) for i in (0, 1)]


def mmf(stem, x, boxes):
    np.save(stem, x)
    np.save(f"{stem}_info", {"bbox": boxes, "image_width": 400, "image_height": 200})


def gqa(folder, x, boxes):
    padded = [np.pad(own[::-1], [(0, 0), (0, 5), (0, 0)]) for own in (x, boxes)]
    hdf5(folder / "gqa_objects_0.h5", features=padded[0], bboxes=padded[1])
    about = {"file": 0, "objectsNum": x.shape[1]} | SIDES
    listed = {7: about | {"idx": 1}, 8: about | {"idx": 0}, 9: about | {"file": 1, "idx": 0}}
    (folder / "gqa_objects_info.json").write_text(json.dumps(listed))


LAYOUTS = {
    "rosita": each_image(
        lambda p, x, b: np.savez(f"{p}.jpg", x=x, boxes=b, image_w=400, image_h=200)
    ),
    "openvqa": each_image(lambda p, x, b: np.savez(p, x=x, bbox=b, **SIDES)),
    "mcan": each_image(lambda p, x, b: np.savez(p, x=x.T, bbox=b, num_bbox=len(b), **SIDES)),
    "turned": each_image(lambda p, x, b: np.savez(p, features=x.T, boxes=b, **SIDES)),
    "a batch": each_image(lambda p, x, b: np.savez(p, feat=x[None], boxes=b[None], **SIDES)),
    "padded": each_image(
        lambda p, x, b: np.savez(
            p,
            x=np.pad(x, [(0, 50), (0, 0)]),
            boxes=np.pad(b, [(0, 50), (0, 0)]),
            num_boxes=len(b),
            **SIDES,
        )
    ),
    "rois": each_image(lambda p, x, b: np.savez(p, x=x, rois=np.pad(b, [(0, 0), (1, 0)]), **SIDES)),
    "mmf": each_image(mmf),
    "gqa": gqa,
    "counting": lambda folder, x, b: hdf5(
        folder / "f.h5", features=x.mT, boxes=b.mT, ids=[7, 8], widths=[400] * 2, heights=[200] * 2
    ),
}


def images_of(store):
    return [store.image(row) for row in store.require(columns.texts(["7", "8"]))]


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=6)
@given(st.lists(st.integers(8, 40), min_size=2, max_size=2, unique=True))
def test_every_layout_gives_the_regions_and_their_boxes(layout, tmp_path_factory, shape):
    folder, x = tmp_path_factory.mktemp("in"), np.random.default_rng(0).random((2, *shape))
    LAYOUTS[layout](folder, x, np.tile(BOX, (2, shape[0], 1)))
    store = fill_store([folder], tmp_path_factory.mktemp("store"), FeatureOptions())
    for image, own in zip(images_of(store), x, strict=True):
        np.testing.assert_array_equal(image.regions, own.astype(np.float16))
        assert image.boxes.tolist() == [[0.25, 0.25, 0.5, 0.75]] * shape[0]


@pytest.fixture
def fill(tmp_path, lbsd):
    (tmp_path / "in").mkdir()
    command = "features", tmp_path / "in", f"--out={tmp_path / 'store'}"
    return lambda *more, status=0: lbsd(*command, *more, status=status)


@pytest.mark.parametrize("form", ["npy", "hdf5", "last", "no batch"])
def test_a_grid_is_read_row_by_row(form, tmp_path, fill):
    grids, flags = np.arange(2 * 16 * 12.0).reshape(2, 16, 3, 4), []
    if form == "hdf5":
        hdf5(tmp_path / "in/grids.h5", features=grids[::-1], ids=[8, 7])
    for name, grid in zip("78", grids[:, None] if form != "hdf5" else (), strict=False):
        shaped = {"npy": grid, "last": np.moveaxis(grid, 1, 3), "no batch": grid[0]}
        np.save(tmp_path / "in" / name, shaped[form])
    if form in ("last", "no batch"):
        flags = [re.findall(r"--axes=[\w,]+", fill(status=2))[form == "last"]]
    fill(*flags)
    image = images_of(FeatureStore(tmp_path / "store"))[0]
    assert image.regions[4 * 2 + 1].tolist() == grids[0, :, 2, 1].tolist()
    np.testing.assert_allclose(image.boxes[4 * 2 + 1], [1 / 4, 2 / 3, 2 / 4, 1], atol=1e-3)


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": np.ones((512, 10))},
        {"feat": np.ones((512, 10))},
        {"x": np.ones((512, 10)), "num_bbox": 3},
    ],
)
def test_without_evidence_the_axes_must_be_given(arrays, tmp_path, fill):
    np.savez(tmp_path / "in/7", **arrays)
    assert "--axes=size,regions" in fill(status=2)
    assert "of 10 x 512" in fill("--axes=size,regions")


@pytest.mark.parametrize("key", ["boxes", "my_boxes"])
def test_boxes_that_cannot_be_used_are_warned_of_and_can_follow(key, tmp_path, fill):
    for name in "78":
        np.savez(tmp_path / "in" / name, feat=np.ones((3, 8)), **{key: np.tile(BOX, (3, 1))})
    assert fill().count("The boxes of 2 images are left out") == 1
    np.save(tmp_path / "in/7_info", {"bbox": np.tile(BOX, (3, 1))} | SIDES)
    fill()
    assert images_of(FeatureStore(tmp_path / "store"))[0].boxes[0, 3] == 0.75


@pytest.mark.parametrize("name", ["f.h5", "f.zip", "f.tsv", "7.npz"])
def test_a_git_lfs_pointer_is_called_so(name, tmp_path, fill):
    (tmp_path / "in" / name).write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    assert "git lfs pull" in fill(status=2)
