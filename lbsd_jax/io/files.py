"""The one way in for users' files: any compression, any encoding, and one kind of error."""

import codecs
import contextlib
import contextvars
import dataclasses
import functools
import gzip
import io
import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import charset_normalizer

from lbsd_jax import console
from lbsd_jax.errors import UserError, is_out_of_memory, some
from lbsd_jax.io import limits
from lbsd_jax.io.paths import local

_GZIP_START, _LFS_POINTER = b"\x1f\x8b\x08", b"version https://git-lfs."
_ZIP_STARTS, _TAR_MARK = (b"PK\3\4", b"PK\5\6"), (b"ustar\0", b"ustar  \0")
_encoding = contextvars.ContextVar("encoding", default="cp1252")


@dataclasses.dataclass(frozen=True)
class Source:
    """A file, or one member of a zip or tar archive."""

    path: Path
    member: str | None = None
    shards: tuple[Path, ...] = ()  # The rest of a table that comes in several files.

    def __str__(self) -> str:
        if self.shards:
            return f"{self.path} ({1 + len(self.shards)} shards)"
        return f"{self.path} ({self.member})" if self.member else str(self.path)

    @property
    def name(self) -> str:
        """The file's name, without folders and without `.gz`."""
        return PurePosixPath(self.member or self.path.name).name.removesuffix(".gz")

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    def stamp(self) -> list[int]:
        """Returns each file's size and time, which change when it does."""
        statuses = (path.stat() for path in (self.path, *self.shards))
        return [number for status in statuses for number in (status.st_size, status.st_mtime_ns)]


def _is_stray(name: str) -> bool:
    """Tells whether an operating system or an editor left this file behind."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


@contextlib.contextmanager
def decoding(source: object, remedy: str = "Download or save it again") -> Iterator[None]:
    """Reports any error inside as the file's fault, since parsers raise nearly anything."""
    try:
        yield
    except FileNotFoundError as error:
        raise UserError(f"{source} does not exist. Check the path.") from error
    except Exception as error:
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        refusal = getattr(error, "strerror", None)  # The system's.
        cause = refusal or str(error) or type(error).__name__
        if refusal or isinstance(error, RuntimeError):  # That is zipfile's, as for a password.
            raise UserError(f"{source} cannot be read ({cause}). Give a readable file.") from error
        raise UserError(f"{source} is cut short or damaged ({cause}). {remedy}.") from error


def check_expansion(source: object, unpacked: int, packed: int) -> None:
    if unpacked > max(limits.FREE_EXPANSION_BYTES, limits.EXPANSION * packed):
        raise UserError(
            f"{source} unpacks to over {limits.EXPANSION} times its size, which real data does "
            "not. If you trust it, unpack it yourself and give the result."
        )


def _members(path: Path) -> list[Source]:
    if path.is_fifo() or path.is_char_device():  # Files are opened more than once.
        raise UserError(f"{path} is a pipe or a device. Save its contents, and give that file.")
    with decoding(path):
        with path.open("rb") as file:
            start = file.read(512)
        if not (start.startswith(_ZIP_STARTS) or start.startswith(_TAR_MARK, 257)):
            return [Source(path)]
        sizes = _archive(path, *Source(path).stamp()).sizes
    names = list(sizes)
    for name in names:
        if name.startswith(("/", "\\")) or ".." in re.split(r"[/\\]", name):
            raise UserError(f"{path} has a member outside its folder ({name}). Do not use it.")
    check_expansion(path, sum(sizes.values()), path.stat().st_size)
    # Workbooks and saved arrays are zip files too, but each is one thing.
    if any(name.endswith(("xl/workbook.xml", "/data.pkl")) for name in names):
        return [Source(path)]
    if path.suffix.lower() != ".zip" and all(name.endswith(".npy") for name in names):
        return [Source(path)]
    return [Source(path, n) for n in sorted(names) if not any(map(_is_stray, n.split("/")))]


def _leads_back(folder: Path) -> bool:
    """Tells whether this links to a folder that it lies in, so that a walk would never end."""
    return folder.is_symlink() and folder.resolve() in map(Path.resolve, folder.absolute().parents)


def walk(path: str | Path) -> list[Source]:
    """Lists the files in a folder or an archive, or the file itself, leaving out strays."""
    path = local(path)
    if not path.is_dir():
        return _members(path)
    sources: list[Source] = []
    for folder, subfolders, names in os.walk(path, followlinks=True):
        kept = (name for name in subfolders if not _is_stray(name))
        subfolders[:] = sorted(name for name in kept if not _leads_back(Path(folder, name)))
        for file in (Path(folder, name) for name in sorted(names) if not _is_stray(name)):
            sources += _members(file) if file.suffix.lower() == ".zip" else [Source(file)]
    return sources


def single(path: str | Path) -> Source:
    """Returns the one file that `path` stands for."""
    if local(path).is_dir():
        raise UserError(f"{path} is a folder. Give one of the files in it.")
    sources = walk(path)
    if len(sources) != 1:
        listed = some([source.name for source in sources]) or "nothing"
        raise UserError(f"{path} should hold one file, and holds {listed}. Unpack it, and choose.")
    return sources[0]


class _Guarded(io.RawIOBase):
    """A stream whose faults are the user's errors, and which cannot expand without bound."""

    def __init__(self, stream: Any, source: Source) -> None:
        self._stream, self._source = stream, source
        self._packed, self._read = source.path.stat().st_size, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with decoding(self._source):
            count = self._stream.readinto(buffer)
        self._read += count
        check_expansion(self._source, self._read, self._packed)
        return count


