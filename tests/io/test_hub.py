import functools
import http.server
import json
import threading

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

from lbsd_jax import UserError
from lbsd_jax.io import hub

OLD, NEW = "a" * 40, "b" * 40


def save_shards(folder, value):
    folder.mkdir(parents=True, exist_ok=True)
    shards = {"text.w": "part-1.safetensors", "vision.w": "part-2.safetensors"}
    for name, shard in shards.items():
        save_file({name: np.full(2, value, np.float16)}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (folder / "config.json").write_text("{}")


def test_only_the_shards_that_hold_the_wanted_weights_are_read(tmp_path):
    save_shards(tmp_path, 3)
    assert list(hub.model_weights(str(tmp_path))) == ["text.w", "vision.w"]
    (tmp_path / "part-1.safetensors").unlink()
    assert hub.model_weights(str(tmp_path), only="vision")["vision.w"].tolist() == [3, 3]
    with pytest.raises(UserError, match=r"has no part-1\.safetensors"):
        hub.model_weights(str(tmp_path))


def test_a_models_files_come_from_one_revision_which_can_be_named(tmp_path, monkeypatch):
    save_shards(tmp_path / OLD, 1)
    save_shards(tmp_path / NEW, 2)
    branch = {None: OLD}

    def download(repository, name, revision):
        assert repository == "maker/model"
        return str((tmp_path / branch.get(revision, revision) / name).resolve(strict=True))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(hub, "_commits", {})
    hub.model_config("maker/model")
    branch[None] = NEW
    assert hub.model_weights("maker/model")["text.w"][0] == 1
    assert hub.pinned("maker/model") == f"maker/model@{OLD}"
    hub._commits.clear()  # Another process.
    assert hub.model_weights("maker/model")["text.w"][0] == 2
    assert hub.model_weights(f"maker/model@{OLD}")["text.w"][0] == 1


def test_a_name_gives_the_newest_upload_and_a_recorded_revision_its_own(tmp_path, monkeypatch):
    uploads = [OLD]

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("X-Repo-Commit", uploads[-1])
            self.send_header("ETag", uploads[-1])
            self.send_header("Content-Length", "40")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(uploads[-1].encode())

    def read(name):
        hub.pin(name, None)
        return hub.model_file(name, "config.json").read_text()

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hub, "_commits", {})
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        where = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path}
        download = functools.partial(huggingface_hub.hf_hub_download, **where)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        assert read("maker/model") == OLD
        recorded = hub.pinned("maker/model")
        uploads.append(NEW)
        assert read("maker/model") == NEW and hub.pinned("maker/model") != recorded
        assert read(recorded) == OLD
        server.shutdown()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert read("maker/model") == NEW


@pytest.mark.parametrize(
    ("cause", "offline", "remedy"),
    [
        ("GatedRepoError", False, "Accept the terms of a/b"),
        ("RepositoryNotFoundError", False, "Check the name"),
        ("LocalEntryNotFoundError", False, "Check the connection"),
        ("LocalEntryNotFoundError", True, "HF_HUB_OFFLINE is set"),
    ],
)
def test_each_failure_of_the_hub_has_its_own_remedy(cause, offline, remedy, monkeypatch):
    kind = getattr(huggingface_hub.errors, cause)

    def fail(*_, **__):
        raise kind.__new__(kind)  # Its arguments differ between versions.

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", offline)
    with pytest.raises(UserError, match=remedy):
        hub.model_file("a/b", "config.json")
