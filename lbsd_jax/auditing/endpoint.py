"""A model behind an OpenAI-compatible server."""

import base64
import io
import ipaddress
import json
import os
import re
import threading
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any

import openai
from PIL import Image

from lbsd_jax.auditing.probes import Probe
from lbsd_jax.auditing.respondents import CUT_OFF, Reply, Respondent, generated
from lbsd_jax.errors import UserError

_SHORT = 32  # Tokens for an answer without thoughts.
_RETRIES, _TIMEOUT, _LONGEST_WAIT = 6, 300, 120
_LOSSLESS_PIXELS, _LONGEST_SIDE, _LONGEST_URL = 2**20, 8000, 5_000_000  # Anthropic's limits.
_FINISHED = ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "completed")
_BROKEN_OFF = ("abort", "error", "cancelled", "timeout", "insufficient_system_resource")
# As in "retryDelay": "37s", "try again in 1m30s" and "retry after 20 seconds".
_DELAY = re.compile(r"(?:retry|try again)\D{0,12}(?:(\d+)m(?=\d))?(\d+(?:\.\d+)?) ?(ms|s|m)", re.I)
Options = dict[str, Any]


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _data_url(photo: Image.Image) -> str:
    """Sends the pixels alone, without the file's metadata, and no more than services take."""
    kind = "png" if photo.width * photo.height <= _LOSSLESS_PIXELS else "jpeg"
    pixels, side = Image.frombytes(photo.mode, photo.size, photo.tobytes()), _LONGEST_SIDE
    while True:
        pixels.thumbnail((side, side))
        pixels.save(buffer := io.BytesIO(), kind, quality=95, compress_level=1)
        url = f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
        if len(url) <= _LONGEST_URL:
            return url
        side = max(pixels.size) * 3 // 4


def _is_spent(status: int, body: str) -> bool:
    return status == 402 or (status == 429 and "insufficient_quota" in body)


