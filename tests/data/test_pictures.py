"""Pictures inside tables, and the one meaning of "the same picture"."""

import io
import json

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import lbsd_jax
from lbsd_jax import UserError, columns
from lbsd_jax.data import pictures, prepared
from lbsd_jax.data.pictures import Album, by_picture, recorded_photo, same_pictures
from lbsd_jax.data.questions.reader import read_questions
from tests import toy
from tests.data.questions.test_reader import CASES

PIXELS = {"model": "pixels", "pixels": 4, "grid": 2}


def png(number):
    """Picture N has the color N % 4, and N in its last pixel."""
    picture = Image.new("RGB", (8, 8), toy.COLORS[number % 4])
    picture.putpixel((7, 7), (number, 0, 0))
    picture.save(saved := io.BytesIO(), "PNG")
    return saved.getvalue()


def number_of(photo):
    return photo.getpixel((7, 7))[0]


CELLS = {
    "no path": lambda n: {"image": {"bytes": png(n), "path": None}},
    "a path": lambda n: {"image": {"bytes": png(n), "path": f"{n}.png"}},
    "one path for all": lambda n: {"image": {"bytes": png(n), "path": "image.png"}},
    "an id beside it": lambda n: {"image_id": n, "image": {"bytes": png(n), "path": None}},
    "another column": lambda n: {"image": f"{n}.png", "decoded": {"bytes": png(n), "path": None}},
    "a list": lambda n: {"images": [{"bytes": png(n), "path": None}]},
    "bare bytes": lambda n: {"image": png(n)},
}


def rows(numbers, cell="no path"):
    asked = {"question": "What color is it?"}
    return [CELLS[cell](n) | asked | {"answer": toy.COLORS[n % 4]} for n in numbers]


