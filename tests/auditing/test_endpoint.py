"""An audit of a served model, against a server that misbehaves as real ones do."""

import base64
import importlib
import io
import json
import math
import shlex
import signal
import subprocess
import sys
import threading
import time
import types

import numpy as np
import openai
import pytest
from PIL import Image

import lbsd_jax
from lbsd_jax.auditing import endpoint
from lbsd_jax.auditing.probes import Probe
from lbsd_jax.report import figures
from tests import toy
from tests.auditing.server import answer_of, completion, error, paint, seeing, seen, serving

REQUESTS = 2 * (24 + 1)  # Two questions, on each picture and on the blank one.


@pytest.fixture(autouse=True)
def _quick_and_keyless(monkeypatch):
    monkeypatch.setattr(figures, "guessing_figures", lambda *_: ())
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture
def words(tmp_path, server):
    files = [f"--annotations={paint(tmp_path)}", f"--images={tmp_path / 'images'}"]
    return ["audit", *files, f"--endpoint={server.url}", "--model=m", f"--out={tmp_path / 'out'}"]


@pytest.fixture
def results(tmp_path):
    return lambda: json.loads((tmp_path / "out/audit.json").read_text())


def score(results):
    return results()["extracted"]["test"]["m"]["overall"]


def saved(tmp_path):
    return [json.loads(line) for line in (tmp_path / "out/answers/m.jsonl").open()][1:]


def last_command(printed):
    program, *words = shlex.split(printed.splitlines()[-1])
    assert program == "lbsd"
    return words


def is_first_picture(request):
    return seen(request)[0][0] == 254


def reply_of(server, photo=None, max_tokens=2048):
    model = endpoint.Endpoint(server.url, "m", max_tokens, False)
    photo = photo or Image.new("RGB", (8, 8), "red")
    return model([photo], [Probe("1", "Is it red?", ("yes", "no"))])[0]


def test_a_served_model_is_asked_each_distinct_question_once(
    lbsd, words, server, results, tmp_path
):
    assert f"m: {REQUESTS} requests." in lbsd(*words)
    assert len(server.requests) == REQUESTS
    assert score(results) == 100
    assert results()["verdicts"]["test"]["m"]["uses_image"] == "yes"
    assert {seen(request)[1] for request in server.requests} == {
        "Is it red?\nAnswer yes or no.",
        "What color is it?\nAnswer with a single word or a short phrase.",
    }
    for record in saved(tmp_path):
        if record["answer"] == "Yes":  # Its two spellings have 0.7 and 0.1.
            expected = {"yes": math.log(0.8), "no": math.log(0.2)}
            assert record["logprobs"] == pytest.approx(expected, abs=1e-4)
        assert ("logprobs" in record) == record["text"].startswith("Is it")
    calibration = results()["calibration"]["test"]["m"]
    assert calibration == {"questions": 24, "confidence": 80, "accuracy": 100, "error": 20}


def test_requests_go_side_by_side(lbsd, words, server, results):
    together = threading.Barrier(4, timeout=20)

    def waits_for_three_others(request):
        if request in server.requests[1:5]:
            together.wait()
        return seeing(request)

    server.habit = waits_for_three_others
    lbsd(*words, "--batch_size=4")
    assert not together.broken and score(results) == 100


def test_a_prompt_of_the_users_is_text(lbsd, words, server):
    lbsd(*words, r"--prompt={question}\nBe {brief}.")
    assert "Is it red?\nBe {brief}." in {seen(request)[1] for request in server.requests}
    assert "Write {question} in it" in lbsd(*words, "--prompt=Be brief.", status=2)


def test_rate_limits_and_passing_failures_cost_no_answer(lbsd, words, server, results):
    tried = set()

    def fails_at_first(request):
        if seen(request) in tried:
            return seeing(request)
        tried.add(seen(request))
        return error([429, 500, 503][len(tried) % 3], "Try again")

    server.habit = fails_at_first
    assert "failed" not in lbsd(*words)
    assert score(results) == 100