def _may_pass(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def delay_in(body: str) -> float:
    """Returns the seconds that an error's text says to wait, or 0."""
    minutes, number, unit = match.groups("0") if (match := _DELAY.search(body)) else ("0", "0", "s")
    return 60 * int(minutes) + float(number) * {"ms": 0.001, "s": 1, "m": 60}[unit.lower()]


def _without_refused(options: Options, complaint: str) -> Options:
    """Returns the options without the one that a server's error names."""
    if "top_logprobs" in complaint and options.get("top_logprobs", 0) > 5:
        return options | {"top_logprobs": 5}
    for refused in ("logprobs", "temperature"):
        if refused in complaint and refused in options:
            return {name: value for name, value in options.items() if refused not in name}
    # Only a refusal may change this name, since Ollama silently ignores the newer one.
    if re.search("max_(completion_)?tokens", complaint) and "max_tokens" in options:
        others = {name: value for name, value in options.items() if name != "max_tokens"}
        return others | {"max_completion_tokens": options["max_tokens"]}
    return options


def _reply(choice: Mapping[str, Any], labels: Sequence[str]) -> Reply:
    message, ending = choice.get("message") or {}, (choice.get("finish_reason") or "stop").lower()
    if message.get("refusal") or ending in ("content_filter", "refusal"):
        return Reply(failure="it refused")
    if ending.endswith(("length", "max_tokens")):
        return CUT_OFF
    if ending not in _FINISHED:
        return Reply(failure=f"its reply ended with {ending!r}", may_pass=ending in _BROKEN_OFF)
    content = choice["message"].get("content")
    parts = content if isinstance(content, list) else [content]
    parts = [part if isinstance(part, dict) else {"type": "text", "text": part} for part in parts]
    texts = [part["text"] for part in parts if part["type"] in ("text", "output_text")]
    has_thought = len(texts) < len(parts) or message.get("reasoning")
    steps = []
    if not (has_thought or message.get("reasoning_content")):  # Its first word would be a thought.
        for step in (choice.get("logprobs") or {}).get("content") or ():
            rivals = step.get("top_logprobs") or [step]
            steps.append((step["token"], [(r["token"], r.get("logprob")) for r in rivals]))
    return generated("".join(str(text) for text in texts if text is not None), steps, labels)


class Endpoint(Respondent):
    """Learns from the server's errors which options it takes."""

    is_served = True

    def __init__(self, url: str, name: str, max_tokens: int, key_over_http: bool) -> None:
        address = urllib.parse.urlsplit(url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise UserError("--endpoint is no address. Write it as http://127.0.0.1:8000/v1.")
        if "@" in address.netloc or address.query:
            raise UserError("--endpoint must hold no key or query. Put the key in OPENAI_API_KEY.")
        self._url = url.rstrip("/").removesuffix("/chat/completions")
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        is_tls = address.scheme == "https"
        self._sends_key = is_tls or _is_this_machine(address.hostname) or key_over_http
        self._model, self._max_tokens, self.stopped = name, max_tokens, threading.Event()
        self.name = os.path.basename(name) if os.path.isabs(name) else name  # A page has no paths.
        # A redirect would send photographs elsewhere, and a proxy could read them in plain HTTP.
        transport = openai.DefaultHttpxClient(
            follow_redirects=False,
            trust_env=is_tls,
            event_hooks={"response": [self._before_retry]},
        )
        is_openai = is_tls and address.hostname.endswith(".openai.com")
        withheld: Any = () if is_openai else ("OpenAI-Organization", "OpenAI-Project")
        self._client = openai.OpenAI(
            base_url=self._url,
            api_key=self._key if self._key and self._sends_key else "none",
            default_headers=dict.fromkeys(withheld, openai.Omit()),  # type: ignore[arg-type]
            max_retries=_RETRIES,
            timeout=_TIMEOUT,
            http_client=transport,
        )
        self._options: Options = {"temperature": 0, "logprobs": True, "top_logprobs": 20}
        self._options["max_tokens"] = _SHORT

    def prepare(self) -> None:
        try:
            self._client.with_options(max_retries=0, timeout=20).get("/models", cast_to=object)
        except openai.APIConnectionError:
            raise UserError(f"Nothing answers at {self._url}. Check it, or start it.") from None
        except (openai.APIError, ValueError):
            pass  # It is there, and need not list its models.

    def _before_retry(self, response: Any) -> None:
        """Keeps a wait that only an error's text names, and tells the client when to give up."""
        if not _may_pass(response.status_code):
            return
        body, headers = response.read().decode(errors="replace"), response.headers
        delay = 0 if "retry-after" in headers or "retry-after-ms" in headers else delay_in(body)
        is_hopeless = _is_spent(response.status_code, body) or delay > _LONGEST_WAIT
        if is_hopeless or self.stopped.wait(delay):
            headers["x-should-retry"] = "false"

    def masked(self, text: str) -> str:
        """A server may quote the key. A stand-in such as `none` is no secret, and is spared."""
        if len(self._key) < 7:
            return text
        spellings = self._key, urllib.parse.quote(self._key, safe=""), self._key.replace("/", r"\/")
        return re.sub("|".join(map(re.escape, spellings)), "***", text, flags=re.IGNORECASE)

    def _complaint(self, body: str) -> str:
        return " ".join(self.masked(body).split())[:300].rstrip(".")

    def _stop_if_hopeless(self, status: int, body: str) -> None:
        if status in (401, 403, 407) and not self._sends_key:
            remedy = "No key goes in plain HTTP. Use HTTPS or, on your own network, --key_over_http"
        elif status in (401, 407):
            remedy = "Put its key in the environment variable OPENAI_API_KEY"
        elif status in (404, 405):
            remedy = f"Check that --endpoint ends in /v1, and that it serves --model={self._model}"
        elif status < 400:
            remedy = "Photographs go to no other address. If you trust that one, give it instead"
        elif _is_spent(status, body):
            remedy = "The quota is spent. Add to it"
        else:
            return
        raise UserError(f"{self._url} replied: {status} {self._complaint(body)}. {remedy}.")

    def _post(self, messages: Any, options: Options) -> tuple[int, str]:
        """Returns a request's status and body, after any retries."""
        create = self._client.chat.completions.with_raw_response.create
        try:
            return 200, create(model=self._model, messages=messages, **options).text
        except openai.APIStatusError as error:
            return error.status_code, error.response.text
        except openai.APIConnectionError as error:
            return 408, str(error)

    def _complete(self, messages: Any, labels: Sequence[str], budget: int) -> Reply:
        """Asks once. An option is dropped for good only if the request then succeeds."""
        options = known = self._options
        while True:
            limit = {name: budget for name in options if "tokens" in name}
            status, body = self._post(messages, options | limit)
            if status == 400 and re.search("tokens.* was reached|higher max", body):
                return CUT_OFF  # OpenAI's words for a thought that used up the budget.
            fewer = _without_refused(options, body.lower())
            if status not in (400, 403, 422) or fewer == options:
                break
            options = fewer
        if status != 200:
            self._stop_if_hopeless(status, body)
            return Reply(failure=f"{status} {self._complaint(body)}", may_pass=_may_pass(status))
        if options != known:
            self._options = options
        try:
            reply = _reply(json.loads(body)["choices"][0], labels)
        except (ValueError, LookupError, TypeError, AttributeError):
            code = re.search(r'"code":\s*(\d{3})\b', body)  # A gateway may pass an error on so.
            failure = f"the reply was no chat completion: {self._complaint(body)}"
            return Reply(failure=failure, may_pass=not code or _may_pass(int(code[1])))
        return reply._replace(text=self.masked(reply.text), failure=self.masked(reply.failure))

    def __call__(self, photos: list[Image.Image], probes: Sequence[Probe]) -> list[Reply]:
        """Asks for a short reply, and then for as long a one as the context has room for."""
        (photo,), (probe,), budget = photos, probes, self._max_tokens
        image = {"type": "image_url", "image_url": {"url": _data_url(photo)}}
        messages = [{"role": "user", "content": [image, {"type": "text", "text": probe.text}]}]
        reply = short = self._complete(messages, probe.labels, min(_SHORT, budget))
        while budget > _SHORT and re.search("tokens|context", reply.failure) and not reply.may_pass:
            reply, budget = self._complete(messages, probe.labels, budget), budget // 2
            if reply in (short, CUT_OFF):  # A smaller budget would do no better.
                break
        return [reply]
