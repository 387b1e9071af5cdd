"""An OpenAI-compatible server whose answers follow from the request's seed, with faults on demand."""

import contextlib
import functools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opd.shared.tasks.store import FROZEN, Store
from support.servers import running

TASK = "simple_geometry"


@functools.cache
def truths():
    return {each.question: each.answer for split in ("dev", "heldout") for each in Store(FROZEN).read(TASK, split)}


def honest(body):
    """Right for two seeds in three."""
    answer = truths()[body["messages"][-1]["content"]] if body["seed"] % 3 else "wrong"
    message = {"role": "assistant", "content": f"seed {body['seed']}</think><answer>{answer}</answer>"}
    usage = {"prompt_tokens": 9, "completion_tokens": 10 + body["seed"] % 90}
    return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}


class ChatServer(ThreadingHTTPServer):
    """`fault(body)` returns None, a status, a reply, `cut` for half a reply, or `drop` for none."""

    request_queue_size = 1024

    def __init__(self, fault, card):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.fault, self.card, self.lock = fault, card, threading.Lock()
        self.asked, self.answered, self.keys = [], [], set()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError, json.JSONDecodeError):
            super().handle()

    def _send(self, status, reply, share=1):
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[: int(len(data) * share)])

    def do_GET(self):
        self._send(200, {"data": [{"id": "model", "owned_by": "vllm", **self.server.card}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append(body)
        self.server.keys.add(self.headers["Authorization"])
        fault = self.server.fault(body)
        if fault in ("cut", "drop"):
            self.close_connection = True
        if fault == "cut":
            self._send(200, honest(body), share=0.5)
        elif isinstance(fault, int):
            self._send(fault, {"error": {"message": f"no, {self.headers['Authorization']}"}})
        elif fault != "drop":
            self._send(200, fault or honest(body))
            if fault is None:
                self.server.answered.append(body["seed"])


@contextlib.contextmanager
def chat_server(fault=lambda body: None, **card):
    server = ChatServer(fault, card)
    with running(server) as server.url:
        yield server
