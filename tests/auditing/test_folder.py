"""A folder holds one whole result, and the user's own files."""

import concurrent.futures
import json
import shutil

import pytest

from lbsd_jax import UserError
from lbsd_jax.report import folder
from tests.auditing import planted


def contents(out):
    paths = (path for path in out.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in paths}


def test_an_audit_of_one_model_leaves_nothing_of_an_audit_of_three(tmp_path, lbsd):
    rows, out = planted.questions(range(1, 11)), tmp_path / "out"
    three = dict.fromkeys(["alpaca", "baboon", "coyote"], planted.half)
    lbsd("audit", *planted.write(tmp_path, rows, **three), f"--out={out}")
    (out / "tables/notes.txt").write_text("mine")
    lbsd("audit", *planted.write(tmp_path, rows, dingo=planted.oracle), f"--out={out}")
    files = contents(out)
    assert files["tables/notes.txt"] == b"mine" and b"baboon" not in b"".join(files.values())


def test_a_file_that_the_user_changed_is_neither_removed_nor_replaced(tmp_path):
    folder.write(tmp_path, {"a.tex": b"1", "b/c.tex": b"1"}, "report")
    (tmp_path / "a.tex").write_bytes(b"mine")
    with pytest.raises(UserError, match=r"changed \(a.tex\)"):
        folder.write(tmp_path, {"a.tex": b"2"}, "report")
    assert contents(tmp_path) == {"a.tex": b"mine", "b/c.tex": b"1"}
    folder.write(tmp_path, {"d.tex": b"2"}, "report")
    assert contents(tmp_path) == {"a.tex": b"mine", "d.tex": b"2"} and not (tmp_path / "b").exists()


@pytest.mark.parametrize(("first", "second"), [("audit", "report"), ("report", "audit")])
def test_no_result_replaces_another_kind_but_probes_lie_beside_it(first, second, tmp_path):
    folder.write(tmp_path, {"blind.jsonl": b"1"}, folder.PROBES)
    folder.write(tmp_path, {"index.html": b"1"}, first)
    folder.write(tmp_path, {"blind.jsonl": b"2"}, folder.PROBES)
    with pytest.raises(UserError, match=f"result of `lbsd {first}`"):
        folder.write(tmp_path, {"index.html": b"2"}, second)
    assert contents(tmp_path) == {"index.html": b"1", "blind.jsonl": b"2"}


def test_writers_at_once_do_not_mix(tmp_path):
    results = [{f"tables/{n + i}.md": bytes([n]) for i in range(10)} for n in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda files: folder.write(tmp_path, files, "audit"), results))
    assert contents(tmp_path) in results


def test_the_next_writer_clears_what_a_stopped_one_left(tmp_path, monkeypatch):
    def move_once(draft, path):
        monkeypatch.setattr(shutil, "move", lambda *_: 1 / 0)
        draft.rename(path)

    folder.write(tmp_path, {"a": b"1", "b": b"1"}, "audit")
    monkeypatch.setattr(shutil, "move", move_once)
    with pytest.raises(ZeroDivisionError):
        folder.write(tmp_path, {"a": b"2", "c": b"2"}, "audit")
    monkeypatch.undo()
    folder.write(tmp_path, {"d": b"3"}, "audit")
    assert contents(tmp_path) == {"d": b"3"}


def test_a_list_reaches_no_file_outside_its_folder(tmp_path):
    (out := tmp_path / "out").mkdir()
    (tmp_path / "mine").write_text("mine")
    (out / ".report.json").write_text(json.dumps({"format": 1, "files": ["../mine"]}))
    folder.write(out, {"a": b"1"}, "report")
    assert (tmp_path / "mine").exists()
