import http.server
import json
import threading

import numpy as np
import pytest

from lbsd_jax import UserError
from lbsd_jax.data import prepared
from lbsd_jax.io import download
from tests import toy
from tests.benchmarks.test_prepare import write_vqa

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
