"""A chat server on 127.0.0.1 with the habits of real ones, and pictures that it can read."""

import base64
import contextlib
import http.server
import io
import json
import math
import threading

from PIL import Image

from tests import toy


def paint(folder, count=24):
    """Writes red and blue pictures, each of its own shade, and two questions about each."""
    (folder / "images").mkdir()
    rows = []
    for number in range(1, count + 1):
        is_red = number % 2 == 1
        color = (255 - number, 0, 0) if is_red else (0, 0, 255 - number)
        Image.new("RGB", (8, 8), color).save(folder / f"images/{number}.png")
        for question, answer in [
            ("Is it red?", "yes" if is_red else "no"),
            ("What color is it?", "red" if is_red else "blue"),
        ]:
            rows.append({"image_id": number, "question": question, "answer": answer})
    rows = [row | {"question_id": number} for number, row in enumerate(rows, 1)]
    return toy.write_jsonl(folder / "test.jsonl", rows)


def completion(content, tokens=None, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": content, **message}}
    choice |= {"index": 0, "finish_reason": finish_reason, "logprobs": None}
    if tokens:
        rivals = [{"token": token, "logprob": math.log(p)} for token, p in tokens.items()]
        choice["logprobs"] = {"content": [rivals[0] | {"top_logprobs": rivals}]}
    return 200, {"choices": [choice]}, {}


def error(status, message, **headers):
    return status, {"error": {"message": message}}, {"retry-after-ms": "1"} | headers


def seen(request):
    """Returns a request's first pixel and its text."""
    image, text = request["messages"][0]["content"]
    data = base64.b64decode(image["image_url"]["url"].partition(",")[2])
    return Image.open(io.BytesIO(data)).getpixel((0, 0)), text["text"]


def answer_of(request):
    (red, _, blue), text = seen(request)
    if text.startswith("Is it red?"):
        return "Yes" if red > blue else "No"
    return "Red" if red > blue else "Blue"


def seeing(request):
    answer = answer_of(request)
    rival = "No" if answer == "Yes" else "Yes"
    tokens = {answer: 0.7, f" {answer.lower()}": 0.1, rival: 0.2}
    return completion(answer, tokens if request.get("logprobs") else None)


@contextlib.contextmanager
def serving(habit=seeing):
    """Yields a server, with its `url`, the `requests` and `keys` it got, and its `habit`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(request)
            server.keys.add(self.headers["Authorization"])
            is_known = self.path == "/v1/chat/completions"
            status, body, headers = server.habit(request) if is_known else error(404, "Not found")
            self.send_response(status)
            for name, value in ({"Content-Type": "application/json"} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            with contextlib.suppress(OSError):  # The client may have been killed.
                self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.requests, server.keys, server.habit = [], set(), habit
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
