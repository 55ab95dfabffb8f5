"""Puts an audit's questions to its models, and keeps each answer on disk as it comes.

An answer belongs to a picture's bytes and a prompt. A model's file is JSON Lines, whose first line
has the format, the model's identity if it is known, and whether the audit finished.
"""

import collections
import contextlib
import itertools
import json
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from lbsd_jax import console
from lbsd_jax.auditing import migrate, page
from lbsd_jax.auditing.probes import NOISED, Probe, passes, picture_digest, picture_of
from lbsd_jax.auditing.request import AuditRequest
from lbsd_jax.auditing.respondents import Reply, Respondent
from lbsd_jax.columns import Columns
from lbsd_jax.data.pictures import Album
from lbsd_jax.errors import Interrupted, LbsdError, UserError, handling
from lbsd_jax.io import storage
from lbsd_jax.io.paths import local
from lbsd_jax.report import output
from lbsd_jax.scoring.final_answer import Failures
from lbsd_jax.scoring.outcomes import DEBIASED, PASSES

_FORMAT = 3
HOW_TO_CONTINUE = "The answers so far are saved. To continue, add --resume or resume=True."
_MOST_UNANSWERED = 0.02  # Of a server's calls, for failures that may pass.
_IN_A_ROW = 20  # Failures after which a server has to show that it still answers.
_NOT_ASKED = Reply(failure="it was not asked, as it had stopped answering", may_pass=True)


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
        self._path, self._model, self.answers = path, model, dict[Asked, Reply]()
        header, *records = _read(path, album) if path and path.exists() else [{}]
        if records and _may_reuse(header, model, resume):
            for record in records:  # An earlier release may have written a key into one.
                reply = Reply(model.masked(record["answer"]), record.get("logprobs"))
                self.answers[Asked(record["picture"], record["text"])] = reply
        is_migrated = "format" not in header
        self._is_replaced = bool(records) and (is_migrated or not self.answers)

    def write(self, *, finished: bool) -> None:
        """Writes the whole file. Answers that it does not take over are set aside first."""
        if self._path is None:
            return
        if self._is_replaced:
            names = (self._path.with_suffix(f".earlier-{n}.jsonl") for n in itertools.count(1))
            kept = next(name for name in names if not name.exists())
            storage.write_text(kept, self._model.masked(self._path.read_text("utf-8", "replace")))
            shutil.copystat(self._path, kept)
            console.note(f"The answers that {self._path.name} held are set aside in {kept}.")
            self._is_replaced = False
        header = {"format": _FORMAT, "model": self._model.identity, "finished": finished}
        storage.write_text(self._path, json.dumps(header) + _lines(self.answers))

    def add(self, answers: Mapping[Asked, Reply]) -> None:
        self.answers |= answers
        if self._path:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(_lines(answers))


class Incomplete(Interrupted):
    """A server left so many calls unanswered that a score would measure it, and not its model."""

    @property
    def results(self) -> dict[str, Any]:
        """The contents of audit.json."""
        return {"format": page.FORMAT, "incomplete": str(self), "scores": {}, "verdicts": {}}


