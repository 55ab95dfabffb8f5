"""Downloads that resume, retry, and are checked before they are used.

No checksums are published for these files, so a download is verified by its length and its
structure: a zip archive's own checksums, or JSON that parses.
"""

import time
import zipfile
import zlib
from pathlib import Path

import requests

from lbsd_jax import console
from lbsd_jax.errors import UserError
from lbsd_jax.io import files, json_files, storage

ATTEMPTS = 5  # In a row without progress.
FIRST_PAUSE = 1.0  # Seconds; it doubles.
_TIMEOUT = 30


class _Failed(Exception):
    def __init__(self, cause: str, *, final: bool = False) -> None:
        super().__init__(cause)
        self.final = final


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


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
        options = {"total": offset + length if length else 0, "initial": offset, "unit_scale": True}
        with (
            part.open("ab" if offset else "wb") as file,
            console.progress(url.rpartition("/")[2], unit="B", **options) as bar,
        ):
            for chunk in response.iter_content(1 << 14):
                bar.update(file.write(chunk))


def _verify(part: Path, name: str) -> None:
    try:
        if name.endswith(".zip"):
            files.walk(part)  # Refuses an archive that would expand without bound.
            with zipfile.ZipFile(part) as archive:
                if (member := archive.testzip()) is not None:
                    raise zipfile.BadZipFile(f"{member} fails its checksum")
        elif name.endswith(".json"):
            json_files.read_json(files.Source(part))
        elif files.head(files.Source(part)).lstrip()[:1] in (b"<", b""):
            raise _Failed("the server sent a web page")
    except (UserError, zipfile.BadZipFile, zlib.error, EOFError, _Failed) as error:
        part.unlink(missing_ok=True)
        raise _Failed("what arrived is damaged, or is an error page") from error


def download(url: str, folder: Path, mirror: str | None = None) -> Path:
    """Returns the file of `url` in `folder`, fetching it if needed, from any `mirror`."""
    name = url.rpartition("/")[2]
    url = f"{mirror.rstrip('/')}/{name}" if mirror else url
    path, part, tag = folder / name, folder / f".{name}.part", folder / f".{name}.tag"
    with storage.locked(folder / f".{name}.lock"):
        failures, furthest = 0, _size(part)
        while not path.exists():
            try:
                _fetch(url, part, tag)
                _verify(part, name)
                part.rename(path)
                tag.unlink(missing_ok=True)
            except (_Failed, requests.RequestException) as error:
                failures = 0 if _size(part) > furthest else failures + 1
                furthest = max(furthest, _size(part))
                if failures >= ATTEMPTS or getattr(error, "final", False):
                    cause = error if isinstance(error, _Failed) else type(error).__name__
                    raise UserError(
                        f"{url} could not be downloaded ({cause}). Get {name} another way and "
                        f"put it at {path}, or name a server that has it with --mirror=URL."
                    ) from error
                time.sleep(FIRST_PAUSE * (2**failures - 1))
    return path
