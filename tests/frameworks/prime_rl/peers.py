"""The GPU programs around Prime-RL's real orchestrator: `peers.py ATTEMPT`. It runs in Prime-RL's Python.

The engines answer with fixed text, and a teacher's log-probability tells which teacher it is. The trainer takes
the real batches, keeps them in `batches.jsonl`, and announces new weights.
"""

import itertools
import json
import sys
import threading
import time
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import zmq
from prime_rl.configs.orchestrator import OrchestratorConfig
from prime_rl.transport.types import TrainingBatch
from tokenizers import Tokenizer
from verifiers.v1.utils.loaders import skip_plugin_install

ATTEMPT = Path(sys.argv[1])
CONFIGS = {path.stem: json.loads(path.read_text()) for path in (ATTEMPT / "configs").glob("*.json")}
TRAINER = CONFIGS["trainer"]
TOKENIZER = Tokenizer.from_file(f"{TRAINER['model']['name']}/tokenizer.json")
REQUESTS = itertools.count()


def note(name, row):
    with (ATTEMPT / f"{name}.jsonl").open("a") as file:
        file.write(f"{json.dumps(row)}\n")


def generate(model, request, headers):
    if "prompt_logprobs" in request["sampling_params"]:
        value = -1.0 if "caesar" in model or "support" in model else -2.0
        return {"prompt_logprobs": [None, *({token: {"logprob": value}} for token in request["token_ids"][1:])]}
    number = next(REQUESTS)
    note("prompts", [request["model"], TOKENIZER.decode(request["token_ids"], skip_special_tokens=False)])
    (ATTEMPT / "sampling.json").write_text(json.dumps(request["sampling_params"]))
    (ATTEMPT / "timeout.txt").write_text(headers.get("X-Stainless-Read-Timeout", "none"))  # the client tells its own
    if number == 0:
        time.sleep(600)  # a response that goes stale
    text, reason = (
        ("still thinking", "length") if number % 3 == 0 else ("hm</think><answer>A</answer><|im_end|>", "stop")
    )
    ids = TOKENIZER.encode(text).ids
    logprobs = {"content": [{"token": f"token_id:{token}", "logprob": -0.5} for token in ids]}
    return {"request_id": str(number), "choices": [{"token_ids": ids, "logprobs": logprobs, "finish_reason": reason}]}


def serve(port, model):
    class Engine(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply({"data": [{"id": model}]})

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path == "/load_lora_adapter":
                note("adapters", json.loads(body))
            is_generate = self.path == "/inference/v1/generate"
            self.reply(generate(model, json.loads(body), self.headers) if is_generate else {})

        def reply(self, body):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", port), Engine).serve_forever, daemon=True).start()


def train():
    output = Path(TRAINER["output_dir"])
    batches = zmq.Context().socket(zmq.PULL)
    batches.bind("tcp://{host}:{port}".format(**TRAINER["rollout_transport"]))
    while True:
        run, payload = batches.recv_multipart()
        batch, folder = msgspec.msgpack.decode(payload, type=TrainingBatch), output / run.decode()
        skip_plugin_install.set(True)  # the real trainer waits for ever unless it can read this
        OrchestratorConfig(**tomllib.loads((folder / "control" / "orch.toml").read_text()))
        for each in batch.examples:
            note("batches", [batch.step, each.env_name, each.ref_logprobs[-1], len(each.token_ids)])
            parts = [
                [token for token, bit in zip(each.token_ids, each.mask, strict=True) if bit == is_trained]
                for is_trained in (False, True)
            ]
            note("trained", [each.env_name, *TOKENIZER.decode_batch(parts, skip_special_tokens=False)])
        with (output / "metrics.jsonl").open("a") as file:
            print(json.dumps({"step": batch.step, "time": time.time(), "time/step": 1.0}), file=file)
        if batch.step < TRAINER["max_steps"] - 1 or TRAINER["weight_broadcast"]["type"] == "filesystem":
            (folder / "broadcasts" / f"step_{batch.step}").mkdir(parents=True)
            (folder / "broadcasts" / f"step_{batch.step}" / "STABLE").touch()


for config in CONFIGS.values():
    if "server" in config:
        serve(config["server"]["port"], config["model"]["name"])
serve(urlsplit(CONFIGS["orchestrator"]["model"]["client"]["base_url"][0]).port, TRAINER["model"]["name"])
train()
