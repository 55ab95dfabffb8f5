"""A model behind an OpenAI-compatible server."""

import base64
import io
import os
import re
import urllib.parse
from collections.abc import Sequence
from typing import Any

import openai
from PIL import Image

from lbsd_jax import console
from lbsd_jax.auditing.probes import Probe
from lbsd_jax.auditing.respondents import Reply, Respondent, generated, opens_with_label
from lbsd_jax.errors import LbsdError, UserError
from lbsd_jax.scoring.final_answer import without_reasoning

_SHORT, _LONG = 32, 2048  # Tokens for an answer, and for thoughts before it.
_RETRIES, _TIMEOUT = 6, 300
_MOST_FAILURES = 20  # In a row, after which the server is taken to be down.
_LOSSLESS_PIXELS = 2**20
Options = dict[str, Any]


def _data_url(photo: Image.Image) -> str:
    """Sends the pixels alone, without the file's metadata."""
    kind = "png" if photo.width * photo.height <= _LOSSLESS_PIXELS else "jpeg"
    buffer, pixels = io.BytesIO(), Image.frombytes(photo.mode, photo.size, photo.tobytes())
    pixels.save(buffer, kind, quality=95, compress_level=1)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _is_spent(status: int, body: str) -> bool:
    return status == 402 or (status == 429 and "insufficient_quota" in body)


def _never_wait_for_quota(response: Any) -> None:
    if response.status_code == 429 and _is_spent(429, str(response.read())):
        response.headers["x-should-retry"] = "false"


def _without_refused(options: Options, complaint: str) -> Options:
    """Returns the options without the one that a server's error names."""
    if "top_logprobs" in complaint and options.get("top_logprobs", 0) > 5:
        return options | {"top_logprobs": 5}
    if "logprobs" in complaint and "logprobs" in options:
        return {name: value for name, value in options.items() if "logprobs" not in name}
    if "temperature" in complaint and "temperature" in options:
        return {name: value for name, value in options.items() if name != "temperature"}
    # Only a refusal may change this name, since Ollama silently ignores the newer one.
    if re.search("max_(completion_)?tokens", complaint) and "max_tokens" in options:
        others = {name: value for name, value in options.items() if name != "max_tokens"}
        return others | {"max_completion_tokens": options["max_tokens"]}
    return options


def _reply(choice: Any, labels: Sequence[str]) -> Reply:
    message = choice.message
    text = str(message.content or "").strip()
    if message.refusal or choice.finish_reason == "content_filter":
        return Reply("", failure="it refused")
    if not without_reasoning(text):
        is_cut = choice.finish_reason == "length"
        return Reply("", failure="it was still thinking" if is_cut else "its reply was empty")
    if any(getattr(message, field, None) for field in ("reasoning", "reasoning_content")):
        return Reply(text)
    steps = [
        (step.token, [(rival.token, rival.logprob) for rival in step.top_logprobs or [step]])
        for step in (choice.logprobs and choice.logprobs.content) or ()
    ]
    return generated(text, steps, labels)


class Endpoint(Respondent):
    """Learns from the server's errors which options it takes, and how long its model thinks."""

    is_served = True

    def __init__(self, url: str, name: str) -> None:
        address = urllib.parse.urlsplit(url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise UserError("--endpoint is no address. Write it as http://127.0.0.1:8000/v1.")
        if "@" in address.netloc or address.query:
            raise UserError("--endpoint must hold no key or query. Put the key in OPENAI_API_KEY.")
        self._url = url.rstrip("/").removesuffix("/chat/completions")
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        self._model = name
        self.name = os.path.basename(name) if os.path.isabs(name) else name  # A page has no paths.
        # A redirect would send photographs elsewhere, and a proxy could read them in plain HTTP.
        transport = openai.DefaultHttpxClient(
            follow_redirects=False,
            trust_env=address.scheme == "https",
            event_hooks={"response": [_never_wait_for_quota]},
        )
        self._client = openai.OpenAI(
            base_url=self._url,
            api_key=self._key or "none",
            max_retries=_RETRIES,
            timeout=_TIMEOUT,
            http_client=transport,
        )
        self._options: Options = {"temperature": 0, "logprobs": True, "top_logprobs": 20}
        self._options["max_tokens"] = _SHORT
        self._length, self._failures = _SHORT, 0

    def prepare(self) -> None:
        try:
            self._client.with_options(max_retries=0, timeout=20).get("/models", cast_to=object)
        except openai.APIConnectionError:
            raise UserError(f"Nothing answers at {self._url}. Check it, or start it.") from None
        except (openai.APIError, ValueError):
            pass  # It is there, and need not list its models.

    def _complaint(self, error: Exception) -> str:
        """Returns what went wrong. A server may quote the key."""
        text = " ".join(str(error).split())
        return (text.replace(self._key, "***") if self._key else text)[:300].rstrip(".")

    def _stop_if_hopeless(self, error: openai.APIStatusError) -> None:
        status = error.status_code
        if status in (401, 407):
            remedy = "Put its key in the environment variable OPENAI_API_KEY"
        elif status in (404, 405):
            remedy = f"Check that --endpoint ends in /v1, and that it serves --model={self._model}"
        elif status < 400:
            remedy = "Photographs go to no other address. If you trust that one, give it instead"
        elif _is_spent(status, error.response.text):
            remedy = "The quota is spent. Once it is not, add --resume"
        else:
            return
        raise UserError(f"{self._url} replied: {self._complaint(error)}. {remedy}.") from None

    def _complete(self, content: Any, length: int) -> Any:
        """Returns the server's first choice."""
        while True:
            options = self._options
            sent: Options = {
                name: length if "tokens" in name else options[name] for name in options
            }
            try:
                completion = self._client.chat.completions.create(
                    model=self._model, messages=[{"role": "user", "content": content}], **sent
                )
            except openai.APIStatusError as error:
                fewer = _without_refused(options, error.response.text)
                if fewer == options or error.status_code not in (400, 403, 422):
                    self._stop_if_hopeless(error)
                    raise
                if self._options is options:  # Another request may have learned more meanwhile.
                    self._options = fewer
                continue
            if not (getattr(completion, "choices", None) and completion.choices[0].message):
                raise ValueError(f"the reply was no chat completion: {completion}")
            return completion.choices[0]

    def _ask(self, photo: Image.Image, probe: Probe) -> Reply:
        image = {"type": "image_url", "image_url": {"url": _data_url(photo)}}
        content, length = [image, {"type": "text", "text": probe.text}], self._length
        choice = self._complete(content, length)
        is_cut = choice.finish_reason == "length" and length < _LONG
        if is_cut and not opens_with_label(str(choice.message.content or ""), probe.labels):
            if self._length < _LONG:
                self._length = _LONG
                console.note(f"{self.name} was cut off, so it now gets up to {_LONG:,} tokens.")
            choice = self._complete(content, _LONG)
        return _reply(choice, probe.labels)

    def __call__(self, photos: list[Image.Image], probes: Sequence[Probe]) -> list[Reply]:
        try:
            replies = [self._ask(*asked) for asked in zip(photos, probes, strict=True)]
        except LbsdError:
            raise
        except (openai.APIError, ValueError) as error:
            self._failures += 1
            failure = self._complaint(error)
            if self._failures >= _MOST_FAILURES:
                raise LbsdError(
                    f"{self._url} failed {_MOST_FAILURES} times in a row: {failure}. The answers "
                    "so far are saved. Once it works, add --resume."
                ) from None
            return [Reply("", failure=failure)] * len(probes)
        self._failures = 0
        return replies
