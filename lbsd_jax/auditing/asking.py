"""Puts probes to a model, and keeps each answer as it comes."""

import collections
import concurrent.futures
import contextlib
import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from lbsd_jax import console
from lbsd_jax.auditing.probes import Probe, picture_of
from lbsd_jax.auditing.respondents import Reply, Respondent
from lbsd_jax.auditing.saved_answers import Asked, Picture, SavedAnswers
from lbsd_jax.errors import LbsdError
from lbsd_jax.io import files, storage
from lbsd_jax.report.examples import Album

Replies = dict[Probe, Reply]  # Without the calls that failed.
# How many saved answers a model must repeat. The most finds a change in 1% of them 19 times in 20.
_FEWEST_CHECKS, _MOST_CHECKS = 8, 300
_NEARLY_ALL = 0.95  # A few refusals do not make an audit unfinished.


def _picture(album: Album, image_id: str) -> Picture:
    if not image_id:
        return Picture("", 0)
    source = album.source(image_id)
    digest = hashlib.sha256(files.read_bytes(source)).hexdigest()[:16]
    return Picture(digest, source.path.stat().st_mtime)


def _varied(saved: Replies) -> list[Probe]:
    """Returns the questions in random order, but each of a few different answers first.

    A model that has lost its rarer answers would pass on the commonest one alone.
    """
    questions = list(saved)
    questions = [questions[row] for row in np.random.default_rng(0).permutation(len(questions))]
    by_answer = {saved[probe].text: probe for probe in questions}
    return list(dict.fromkeys([*list(by_answer.values())[: _FEWEST_CHECKS // 2], *questions]))


def _differ(old: Replies, new: Replies) -> bool:
    """Tells whether any answer has changed, or any probability by more than rounding could."""
    for probe in old.keys() & new.keys():
        before, now = (np.exp([*(side[probe].logprobs or {}).values()]) for side in (old, new))
        if old[probe].text != new[probe].text or len(before) != len(now):
            return True
        if (abs(before - now) > 0.1).any():
            return True
    return False


class Interview:
    """The questions of one audit, put to one model."""

    def __init__(
        self,
        model: Respondent,
        probes: Iterable[Probe],
        album: Album,
        batch_size: int,
        failed: Callable[[str], bool],
    ) -> None:
        """`failed` tells a reply that is no answer."""
        self._model, self._album, self._batch_size, self._failed = model, album, batch_size, failed
        distinct = list(dict.fromkeys(probes))
        image_ids = {probe.image_id for probe in distinct}
        self._pictures = {image_id: _picture(album, image_id) for image_id in image_ids}
        self._asked = {probe: self._key(probe) for probe in distinct}
        self._failures = collections.Counter[str]()

    def _key(self, probe: Probe) -> Asked:
        digest = self._pictures[probe.image_id].digest
        return Asked(f"{digest}-noised" if probe.noised else digest, probe.text)

    def _keyed(self, replies: Replies) -> dict[Asked, Reply]:
        return {self._asked[probe]: reply for probe, reply in replies.items()}

    def _batch(self, probes: Sequence[Probe]) -> Replies:
        photos = [picture_of(probe, self._album) for probe in probes]
        replies = dict(zip(probes, self._model(photos, probes), strict=True))
        self._failures.update(reply.failure for reply in replies.values() if reply.failure)
        return {probe: reply for probe, reply in replies.items() if not self._failed(reply.text)}

    def _batches(self, probes: Sequence[Probe]) -> list[Sequence[Probe]]:
        size = 1 if self._model.is_served else self._batch_size
        return [probes[start : start + size] for start in range(0, len(probes), size)]

    def _put(self, probes: Sequence[Probe], keep: Callable[[int, Replies], object]) -> None:
        """Asks all the probes, and gives `keep` each batch's size and answers."""

        def ask(batch: Sequence[Probe]) -> None:
            keep(len(batch), self._batch(batch))

        if probes:
            self._model.prepare()
        batches = self._batches(probes)
        # A server's first request goes alone, since it shows which options the server takes.
        alone = 1 if self._model.is_served else len(batches)
        for batch in batches[:alone]:
            ask(batch)
        pool = concurrent.futures.ThreadPoolExecutor(self._batch_size)
        try:
            asked = [pool.submit(ask, batch) for batch in batches[alone:]]
            for request in concurrent.futures.as_completed(asked):
                request.result()
        finally:
            pool.shutdown(cancel_futures=True)  # Waits for the answers that are paid for already.

    def _again(self, probes: Sequence[Probe]) -> Replies:
        replies: Replies = {}
        self._put(probes, lambda _, batch: replies.update(batch))
        return replies

    def _anew(self, saved: SavedAnswers, fresh: Replies) -> Replies:
        console.note(f"{self._model.name} does not repeat its saved answers, so it is asked anew.")
        saved.keep_only({})
        saved.add(self._keyed(fresh))
        return fresh

    def _of_server(self, old: Replies, saved: SavedAnswers) -> Replies:
        """Keeps paid answers, although a server seldom repeats itself exactly.

        Only at a new address, or after a finished audit, may the name stand for other weights.
        """
        if saved.is_same_model and len(old) < _NEARLY_ALL * len(self._asked):
            return old
        sample = _varied(old)[:_FEWEST_CHECKS]
        fresh = self._again(sample)
        changed = sum(_differ(old, {probe: reply}) for probe, reply in fresh.items())
        if changed <= len(fresh) / _FEWEST_CHECKS:
            return old
        if saved.is_same_model and any(_differ(fresh, self._again(sample)) for _ in range(2)):
            return old  # It samples its answers.
        return self._anew(saved, fresh)

    def _if_repeated(self, old: Replies, saved: SavedAnswers) -> Replies:
        """Asks saved questions again. Returns all their answers if the model repeats enough."""
        # Nobody continues a finished audit: more likely, this is the next checkpoint.
        finished = len(old) == len(self._asked)
        needed = _MOST_CHECKS if finished else np.clip(len(old) // 8, _FEWEST_CHECKS, _MOST_CHECKS)
        fresh: Replies = {}
        for batch in self._batches(_varied(old)):
            fresh |= self._batch(batch)
            if _differ(old, fresh):
                return self._anew(saved, fresh)
            if needed <= len(fresh) < len(old):
                console.note(
                    f"{self._model.name} repeated {len(fresh):,} of its answers in {saved.path}, "
                    f"so all {len(old):,} are reused."
                )
                return old
        if len(fresh) < _FEWEST_CHECKS:  # Too few to tell whose the file's other answers are.
            saved.keep_only(self._keyed(fresh))
        return fresh

    def _reusable(self, saved: SavedAnswers) -> Replies:
        old = {probe: saved.answers.get(asked, Reply("")) for probe, asked in self._asked.items()}
        old = {probe: reply for probe, reply in old.items() if not self._failed(reply.text)}
        self._model.has_answered |= bool(saved.answers)
        if not self._model.identity:
            return self._if_repeated(old, saved)
        if self._model.is_served and old:
            return self._of_server(old, saved)
        if saved.is_same_model:
            return old
        saved.keep_only({})
        return {}

    def _report_failures(self, answers: Replies, is_saved: bool) -> None:
        name, total = self._model.name, len(self._asked)
        why = "".join(f" {count:,} times, {why}." for why, count in self._failures.most_common(3))
        if why and not answers:
            raise LbsdError(f"{name} gave no answer at all.{why} Check the model and the prompt.")
        if len(answers) < total:
            again = " The same call asks them again." if is_saved else ""
            console.warn(
                f"{name} failed on {total - len(answers):,} of {total:,} calls.{why}{again}"
            )

    def ask(self, path: Path | None) -> Replies:
        """Returns the answers that the model gave. The file at `path` keeps them."""
        name, total = self._model.name, len(self._asked)
        with contextlib.ExitStack() as stack:
            if path:
                stack.enter_context(storage.locked(path.with_name(f".{path.name}.lock")))
            saved = SavedAnswers(path, self._pictures, self._model.identity)
            answers = self._reusable(saved)
            waiting = [probe for probe in self._asked if probe not in answers]
            if self._model.identity:
                # Questions about one picture go together, so that it can be encoded once.
                waiting.sort(key=lambda probe: self._asked[probe].picture)
                reused = f", beside {len(answers):,} saved answers" if answers else ""
                console.note(f"{name}: {len(waiting):,} requests{reused}.")
            with console.progress(name, total=total, initial=len(answers), unit="question") as bar:

                def keep(size: int, replies: Replies) -> None:
                    saved.add(self._keyed(replies))
                    answers.update(replies)
                    bar.update(size)

                self._put(waiting, keep)
        self._report_failures(answers, is_saved=bool(path))
        return answers
