"""Downloads that resume, try each server, and are checked before they are used.

A file is verified by TFDS's checksum where that has one for its address. Any other, and whatever
a mirror sends, is verified by its length and its structure.
"""

import collections
import contextlib
import hashlib
import importlib.util
import time
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import requests

from lbsd_jax import console
from lbsd_jax.errors import UserError
from lbsd_jax.io import files, json_files, storage

GITHUB = "https://raw.githubusercontent.com"
ATTEMPTS = 5  # In a row without progress.
FIRST_PAUSE = 1.0  # Seconds; it doubles.
_TIMEOUT = 30


class Remote(NamedTuple):
    """A published file."""

    name: str  # Its path below each server's address, below a mirror's, and among the downloads.
    servers: Sequence[str]  # Addresses of folders that have the same bytes.
    size: float  # About, in bytes.
    prepared_size: float = 0  # About how much is made from it.

    @property
    def urls(self) -> list[str]:
        return [f"{server.rstrip('/')}/{self.name}" for server in self.servers]


class _Failed(Exception):
    def __init__(self, cause: str, *, final: bool = False) -> None:
        super().__init__(cause)
        self.final = final


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _part(path: Path) -> Path:
    return path.with_name(f".{path.name}.part")


def bytes_so_far(path: Path) -> int:
    return _size(_part(path))


def checksums() -> dict[str, str]:
    """Returns the SHA-256 that TFDS lists for each address. Importing it would take seconds."""
    package = importlib.util.find_spec("tensorflow_datasets")
    assert package and package.origin
    folder = Path(package.origin).with_name("url_checksums")
    lists = [(folder / f"{name}.txt").read_text() for name in ("coco", "squad", "multi_nli")]
    return {url: sha256 for url, _, sha256, *_ in map(str.split, "".join(lists).splitlines())}


def as_mirrored(remote: Remote, path: Path, mirror: str) -> Remote:
    """Returns a file with the sizes of a mirror's copy, which are 0 if it does not tell."""
    size = _size(path)
    with contextlib.suppress(requests.RequestException):
        if not size:
            (url,) = remote._replace(servers=[mirror]).urls
            response = requests.head(url, timeout=_TIMEOUT, allow_redirects=True)
            size = int(response.headers.get("Content-Length", 0)) if response.ok else 0
    return remote._replace(size=size, prepared_size=remote.prepared_size * size / remote.size)


def _fetch(url: str, part: Path, tag: Path) -> None:
    """Continues `part` to the end of the file. `tag` remembers which version it is a part of."""
    offset = _size(part)
    headers = {"Accept-Encoding": "identity"}
    if offset:
        headers["Range"] = f"bytes={offset}-"
        if _size(tag):
            headers["If-Range"] = tag.read_text()
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
        status = response.status_code
        if status == 416:
            return  # Nothing is left to fetch. Verification decides whether the part is whole.
        if status >= 400:
            raise _Failed(f"HTTP status {status}", final=status < 500 and status not in (408, 429))
        if "html" in response.headers.get("Content-Type", ""):
            raise _Failed("the server sent a web page")
        if status != 206:
            offset = 0
        elif not response.headers.get("Content-Range", "").startswith(f"bytes {offset}-"):
            part.unlink()
            raise _Failed("the server sent another range")
        tag.write_text(response.headers.get("ETag") or response.headers.get("Last-Modified") or "")
        length = int(response.headers.get("Content-Length", 0))
        storage.require_space(part.parent, length)
        options = {"total": offset + length if length else 0, "initial": offset, "unit_scale": True}
        with (
            part.open("ab" if offset else "wb") as file,
            console.progress(url.rpartition("/")[2], unit="B", **options) as bar,
        ):
            for chunk in response.iter_content(1 << 14):
                bar.update(file.write(chunk))


def _verify(part: Path, name: str, sha256: str | None) -> None:
    if sha256:
        with part.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == sha256:
                return
        part.unlink()
        raise _Failed("what arrived does not have the published checksum", final=True)
    try:
        if name.endswith(".zip"):
            files.walk(part)  # Refuses an archive that would expand without bound.
            with zipfile.ZipFile(part) as archive:
                if (member := archive.testzip()) is not None:
                    raise zipfile.BadZipFile(f"{member} fails its checksum")
        elif name.endswith(".tar"):
            if not files.walk(part)[0].member:
                raise _Failed("it is no archive")
        elif name.endswith(".json"):
            json_files.read_json(files.Source(part))
        elif files.head(files.Source(part)).lstrip()[:1] in (b"<", b""):
            raise _Failed("the server sent a web page")
    except (UserError, zipfile.BadZipFile, zlib.error, EOFError, _Failed) as error:
        part.unlink(missing_ok=True)
        raise _Failed("what arrived is damaged, or is an error page") from error


def download(remote: Remote, folder: Path, mirror: str | None = None) -> Path:
    """Returns the file in `folder`, fetching it if needed. A `mirror` replaces all its servers."""
    path = folder / remote.name
    if path.exists():
        return path
    part, tag = _part(path), path.with_name(f".{path.name}.tag")
    urls = collections.deque(remote._replace(servers=[mirror] if mirror else remote.servers).urls)
    sha256 = None if mirror else next(filter(None, map(checksums().get, urls)), None)
    with storage.locked(path.with_name(f".{path.name}.lock")):
        failures, furthest, causes = collections.Counter[str](), _size(part), []
        while urls and not path.exists():
            url = urls[0]
            time.sleep(FIRST_PAUSE * (2 ** failures[url] - 1))
            try:
                _fetch(url, part, tag)
                _verify(part, path.name, sha256)
                part.rename(path)
                tag.unlink(missing_ok=True)
            except (_Failed, requests.RequestException) as error:
                if _size(part) > furthest:
                    failures[url], furthest = 0, _size(part)
                    continue
                failures[url] += 1
                urls.rotate(-1)
                if failures[url] >= ATTEMPTS or getattr(error, "final", False):
                    cause = error if isinstance(error, _Failed) else type(error).__name__
                    causes.append(f"{urls.pop()} ({cause})")
    if not path.exists():
        raise UserError(
            f"{remote.name} could not be downloaded from {' or '.join(causes)}. Get it another way "
            f"and put it at {path}, or name a server that has it with --mirror=URL."
        )
    return path
