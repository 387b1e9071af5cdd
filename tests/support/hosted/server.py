"""The HTTP side of the test server, its faults, and the training routes that the two services share."""

import contextlib
import itertools
import json
import re
import threading
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from support.hosted.backend import Lora
from support.servers import running


@dataclass
class Fault:
    route: str
    """A pattern for `METHOD /path`."""
    status: int
    skip: int = 0
    times: float = float("inf")
    after_work: bool = False
    """The request is carried out, and only its reply is lost."""


@dataclass
class Request:
    body: object
    query: dict
    headers: object


def route(pattern):
    def mark(method):
        method.pattern = re.compile(pattern)
        return method

    return mark


class Service:
    key = None

    def __init__(self, backend):
        self.backend, self.faults, self.seen, self.keys = backend, [], [], set()
        self.tokens = Counter()
        """What a bill would count."""
        self.loras, self.futures, self.numbered, self.ids = {}, {}, {}, itertools.count(1)
        self.adam, self.sampling, self.saved, self.loaded = [], [], {}, []
        self.lock = threading.RLock()
        self.routes = [getattr(self, name) for name in dir(type(self)) if hasattr(getattr(self, name), "pattern")]

    def count(self, pattern):
        return sum(bool(re.search(pattern, line)) for line in list(self.seen))

    def _fault(self, line):
        with self.lock:
            for fault in (each for each in self.faults if re.search(each.route, line)):
                fault.skip -= 1
                if fault.skip < 0 < fault.times:
                    fault.times -= 1
                    return fault
        return None

    def answer(self, line, request):
        self.seen.append(line)
        key = request.headers.get("X-Api-Key") or request.headers.get("Authorization", "").removeprefix("Bearer ")
        self.keys.add(key)
        if key != self.key:
            return 401, {"error": f"unknown key {key}"}
        fault, reply = self._fault(line), (404, {"error": "no such route"})
        if not fault or fault.after_work:
            for method in self.routes:
                if found := method.pattern.search(line):
                    reply = method(request, *found.groups())
                    break
        if fault:
            return fault.status, {"error": f"this went wrong for key {key}"}
        return reply if isinstance(reply, tuple) else (200, reply)

    def later(self, result):
        name = f"request-{next(self.ids)}"
        self.futures[name] = result
        return {"request_id": name}

    def once(self, model_id, seq_id, work):
        """A request that is sent again has the same number, and gets the first one's result."""
        with self.backend.lock:
            if (model_id, seq_id) not in self.numbered:
                self.numbered[model_id, seq_id] = self.later(work(self.loras[model_id]))
            return self.numbered[model_id, seq_id]

    def complete(self, model, prompt, params, scores_prompt):
        def billed(answer):
            with self.lock:
                self.tokens.update(prefill=len(prompt), sample=len(answer.result()[0].tokens))

        if not scores_prompt:
            self.sampling.append(params)
        answer = self.backend.ask(model, prompt, params["max_tokens"], params.get("seed"), scores_prompt)
        answer.add_done_callback(billed)
        return answer

    def forward(self, lora, data, loss_fn, backward):
        self.tokens.update(train=sum(len(each["input"]) for each in data))
        return lora.forward(data, loss_fn, backward)

    def new_lora(self, model_id, rank, seed, **options):
        self.loras[model_id] = Lora(self.backend.base, rank, seed, **options)
        return self.later({"model_id": model_id})

    def load(self, lora, path, with_optimizer):
        self.loaded.append((path, with_optimizer))
        lora.load(self.backend.states[path], with_optimizer)
        return {"path": path}

    @route(r"/api/v1/(?:session_heartbeat|client/config|client/dynamic_config|healthz)$")
    def nothing(self, request):
        return {}

    @route(r"/api/v1/retrieve_future$")
    def retrieve(self, request):
        result = self.futures[request.body["request_id"]]
        return result() if callable(result) else result

    @route(r"/api/v1/optim_step$")
    def optim_step(self, request):
        def work(lora):
            self.adam.append(request.body["adam_params"])
            return {"metrics": {"grad_norm": lora.step(request.body["adam_params"])}}

        return self.once(request.body["model_id"], request.body["seq_id"], work)

    @route(r"/api/v1/save_weights(_for_sampler)?$")
    def save(self, request, for_sampler):
        def work(lora):
            path = self.checkpoint_path(request.body["model_id"], request.body["path"], for_sampler)
            assert path not in self.saved
            self.saved[path] = request.body.get("ttl_seconds")
            if for_sampler:
                self.backend.publish(path, lora)
            else:
                self.backend.states[path] = lora.state()
            return {"path": path}

        return self.once(request.body["model_id"], request.body["seq_id"], work)


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""


@contextlib.contextmanager
def serving(service):
    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

        def log_message(self, *args):
            pass

        def _body(self):
            if "chunked" not in self.headers.get("Transfer-Encoding", ""):
                return self.rfile.read(int(self.headers.get("Content-Length", 0)))
            chunks = []
            while size := int(self.rfile.readline(), 16):
                chunks.append(self.rfile.read(size + 2)[:-2])
            self.rfile.readline()
            return b"".join(chunks)

        def do_GET(self):
            body, url = self._body(), urlsplit(self.path)
            body = json.loads(body) if body and "json" in self.headers.get("Content-Type", "") else body
            try:
                request = Request(body, dict(parse_qsl(url.query)), self.headers)
                status, reply = service.answer(f"{self.command} {url.path}", request)
            except (KeyError, AssertionError) as error:
                status, reply = 422, {"error": repr(error)}
            kind = {bytes: "application/x-protobuf", str: "text/event-stream"}.get(type(reply), "application/json")
            data = (
                reply if isinstance(reply, bytes) else (reply if isinstance(reply, str) else json.dumps(reply)).encode()
            )
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_POST = do_DELETE = do_GET

    with running(_Server(("127.0.0.1", 0), Handler)) as service.url:
        yield service
