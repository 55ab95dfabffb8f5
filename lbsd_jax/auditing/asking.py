"""Puts probes to a Python callable, in batches, and keeps each answer as it comes."""

import contextlib
import inspect
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image

from lbsd_jax import console
from lbsd_jax.auditing.probes import Probe, blank_image
from lbsd_jax.errors import UserError
from lbsd_jax.io import storage
from lbsd_jax.io.cells import cell_text
from lbsd_jax.report.examples import Album

Model = Callable[[list[Image.Image], list[str]], Sequence[str]]
_FORMAT = 1


def name_of(model: Model) -> str:
    name = getattr(model, "__name__", type(model).__name__)
    return "model" if name == "<lambda>" else name


def _code_of(model: Model) -> str:
    with contextlib.suppress(OSError, TypeError):  # It may have been typed at a prompt.
        return storage.digest(inspect.getsource(model if inspect.isroutine(model) else type(model)))
    return ""


class _Log:
    """A JSON Lines file of answers. A line that a crash cut short is asked again."""

    def __init__(self, path: Path | None, code: str) -> None:
        self._path, self.answers = path, dict[Probe, str]()
        if path is None:
            return
        if not path.exists():
            storage.write_text(path, json.dumps({"format": _FORMAT, "code": code}) + "\n")
        first, *lines = path.read_text("utf-8", "replace").split("\n")
        try:
            header = json.loads(first)
            newer, self._code = header["format"] > _FORMAT, header["code"]
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{path} is not a file of ours. Choose another `out`.") from None
        if newer:
            raise UserError(f"{path} is from a later release. Upgrade lbsd-jax.")
        for line in lines:
            with contextlib.suppress(ValueError):
                own = json.loads(line)
                self.answers[Probe(own["image_id"], own["text"])] = own["answer"]
        if self.answers:
            again = "If the model has changed, delete that file or choose another `out`."
            reused = f"Reusing {len(self.answers):,} answers from {path}"
            if self._code == code:
                console.note(f"{reused}. {again}")
            else:
                console.warn(f"{reused}, which other code gave. {again}")

    def add(self, answers: dict[Probe, str]) -> None:
        self.answers |= answers
        if self._path:
            lines = ("\n" + json.dumps(k._asdict() | {"answer": v}) for k, v in answers.items())
            with self._path.open("a", encoding="utf-8") as file:
                file.write("".join(lines))


def ask(
    model: Model, name: str, probes: Sequence[Probe], album: Album, path: Path | None, size: int
) -> dict[Probe, str]:
    """Returns each probe's answer. One that `path` has, or that repeats, is not asked again."""
    with storage.locked(path.with_name(f".{path.name}.lock")) if path else contextlib.nullcontext():
        log, distinct = _Log(path, _code_of(model)), list(dict.fromkeys(probes))
        waiting = [probe for probe in distinct if probe not in log.answers]
        done = len(distinct) - len(waiting)
        with console.progress(name, total=len(distinct), initial=done, unit="question") as bar:
            for start in range(0, len(waiting), size):
                batch = waiting[start : start + size]
                photos = [album.photo(own.image_id) or blank_image() for own in batch]
                answers = model(photos, [own.text for own in batch])
                log.add(dict(zip(batch, _checked(answers, len(batch), name), strict=True)))
                bar.update(len(batch))
    return log.answers


def _checked(answers: object, count: int, name: str) -> list[str]:
    listed = answers.tolist() if hasattr(answers, "tolist") else answers
    listed = list(listed) if inspect.isgenerator(listed) else listed
    if not (
        isinstance(listed, list | tuple)
        and len(listed) == count
        and all(isinstance(own, str | int | float | None) for own in listed)
    ):
        raise UserError(
            f"{name} was given lists of {count} photographs and questions, and returned "
            f"{repr(answers)[:80]}. Return a list with one text for each question."
        )
    return list(map(cell_text, listed))
