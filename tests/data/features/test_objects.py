"""Annotated objects in COCO's layout, as a source of regions."""

import gzip
import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from lbsd_jax import UserError, columns
from lbsd_jax.data.features import objects
from lbsd_jax.data.store import FeatureStore
from tests import toy


def annotation(image, category, bbox, **more):
    polygon = [[1.5, 2.5, 3.5, 4.5, 5.5, 6.5]]
    return {
        "image_id": image,
        "category_id": category,
        "bbox": bbox,
        "segmentation": polygon,
    } | more


def pets():
    """Image 42 has a large and a small dog and a middling cat; image 7 has nothing."""
    return {
        "info": {"year": 2014},
        "images": [
            {"id": key, "file_name": f"COCO_val2014_{key:012}.jpg", "width": 200, "height": 100}
            for key in (42, 7)
        ],
        "annotations": [
            annotation(42, 18, [0, 0, 50, 25]),
            annotation(42, 18, [100, 50, 150, 50]),  # It juts out on the right.
            annotation(42, 17, [0, 0, 25, 12.5]),
        ],
        "categories": [{"id": 18, "name": "dog"}, {"id": 17, "name": "cat"}],
    }


def toy_instances(images):
    """The toy questions' images: each has one or two things, of a class that is their colour."""
    return {
        "images": [
            {"id": key, "file_name": f"COCO_val2014_{key:012}.jpg", "width": 10, "height": 10}
            for key in images
        ],
        "annotations": [
            annotation(key, key % 4, [thing, 0, 5, 5])
            for key in images
            for thing in range(key % 2 + 1)
        ],
        "categories": [{"id": key, "name": name} for key, name in enumerate(toy.COLORS)],
    }


def write(path, contents, encoding="utf-8"):
    path.write_text(json.dumps(contents), encoding)
    return path


def image_of(folder, image_id):
    store = FeatureStore(folder)
    return store.image(*store.require(columns.texts([image_id])))


def test_a_region_is_a_class_a_box_and_a_count(tmp_path, lbsd):
    lbsd("features", write(tmp_path / "instances.json", pets()), f"--out={tmp_path / 'store'}")
    image = image_of(tmp_path / "store", "42")
    boxes = [[0, 0, 1, 1], [0.5, 0.5, 1, 1], [0, 0, 0.125, 0.125], [0, 0, 0.25, 0.25]]
    np.testing.assert_array_equal(image.boxes, boxes)
    classes, corners, sides, whole, counts = np.split(image.regions / 3, [2, 6, 7, 8], axis=1)
    assert classes.tolist() == [[1, 1], [0, 1], [1, 0], [0, 1]]  # Cat, then dog.
    np.testing.assert_array_equal(corners, boxes)
    assert sides.ravel().tolist() == [1, 0.5, 0.125, 0.25]
    assert whole.ravel().tolist() == [1, 0, 0, 0]
    assert (counts @ np.arange(1, 9)).tolist() == [0, 2, 1, 2]
    assert len(image_of(tmp_path / "store", "7").regions) == 1
    assert FeatureStore(tmp_path / "store").photo(0) is None


def test_a_full_image_keeps_every_class_and_a_crowd_counts_as_many():
    people = [objects.AnnotatedObject("person", (0, 0, 1, 1), False)] * 20
    birds = objects.AnnotatedObject("bird", (0, 0, 0.1, 0.1), True)
    regions = objects.encode("a", [*people, birds], {"bird": 0, "person": 1}).regions
    assert len(regions) == 1 + objects.MOST_OBJECTS
    assert regions[2, 0] and regions[1:, -1].all()