@pytest.mark.parametrize(
    "reply, reason",
    [
        (completion(None, refusal="I cannot help."), "it refused"),
        (completion("Ye", finish_reason="content_filter"), "it refused"),
        (completion(None), "its reply was empty"),
        (completion("A red", finish_reason="length"), "had not finished within --max_tokens"),
        (error(400, "Bad picture"), "Bad picture"),
    ],
)
def test_a_failure_is_no_answer_and_is_asked_again(lbsd, words, server, results, reply, reason):
    server.habit = lambda request: reply if is_first_picture(request) else seeing(request)
    said = lbsd(*words)
    assert f"m failed on 2 of {REQUESTS} calls" in said and reason in said
    assert results()["failed"]["test"]["m"]["scores"] == 2
    server.habit = seeing
    assert "m: 2 requests, beside 48 saved answers." in lbsd(*words, "--resume")
    assert score(results) == 100


@pytest.mark.parametrize(
    "reply, text, may_pass",
    [
        (completion([{"type": "thinking"}, {"type": "text", "text": "Yes"}]), "Yes", False),
        (completion({"type": "text", "text": "Yes"}), "Yes", False),
        (completion(["Y", "es"]), "Yes", False),
        (completion("Yes", finish_reason=None), "Yes", False),
        (completion("Yes", finish_reason="eos_token"), "Yes", False),
        (completion("Yes, but", finish_reason="length"), "", False),
        (completion("<think>Yes"), "", False),
        (completion("Yes", finish_reason="tool_calls"), "", False),
        (completion("Ye", finish_reason="abort"), "", True),
        (completion("Ye", finish_reason="error"), "", True),
        (error(429, "Slow down"), "", True),
        (error(500, "Out of order"), "", True),
        ((200, {"error": "Upstream failed"}, {}), "", True),
        ((200, {"error": {"code": 403, "message": "Flagged"}}, {}), "", False),
    ],
)
def test_only_a_finished_reply_is_an_answer(server, reply, text, may_pass):
    server.habit = lambda _: reply
    found = reply_of(server)
    assert (found.text, found.finished, found.may_pass) == (text, bool(text), may_pass)


def test_an_error_inside_a_list_is_shown(lbsd, words, server):
    server.habit = lambda _: (400, [{"error": {"message": "Pass a valid API key"}}], {})
    assert "valid API key" in lbsd(*words, status=1)


def test_a_null_log_probability_is_impossible(server):
    reply = completion("Yes", {"Yes": 1, "No": 1})
    reply[1]["choices"][0]["logprobs"]["content"][0]["top_logprobs"][1]["logprob"] = None
    server.habit = lambda _: reply
    assert np.exp([*reply_of(server).logprobs.values()]) == pytest.approx([1, 0], abs=1e-9)


@pytest.mark.parametrize(
    "too_short",
    [
        completion("A close look", finish_reason="length"),
        (200, {"choices": [{"finish_reason": "length"}]}, {}),
        error(400, "max_tokens or model output limit was reached"),
        error(400, "Too few tokens to think in"),
    ],
)
def test_a_reply_that_needs_more_gets_it_up_to_the_limit(server, too_short):
    def needs_3000(sent):
        return seeing(sent) if sent["max_tokens"] >= 3000 else too_short

    server.habit = lambda sent: needs_3000(sent) if "max_tokens" in sent else too_short
    assert not reply_of(server).finished
    assert reply_of(server, max_tokens=3000).text == "Yes"


def test_a_picture_too_large_for_the_context_is_tried_twice(server):
    server.habit = lambda _: error(400, "request (1152 tokens) exceeds the available context size")
    assert "context size" in reply_of(server).failure and len(server.requests) == 2


def test_a_long_reply_in_a_small_context_costs_no_other_question(lbsd, words, server, results):
    def has_little_room(sent):
        if sent["max_tokens"] > 1400:
            return error(400, "The context has 2048 tokens")
        is_cut = is_first_picture(sent) and sent["max_tokens"] < 100
        return completion("A red", finish_reason="length") if is_cut else seeing(sent)

    server.habit = has_little_room
    lbsd(*words)
    budgets = sorted(request["max_tokens"] for request in server.requests)
    assert score(results) == 100 and budgets == [32] * REQUESTS + [1024] * 2 + [2048] * 2


