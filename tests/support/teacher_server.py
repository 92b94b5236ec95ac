"""A loopback server that imitates the documented replies of OpenAI's chat completions."""

import base64
import io
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

KEY = "sk-test-0123456789abcdef"
ANSWER = (
    "Here is the analysis:\n\n### 1. Cause-Effect\n- A picture **{width}** wide.\n\n"
    "### 2. Figurative Understanding\nIrony.\n\n### 3. Mental State\nUnable to rest."
)


def completion(content, refusal=None, finish_reason="stop"):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    return 200, {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "gpt-4o",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120},
    }


def first_token(**log_probabilities):
    """A reply of one token, with the likeliest that could have stood there."""
    likeliest = [{"token": token, "logprob": own, "bytes": None} for token, own in log_probabilities.items()]
    status, body = completion(likeliest[0]["token"], finish_reason="length")
    body["choices"][0]["logprobs"] = {
        "content": [likeliest[0] | {"top_logprobs": likeliest}],
        "refusal": None,
    }
    return status, body


def failure(status, code, message="No.", param=None):
    return status, {
        "error": {"message": message, "type": "invalid_request_error", "param": param, "code": code}
    }


class Allowance:
    """A bucket of tokens that refills evenly, as OpenAI's limits do.

    It refills only once it has refused, so that even a slow client meets the limit.
    """

    def __init__(self, tokens, seconds, each, says_how_long):
        self.tokens, self.rate, self.each, self.says_how_long = tokens, tokens / seconds, each, says_how_long
        self.left, self.then, self.refusals = tokens, time.monotonic(), 0

    def refusal(self):
        now = time.monotonic()
        gained = (now - self.then) * self.rate if self.refusals else 0
        self.left, self.then = min(self.tokens, self.left + gained), now
        if self.left >= self.each:
            self.left -= self.each
            return None
        self.refusals += 1
        wait = 1000 * (self.each - self.left) / self.rate
        headers = {"retry-after-ms": f"{wait:.3f}"} if self.says_how_long else {}
        return (*failure(429, "rate_limit_exceeded", "Rate limit reached on tokens per min."), headers)


class TeacherServer(ThreadingHTTPServer):
    """It knows a meme by its width. `script[width]` lists the replies that come before the usual answer.

    A reply may be a function, which is called while the request is open and may return None.
    """

    # The default of five drops connections when dozens arrive together.
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.requests, self.images = {}, [], []
        self.open = self.most_open = 0
        self.allowance = None
        # Given the prompt and the picture, it replies to a request for log-probabilities.
        self.on_question = lambda *_: completion("Yes")
        self.lock, self.closing = threading.Lock(), threading.Event()

    def reply(self, request):
        prompt, *pictures = request["messages"][0]["content"]
        url = pictures and pictures[0]["image_url"]["url"]
        image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) if url else None
        if request.get("logprobs"):
            self.requests.append(request)
            return self.on_question(prompt["text"], image)
        with self.lock:
            if self.allowance and (refusal := self.allowance.refusal()):
                return refusal
            self.requests.append(request)
            self.images.append(image)
            self.open += 1
            self.most_open = max(self.most_open, self.open)
        reply = (self.script.get(image.width) or [None]).pop(0)
        reply = reply() if callable(reply) else reply
        with self.lock:
            self.open -= 1
        return reply or completion(ANSWER.format(width=image.width))

    def hang(self):
        self.closing.wait(60)

    def handle_error(self, *_):
        """A client that timed out has hung up."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, body, headers, *_ = *self.server.reply(request), {"retry-after-ms": "1"}
        if (key := self.headers["Authorization"].removeprefix("Bearer ")) != KEY:
            status, body = failure(401, "invalid_api_key", f"Incorrect API key provided: {key}.")
        content = json.dumps(body).encode()
        self.send_response(status if self.path == "/v1/chat/completions" else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Location", "/elsewhere")
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
