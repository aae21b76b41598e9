"""A small OpenAI-compatible server on loopback, with the quirks of real ones on request."""

import json
import random
import re
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def echo_seed(prompt, random):
    return f"word {random.randrange(10**9) if random else 'greedy'}"


def prompt_of(body):
    return body.get("prompt") or "\n".join(m["content"] for m in body.get("messages", ()))


def bag_of_words(text):
    vector = [0.0] * 256
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % 256] += 1
    return vector


class Server(ThreadingHTTPServer):
    """`reply(prompt, random)` writes; `random` is None at temperature 0.

    `fault(body)` may give (status, content) to send instead. `ignores` lists fields.
    """

    request_queue_size = 64

    def __init__(self, reply=echo_seed, fault=None, ignores=(), logprob=None, models=("fake",)):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply, self.fault, self.ignores, self.models = reply, fault, ignores, models
        self.logprob = logprob or (lambda token: -0.5)
        self.bodies, self.headers = [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.name = f"fake@{self.url}"

    def handle_error(self, *_):
        """A client that has timed out hangs up."""

    def answer(self, path, body):
        if path.endswith("/models"):
            return {"data": [{"id": name} for name in self.models]}
        if path.endswith("/embeddings"):
            vectors = [
                {"index": i, "embedding": bag_of_words(t)} for i, t in enumerate(body["input"])
            ]
            return {"data": vectors[::-1], "usage": {"prompt_tokens": len(vectors)}}
        body = {name: value for name, value in body.items() if name not in self.ignores}
        choices = [self._choice(body, index) for index in range(body.get("n", 1))]
        return {"choices": choices, "usage": {"prompt_tokens": 10, "completion_tokens": 2}}

    def _choice(self, body, index):
        luck = random.Random(f"{body.get('seed')} {index}") if body.get("temperature") else None
        text = f"{body['prompt']} more" if body.get("echo") else self.reply(prompt_of(body), luck)
        tokens = re.findall(r"\s*\S+|\s+", text or "") if body.get("logprobs") else []
        if "prompt" in body:
            logprobs = {"tokens": tokens, "token_logprobs": [*map(self.logprob, tokens)]}
            return {"text": text, "logprobs": logprobs if tokens else None}
        content = [{"token": token, "logprob": self.logprob(token)} for token in tokens]
        return {"message": {"content": text}, "logprobs": {"content": content} if tokens else None}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, size = self.server, int(self.headers.get("content-length", 0))
        body = json.loads(self.rfile.read(size) or "{}")
        server.bodies.append(body)
        server.headers.append({name.lower(): value for name, value in self.headers.items()})
        fault = server.fault and server.fault(body)
        status, content = fault or (200, server.answer(self.path, body))
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.send_header("retry-after-ms", "1")
        if 300 <= status < 400:
            self.send_header("location", content)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def serving(*args, **options):
    with Server(*args, **options) as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()