@pytest.mark.parametrize(
    "size, largest", [((8000, 2), 8000), ((9000, 9), 8000), ((2200,) * 2, 1650)]
)
def test_a_photograph_is_scaled_down_only_past_the_services_limits(server, size, largest):
    noise = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    reply_of(server, Image.fromarray(noise))
    url = server.requests[0]["messages"][0]["content"][0]["image_url"]["url"]
    sent = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    assert sent.width == largest and len(url) <= 5_000_000


@pytest.mark.parametrize(
    "body, seconds",
    [
        ('{"retryDelay": "37s"}', 37),
        ("Please try again in 1m30.5s.", 90.5),
        ("Please try again in 350ms.", 0.35),
        ("Please retry after 20 seconds.", 20),
        ("Retry in 2 minutes", 120),
        ("You made 20 requests in 60s.", 0),
    ],
)
def test_a_wait_is_read_from_an_errors_text(body, seconds):
    assert endpoint.delay_in(body) == pytest.approx(seconds)


def test_a_wait_in_an_errors_text_is_kept(server):
    waits, quota = [], (429, [{"error": {"message": "Please retry in 61s."}}], {})
    model = endpoint.Endpoint(server.url, "m", 32, False)
    model.stopped = types.SimpleNamespace(wait=waits.append)
    server.habit = lambda sent: seeing(sent) if waits else quota
    (reply,) = model([Image.new("RGB", (8, 8), "red")], [Probe("1", "Is it red?")])
    assert reply.text == "Yes" and waits == [61]


def test_many_passing_failures_give_no_score(lbsd, words, server, results, tmp_path):
    lbsd(*words)
    server.habit = lambda sent: error(503, "Busy") if is_first_picture(sent) else seeing(sent)
    printed = lbsd(*words, "--resume=false", "--prompt={question}\nIt's brief.", status=75)
    assert "2 of 50 calls" in results()["incomplete"] and "Busy" in printed
    assert not (results()["scores"] or results()["verdicts"] or [*tmp_path.glob("out/*.html")])
    found = lbsd_jax.audit("m", tmp_path / "test.jsonl", tmp_path / "images", endpoint=server.url)
    assert found.results == results() and "incomplete" in str(found) and found.to_frame().empty
    server.habit = seeing
    lbsd(*words, status=2)
    assert "m: 2 requests" in lbsd(*last_command(printed)) and score(results) == 100


def test_a_rare_passing_failure_is_no_wrong_answer(lbsd, words, server, results, tmp_path):
    def is_busy_once(sent):
        is_missed = is_first_picture(sent) and seen(sent)[1].startswith("What")
        return error(503, "Busy") if is_missed else seeing(sent)

    server.habit = is_busy_once
    lbsd(*words)
    assert score(results) == 100 and results()["splits"]["test"]["questions"] == 47
    assert results()["left_out"] == 1
    assert "without 1 that a server missed" in (tmp_path / "out/index.html").read_text()


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content", "content"])
def test_a_model_that_thinks_gets_room_and_no_probabilities(lbsd, words, server, results, field):
    def thinks(request):
        is_cut, tokens = request["max_tokens"] < 500, {"No": 0.9, "Yes": 0.1}
        answer, finish = ("", "length") if is_cut else (answer_of(request), "stop")
        if field != "content":
            return completion(answer, tokens, finish, **{field: "No doubt, it is green."})
        thought = "<think>No doubt, it is green." + ("" if is_cut else "</think>")
        return completion(thought + answer, tokens, finish)

    server.habit = thinks
    lbsd(*words)
    assert score(results) == 100 and len(server.requests) == 2 * REQUESTS
    assert "calibration" not in results()


@pytest.mark.parametrize(
    "refuses, has_probabilities",
    [
        (lambda sent: "logprobs" in sent and "Logprobs is not enabled", False),
        (lambda sent: sent["top_logprobs"] > 5 and "top_logprobs must be at most 5", True),
        (lambda sent: "temperature" in sent and "Unsupported value: 'temperature'", True),
        (lambda sent: "max_tokens" in sent and "Use 'max_completion_tokens' instead", True),
    ],
)
def test_a_refused_option_is_learned_once(lbsd, words, server, results, refuses, has_probabilities):
    server.habit = lambda sent: error(400, refuses(sent)) if refuses(sent) else seeing(sent)
    said = lbsd(*words)
    assert score(results) == 100 and len(server.requests) == REQUESTS + 1
    assert ("corrections" in results()) == has_probabilities
    assert ("Whether a correction helps m" in said) != has_probabilities


