"""Servers on loopback, for tests of clients."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def running(server):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.server_close()


def scripted(answer):
    """`answer(path, body)` returns a status and a reply, which is text or is sent as JSON."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *args):
            pass

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, reply = answer(self.path, json.loads(body) if body else None)
            data = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

        def do_POST(self):
            self.do_GET()

    return running(ThreadingHTTPServer(("127.0.0.1", 0), Handler))


def builtin(models, accept_weights=True):
    """The real built-in server, in this process."""
    import torch

    from opd.shared.engines.builtin.__main__ import Server
    from opd.shared.engines.builtin.api import Api
    from opd.shared.engines.builtin.engine import Engine

    def load(source, metrics):
        return Engine(source, torch.device("cpu"), None, 100_000, metrics)

    return running(
        Server(("127.0.0.1", 0), Api({name: str(path) for name, path in models.items()}, load), accept_weights)
    )
