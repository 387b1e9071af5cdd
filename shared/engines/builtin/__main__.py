"""`python -m opd.shared.engines.builtin --model NAME FOLDER --port PORT`: the HTTP side of the server."""

import argparse
import contextlib
import gc
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import orjson

from opd.shared.child import run_as_child
from opd.shared.engines.builtin.api import Api, UnknownModel
from opd.shared.engines.builtin.engine import Engine
from opd.shared.models.loading import pick_device


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, address: tuple[str, int], api: Api, accept_weights: bool = False) -> None:
        super().__init__(address, _Handler)
        self.api = api
        self.routes = {"/v1/completions": api.completions, "/v1/chat/completions": api.chat}
        if accept_weights:
            self.routes["/update_weights"] = api.update_weights


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def log_message(self, format: str, *args: Any) -> None:
        """No line per request: there are several per update."""

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the client gave up
            super().handle()

    def _send(self, status: int, body: bytes, kind: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _refuse(self, status: int, message: object) -> None:
        kind = {400: "BadRequestError", 404: "NotFoundError"}.get(status, "InternalServerError")
        error = {"message": str(message), "type": kind, "param": None, "code": status}
        self._send(status, orjson.dumps({"error": error}))

    def do_GET(self) -> None:
        if self.path == "/health":
            self._send(200, b"")
        elif self.path == "/metrics":
            self._send(200, self.server.api.metrics.page(), "text/plain; version=0.0.4; charset=utf-8")
        elif self.path == "/v1/models":
            self._send(200, orjson.dumps(self.server.api.list_models()))
        else:
            self._refuse(404, f"There is no {self.path}.")

    def do_POST(self) -> None:
        try:
            body = self.rfile.read(max(0, int(self.headers.get("Content-Length", 0))))
            if self.path not in self.server.routes:
                return self._refuse(404, f"There is no {self.path}.")
            reply = self.server.routes[self.path](body)
        except UnknownModel as error:
            return self._refuse(404, error)
        except ValueError as error:
            return self._refuse(400, error)
        except Exception as error:  # noqa: BLE001 (one failed request must get an answer, and must not end the server)
            traceback.print_exc()
            return self._refuse(500, error)
        return self._send(200, orjson.dumps(reply))


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve Hugging Face causal LMs over a subset of vLLM's API.")
    parser.add_argument("--model", nargs=2, metavar=("NAME", "FOLDER"), action="append", required=True)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--max-model-len", type=int)
    parser.add_argument("--batch-tokens", type=int, default=131_072, help="the most tokens in the KV cache at once")
    parser.add_argument("--accept-weights", action="store_true", help="serve POST /update_weights")
    args = parser.parse_args()
    device = pick_device(args.device)
    api = Api(
        dict(args.model), lambda source, metrics: Engine(source, device, args.max_model_len, args.batch_tokens, metrics)
    )
    gc.freeze()  # replies are many small objects, and each collection would walk all of torch and transformers
    with Server((args.host, args.port), api, args.accept_weights) as server:
        print(f"Serving {', '.join(api.models)} on {device} at http://{args.host}:{args.port}")
        server.serve_forever()


if __name__ == "__main__":
    run_as_child(main)