@pytest.mark.parametrize(
    "reply, remedy",
    [
        (error(401, "Incorrect key: sk-secret"), "OPENAI_API_KEY"),
        (error(404, "No such model"), "serves --model=m"),
        (error(429, "insufficient_quota"), "The quota is spent"),
    ],
)
def test_a_hopeless_request_is_made_once(lbsd, words, server, monkeypatch, reply, remedy):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    server.habit = lambda _: reply
    said = lbsd(*words, status=2)
    assert remedy in said and "sk-secret" not in said
    assert len(server.requests) == 1


def test_a_server_that_goes_down_stops_the_audit(lbsd, words, server, results, tmp_path):
    server.habit = lambda sent: seeing(sent) if len(server.requests) < 6 else error(400, "Down")
    lbsd(*words, "--batch_size=1", status=75)
    assert len(saved(tmp_path)) == 5 and len(server.requests) < 30 and not results()["scores"]


def test_a_rejected_picture_costs_only_its_own_questions(server, tmp_path):
    paint(tmp_path, 2)
    rows = [
        {"question_id": n, "image_id": n % 2 + 1, "question": f"Color {n}?", "answer": color}
        for n, color in enumerate(["red", "blue"] * 12)
    ]
    server.habit = lambda sent: error(400, "Unsafe") if is_first_picture(sent) else seeing(sent)
    for resume in (None, True):  # The second time, every request is rejected.
        options = {"endpoint": server.url, "resume": resume}
        found = lbsd_jax.audit("m", rows, tmp_path / "images", tmp_path / "out", **options).results
        assert found["extracted"]["test"]["m"]["overall"] == 50


def test_a_wrong_address_is_named(lbsd, words):
    with serving() as closed:
        pass
    others = [word for word in words if not word.startswith("--endpoint")]
    assert "Nothing answers at" in lbsd(*others, f"--endpoint={closed.url}", status=2)
    assert "is no address" in lbsd(*others, "--endpoint=127.0.0.1:8000", status=2)
    assert "--model=NAME" in lbsd(*[word for word in words if word != "--model=m"], status=2)


def test_the_key_is_sent_and_never_written(lbsd, words, server, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    quoting = completion("The key SK-SECRET has run out")
    server.habit = lambda sent: quoting if is_first_picture(sent) else seeing(sent)
    assert "sk-secret" not in lbsd(*words).lower()
    assert "The key *** has run out" in {record["answer"] for record in saved(tmp_path)}
    assert server.keys == {"Bearer sk-secret"}
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"sk-secret" in data.lower() or server.url.encode() in data for data in written)


@pytest.mark.parametrize("resume", ["true", "false"])
def test_a_key_in_saved_answers_is_masked(lbsd, words, server, monkeypatch, tmp_path, resume):
    quoting = completion("The key sk-secret has run out")
    server.habit = lambda sent: quoting if is_first_picture(sent) else seeing(sent)
    lbsd(*words)  # It does not know the key, and so writes it down as earlier releases did.
    assert any("sk-secret" in record["answer"] for record in saved(tmp_path))
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    assert "sk-secret" not in lbsd(*words, f"--resume={resume}")
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"sk-secret" in data for data in written)


@pytest.mark.parametrize(
    "url, key_over_http, has_key, has_ids",
    [
        ("https://api.openai.com/v1", False, True, True),
        ("https://api.openai.com.example/v1", False, True, False),
        ("http://api.openai.com/v1", False, False, False),
        ("http://localhost:8000/v1", False, True, False),
        ("http://[::1]:8000/v1", False, True, False),
        ("http://127.0.0.1.example/v1", False, False, False),
        ("http://192.0.2.1:8000/v1", False, False, False),
        ("http://192.0.2.1:8000/v1", True, True, False),
    ],
)
def test_where_keys_and_ids_go(url, key_over_http, has_key, has_ids, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"secret-{name}")
    sent = []

    # By its version, `openai` builds on httpx or on httpx2.
    httpx = importlib.import_module(openai.DefaultHttpxClient.__mro__[1].__module__.split(".")[0])

    def record(request):  # In place of a network.
        sent.extend(request.headers.values())
        return httpx.Response(200, json=completion("Yes")[1])

    client = httpx.Client(transport=httpx.MockTransport(record))
    monkeypatch.setattr(openai, "DefaultHttpxClient", lambda **_: client)
    model = endpoint.Endpoint(url, "m", 32, key_over_http)
    assert model([Image.new("RGB", (8, 8))], [Probe("", "Is it?")])[0].text == "Yes"
    assert ("Bearer secret-API_KEY" in sent) == has_key
    assert ("secret-ORG_ID" in sent) == ("secret-PROJECT_ID" in sent) == has_ids


