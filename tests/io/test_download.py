import hashlib
import json
import pickle
import shutil
import socket
import zipfile

import numpy as np
import pytest

from lbsd_jax import UserError
from lbsd_jax.benchmarks.base import BENCHMARKS
from lbsd_jax.benchmarks.official_vqa import VqacpV1
from lbsd_jax.data import prepared
from lbsd_jax.data.features import named
from lbsd_jax.data.request import Request
from lbsd_jax.io import download
from tests import toy
from tests.benchmarks.test_prepare import official, write_vqa
from tests.data.features.test_objects import toy_instances
from tests.mirror import serving
from tests.training.tasks.text.toy import squad

BODY = json.dumps(np.arange(30_000).tolist()).encode()


def fetch(folder, *servers, mirror=None):
    return download.download(download.Remote("q.json", servers, len(BODY)), folder, mirror)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(download, "FIRST_PAUSE", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving({"q.json": BODY}) as server:
        yield server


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
    assert fetch(tmp_path, server.url).read_bytes() == BODY
    assert not server.faults
    if set(faults) == {"cuts"}:
        assert all(np.diff(server.starts) > 0)


@pytest.mark.parametrize("faults", [[404], ["page"] * 5, ["corrupt"] * 5], ids=str)
def test_giving_up_says_which_file_to_place_where(faults, server, tmp_path):
    server.faults = list(faults)
    with pytest.raises(UserError, match=f"put it at {tmp_path}/q.json"):
        fetch(tmp_path, server.url)
    assert not (tmp_path / "q.json").exists() and not server.faults


def test_a_dead_first_server_gives_way_to_the_second(server, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        dead = f"http://127.0.0.1:{closed.getsockname()[1]}"
    server.faults = ["cuts"]
    assert fetch(tmp_path, dead, server.url).read_bytes() == BODY
    assert server.starts[1] > 0


def test_no_server_is_tried_beside_a_mirror(server, tmp_path):
    with pytest.raises(UserError, match="404"):
        fetch(tmp_path, server.url, mirror=f"{server.url}/empty")
    assert server.asked == ["empty/q.json"]


def test_a_file_with_a_wrong_checksum_is_dropped_for_another_servers(server, tmp_path, monkeypatch):
    server.files["changed/q.json"] = BODY.replace(b"7", b"8")
    changed = f"{server.url}/changed"
    listed = {f"{changed}/q.json": hashlib.sha256(BODY).hexdigest()}
    monkeypatch.setattr(download, "checksums", lambda: listed)
    with pytest.raises(UserError, match="published checksum"):
        fetch(tmp_path, changed)
    assert not (tmp_path / "q.json").exists() and not download.bytes_so_far(tmp_path / "q.json")
    assert fetch(tmp_path, changed, server.url).read_bytes() == BODY
    assert fetch(tmp_path / "mirrored", changed, mirror=changed).read_bytes() != BODY


def test_tfds_has_checksums_for_coco_squad_and_mnli():
    remotes = [*named.FILES["coco_photographs"][0], *named.FILES["coco_objects"][0]]
    for name, count in (("squad", 2), ("nli", 1)):
        remotes += BENCHMARKS[name](name).downloads(Request())[:count]
    assert [len(download.checksums()[remote.urls[0]]) for remote in remotes] == [64] * 6


def test_a_download_continues_once_a_full_disk_has_room(server, tmp_path, monkeypatch):
    (tmp_path / ".q.json.part").write_bytes(BODY[:100])
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        full = shutil.disk_usage(tmp_path)._replace(free=1000)
        patch.setattr(shutil, "disk_usage", lambda folder: full)
        fetch(tmp_path, server.url)
    assert fetch(tmp_path, server.url).read_bytes() == BODY and server.starts == [100, 100]


def test_text_data_from_before_the_newer_downloads_stays_as_it_is(server, tmp_path, lbsd):
    for name, count in (("train", 48), ("dev", 4)):
        server.files[f"{name}-v1.1.json"] = json.dumps(squad(name, count)).encode()
        download.download(
            download.Remote(f"{name}-v1.1.json", [server.url], 1), tmp_path / "downloads"
        )
    server.files["valid_1st.p"] = pickle.dumps({"bias": ["dev0"], "normal": ["dev1"]})
    command = "prepare", "squad", f"--data_dir={tmp_path}", f"--mirror={server.url}"
    lbsd(*command, f"--source={tmp_path / 'downloads'}")
    assert "have not changed" in lbsd(*command, "--download")
    lbsd(*command, "--download", "--replace")
    dev = prepared.load(tmp_path, "squad", tfds_name="squad_v1").splits["dev"]
    assert dev["listed_first"].tolist() == [True, False, False, False]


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
