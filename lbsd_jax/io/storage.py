"""Writing that survives a crash: whole files or none, versioned formats, and locks."""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import filelock
import numpy as np

from lbsd_jax import console
from lbsd_jax.errors import UserError
from lbsd_jax.io.paths import local


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing_folder(path: Path, keep: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """Yields a folder that takes the place of `path` only once it is whole. Hold a lock.

    Files of the old folder that pass `keep` stay, unless the new one has them too.
    """
    draft, old = (path.with_name(f".{path.name}.{state}") for state in ("draft", "old"))

    def skipped(folder: str, names: list[str]) -> list[str]:
        new = draft / Path(folder).relative_to(path)
        return [name for name in names if (new / name).is_file() or not keep(Path(folder, name))]

    if old.exists() and not path.exists():  # A kill came between the two renames.
        old.rename(path)
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        if path.exists():
            shutil.copytree(path, draft, symlinks=True, ignore=skipped, dirs_exist_ok=True)
            shutil.rmtree(old, ignore_errors=True)
            path.rename(old)
        draft.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def require_space(folder: Path, size: int) -> None:
    """Raises the OSError that writing `size` bytes there would, before a library meets it."""
    with tempfile.TemporaryFile(dir=folder) as probe:
        probe.truncate(size)
    if shutil.disk_usage(folder).free < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, value: Any, *, indent: int | None = 1) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


class Damaged(UserError):
    """One of our own files is not as it was written."""

    def __init__(self, path: Path, cause: object, remedy: str = "") -> None:
        super().__init__(path, cause, remedy)

    def __str__(self) -> str:
        path, cause, remedy = self.args
        otherwise = f", or {remedy}" if remedy else ""
        return f"{path} is missing or damaged ({cause}). Restore it from a copy{otherwise}."


@contextlib.contextmanager
def mended_by(remedy: str) -> Iterator[None]:
    """Says how the files that are read inside can be made again."""
    try:
        yield
    except Damaged as error:
        error.args = (*error.args[:2], error.args[2] or remedy)
        raise


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Reads one of our own JSON files, refusing a format from a later release."""
    try:
        value = json.loads(path.read_bytes())
        version = int(value["format"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Damaged(path, error) from error
    if version > newest:
        raise UserError(
            f"{path} has format {version}, and this release reads up to format {newest}. "
            "Upgrade lbsd-jax."
        )
    return value


@contextlib.contextmanager
def locked(path: Path, *, refusal: str | None = None) -> Iterator[None]:
    """Holds a lock that ends with the process. If it is taken: waits, or raises `refusal`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path)
    try:
        held = lock.acquire(blocking=False)
    except filelock.Timeout:
        if refusal:
            raise UserError(refusal) from None
        console.say(f"Waiting for another process that is writing in {path.parent}.")
        held = lock.acquire()
    with held:
        yield


def digest(value: Any) -> str:
    """Returns a short fingerprint of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def checksum(arrays: Iterable[np.ndarray]) -> int:
    crc = 0
    for array in arrays:
        crc = zlib.crc32(np.ascontiguousarray(array).data, crc)
    return crc


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def cache_folder() -> Path:
    """Returns the folder for what can be made again: built-in data and compiled programs."""
    home = local(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    folder = local(os.environ.get("LBSD_CACHE_DIR") or home / "lbsd-jax")
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    # Compute nodes often have a read-only home.
    return folder if os.access(folder, os.W_OK) else Path(tempfile.mkdtemp(prefix="lbsd-jax-"))
