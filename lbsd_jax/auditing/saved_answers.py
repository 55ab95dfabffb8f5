"""A model's answers on disk: JSON Lines, after a line with the format and the model's identity.

An answer belongs to the picture's bytes and the prompt. A line that a crash cut short is skipped.
"""

import contextlib
import itertools
import json
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lbsd_jax import console
from lbsd_jax.auditing.respondents import Reply
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage

_FORMAT = 2


class Asked(NamedTuple):
    picture: str  # The digest of its file, or empty for the blank image.
    text: str


class Picture(NamedTuple):
    digest: str
    changed: float  # When its file was last written.


def _lines(answers: Mapping[Asked, Reply]) -> str:
    lines = []
    for asked, reply in answers.items():
        logprobs = {"logprobs": reply.logprobs} if reply.logprobs else {}
        lines.append("\n" + json.dumps(asked._asdict() | {"answer": reply.text} | logprobs))
    return "".join(lines)


def _records(path: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Returns the file's first line and its whole lines."""
    first, *lines = path.read_text("utf-8", "replace").split("\n")
    try:
        header = json.loads(first)
        version = int(header["format"])
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is not a file of ours. Choose another `out`.") from None
    if version > _FORMAT:
        raise UserError(f"{path} is from a later release. Upgrade lbsd-jax.")
    records = []
    for line in lines:
        with contextlib.suppress(ValueError):
            records.append(json.loads(line))
    return header, records


class SavedAnswers:
    """One model's file. Without a path, nothing is saved. Hold a lock while it is in use."""

    def __init__(self, path: Path | None, pictures: Mapping[str, Picture], identity: str) -> None:
        """`pictures` has the audit's photographs, by image id."""
        self.path, self.answers = path, dict[Asked, Reply]()
        self._header = {"format": _FORMAT} | ({"model": identity} if identity else {})
        self._needs_new_file, self.is_same_model, self._lock = False, True, threading.Lock()
        if path is None or not path.exists():
            return
        header, records = _records(path)
        version, self.is_same_model = header["format"], header.get("model", "") == identity
        self._needs_new_file = version < _FORMAT
        written = path.stat().st_mtime
        for record in records:
            if version == 1:  # It named a picture by its id, which is good until the file changes.
                picture = pictures.get(record["image_id"])
                if picture is None or picture.changed > written:
                    continue
                record["picture"] = picture.digest
            reply = Reply(record["answer"], record.get("logprobs"))
            self.answers[Asked(record["picture"], record["text"])] = reply

    def keep_only(self, answers: Mapping[Asked, Reply]) -> None:
        """Forgets the other answers. Their file is set aside once there is a new one to add."""
        self.answers, self._needs_new_file = dict(answers), True

    def add(self, answers: Mapping[Asked, Reply]) -> None:
        """Remembers more answers, and appends them to the file. Any thread may call it."""
        with self._lock:
            self.answers |= answers
            if self.path and answers:
                self._append(self.path, answers)

    def _append(self, path: Path, answers: Mapping[Asked, Reply]) -> None:
        if self._needs_new_file and path.exists():
            names = (path.with_suffix(f".earlier-{n}.jsonl") for n in itertools.count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
            console.note(f"The answers that {path} held are kept in {kept.name}.")
        if path.exists() and self.is_same_model:
            with path.open("a", encoding="utf-8") as file:
                file.write(_lines(answers))
        else:
            storage.write_text(path, json.dumps(self._header) + _lines(self.answers))
        self._needs_new_file, self.is_same_model = False, True
