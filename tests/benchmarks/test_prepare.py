import json
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

from lbsd_jax.data import prepared, records
from tests import toy


def official(images, digits=1000):
    """Returns questions and annotations in VQA's own layout."""
    questions, annotations = [], []
    for row in toy.questions(images):
        ids = {
            "question_id": row["image_id"] * digits + row["question_id"] % 100,
            "image_id": row["image_id"],
        }
        questions.append(ids | {"question": row["question"]})
        humans = [{"answer": row["answer"], "answer_id": i} for i in range(1, 11)]
        kinds = {"question_type": "what", "answer_type": "other"}
        annotations.append(
            ids | kinds | {"multiple_choice_answer": row["answer"], "answers": humans}
        )
    return questions, annotations[::-1]


def write_vqa(folder, prefix="v2_", digits=1000):
    for part, images in (("train", range(1, 41)), ("val", range(41, 53))):
        questions, annotations = official(images, digits)
        with zipfile.ZipFile(
            folder / f"{prefix}Questions_{part.title()}_mscoco.zip", "w"
        ) as archive:
            name = f"{prefix}OpenEnded_mscoco_{part}2014_questions.json"
            archive.writestr(name, json.dumps({"info": {}, "questions": questions}))
        with zipfile.ZipFile(
            folder / f"{prefix}Annotations_{part.title()}_mscoco.zip", "w"
        ) as archive:
            name = f"{prefix}mscoco_{part}2014_annotations.json"
            archive.writestr(name, json.dumps({"annotations": annotations}))


@pytest.fixture
def prepare(tmp_path, lbsd):
    features = toy.write_sources(tmp_path)[-1]
    common = f"--data_dir={tmp_path / 'data'}", f"--source={tmp_path}", features
    return lambda name, *more, status=0: lbsd("prepare", name, *common, *more, status=status)


def test_vqa_cp_is_found_joined_by_id_and_summarised(tmp_path, prepare):
    for split, images in (("train", range(1, 41)), ("test", range(41, 53))):
        for kind, rows in zip(("questions", "annotations"), official(images), strict=True):
            (tmp_path / f"vqacp_v2_{split}_{kind}.json").write_text(json.dumps(rows))
    printed = prepare("vqacp_v2")
    assert "published vqacp_v2 has 438,183" in printed and "vocabulary ceiling" in printed
    train = prepared.load(tmp_path / "data", "vqacp_v2").splits["train"]
    assert train["answers"][0].tolist() == ["green"] * 10


def test_vqa_cp_is_rebuilt_from_vqa_and_shares_its_features(tmp_path, prepare):
    write_vqa(tmp_path)
    (tmp_path / "ids.json").write_text(json.dumps({"1000": "other", "41001": "yes/no"}))
    prepare("vqa_v2")
    prepare("vqacp_v2", f"--test_ids={tmp_path / 'ids.json'}")
    whole, changed = (prepared.load(tmp_path / "data", name) for name in ("vqa_v2", "vqacp_v2"))
    assert list(whole.splits) == ["train", "val"]
    assert changed.splits["test"]["question_id"].tolist() == ["1000", "41001"]
    assert len(changed.splits["train"]["question"]) == 128
    assert whole.store.folder == changed.store.folder


def test_vqa_cp_is_prepared_from_cocos_photographs_alone(tmp_path, lbsd):
    write_vqa(tmp_path)
    (tmp_path / "ids.txt").write_text("1000\n41001\n")
    for part, images in (("train2014", range(1, 41)), ("val2014", range(41, 53))):
        (tmp_path / "coco" / part).mkdir(parents=True)
        for image in images:
            picture = Image.new("RGB", (8, 6), toy.COLORS[image % 4])
            picture.save(tmp_path / f"coco/{part}/COCO_{part}_{image:012}.jpg")
    zipped = shutil.make_archive(tmp_path / "coco/val2014", "zip", tmp_path / "coco", "val2014")
    lbsd(
        *("prepare", "vqacp_v2", f"--data_dir={tmp_path / 'data'}", f"--source={tmp_path}"),
        *(f"--features={tmp_path / 'coco/train2014'}", f"--features={zipped}"),
        *(f"--test_ids={tmp_path / 'ids.txt'}", "--model=pixels", "--pixels=1", "--grid=1"),
    )
    dataset = prepared.load(tmp_path / "data", "vqacp_v2")
    rows = dataset.features.require(dataset.splits["test"]["image_id"])
    assert dataset.features.gather(rows, 1)[:, 0].argmax(axis=1).tolist() == [1, 1]  # Green.


