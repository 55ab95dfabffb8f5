"""The folder that a command writes: one whole result, among the user's own files.

`.report.json` lists what each command wrote there, with a digest of each file. Only a file that
still has its digest is ever replaced or removed.
"""

import contextlib
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from lbsd_jax.errors import UserError, some
from lbsd_jax.io import storage
from lbsd_jax.report import migrate
from lbsd_jax.report.migrate import PROBES, Listed

_FORMAT = 2
_LIST, _LOCK = ".report.json", ".report.lock"


def _unchanged(out: Path, name: str, digests: Collection[str]) -> bool:
    inside = not Path(name).is_absolute() and ".." not in Path(name).parts
    return inside and (out / name).is_file() and storage.file_digest(out / name) in digests


def _checked(out: Path, names: Collection[str], kind: str) -> Listed:
    """Refuses to write over the user's files or another kind of result. Returns our files."""
    stored = storage.read_versioned(out / _LIST, _FORMAT) if (out / _LIST).exists() else None
    written = {
        command: {name: files[name] for name in files if _unchanged(out, name, files[name])}
        for command, files in migrate.upgrade_list(out / _LIST, stored, names).items()
    }
    for other in written:
        if written[other] and other != kind and PROBES not in (kind, other):
            raise UserError(
                f"{out} holds the result of `lbsd {other}`, which `lbsd {kind}` does not replace. "
                "Choose another --out."
            )
    taken = [name for name in names if name not in written.get(kind, {}) and (out / name).exists()]
    if taken:
        raise UserError(
            f"{out} has files of yours, or that you have changed ({some(taken)}). "
            "Move them away, or choose another --out."
        )
    return written


def check_free(out: Path, names: Collection[str], kind: str) -> None:
    """Refuses now what `write` would refuse, and leaves nothing in the folder."""
    in_use = (out / _LOCK).exists()  # Another writer may be halfway through.
    with storage.locked(out / _LOCK) if in_use else contextlib.nullcontext():
        _checked(out, names, kind)


def write(out: Path, files: Mapping[str, bytes], kind: str) -> None:
    """Replaces all that the command `kind` wrote in `out` before. A second writer waits."""
    check_free(out, files, kind)
    with storage.locked(out / _LOCK):
        written = _checked(out, files, kind)
        old, draft = written.get(kind, {}), out / ".report.draft"
        try:
            # Everything is on the disk before the old result is touched.
            for name, data in files.items():
                with storage.replacing(draft / name) as file:
                    file.write(data)
            new = {name: [storage.file_digest(draft / name)] for name in files}
            # After a kill, the files of both results must be known as ours.
            both = {name: old.get(name, []) + new.get(name, []) for name in old | new}
            storage.write_json(out / _LIST, {"format": _FORMAT, "files": written | {kind: both}})
            for name in old:
                (out / name).unlink()
                with contextlib.suppress(OSError):  # Other files are still in its folder.
                    (out / name).parent.rmdir()
            for name in files:
                (out / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(draft / name, out / name)
            storage.write_json(out / _LIST, {"format": _FORMAT, "files": written | {kind: new}})
        finally:
            shutil.rmtree(draft, ignore_errors=True)
