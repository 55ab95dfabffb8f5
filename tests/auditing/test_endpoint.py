"""An audit of a served model, against a server that misbehaves as real ones do."""

import json
import math
import signal
import subprocess
import sys
import threading
import time

import pytest

import lbsd_jax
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
        (completion("<think>Hm", finish_reason="length"), "it was still thinking"),
        (error(500, "Out of order"), "Out of order"),
        (error(400, "Bad picture"), "Bad picture"),
        ((200, {"error": "Upstream failed"}, {}), "no chat completion"),
    ],
)
def test_a_failure_is_no_answer_and_is_asked_again(lbsd, words, server, results, reply, reason):
    server.habit = lambda request: reply if seen(request)[0][0] == 254 else seeing(request)
    said = lbsd(*words)
    assert f"m failed on 2 of {REQUESTS} calls" in said and reason in said
    assert results()["failed"]["test"]["m"]["scores"] == 2
    server.habit = seeing
    assert "m: 2 requests, beside 48 saved answers." in lbsd(*words, "--resume")
    assert score(results) == 100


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
    assert score(results) == 100 and len(server.requests) == REQUESTS + 1
    assert "calibration" not in results()


@pytest.mark.parametrize(
    "refuses, has_probabilities",
    [
        (lambda sent: "logprobs" in sent and "logprobs is not supported", False),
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


def test_a_server_that_goes_down_stops_the_audit(lbsd, words, server, tmp_path):
    server.habit = lambda sent: seeing(sent) if len(server.requests) < 6 else error(400, "Down")
    assert "20 times in a row" in lbsd(*words, "--batch_size=1", status=1)
    assert len(saved(tmp_path)) == 5 and not (tmp_path / "out/audit.json").exists()


def test_a_wrong_address_is_named(lbsd, words):
    with serving() as closed:
        pass
    others = [word for word in words if not word.startswith("--endpoint")]
    assert "Nothing answers at" in lbsd(*others, f"--endpoint={closed.url}", status=2)
    assert "is no address" in lbsd(*others, "--endpoint=127.0.0.1:8000", status=2)
    assert "--model=NAME" in lbsd(*[word for word in words if word != "--model=m"], status=2)


def test_the_key_is_sent_and_never_written(lbsd, words, server, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    assert "sk-secret" not in lbsd(*words)
    assert server.keys == {"Bearer sk-secret"}
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"sk-secret" in data or server.url.encode() in data for data in written)


def test_photographs_go_to_no_other_address(lbsd, words, server, monkeypatch):
    with serving() as other:
        for name in ("OPENAI_BASE_URL", "HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, other.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        server.habit = lambda _: error(307, "Moved", Location=f"{other.url}/chat/completions")
        assert "no other address" in lbsd(*words, status=2)
    assert len(server.requests) == 1 and not other.requests


@pytest.mark.parametrize("stop, lost", [(signal.SIGKILL, 4), (signal.SIGINT, 0)])
def test_a_kill_loses_no_paid_answer(lbsd, words, server, results, tmp_path, stop, lost):
    released = threading.Event()

    def stalls(request):
        if request not in server.requests[:20]:
            released.wait(60)
        return seeing(request)

    server.habit = stalls
    command = [sys.executable, "-m", "lbsd_jax", *words, "--batch_size=4"]
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    process = subprocess.Popen(command)
    signal.signal(signal.SIGINT, usual)
    while len(server.requests) < 24 and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(stop)
    time.sleep(0.5)
    released.set()
    process.wait()
    made = len(server.requests)
    assert "--resume=false" in lbsd(*words, status=2) and len(server.requests) == made
    lbsd(*words, "--resume")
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
