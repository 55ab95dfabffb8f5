"""What an audit needs of a model that it asks itself, and a user's callable as such a model."""

import abc
import inspect
import math
import numbers
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from lbsd_jax.auditing.probes import YES_NO, Probe, Wording
from lbsd_jax.errors import UserError
from lbsd_jax.io import hub, storage
from lbsd_jax.io.cells import cell_text, composed
from lbsd_jax.io.paths import local
from lbsd_jax.scoring.final_answer import marked_answer, without_reasoning

LogProbs = dict[str, float]  # By label: `yes` and `no`, or the options' letters.
Tokens = Sequence[tuple[str, float]]  # The likeliest tokens, with their log-probabilities.
_LEAST = math.log(1e-12)


class Reply(NamedTuple):
    """What a model made of one question. Only a finished reply has a text."""

    text: str = ""
    logprobs: LogProbs | None = None
    failure: str = ""  # Why it did not finish.
    may_pass: bool = False  # Whether that lay with the server, so that a later call may succeed.

    @property
    def finished(self) -> bool:
        return not self.failure


CUT_OFF = Reply(failure="it had not finished within --max_tokens")


def logprobs_of(tokens: Tokens, labels: Sequence[str]) -> LogProbs | None:
    """Adds up each label's spellings. One that is not listed gets the most that it could have."""
    listed: LogProbs = {}
    # JSON has no minus infinity, so a server writes null.
    tokens = [(token, _LEAST if value is None else max(_LEAST, value)) for token, value in tokens]
    for token, logprob in tokens:
        word = token.strip(" \n*_.,()")
        if (label := word if word in labels else word.lower()) in labels:
            listed[label] = float(np.logaddexp(listed.get(label, -np.inf), logprob))
    if not listed:
        return None
    left_over = 1 - sum(math.exp(min(logprob, 0)) for _, logprob in tokens)
    unlisted = math.log(left_over) if left_over > 1e-12 else _LEAST
    if len(tokens) > 1:
        unlisted = min(unlisted, *(logprob for _, logprob in tokens))
    return {label: round(listed.get(label, unlisted), 4) for label in labels}


def generated(text: str, steps: Sequence[tuple[str, Tokens]], labels: Sequence[str]) -> Reply:
    """Returns a language model's finished reply. `steps` has its first tokens and their rivals."""
    if not without_reasoning(text := text.strip()):
        return Reply(failure="its reply was empty")
    if without_reasoning(text) != text or marked_answer(text) is not None:
        return Reply(text)  # Its first word is a thought, and says nothing of the answer.
    first_word = next((rivals for token, rivals in steps if any(map(str.isalnum, token))), ())
    return Reply(text, logprobs_of(first_word, labels))


def identity_of(model: str) -> str:
    """Returns a digest of a model's revision on the hub, or of the bytes of its folder's files."""
    if not (folder := local(model)).is_dir():
        return storage.digest(hub.pinned(model))
    # Other folders in it hold checkpoints or results, and no part of the model.
    held = filter(Path.is_file, [*folder.glob("[!.]*"), *folder.glob("*/*.py")])
    return storage.digest([[path.name, storage.file_digest(path)] for path in sorted(held)])


class Respondent(abc.ABC):
    """A model that can be asked about photographs."""

    name: str
    identity = ""  # A digest of its revision or its bytes. A server or a callable has none.
    is_served = False  # Whether it takes single requests side by side, which may cost money.
    batch_size: int | None = None  # In place of the user's. It may get one picture several times.
    takes: Wording = "instructions"
    stopped: threading.Event  # A server's. It is set once no more replies are wanted.

    def prepare(self) -> None:  # noqa: B027
        """Gets ready. It is called only if there is something to ask."""

    def masked(self, text: str) -> str:
        """Returns a text without this model's secrets."""
        return text

    @abc.abstractmethod
    def __call__(self, photos: list[Image.Image], probes: Sequence[Probe]) -> list[Reply]:
        """Returns a reply to each probe."""


def _is_reply(reply: object) -> bool:
    if isinstance(reply, Mapping):
        logprobs = reply.get("logprobs") or {}
        values: Any = logprobs.values() if isinstance(logprobs, Mapping) else [None]
        is_table = all(hasattr(value, "__float__") and not math.isnan(value) for value in values)
        return is_table and "answer" in reply and _is_reply(reply["answer"])
    is_missing = reply is None or repr(reply) == "<NA>"  # The second is pandas'.
    return is_missing or isinstance(reply, str | numbers.Real | Exception)


class UsersCallable(Respondent):
    """A function from a list of photographs and a list of questions to a list of answers."""

    takes = "written"

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        usual = getattr(function, "__name__", type(function).__name__)
        self.name = "model" if usual == "<lambda>" else usual

    def _reply(self, returned: Any, probe: Probe) -> Reply:
        reply = returned if isinstance(returned, Mapping) else {"answer": returned}
        if isinstance(reply["answer"], Exception):
            return Reply(failure=f"it returned a {type(reply['answer']).__name__}")
        tokens = [(str(key), float(value)) for key, value in (reply.get("logprobs") or {}).items()]
        if any(logprob > 1e-3 for _, logprob in tokens):
            raise UserError(
                f"{self.name} returned logprobs above 0 ({dict(tokens[:3])}). Return the "
                "logarithms of probabilities, as log_softmax gives them."
            )
        if probe.labels != YES_NO:
            tokens = [(token.upper(), logprob) for token, logprob in tokens]
        return Reply(composed(cell_text(reply["answer"])), logprobs_of(tokens, probe.labels))

    def __call__(self, photos: list[Image.Image], probes: Sequence[Probe]) -> list[Reply]:
        returned = self._function(photos, [probe.text for probe in probes])
        listed = returned.tolist() if hasattr(returned, "tolist") else returned
        listed = list(listed) if inspect.isgenerator(listed) else listed
        is_list = isinstance(listed, list | tuple)
        if not (is_list and len(listed) == len(probes) and all(map(_is_reply, listed))):
            raise UserError(
                f"{self.name} was given lists of {len(probes)} photographs and questions, and "
                f"returned {repr(returned)[:80]}. Return a list with one text for each question, "
                'or one {"answer": TEXT, "logprobs": {"yes": -0.1, "no": -2.4}}.'
            )
        return [self._reply(reply, probe) for reply, probe in zip(listed, probes, strict=True)]