@pytest.mark.parametrize("form", ["gzipped", "zipped", "folder", "utf-8-sig", "utf-16", "texts"])
def test_every_form_gives_the_same_store(form, tmp_path, lbsd):
    plain = write(tmp_path / "instances_val2014.json", pets())
    keypoints = pets() | {"annotations": pets()["annotations"][:1]}
    (folder := tmp_path / "annotations").mkdir()
    source = folder / plain.name
    if form == "gzipped":
        (source := folder / f"{plain.name}.gz").write_bytes(gzip.compress(plain.read_bytes()))
    elif form == "zipped":
        with zipfile.ZipFile(source := tmp_path / "annotations_trainval2014.zip", "w") as archive:
            archive.write(plain, f"annotations/{plain.name}")
            archive.writestr("annotations/person_keypoints_val2014.json", json.dumps(keypoints))
    elif form == "folder":
        write(source, pets())
        write(folder / "questions.json", [{"question": "Why?"}])
        source = folder
    elif form == "texts":
        contents = pets()
        for record in contents["annotations"]:
            record |= {"image_id": "42", "bbox": list(map(str, record["bbox"]))}
        write(source, contents)
    else:
        write(source, pets(), form)
    for path, out in ((plain, "plain"), (source, "other")):
        assert "2 images" in lbsd("features", path, f"--out={tmp_path / out}")
    first, second = (image_of(tmp_path / out, "42") for out in ("plain", "other"))
    np.testing.assert_array_equal(first.regions, second.regions)


def test_categories_are_matched_by_name_and_a_rerun_adds_nothing(tmp_path, lbsd):
    out = f"--out={tmp_path / 'store'}"
    first = write(tmp_path / "first.json", pets())
    lbsd("features", first, out)
    later = {
        "images": [{"id": 1, "file_name": "rex.png", "width": 4, "height": 4}],
        "annotations": [annotation(1, 17, [0, 0, 1, 1])],
        "categories": [{"id": 17, "name": "dog"}],
    }
    lbsd("features", write(tmp_path / "later.json", later), out)
    for name in ("1", "rex.png", "rex"):
        assert image_of(tmp_path / "store", name).regions[1, :2].tolist() == [0, 3]
    later["categories"][0]["name"] = "fox"
    assert "without the categories fox" in lbsd(
        "features", write(tmp_path / "foxes.json", later), out, status=2
    )
    before = toy.snapshot(tmp_path / "store")
    assert "3 images" in lbsd("features", first, out)
    assert toy.snapshot(tmp_path / "store") == before


def test_an_id_that_is_another_images_file_name_is_refused(tmp_path, lbsd):
    contents = pets()
    contents["images"][0]["file_name"] = "007.jpg"
    contents["images"][1]["file_name"] = "008.jpg"
    lbsd("features", write(tmp_path / "a.json", contents), f"--out={tmp_path / 'store'}")
    assert len(image_of(tmp_path / "store", "007.jpg").regions) == 4
    with pytest.raises(UserError, match="'7' fits several images"):
        image_of(tmp_path / "store", "7")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"image_id": 5}, "annotation 1: `images` has no image 5"),
        ({"category_id": 5}, "image 42: `categories` has no category 5"),
        ({"bbox": None}, "image 42: an object has the bbox None"),
        ({"bbox": [1, 2, -3, 4]}, "A bbox is x, y, width and height"),
        ({"bbox": [1, 2, float("nan"), 4]}, "A bbox is x, y, width and height"),
    ],
)
def test_a_bad_annotation_is_named(change, words, tmp_path, lbsd):
    contents = pets()
    contents["annotations"][0] |= change
    arguments = "features", write(tmp_path / "a.json", contents), f"--out={tmp_path / 'store'}"
    message = lbsd(*arguments, status=2)
    assert words in message
    if "--skip_bad_rows" in message:
        assert "1 images" in lbsd(*arguments, "--skip_bad_rows")


def test_a_cut_file_is_refused(tmp_path, lbsd):
    (tmp_path / "a.json").write_text(json.dumps(pets())[:-30])
    assert "cut short" in lbsd("features", tmp_path / "a.json", f"--out={tmp_path / 's'}", status=2)


def test_annotations_among_photographs_are_used_only_when_named_alone(tmp_path, lbsd):
    (folder := tmp_path / "photos").mkdir()
    Image.new("RGB", (4, 4)).save(folder / "a.png")
    annotations = write(folder / "_annotations.coco.json", pets())
    pixels = "--model=pixels", "--pixels=1", "--grid=1"
    assert "1 images" in lbsd("features", folder, *pixels, f"--out={tmp_path / 'a'}")
    assert "2 images" in lbsd("features", annotations, f"--out={tmp_path / 'b'}")
    both = "features", folder, annotations, f"--out={tmp_path / 'c'}"
    assert "A store holds one kind" in lbsd(*both, status=2)