def test_photographs_go_to_no_other_address(lbsd, words, server, monkeypatch):
    with serving() as other:
        for name in ("OPENAI_BASE_URL", "HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, other.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        server.habit = lambda _: error(307, "Moved", Location=f"{other.url}/chat/completions")
        assert "no other address" in lbsd(*words, status=2)
    assert len(server.requests) == 1 and not other.requests


@pytest.mark.parametrize("stop, status", [("SIGKILL", -9), ("SIGINT", 130), ("SIGTERM", 75)])
def test_a_kill_loses_no_paid_answer(lbsd, words, server, results, stop, status):
    released = threading.Event()

    def stalls(request):
        if request not in server.requests[:20]:
            released.wait(60)
        return seeing(request)

    server.habit = stalls
    command = [sys.executable, "-m", "lbsd_jax", *words, "--batch_size=4"]
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, usual)
    while len(server.requests) < 24 and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.Signals[stop])
    time.sleep(0.5)
    released.set()
    printed = process.communicate()[1]
    assert process.returncode == status
    made = len(server.requests)
    assert "--resume=false" in lbsd(*words, status=2) and len(server.requests) == made
    lost = 4 if stop == "SIGKILL" else 0
    lbsd(*([*words, "--resume"] if lost else last_command(printed)))
    # Only the requests that were under way at a SIGKILL are made twice.
    assert len(server.requests) == REQUESTS + lost and score(results) == 100


@pytest.mark.parametrize("first", [(), ["--sample=32"]])
def test_the_next_checkpoint_gets_its_own_score(lbsd, words, server, results, tmp_path, first):
    lbsd(*words, *first)
    paid = (tmp_path / "out/answers/m.jsonl").read_bytes()
    server.habit = lambda _: completion("Green")
    assert f"m: {REQUESTS} requests." in lbsd(*words) and score(results) == 0
    assert (tmp_path / "out/answers/m.earlier-1.jsonl").read_bytes() == paid


def test_answers_that_the_user_vouches_for_need_no_server(lbsd, words, server, results):
    lbsd(*words)
    with serving() as closed:
        pass
    lbsd(*(word.replace(server.url, closed.url) for word in words), "--resume")
    assert score(results) == 100


def test_the_noised_pass_is_made_only_when_asked_for(lbsd, words, server, results, tmp_path):
    lbsd(*words)
    assert list(results()["corrections"]["test"]["m"]) == ["prior shift", "blank contrast"]
    assert "m: 24 requests" in lbsd(*words, "--noise", "--resume")  # The yes/no questions alone.
    assert "noise contrast" in results()["corrections"]["test"]["m"]
    assert "m: 0 requests" in lbsd(*words, "--noise", "--resume")


def test_options_are_asked_by_letter_from_python(server, tmp_path):
    paint(tmp_path)
    rows = [
        {"question_id": n, "image_id": n, "question": "Which?", "A": "blue", "B": "red"}
        | {"answer": "AB"[n % 2]}
        for n in range(1, 25)
    ]
    replies = {"Red": ("B", {"B": 0.6, "A": 0.2}), "Blue": ("A", {"A": 0.6, "B": 0.2})}
    server.habit = lambda sent: completion(*replies[answer_of(sent)])
    table = toy.write_jsonl(tmp_path / "options.jsonl", rows)
    results = lbsd_jax.audit("m", table, tmp_path / "images", endpoint=server.url).results
    prompt = "Which?\nA. blue\nB. red\nAnswer with the option's letter only."
    assert seen(server.requests[0])[1] == prompt
    assert results["scores"]["test"]["m"]["overall"] == 100
    assert results["calibration"]["test"]["m"]["confidence"] == 75
