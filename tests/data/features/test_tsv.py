import numpy as np
import pytest

from lbsd_jax import columns
from lbsd_jax.data.store import FeatureStore
from tests import toy


@pytest.fixture
def fill(tmp_path, lbsd):
    def run(rows, *more, status=0):
        (tmp_path / "f.tsv").write_text("".join(rows))
        return lbsd(
            "features", tmp_path / "f.tsv", f"--out={tmp_path / 'store'}", *more, status=status
        )

    return run


def test_features_are_stored_once_as_float16_with_relative_boxes(tmp_path, fill):
    fill([toy.tsv_row(7), toy.tsv_row(3, toy.features(3, regions=5))])
    store = FeatureStore(tmp_path / "store")
    rows = store.find(columns.texts(["3", "7", "8"]))
    assert rows.tolist() == [1, 0, -1]
    gathered = store.gather(rows[:2], 12)
    np.testing.assert_array_equal(gathered[1], toy.features(7).astype(np.float16))
    assert gathered[0, :5].any(axis=1).all() and not gathered[0, 5:].any()
    np.testing.assert_allclose(store.image(0).boxes[0], [0.05, 0.2, 0.3, 0.8], atol=1e-3)
    assert (tmp_path / "store/regions.f16").stat().st_size == 17 * 8 * 2


def spoiled(value):
    values = toy.features(2)
    values[3, 3] = value
    return toy.tsv_row(2, values)


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize(
    ("row", "words"),
    [
        (toy.tsv_row(2)[:-30] + "\n", "cut short"),
        (toy.tsv_row(2)[:40] + "\n", "5 columns"),
        (toy.tsv_row(2, toy.features(2)[:, :4].copy()), "48 numbers for 12 regions of 8"),
        (toy.tsv_row(2)[:-9] + "!!!!!!!!\n", "damaged"),
        (spoiled(np.nan), "image 2 holds NaN"),
        (spoiled(-np.inf), "image 2 holds NaN or infinity"),
        (spoiled(1e5), "beyond float16"),
    ],
    ids=range(7),
)
def test_a_bad_row_is_refused_by_number_or_skipped_on_request(row, words, place, fill):
    rows = [toy.tsv_row(1), toy.tsv_row(3)]
    rows.insert(place, row)
    message = fill(rows, status=2)
    assert f"row {place + 1}" in message and words in message
    assert "2 images of 12 x 8" in fill(rows, "--skip_bad_rows")


def test_one_image_with_two_sets_of_features_is_refused(fill):
    assert "already read" in fill([toy.tsv_row(1), toy.tsv_row(1, toy.features(2))], status=2)


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["train2014_obj36", "trainval_resnet101_faster_rcnn_genome_36"])
def test_both_published_layouts(name, real_data, tmp_path, lbsd):
    path = real_data / f"bottom_up/{name}.tsv.gz"
    assert "10 images of 36 x 2048" in lbsd("features", path, f"--out={tmp_path}")
    store = FeatureStore(tmp_path)
    assert (store.find(columns.texts(["132417"])) >= 0) == (name == "train2014_obj36")
    # With width and height mixed up, one side's boxes would stop well short of the edge.
    assert np.mean([store.image(row).boxes[:, 2:].max(axis=0) > 0.99 for row in range(10)]) >= 0.9
