"""Prepared data is kept only while all that it was made from stays the same."""

import json
import os

from lbsd_jax.data import prepared
from tests import toy


def test_a_table_that_changed_under_its_old_size_and_time_is_read_again(tmp_path, lbsd):
    lbsd(*(arguments := toy.write_sources(tmp_path)))
    before = (path := tmp_path / "test.jsonl").stat()
    path.write_text(path.read_text().replace('"blue"', '"teal"'))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    lbsd(*arguments)
    assert "teal" in prepared.load(tmp_path / "data", "custom").splits["test"]["answer"]


def test_tests_in_another_order_are_prepared_again(tmp_path, lbsd):
    arguments = [word for word in toy.write_sources(tmp_path) if not word.startswith("--test")]
    tests = [f"--test={name}={tmp_path / 'test.jsonl'}" for name in ("first", "second")]
    lbsd(*arguments, *tests)
    lbsd(*arguments, *tests[::-1])
    assert list(prepared.load(tmp_path / "data", "custom").splits) == ["train", "second", "first"]


def test_what_an_earlier_release_prepared_is_kept(tmp_path, lbsd):
    lbsd(*(arguments := toy.write_sources(tmp_path)))
    path = prepared.folder_of(tmp_path / "data", "custom") / "lbsd.json"
    manifest = json.loads(path.read_text())
    del manifest["sources"]["exact"]
    path.write_text(json.dumps(manifest))
    assert "have not changed" in lbsd(*arguments)