def shards(folder, records):
    folder.mkdir()
    for part, half in enumerate((records[: len(records) // 2], records[len(records) // 2 :])):
        path = folder / f"{folder.name}-{part:05}-of-00002.parquet"
        pq.write_table(pa.Table.from_pylist(half), path, row_group_size=3)
    return folder


def shown(read):
    album = Album(None, read.pictures)
    return [number_of(album.photo(key)) for key in by_picture(read.columns)["image_id"][::-1]][::-1]


@pytest.mark.parametrize("cell", CELLS)
def test_each_question_finds_its_picture_in_any_shard(cell, tmp_path):
    numbers = [5, 1, 2, 5, 3, 4, 6, 1, 7, 8]
    read = read_questions([shards(tmp_path / "test", rows(numbers, cell))])
    same = columns.factorize(np.array(numbers))[0].tolist()
    assert shown(read) == numbers and same_pictures(read.columns)[0].tolist() == same
    assert columns.factorize(read.columns["image_id"])[0].tolist() == same


def test_a_data_frame_and_dictionaries_may_hold_pictures():
    opened = [
        row | {"image": Image.open(io.BytesIO(png(n)))} for n, row in enumerate(rows(range(3)))
    ]
    for table in (pandas.DataFrame(rows(range(3))), rows(range(3), "a list"), opened):
        assert shown(read_questions([table])) == [0, 1, 2]


def test_equal_bytes_are_the_same_picture():
    train, test = (
        read_questions([CASES / f"{name}.parquet"]).columns for name in ("train", "test")
    )
    in_train, in_test = same_pictures(train, test)
    assert (np.isin(in_test, in_train).sum(), len(set(in_test))) == (4, 6)


def test_bytes_decide_where_both_have_them_and_ids_elsewhere():
    first, other = (rows([n])[0] | {"image_id": 42} for n in (1, 2))
    named = {"image_id": "COCO_val2014_000000000042.jpg", "question": "Why?"}
    first, other, named = (read_questions([[row]]).columns for row in (first, other, named))
    assert np.concatenate(same_pictures(first, other)).tolist() == [0, 1]
    assert np.concatenate(same_pictures(first, named)).tolist() == [0, 0]


def test_ids_in_any_spelling_are_one_picture_unless_they_fit_several():
    ids = "42 val/COCO_val2014_000000000042.jpg Scan-7 x/scan-7.png a/1.png b/1.png 1 2.png 2.jpg"
    (numbers,) = same_pictures({"image_id": columns.texts(ids.split())})
    assert numbers.tolist() == [0, 0, 1, 1, 2, 3, 4, 5, 6]


def test_scoring_leaves_the_pictures_unread(tmp_path, monkeypatch):
    table = shards(tmp_path / "test", rows(range(8), "an id beside it"))
    monkeypatch.delattr("lbsd_jax.io.parquet._Group.pictures")
    assert read_questions([table]).columns["image_id"].tolist() == [*"01234567"]


def test_a_model_is_asked_about_the_tables_own_pictures(tmp_path, lbsd):
    def looks(pictures, questions):
        return [toy.COLORS[number_of(picture) % 4] for picture in pictures]

    table = shards(tmp_path / "test", rows(range(24), "an id beside it"))
    results = lbsd_jax.audit({"m": looks}, table, embed_images=True, out=tmp_path / "audit").results
    assert [results[mode]["test"]["m"]["overall"] for mode in ("scores", "blind")] == [100, 25]
    lbsd("probes", f"--annotations={table}", f"--out={tmp_path / 'probes'}")
    lines = map(json.loads, (tmp_path / "probes/original.jsonl").read_text().splitlines())
    assert [number_of(pictures.read_photo(line["image"])) for line in lines] == [*range(24)]


def stored_numbers(data_dir, name):
    dataset = prepared.load(data_dir, "custom")
    stored = dataset.features.require(dataset.splits[name]["image_id"])
    return [number_of(recorded_photo(dataset.features.photo(row))) for row in stored]


def test_preparing_needs_no_folder_of_images_even_if_ids_begin_again(tmp_path):
    tables = {"train": range(20), "test": range(20, 28)}
    for name, numbers in tables.items():
        shards(tmp_path / name, [row | {"image_id": n} for n, row in enumerate(rows(numbers))])
    for _ in range(2):
        lbsd_jax.prepare("custom", tmp_path / "data", **{k: tmp_path / k for k in tables}, **PIXELS)
    for name, numbers in tables.items():
        assert stored_numbers(tmp_path / "data", name) == list(numbers)


def test_the_parts_of_a_split_still_find_their_pictures(tmp_path, lbsd):
    table = shards(tmp_path / "all", rows([*range(12)] * 2, "a path"))
    lbsd("split", str(table), "--by=random", f"--out={tmp_path / 'split'}")
    parts = {name: tmp_path / f"split/{name}.jsonl" for name in ("train", "test")}
    lbsd_jax.prepare("custom", tmp_path / "data", **parts, **PIXELS)
    train, test = (stored_numbers(tmp_path / "data", name) for name in parts)
    assert sorted(train + test) == sorted([*range(12)] * 2) and set(train).isdisjoint(test)
    for path in table.iterdir():
        pq.write_table(pa.Table.from_pylist(rows(range(50, 62))), path, row_group_size=3)
    with pytest.raises(UserError, match="no longer has the picture"):
        shown(read_questions([parts["test"]]))


def test_photographs_with_equal_bytes_are_the_same_behind_a_store(tmp_path, lbsd):
    (tmp_path / "images").mkdir()
    for name, number in {"a": 1, "b": 5, "copy": 1}.items():
        (tmp_path / f"images/{name}.png").write_bytes(png(number))
    lbsd("features", str(tmp_path / "images"), "--model=pixels", f"--out={tmp_path / 'store'}")
    store = prepared.FeatureStore(tmp_path / "store")
    split = {"image_id": columns.texts(["a", "b.png", "copy", "b"])}
    assert same_pictures(split, store=store)[0].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("as_list", [True, False])
def test_rows_with_several_pictures_are_counted(as_list, tmp_path, capsys):
    records = rows(range(6))
    for record, has_two in zip(records, [False, True] * 3, strict=True):
        first, second = record.pop("image"), {"bytes": png(9), "path": None}
        if as_list:
            record["images"] = [first, second] if has_two else [first]
        else:
            record |= {"image_1": first, "image_2": second if has_two else None}
    assert shown(read_questions([shards(tmp_path / "test", records)])) == [*range(6)]
    assert "3 rows have several pictures" in capsys.readouterr().err
