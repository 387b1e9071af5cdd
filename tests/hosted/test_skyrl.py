"""Tinker's adapter against a server that we did not write. OPD_SKYRL_ENV names an environment with SkyRL 0.4.0."""

import contextlib
import json
import os
import socket
import statistics
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests

from opd.shared.miniature.targets import target as target_of
from support.commands import background, wait_for
from support.hosted.running import TASKS, Hosted
from support.servers import running

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(3600),
    pytest.mark.skipif(not os.environ.get("OPD_SKYRL_ENV"), reason="OPD_SKYRL_ENV is not set"),
]


@contextlib.contextmanager
def skyrl(model, folder):
    environment = Path(os.environ["OPD_SKYRL_ENV"])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["uv", "run", "--no-project", "-m", "skyrl.tinker.api", "--host", "127.0.0.1", "--port", port]
    command += ["--base-model", model, "--backend", "jax", "--checkpoints-base", folder / "checkpoints"]
    # Without a fixed size for sampling, JAX compiles anew for every number of requests that arrive together.
    backend = {"max_lora_adapters": 8, "max_lora_rank": 8, "sample_max_num_sequences": 32}
    command += ["--backend-config", json.dumps(backend)]
    command += ["--database-url", f"sqlite:///{folder / 'skyrl.db'}"]
    logged = ["sh", "-c", 'cd "$0" && exec "$@" > skyrl.log 2>&1', folder, *command]
    env = {"PATH": f"{environment / 'bin'}:{os.environ['PATH']}", "PYTHONPATH": "", "HF_HUB_OFFLINE": "1"}
    with background(logged, folder, UV_PYTHON=str(environment / "bin" / "python"), **env) as server:

        def is_up():
            assert server.poll() is None, (folder / "skyrl.log").read_text()
            with contextlib.suppress(requests.ConnectionError):
                return requests.get(f"http://127.0.0.1:{port}/api/v1/healthz", timeout=60).ok

        wait_for(is_up, 600)
        yield f"http://127.0.0.1:{port}"


def with_sequence_ids(url):
    """SkyRL 0.4.0 predates one field of the reply to `asample`, which the SDK insists on. Nothing else is changed."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *args):
            pass

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = requests.request(self.command, url + self.path, data=body, headers=dict(self.headers), timeout=600)
            data = reply.content
            if self.path.endswith("/asample") and reply.ok:
                data = json.dumps(reply.json() | {"sample_sequence_ids": [f"{reply.json()['request_id']}:0"]}).encode()
            with contextlib.suppress(ConnectionError):
                self.send_response(reply.status_code)
                self.send_header("Content-Type", reply.headers.get("Content-Type", ""))
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

        def do_POST(self):
            self.do_GET()

    return running(ThreadingHTTPServer(("127.0.0.1", 0), Handler))


class SkyRL:
    name, key = "tinker", "tml-only-for-tests"


def test_two_teachers_and_a_student_are_trained_on_skyrl(miniature, tmp_path, monkeypatch, capsys):
    data, base = miniature[0], miniature[1]["base"]
    settings = {"hosted__models": f"{{tinker: '{base}'}}", "hosted__lora_rank": 8, "layout__in_flight": 32}
    for task in TASKS:
        rows = [{"question": each.question, "response": target_of(each)} for each in data.read(task, "train")]
        (tmp_path / task).write_text("".join(f"{json.dumps(row)}\n" for row in rows[:320]))
        settings[f"hosted__teachers__{task}__checkpoint"] = None
        settings[f"hosted__teachers__{task}__sft"] = f"{{traces: '{tmp_path / task}', batch: 32, lr: 3e-3}}"
    monkeypatch.setenv("TINKER_API_KEY", SkyRL.key)
    with skyrl(base, tmp_path) as url, with_sequence_ids(url) as SkyRL.url:
        campaign = Hosted(SkyRL, "serverless", tmp_path, base, capsys)
        campaign.run(**settings, updates=10, batch_prompts=32, max_policy_lag=0).succeeded()

    kl, gap = ([getattr(update, field) for update in campaign.updates()] for field in ("reverse_kl", "logprob_gap"))
    first, last = statistics.fmean(kl[:3]), statistics.fmean(kl[-3:])
    print(f"Reverse KL {first:.3f} -> {last:.3f}; largest gap between trainer and sampler {max(gap):.1e}")
    assert len(kl) == 10
    assert max(gap) < 1e-3
    assert 0 < last < first
