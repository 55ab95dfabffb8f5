"""Past a limit the refusal is ours, and no damage to a file makes a reader fail otherwise."""

import contextlib
import gzip
import io
import json
import os
import tempfile
import tracemalloc
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lbsd_jax import UserError
from lbsd_jax.benchmarks import nli, squad
from lbsd_jax.cli import parsing
from lbsd_jax.cli.experiment import FLAGS, to_config
from lbsd_jax.data import pictures
from lbsd_jax.data.features.fill import FeatureOptions, fill_store
from lbsd_jax.data.questions import reader as vqa_files
from lbsd_jax.io import files, id_lists, limits, pickles, word_vectors
from tests import toy
from tests.data.features import test_layouts
from tests.io.test_tables import FORMS
from tests.training.tasks.text import toy as text_toy


def read_table(path):
    return vqa_files.read_questions([path])


def fill(path):
    with tempfile.TemporaryDirectory() as out:
        fill_store([str(path)], Path(out), FeatureOptions())


def test_deep_nesting_is_refused(tmp_path):
    for depth in (limits.NESTING + 2, 200_000):
        (tmp_path / "t").write_text("[" * depth + "]" * depth)
        with pytest.raises(UserError, match="nested over 64 deep"):
            read_table(tmp_path / "t")


def test_a_pipe_is_refused_instead_of_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UserError, match="is a pipe"):
        read_table(tmp_path / "pipe")


def test_links_to_folders_are_followed_but_not_in_circles(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.png").touch()
    (tmp_path / "a/to_b").symlink_to(tmp_path / "b")
    (tmp_path / "b/to_a").symlink_to(tmp_path / "a")
    assert [source.name for source in files.walk(tmp_path / "a")] == ["a.png", "b.png"]


def test_an_endless_line_is_refused(tmp_path):
    (tmp_path / "t").write_text("1\t2\t3\t4\t" + "A" * limits.LINE_BYTES)
    for read in (read_table, fill):
        with pytest.raises(UserError, match="line 1: over the limit of 32 MiB"):
            read(tmp_path / "t")


@pytest.mark.parametrize("kind", ["gz", "zip"])
def test_an_archive_that_expands_without_bound_is_refused_in_bounded_memory(
    kind, tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1 << 20)
    path, data = tmp_path / f"t.{kind}", b"a" * (60 << 20)
    if kind == "gz":
        path.write_bytes(gzip.compress(data))
    else:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("t", data)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="over 200 times its size"):
            read_table(path)
        assert tracemalloc.get_traced_memory()[1] < len(data) / 2
    finally:
        tracemalloc.stop()


def test_a_pickle_cannot_choose_how_much_memory_it_gets():
    """Fails without `pickle._Unpickler`: the C one makes a table as long as a memo's index."""
    data = b"\x80\x02]r" + (1 << 22).to_bytes(4, "little") + b"."
    tracemalloc.start()
    try:
        assert pickles.Unpickler(io.BytesIO(data), "a file").read_value() == []
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_too_many_pixels_are_refused(tmp_path):
    Image.new("1", (15_000, 10_001)).save(tmp_path / "p.png")
    with pytest.raises(UserError, match="150,000,000 pixels"):
        pictures.read_photo(files.Source(tmp_path / "p.png"))


def layout_files():
    with tempfile.TemporaryDirectory() as folder:
        for write in (test_layouts.numpy_files, test_layouts.torch_files):
            write(Path(folder))
        return {path.name: path.read_bytes() for path in sorted(Path(folder).glob("[!.]*"))}


def parse_flags(path):
    return to_config(parsing.read_arguments([f"--flagfile={path}"], "", FLAGS), "custom")


READERS = {
    **{
        form: (read_table, FORMS[form])
        for form in ("csv", "tabs", "utf-16", "zip", "xlsx", "json lines", "pandas split")
    },
    **{name: (fill, data) for name, data in layout_files().items()},
    "f.tsv": (fill, toy.tsv_row(1) + toy.tsv_row(2)),
    "squad": (
        lambda path: squad.read_split(files.single(path)),
        json.dumps(text_toy.squad("q", 2)),
    ),
    "nli": (nli.read_pairs, text_toy.tsv("premise hypothesis label", text_toy.pairs(3))),
    "glove": (lambda path: word_vectors.read_vectors(files.single(path), {"a"}), "a 1 2\nb 3 4\n"),
    "ids": (
        lambda path: id_lists.read_ids(files.single(path)),
        '{"questions": [{"question_id": 1}]}',
    ),
    "flags": (
        parse_flags,
        "--students=lmh,lm\n# note\n--seed 1\n--data_dir='~/d'\n--lmh.entropy_weight=1\n",
    ),
}
EDITS = st.tuples(
    st.floats(0, 1),
    st.integers(0, 8),
    st.binary(max_size=3)
    | st.sampled_from([b'"', b"\n", b"\t", b"[", b"{}", b"-1", b"null", b"1e999"]),
)


@pytest.mark.parametrize("name", READERS)
@settings(max_examples=100)
@given(edits=st.lists(EDITS, min_size=1, max_size=3))
def test_any_damage_gives_a_result_or_our_error(name, edits, tmp_path):
    read, data = READERS[name]
    data = bytearray(data.encode() if isinstance(data, str) else data)
    for place, removed, inserted in edits:
        start = int(place * len(data))
        data[start : start + removed] = inserted
    (tmp_path / name).write_bytes(data)
    with contextlib.suppress(UserError):  # Any other exception fails the test.
        read(tmp_path / name)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["image_id", "question", "answer", "answers", "data", "columns"]), inner
        )
    ),
    max_leaves=12,
)


@settings(max_examples=200)
@given(
    VALUES,
    st.dictionaries(st.sampled_from(["answer", "answers", "question_id", "question_type"]), VALUES),
)
def test_any_json_gives_a_result_or_our_error(tmp_path, value, fields):
    for content in (value, [{"image_id": 1, "question": "What?"} | fields]):
        (tmp_path / "t").write_text(json.dumps(content))
        with contextlib.suppress(UserError):
            assert len(read_table(tmp_path / "t").columns["question"])
