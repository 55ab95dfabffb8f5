"""A model's answers on disk, as JSON Lines. An answer belongs to a picture's bytes and a prompt.

The first line has the format, the model's identity if it is known, and whether the audit finished.
"""

import contextlib
import itertools
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from lbsd_jax import console
from lbsd_jax.auditing import migrate
from lbsd_jax.auditing.respondents import Reply, Respondent
from lbsd_jax.data.pictures import Album
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage

_FORMAT = 3


class Asked(NamedTuple):
    picture: str  # The digest of its file, or empty for the blank image.
    text: str


def _lines(answers: Mapping[Asked, Reply]) -> str:
    lines = []
    for asked, reply in answers.items():
        logprobs = {"logprobs": reply.logprobs} if reply.logprobs else {}
        lines.append("\n" + json.dumps(asked._asdict() | {"answer": reply.text} | logprobs))
    return "".join(lines)


def _read(path: Path, album: Album) -> list[migrate.Record]:
    """Returns the file's header, and its records but for one that a crash cut short."""
    records = []
    for line in path.read_bytes().splitlines():
        with contextlib.suppress(ValueError):
            records.append(json.loads(line))
    try:
        version = int(records[0]["format"])
    except (ValueError, LookupError, TypeError):
        raise UserError(f"{path} is not a file of ours. Choose another --out.") from None
    if version > _FORMAT:
        raise UserError(f"{path} is from a later release. Upgrade lbsd-jax.")
    return records if version == _FORMAT else migrate.to_format_3(path, version, records[1:], album)


def _may_reuse(header: migrate.Record, model: Respondent, resume: bool | None) -> bool:
    """Tells whether a file's answers are known to be this model's, or the user vouches for it."""
    if model.identity and header.get("model"):
        return header["model"] == model.identity and resume is not False
    if model.is_served and resume is None and not header.get("finished"):
        raise UserError(
            f"An audit of {model.name} in this folder is unfinished, and only you can know whether "
            "the server still has the same model. Add --resume to use the saved answers, or "
            "--resume=false to set them aside and ask anew."
        )
    return bool(resume)


class SavedAnswers:
    """One model's file, with the `answers` that may be reused. Hold a lock while it is in use."""

    def __init__(
        self, path: Path | None, model: Respondent, album: Album, resume: bool | None
    ) -> None:
        self._path, self._identity, self.answers = path, model.identity, dict[Asked, Reply]()
        header, *records = _read(path, album) if path and path.exists() else [{}]
        if records and _may_reuse(header, model, resume):
            for record in records:
                reply = Reply(record["answer"], record.get("logprobs"))
                self.answers[Asked(record["picture"], record["text"])] = reply
        is_migrated = "format" not in header
        self._is_replaced = bool(records) and (is_migrated or not self.answers)

    def write(self, *, finished: bool) -> None:
        """Writes the whole file. Answers that it does not take over are set aside first."""
        if self._path is None:
            return
        if self._is_replaced:
            names = (self._path.with_suffix(f".earlier-{n}.jsonl") for n in itertools.count(1))
            kept = shutil.copy2(self._path, next(name for name in names if not name.exists()))
            console.note(f"The answers that {self._path.name} held are set aside in {kept}.")
            self._is_replaced = False
        header = {"format": _FORMAT, "model": self._identity, "finished": finished}
        storage.write_text(self._path, json.dumps(header) + _lines(self.answers))

    def add(self, answers: Mapping[Asked, Reply]) -> None:
        self.answers |= answers
        if self._path:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(_lines(answers))