def test_version_two_under_version_ones_names_is_refused(tmp_path, prepare):
    write_vqa(tmp_path, prefix="")
    (tmp_path / "ids.txt").write_text("1000\n")
    assert "ids of VQA v2" in prepare("vqacp_v1", f"--test_ids={tmp_path / 'ids.txt'}", status=2)


def test_missing_official_files_are_named(prepare):
    assert "vqacp_v1_train_questions.json" in prepare("vqacp_v1", status=2)


def test_tfds_reads_prepared_data_without_us_or_tensorflow(toy_data):
    code = (
        "import sys, tensorflow_datasets as tfds\n"
        "from tensorflow_datasets.core import visibility\n"
        "visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])\n"
        f"source = tfds.data_source('custom', data_dir={str(toy_data)!r}, split='test')\n"
        "print(len(source), source[1]['question'], list(source[1]['answers']), "
        "'tensorflow' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert printed.stdout.strip() == "30 b'Is it blue?' [b'no'] False", printed.stderr


def test_records_hold_texts_and_lists_of_any_length(tmp_path):
    split = {
        "text": np.array(["é", "", "é"], object),
        "words": np.array([["a", "a"], [None, None], ["b", None]], object),
        "starts": np.array([[0, -1], [7, 300], [-1, -1]]),
    }
    records.build("mixed", "text words[] starts# absent[]", {"train": split}, tmp_path)
    source = records.tfds.builder_from_directory(tmp_path).as_data_source("train")
    assert [row["text"].decode() for row in source] == ["é", "", "é"]
    assert [list(row["words"]) for row in source] == [[b"a", b"a"], [], [b"b"]]
    assert [list(row["starts"]) for row in source] == [[0], [7, 300], []]
    assert [list(row["absent"]) for row in source] == [[], [], []]


def test_tfds_does_not_look_a_data_set_up_online(monkeypatch):
    """Fails if TFDS stops heeding its private `_is_gcs_disabled`."""
    monkeypatch.setattr(records.gcs_utils, "exists", lambda path: True)  # As if it were online.
    assert not records.gcs_utils.is_dataset_on_gcs("custom/1.0.0")
    monkeypatch.setattr(records.gcs_utils, "_is_gcs_disabled", False)
    assert records.gcs_utils.is_dataset_on_gcs("another/1.0.0")


def test_records_are_parquet_where_array_record_is_missing(tmp_path, prepare, monkeypatch):
    monkeypatch.setattr(records, "FILE_FORMAT", "parquet")
    write_vqa(tmp_path)
    prepare("vqa_v2")
    builder = records.tfds.builder_from_directory(tmp_path / "data/vqa_v2/1.0.0")
    assert builder.as_data_source("val")[0]["question_id"] == b"41000"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"question_id": 100}, "line 3: question_id 100 is repeated from line 1"),
        ({"question_id": 4100}, "1 question ids are in both"),
        ({"question": " "}, "line 3: the question is empty"),
        ({"image_id": 999}, "1 images have no features"),
    ],
)
def test_a_bad_table_is_refused_and_the_prepared_data_is_kept(change, words, tmp_path, lbsd):
    arguments = toy.write_sources(tmp_path)
    lbsd(*arguments)
    before, rows = toy.snapshot(tmp_path / "data"), toy.questions(range(1, 41))
    rows[2] |= change
    toy.write_jsonl(tmp_path / "train.jsonl", rows)
    assert words in lbsd(*arguments, status=2)
    assert toy.snapshot(tmp_path / "data") == before


def test_images_without_features_are_dropped_only_on_request(tmp_path, lbsd):
    arguments = toy.write_sources(tmp_path, test=toy.questions([41, 998]))
    assert "Dropped 2 questions of test" in lbsd(*arguments, "--skip_missing_images")


def test_a_changed_source_is_noticed(tmp_path, lbsd):
    arguments = toy.write_sources(tmp_path)
    lbsd(*arguments)
    assert "have not changed" in lbsd(*arguments)
    toy.write_jsonl(tmp_path / "test.jsonl", toy.questions([41]))
    assert "preparing again" in lbsd(*arguments)
    rows = [toy.tsv_row(i, toy.features(i) + (i == 41)) for i in range(1, 53)]
    (tmp_path / "features.tsv").write_text("".join(rows))
    os.utime(tmp_path / "features.tsv", (0, 0))
    lbsd(*arguments)
    dataset = prepared.load(tmp_path / "data", "custom")
    (row, *_) = dataset.store.find(dataset.splits["test"]["image_id"])
    assert (
        len(dataset.splits["test"]["question"]) == 3 and dataset.store.image(row).regions.max() == 4
    )