def _probes(
    model: Respondent, splits: Sequence[Columns], request: AuditRequest
) -> dict[str, list[Probe]]:
    """Returns each pass over all the splits."""
    template = (request.prompt or "").replace("\\n", "\n")  # A shell leaves it as two characters.
    by_split = [passes(split, model.takes, template) for split in splits]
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
        self._model, self._album = model, album
        self._batch_size = model.batch_size or request.batch_size
        self._is_error, self._passes = Failures(*splits), _probes(model, splits, request)
        probes = dict.fromkeys(itertools.chain(*self._passes.values()))
        digests = {key: picture_digest(key, album) for key in {p.image_id for p in probes}}
        self._keys = {
            probe: Asked(digests[probe.image_id] + ("-noised" if probe.noised else ""), probe.text)
            for probe in probes
        }
        self.saved, self._lock = SavedAnswers(path, model, album, request.resume), threading.Lock()
        self._failed, self._is_down = dict[Asked, Reply](), False

    def _reply(self, probe: Probe) -> Reply:
        reply = self.saved.answers.get(self._keys[probe])
        if reply is None or self._is_error(reply.text):
            return self._failed.get(self._keys[probe], _NOT_ASKED)
        return reply

    def unanswered(self) -> list[Probe]:
        return [probe for probe in self._keys if not self._reply(probe).finished]

    def _put(self, probes: Sequence[Probe]) -> int:
        """Asks one batch and keeps its replies. Returns how many are answers."""
        # A user's model may draw on a picture, so only ours share one among its questions.
        names: Any = [self._keys[p].picture for p in probes] if self._model.batch_size else probes
        firsts = dict(zip(names, probes, strict=True))
        photos = {name: picture_of(probe, self._album) for name, probe in firsts.items()}
        replies = self._model([photos[name] for name in names], probes)
        answers: dict[Asked, Reply] = {}
        for probe, reply in zip(probes, replies, strict=True):
            if reply.finished and self._is_error(reply.text):
                reply = Reply(failure="its reply was blank or an error's text")
            (answers if reply.finished else self._failed)[self._keys[probe]] = reply
        with self._lock:
            self.saved.add(answers)
        return len(answers)

    def _ask_server(self, waiting: Sequence[Probe], bar: tqdm) -> None:
        """Makes requests side by side, for as long as the server answers."""
        pool, failures = ThreadPoolExecutor(self._batch_size), 0
        try:
            # The first request goes alone, since it shows which options the server takes.
            for part in (waiting[:1], waiting[1:]):
                for is_answered in pool.map(self._put, ([probe] for probe in part)):
                    bar.update()
                    failures = 0 if is_answered else failures + 1
                    if failures == _IN_A_ROW:
                        # A server that only rejects a picture still answers about another.
                        answered = (probe for probe in self._keys if self._reply(probe).finished)
                        self._is_down, failures = not self._put([next(answered, waiting[-1])]), 0
                    if self._is_down:
                        return
        finally:
            self._model.stopped.set()
            pool.shutdown(cancel_futures=True)  # Waits for the answers that are paid for already.

    def _report_failures(self) -> None:
        failed = [self._reply(probe) for probe in self.unanswered()]
        name, total = self._model.name, len(self._keys)
        reasons = collections.Counter(reply.failure for reply in failed).most_common(3)
        why = "".join(f" {count:,} times, {reason}." for reason, count in reasons)
        is_refused = not any(reply.may_pass for reply in self._failed.values())
        if len(failed) == total and is_refused and (self._model.identity or self._model.is_served):
            raise LbsdError(f"{name} gave no answer at all.{why} Check the model and the prompt.")
        summary = f"{name} failed on {len(failed):,} of {total:,} calls.{why}"
        if sum(self._is_down or reply.may_pass for reply in failed) > _MOST_UNANSWERED * total:
            raise Incomplete(f"The audit is incomplete, and has no score or verdict: {summary}")
        if failed:
            console.warn(f"{summary} With --resume, only those are asked again.")

    def ask(self) -> dict[str, list[Reply]]:
        """Returns the replies in each pass."""
        name, waiting, total = self._model.name, self.unanswered(), len(self._keys)
        if self._model.identity or self._model.is_served:
            # Questions about one picture go together, so that it can be encoded once.
            waiting.sort(key=lambda probe: self._keys[probe].picture)
        reused = total - len(waiting)
        beside = f", beside {reused:,} saved answers" if reused else ""
        console.note(f"{name}: {len(waiting):,} requests{beside}.")
        with console.progress(name, total=total, initial=reused, unit="question") as bar:
            if self._model.is_served:
                self._ask_server(waiting, bar)
            else:
                for start in range(0, len(waiting), self._batch_size):
                    self._put(batch := waiting[start : start + self._batch_size])
                    bar.update(len(batch))
        self._report_failures()
        return {name: [*map(self._reply, probes)] for name, probes in self._passes.items()}


class Terminated(KeyboardInterrupt):
    """SIGTERM as Ctrl-C, which waits for requests, and which no `except Exception` swallows."""

    exit_status = Interrupted.exit_status


def _terminate(*_: object) -> None:
    raise Terminated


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
        try:
            with handling(_terminate, signal.SIGTERM) if folder else contextlib.nullcontext():
                yield interviews
        except BaseException as stop:
            if folder:
                stop.add_note(HOW_TO_CONTINUE)
            raise
        for interview in interviews.values():
            interview.saved.write(finished=True)
