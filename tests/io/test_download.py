import http.server
import json
import threading
import zipfile

import numpy as np
import pytest

from lbsd_jax import UserError
from lbsd_jax.benchmarks.vqacp_v1 import VqacpV1
from lbsd_jax.data import prepared
from lbsd_jax.io import download
from tests import toy
from tests.benchmarks.test_prepare import official, write_vqa
from tests.data.features.test_objects import toy_instances

BODY = json.dumps(np.arange(30_000).tolist()).encode()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        fault = server.faults.pop(0) if server.faults else None
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        start *= fault != "ignores ranges"
        body = server.files.get(self.path[1:], b"")[start:]
        body = {
            "page": b"<html>Sign in</html>",
            "mislabelled page": b"<html>",
            "corrupt": body[:-5] + b"#####",
        }.get(fault, body)
        self.send_response(fault if isinstance(fault, int) else 206 if start else 200)
        self.send_header(
            "Content-Type", "text/html" if fault == "page" else "application/octet-stream"
        )
        self.send_header("Content-Range", f"bytes {start}-/*")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:20_000] if fault == "cuts" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(download, "FIRST_PAUSE", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.starts = {"q.json": BODY}, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "faults",
    [
        ["cuts"] * 7,
        ["cuts", "ignores ranges"],
        [503, "page", 429],
        ["cuts", "mislabelled page"],
        ["corrupt"],
    ],
    ids=str,
)
def test_a_download_survives_a_bad_server(faults, server, tmp_path):
    server.faults = list(faults)
    assert download.download(f"{server.url}/q.json", tmp_path).read_bytes() == BODY
    assert not server.faults
    if set(faults) == {"cuts"}:
        assert all(np.diff(server.starts) > 0)


@pytest.mark.parametrize("faults", [[404], ["page"] * 5, ["corrupt"] * 5], ids=str)
def test_giving_up_says_which_file_to_place_where(faults, server, tmp_path):
    server.faults = list(faults)
    with pytest.raises(UserError, match=f"put it at {tmp_path}/q.json"):
        download.download(f"{server.url}/q.json", tmp_path)
    assert not (tmp_path / "q.json").exists() and not server.faults


def test_prepare_downloads_from_a_mirror_once(server, tmp_path, lbsd):
    write_vqa(tmp_path)
    server.files = {path.name: path.read_bytes() for path in tmp_path.glob("*.zip")}
    (tmp_path / "glove.txt").write_text("red 1 2\n")
    arguments = (
        "prepare",
        "vqa_v2",
        f"--data_dir={tmp_path / 'data'}",
        toy.write_sources(tmp_path)[-1],
    )
    for _ in range(2):
        lbsd(
            *arguments, "--download", f"--mirror={server.url}", f"--glove={tmp_path / 'glove.txt'}"
        )
    assert len(server.starts) == 4
    assert len(prepared.load(tmp_path / "data", "vqa_v2").splits["val"]["question"]) == 30


@pytest.fixture
def vqacp_v1(server, tmp_path, lbsd, monkeypatch):
    """Prepares a small VQA-CP v1 with one command, from a mirror of every file that it needs."""
    monkeypatch.setattr(VqacpV1, "counts", {"train": 128, "test": 2})
    write_vqa(tmp_path, prefix="", digits=10)
    with zipfile.ZipFile(tmp_path / "annotations_trainval2014.zip", "w") as archive:
        for part, images in (("train", range(1, 41)), ("val", range(41, 53))):
            contents = json.dumps(toy_instances(images))
            archive.writestr(f"annotations/instances_{part}2014.json", contents)
    server.files = {path.name: path.read_bytes() for path in tmp_path.glob("*.zip")}
    server.files["qid2type_cpv1.json"] = json.dumps({"10": "other", "411": "yes/no"}).encode()
    command = "prepare", "vqacp_v1", f"--data_dir={tmp_path / 'data'}", f"--mirror={server.url}"
    return lambda status=0: lbsd(*command, "--download", "--features=coco_objects", status=status)


def test_one_command_fetches_vqa_cp_with_cocos_objects(vqacp_v1, server, tmp_path):
    assert "warning" not in vqacp_v1()
    assert "have not changed" in vqacp_v1()
    assert len(server.starts) == len(server.files)
    dataset = prepared.load(tmp_path / "data", "vqacp_v1")
    assert dataset.splits["test"]["question_id"].tolist() == ["10", "411"]
    assert dataset.features.extractor["categories"] == sorted(toy.COLORS)


@pytest.mark.parametrize(
    "name", ["qid2type_cpv1.json", "Questions_Val_mscoco.zip", "annotations_trainval2014.zip"]
)
def test_a_file_that_cannot_be_fetched_can_be_put_in_place(name, vqacp_v1, server, tmp_path):
    contents, place = server.files.pop(name), tmp_path / "data/downloads" / name
    assert f"put it at {place}" in vqacp_v1(status=2)
    place.write_bytes(contents)
    vqacp_v1()


def test_a_list_of_test_ids_with_another_count_is_refused(vqacp_v1, server):
    server.files["qid2type_cpv1.json"] = b'{"10": "other"}'
    assert "lists 1 questions, and the test split of VQA-CP v1 has 2" in vqacp_v1(status=2)


def test_vqa_cps_own_files_are_used_where_they_were_downloaded(vqacp_v1, server, tmp_path):
    (folder := tmp_path / "data/downloads").mkdir(parents=True)
    for split, images in (("train", range(1, 41)), ("test", range(41, 53))):
        for kind, rows in zip(("questions", "annotations"), official(images, 10), strict=True):
            (folder / f"vqacp_v1_{split}_{kind}.json").write_text(json.dumps(rows))
    vqacp_v1()
    assert len(prepared.load(tmp_path / "data", "vqacp_v1").splits["test"]["question"]) == 30
    assert len(server.starts) == 1


def test_cocos_objects_are_not_fetched_unasked(tmp_path, lbsd):
    arguments = *toy.write_sources(tmp_path)[:-1], "--features=coco_objects"
    assert "Add --download" in lbsd(*arguments, status=2)
