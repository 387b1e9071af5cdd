"""SGLang's routes, in the shapes of its recorded replies. It imports only the standard library."""

import contextlib
import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def teacher_logprob(token, mark):
    return -mark - token / 1000


class FakeSglang(ThreadingHTTPServer):
    """As a teacher its scores carry its `mark`. As a policy, each part of a response names the sync that wrote it."""

    request_queue_size = 512

    def __init__(self, address=("127.0.0.1", 0), mark=0):
        super().__init__(address, _Handler)
        self.mark, self.syncs, self.requests = mark, 0, 0
        self.broken = self.deaf_to_syncs = False
        self.random, self.synced = random.Random(0), threading.Condition()

    def sync(self):
        """Aborts the running requests."""
        with self.synced:
            self.syncs += not (self.deaf_to_syncs and self.syncs)
            self.synced.notify_all()

    def score(self, body):
        tokens = body["input_ids"][body["logprob_start_len"] :]
        rows = [[teacher_logprob(token, self.mark), token, None] for token in tokens]
        return {"text": "", "meta_info": {"input_token_logprobs": [[None, tokens[0], None], *rows[1:]]}}

    def generate(self, body):
        with self.synced:
            version, length = self.syncs, self.random.randint(1, min(9, body["sampling_params"]["max_new_tokens"]))
            aborted = self.synced.wait(self.random.choice([0, 0.01, 0.02, 0.3]))
        meta = {
            "finish_reason": {"type": "abort" if aborted else "length" if length == 9 else "stop"},
            "output_token_logprobs": [[-0.5, 65 + index, None] for index in range(length)],
            "weight_version": str(version),
            "prompt_tokens": len(body["input_ids"]),
            "completion_tokens": length,
        }
        return {"text": f"sync{version} ", "meta_info": meta}

    def answer(self, path, body):
        if path == "/generate":
            self.requests += 1
            return (self.generate if body["sampling_params"]["max_new_tokens"] else self.score)(body)
        if path == "/v1/models":
            return {"data": [{"id": "model", "owned_by": "sglang"}]}
        if path == "/workers":
            return {"workers": [{"url": "http://{}:{}".format(*self.server_address)}]}
        if path == "/metrics":
            return f'sglang:num_requests_total{{model_name="model"}} {self.requests}\n'
        if path == "/sync":
            self.sync()
        return {}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.answer(self.path, json.loads(body) if body else None)
        data = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(400 if self.server.broken else 200)
            self.send_header("Content-Type", "text/plain" if isinstance(reply, str) else "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def do_POST(self):
        self.do_GET()
