"""Puts an audit's questions to its models, and keeps each answer as it comes."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lbsd_jax import console
from lbsd_jax.auditing.probes import AS_WRITTEN, NOISED, Probe, passes, picture_digest, picture_of
from lbsd_jax.auditing.request import AuditRequest
from lbsd_jax.auditing.respondents import Reply, Respondent
from lbsd_jax.auditing.saved_answers import Asked, SavedAnswers
from lbsd_jax.columns import Columns
from lbsd_jax.data.pictures import Album
from lbsd_jax.data.predictions.failures import Failures
from lbsd_jax.errors import LbsdError
from lbsd_jax.io import storage
from lbsd_jax.io.paths import local
from lbsd_jax.report import output
from lbsd_jax.scoring.outcomes import DEBIASED, PASSES


def _probes(
    model: Respondent, splits: Sequence[Columns], request: AuditRequest
) -> dict[str, list[Probe]]:
    """Returns each pass over all the splits."""
    template = None if model.takes_instructions else AS_WRITTEN
    if request.prompt:
        template = request.prompt.replace("\\n", "\n")  # A shell leaves it as two characters.
    by_split = [passes(split, template) for split in splits]
    probes = {name: [probe for split in by_split for probe in split[name]] for name in PASSES}
    if request.noise:  # A question without labels cannot be corrected, so it is not asked again.
        probes[NOISED] = [probe._replace(noised=bool(probe.labels)) for probe in probes[DEBIASED]]
    return probes


class Interview:
    """The questions of one audit, put to one model. The file at `path` keeps its answers."""

    def __init__(
        self,
        model: Respondent,
        splits: Sequence[Columns],
        album: Album,
        request: AuditRequest,
        path: Path | None,
    ) -> None:
        self._model, self._album, self._batch_size = model, album, request.batch_size
        self._is_error, self._passes = Failures(*splits), _probes(model, splits, request)
        probes = dict.fromkeys(itertools.chain(*self._passes.values()))
        digests = {key: picture_digest(key, album) for key in {p.image_id for p in probes}}
        self._keys = {p: Asked(digests[p.image_id] + "-noised" * p.noised, p.text) for p in probes}
        self.saved, self._lock = SavedAnswers(path, model, album, request.resume), threading.Lock()
        self._failures = collections.Counter[str]()
        model.has_answered = bool(self.saved.answers)

    def unanswered(self) -> list[Probe]:
        return [probe for probe, key in self._keys.items() if key not in self.saved.answers]

    def _put(self, probes: Sequence[Probe]) -> int:
        """Asks one batch and keeps its answers. Returns its size."""
        replies = self._model([picture_of(probe, self._album) for probe in probes], probes)
        by_key = zip(map(self._keys.__getitem__, probes), replies, strict=True)
        with self._lock:
            self._failures.update(reply.failure for reply in replies if reply.failure)
            self.saved.add({key: reply for key, reply in by_key if not self._is_error(reply.text)})
        return len(probes)

    def _report_failures(self) -> None:
        name, failed, total = self._model.name, len(self.unanswered()), len(self._keys)
        why = "".join(f" {count:,} times, {why}." for why, count in self._failures.most_common(3))
        if why and failed == total:
            raise LbsdError(f"{name} gave no answer at all.{why} Check the model and the prompt.")
        if failed:
            console.warn(
                f"{name} failed on {failed:,} of {total:,} calls.{why} With --resume, only those "
                "are asked again."
            )

    def ask(self) -> dict[str, list[Reply]]:
        """Returns the replies in each pass. A call that failed has no text."""
        name, waiting, total = self._model.name, self.unanswered(), len(self._keys)
        if self._model.identity or self._model.is_served:
            # Questions about one picture go together, so that it can be encoded once.
            waiting.sort(key=lambda probe: self._keys[probe].picture)
        reused = total - len(waiting)
        beside = f", beside {reused:,} saved answers" if reused else ""
        console.note(f"{name}: {len(waiting):,} requests{beside}.")
        size = 1 if self._model.is_served else self._batch_size
        batches = [waiting[start : start + size] for start in range(0, len(waiting), size)]
        # A server's first request goes alone, since it shows which options the server takes.
        alone = 1 if self._model.is_served else len(batches)
        bar = console.progress(name, total=total, initial=reused, unit="question")
        with bar, ThreadPoolExecutor(self._batch_size) as pool:
            for batch in batches[:alone]:
                bar.update(self._put(batch))
            for count in pool.map(self._put, batches[alone:]):
                bar.update(count)
        self._report_failures()
        answers = self.saved.answers
        replies = {probe: answers.get(key, Reply("")) for probe, key in self._keys.items()}
        return {name: [replies[probe] for probe in probes] for name, probes in self._passes.items()}


@contextlib.contextmanager
def interviewing(
    models: Mapping[str, Respondent], splits: Sequence[Columns], album: Album, request: AuditRequest
) -> Iterator[dict[str, Interview]]:
    """Yields an interview of each model. Its saved answers are unfinished until the block ends."""
    folder = local(request.out) / "answers" if request.out and models else None
    with storage.locked(folder / ".lock") if folder else contextlib.nullcontext():
        interviews, stems = {}, list[str]()
        for label, model in models.items():
            stems.append(output.file_name(label, stems))
            path = folder / f"{stems[-1]}.jsonl" if folder else None
            interviews[label] = Interview(model, splits, album, request, path)
        for label, interview in interviews.items():
            if interview.unanswered():
                models[label].prepare()
            interview.saved.write(finished=False)
        yield interviews
        for interview in interviews.values():
            interview.saved.write(finished=True)
