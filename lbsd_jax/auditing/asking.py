"""Puts probes to a Python callable, in batches, and keeps each answer as it comes."""

import contextlib
import hashlib
import inspect
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lbsd_jax import console
from lbsd_jax.auditing.probes import Probe, blank_image
from lbsd_jax.auditing.saved_answers import Asked, Picture, SavedAnswers
from lbsd_jax.errors import UserError
from lbsd_jax.io import files, storage
from lbsd_jax.io.cells import cell_text, composed
from lbsd_jax.report.examples import Album

Model = Callable[[list[Image.Image], list[str]], Sequence[str]]
Replies = dict[Probe, str]  # Without the calls that failed.
# How many saved answers a model must repeat. The most finds a change in 1% of them 19 times in 20.
_FEWEST_CHECKS, _MOST_CHECKS = 8, 300


def name_of(model: Model) -> str:
    name = getattr(model, "__name__", type(model).__name__)
    return "model" if name == "<lambda>" else name


def _picture(album: Album, image_id: str) -> Picture:
    if not image_id:
        return Picture("", 0)
    source = album.source(image_id)
    digest = hashlib.sha256(files.read_bytes(source)).hexdigest()[:16]
    return Picture(digest, source.path.stat().st_mtime)


def _is_reply(reply: object) -> bool:
    is_missing = reply is None or repr(reply) == "<NA>"  # The second is pandas'.
    return is_missing or isinstance(reply, str | numbers.Real | Exception)


def _texts(answers: object, count: int, name: str) -> list[str]:
    """Returns what a callable returned as texts, with an empty one for a call that failed."""
    listed: Any = answers.tolist() if hasattr(answers, "tolist") else answers
    listed = list(listed) if inspect.isgenerator(listed) else listed
    is_list = isinstance(listed, list | tuple)
    if not (is_list and len(listed) == count and all(map(_is_reply, listed))):
        raise UserError(
            f"{name} was given lists of {count} photographs and questions, and returned "
            f"{repr(answers)[:80]}. Return a list with one text for each question."
        )
    return ["" if isinstance(reply, Exception) else composed(cell_text(reply)) for reply in listed]


def _varied(saved: Replies) -> list[Probe]:
    """Returns the questions in random order, but each of a few different answers first.

    A model that has lost its rarer answers would pass on the commonest one alone.
    """
    questions = list(saved)
    questions = [questions[row] for row in np.random.default_rng(0).permutation(len(questions))]
    by_answer = {saved[probe]: probe for probe in questions}
    return list(dict.fromkeys([*list(by_answer.values())[: _FEWEST_CHECKS // 2], *questions]))


class Interview:
    """The questions of one audit, which any number of models can be asked."""

    def __init__(
        self, probes: Iterable[Probe], album: Album, batch_size: int, failed: Callable[[str], bool]
    ) -> None:
        """`failed` tells a reply that is no answer."""
        self._album, self._batch_size, self._failed = album, batch_size, failed
        distinct = list(dict.fromkeys(probes))
        image_ids = {probe.image_id for probe in distinct}
        self._pictures = {image_id: _picture(album, image_id) for image_id in image_ids}
        self._asked = {p: Asked(self._pictures[p.image_id].digest, p.text) for p in distinct}

    def _batches(
        self, model: Model, name: str, probes: Sequence[Probe], *, has_answered: bool
    ) -> Iterator[tuple[int, Replies]]:
        """Yields each batch's size and its answers."""
        for start in range(0, len(probes), self._batch_size):
            batch = probes[start : start + self._batch_size]
            photos = [self._album.photo(probe.image_id) or blank_image() for probe in batch]
            returned: object = model(photos, [probe.text for probe in batch])
            if returned is None and has_answered:  # So it has not just forgotten its `return`.
                returned = [None] * len(batch)
            pairs = zip(batch, _texts(returned, len(batch), name), strict=True)
            has_answered = True
            yield len(batch), {probe: reply for probe, reply in pairs if not self._failed(reply)}

    def _keyed(self, replies: Replies) -> dict[Asked, str]:
        return {self._asked[probe]: reply for probe, reply in replies.items()}

    def _reusable(self, model: Model, name: str, saved: SavedAnswers) -> Replies:
        """Asks saved questions again. Returns all their answers if the model repeats enough."""
        old = {probe: saved.answers.get(asked, "") for probe, asked in self._asked.items()}
        old = {probe: reply for probe, reply in old.items() if not self._failed(reply)}
        # Nobody continues a finished audit: more likely, this is the next checkpoint.
        finished = len(old) == len(self._asked)
        needed = _MOST_CHECKS if finished else np.clip(len(old) // 8, _FEWEST_CHECKS, _MOST_CHECKS)
        fresh: Replies = {}
        for _, replies in self._batches(model, name, _varied(old), has_answered=True):
            fresh |= replies
            if any(reply != old[probe] for probe, reply in replies.items()):
                console.note(f"{name} does not repeat its saved answers, so it is asked anew.")
                saved.keep_only({})
                saved.add(self._keyed(fresh))
                return fresh
            if needed <= len(fresh) < len(old):
                console.note(
                    f"{name} repeated {len(fresh):,} of its answers in {saved.path}, "
                    f"so all {len(old):,} are reused."
                )
                return old
        if len(fresh) < _FEWEST_CHECKS:  # Too few to tell whose the file's other answers are.
            saved.keep_only(self._keyed(fresh))
        return fresh

    def ask(self, model: Model, name: str, path: Path | None) -> Replies:
        """Returns the answers that the model gave. The file at `path` keeps them."""
        with contextlib.ExitStack() as stack:
            if path:
                stack.enter_context(storage.locked(path.with_name(f".{path.name}.lock")))
            saved = SavedAnswers(path, self._pictures)
            has_answered = bool(saved.answers)
            answers = self._reusable(model, name, saved)
            waiting = [probe for probe in self._asked if probe not in answers]
            total = len(self._asked)
            with console.progress(name, total=total, initial=len(answers), unit="question") as bar:
                for size, replies in self._batches(model, name, waiting, has_answered=has_answered):
                    saved.add(self._keyed(replies))
                    answers |= replies
                    bar.update(size)
        if len(answers) < total:
            again = " The same call asks them again." if path else ""
            console.warn(f"{name} failed on {total - len(answers):,} of {total:,} calls.{again}")
        return answers