class _Archive(NamedTuple):
    sizes: dict[str, int]  # Of its files, unpacked.
    open: Callable[[str], Any]


@functools.lru_cache(maxsize=1)
def _archive(path: Path, *stamp: int) -> _Archive:
    """Keeps the latest archive open: listing 80,000 members again for each one is quadratic."""
    with path.open("rb") as file:
        is_zip = file.read(4) in _ZIP_STARTS
    if is_zip:
        zipped = zipfile.ZipFile(path)
        entries = [entry for entry in zipped.infolist() if not entry.is_dir()]
        return _Archive({entry.filename: entry.file_size for entry in entries}, zipped.open)
    tar = tarfile.TarFile(path)
    members = {member.name.removeprefix("./"): member for member in tar if member.isfile()}
    sizes = {name: member.size for name, member in members.items()}
    return _Archive(sizes, lambda name: tar.extractfile(members[name]))


@contextlib.contextmanager
def opened(source: Source) -> Iterator[IO[bytes]]:
    """Opens a source as a stream of unpacked bytes."""
    with contextlib.ExitStack() as stack:
        with decoding(source):
            stream: Any
            if source.member:
                archive = _archive(source.path, *source.stamp())
                stream = stack.enter_context(archive.open(source.member))
            else:
                stream = stack.enter_context(source.path.open("rb"))
            if stream.peek(32).startswith(_LFS_POINTER):
                raise UserError(
                    f"{source} is only a Git LFS pointer. Fetch the file with `git lfs pull`."
                )
            if stream.peek(3).startswith(_GZIP_START):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
        yield io.BufferedReader(_Guarded(stream, source), 1 << 16)


def head(source: Source, size: int = 512) -> bytes:
    with opened(source) as stream:
        return stream.read(size)


def read_bytes(source: Source, limit: int = limits.TEXT_BYTES) -> bytearray:
    """Returns a source's unpacked bytes, refusing more than `limit` of them."""
    data = bytearray()
    with opened(source) as stream:
        size = unpacked_size(source)
        while max(size, len(data)) <= limit:
            if not (chunk := stream.read(1 << 22)):
                return data
            data += chunk
    raise UserError(f"{source} is over the limit of {limit >> 20:,} MiB. Is it the right file?")


@contextlib.contextmanager
def encoding(name: str | None) -> Iterator[None]:
    """Inside, text that is not Unicode is read as `name`, in the place of Windows-1252."""
    try:
        token = _encoding.set(codecs.lookup(name or "cp1252").name)
    except LookupError:
        raise UserError(f"--encoding is {name!r}. Give a name such as cp1251 or gbk.") from None
    try:
        yield
    finally:
        _encoding.reset(token)


def _decode(source: Source, data: bytes | bytearray) -> charset_normalizer.CharsetMatch:
    """Decodes by the byte-order mark, else as UTF-8, else in the code page of `encoding`."""
    encodings = ["utf_8", "utf_16", "utf_32", _encoding.get()]
    # With no chunk to sample, the library cannot prefer what looks more natural to valid UTF-8.
    match = charset_normalizer.from_bytes(
        data, cp_isolation=encodings, steps=1, chunk_size=0, preemptive_behaviour=False
    ).best()
    if match is None:
        raise UserError(
            f"{source} is not text in UTF-8 or {_encoding.get()}. Save it as UTF-8, or name its "
            "encoding, as in --encoding=cp1251."
        )
    if match.encoding != "utf_8":
        console.warn(
            f"{source} is not UTF-8, and is read as {match.encoding}. If that is wrong, name its "
            "encoding with --encoding."
        )
    return match


def read_text(source: Source) -> str:
    """Returns a file's text, without any byte-order mark."""
    text = str(_decode(source, read_bytes(source)))
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(
            f"{source}, line {line}: this is binary data, or UTF-16 without a byte-order mark. "
            "Save it as UTF-8 text or as xlsx, or copy it again."
        )
    return text.lstrip("\ufeff")


def check_line(source: Source, number: int, line: str) -> None:
    if len(line if line.isascii() else line.encode(errors="replace")) > limits.LINE_BYTES:
        limit = f"the limit of {limits.LINE_BYTES >> 20} MiB for a line"
        raise UserError(f"{source}, line {number}: over {limit}. Is it the right file?")


def stream_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Yields the numbered lines of a file too large to hold, leaving out blank ones."""
    sample = head(source)
    while not sample[-1:].isascii():  # It must not end inside a character, of any width.
        sample = sample[:-4]
    encoding = _decode(source, sample).encoding.replace("utf_8", "utf_8_sig")
    with opened(source) as stream:
        text = io.TextIOWrapper(stream, encoding, errors="replace")
        text._CHUNK_SIZE = 1 << 18  # type: ignore[attr-defined]  # Rows of features are long.
        for number, line in enumerate(iter(lambda: text.readline(limits.LINE_BYTES + 1), ""), 1):
            check_line(source, number, line)
            if not line.isspace():
                yield number, line.rstrip("\n")


def unpacked_size(source: Source) -> int:
    """Returns a source's size once unpacked. For gzip, that is its packed size."""
    with decoding(source):
        if source.member:
            return _archive(source.path, *source.stamp()).sizes[source.member]
        return source.path.stat().st_size
