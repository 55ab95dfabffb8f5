"""A callable's answers on disk: JSON Lines, after a line with the format.

An answer belongs to the picture's bytes and the prompt. A line that a crash cut short is skipped.
"""

import contextlib
import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from lbsd_jax import console
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage

_FORMAT = 2


class Asked(NamedTuple):
    picture: str  # The digest of its file, or empty for the blank image.
    text: str


class Picture(NamedTuple):
    digest: str
    changed: float  # When its file was last written.


def _lines(answers: Mapping[Asked, str]) -> str:
    return "".join(
        "\n" + json.dumps(asked._asdict() | {"answer": answer}) for asked, answer in answers.items()
    )


def _records(path: Path) -> tuple[int, list[dict[str, str]]]:
    """Returns the file's format and its whole lines."""
    first, *lines = path.read_text("utf-8", "replace").split("\n")
    try:
        version = int(json.loads(first)["format"])
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is not a file of ours. Choose another `out`.") from None
    if version > _FORMAT:
        raise UserError(f"{path} is from a later release. Upgrade lbsd-jax.")
    records = []
    for line in lines:
        with contextlib.suppress(ValueError):
            records.append(json.loads(line))
    return version, records


class SavedAnswers:
    """One model's file. Without a path, nothing is saved. Hold a lock while it is in use."""

    def __init__(self, path: Path | None, pictures: Mapping[str, Picture]) -> None:
        """`pictures` has the audit's photographs, by image id."""
        self.path, self.answers = path, dict[Asked, str]()
        self._needs_new_file = False
        if path is None or not path.exists():
            return
        version, records = _records(path)
        self._needs_new_file = version < _FORMAT
        written = path.stat().st_mtime
        for record in records:
            if version == 1:  # It named a picture by its id, which is good until the file changes.
                picture = pictures.get(record["image_id"])
                if picture is None or picture.changed > written:
                    continue
                record["picture"] = picture.digest
            self.answers[Asked(record["picture"], record["text"])] = record["answer"]

    def keep_only(self, answers: Mapping[Asked, str]) -> None:
        """Forgets the other answers. Their file is set aside once there is a new one to add."""
        self.answers, self._needs_new_file = dict(answers), True

    def add(self, answers: Mapping[Asked, str]) -> None:
        """Remembers more answers, and appends them to the file."""
        self.answers |= answers
        if not (self.path and answers):
            return
        if self._needs_new_file and self.path.exists():
            names = (self.path.with_suffix(f".earlier-{n}.jsonl") for n in itertools.count(1))
            kept = self.path.rename(next(name for name in names if not name.exists()))
            console.note(f"The answers that {self.path} held are kept in {kept.name}.")
        self._needs_new_file = False
        if self.path.exists():
            with self.path.open("a", encoding="utf-8") as file:
                file.write(_lines(answers))
        else:
            storage.write_text(self.path, json.dumps({"format": _FORMAT}) + _lines(self.answers))
