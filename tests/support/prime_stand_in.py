"""Writes what Prime-RL writes. As a script it stands in for any of its programs, which it tells by their arguments."""

import itertools
import json
import shutil
import sys
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def trainer_rows(step, at, teacher_minus_student=-0.25):
    rows = [
        {"perf/throughput": 1000.0},
        {"optim/lr": step * 1e-6, "optim/grad_norm": 1.5},
        {"loss/mean": 0.01, "ref_kl/mean": teacher_minus_student},
        {"time/step": 2.0, "time/wait_for_batch": 0.5, "time/forward_backward": 1.0, "time/save_ckpt": 0},
    ]
    return [{"step": step, "time": at + index / 1000, **row} for index, row in enumerate(rows)]


def orchestrator_row(step, at, trained=8, **errors):
    return {
        "step": step,
        "time": at,
        "time/step": 99.0,
        "progress/rollouts": trained + sum(errors.values()),
        "progress/input_tokens": 7 * trained,
        "progress/output_tokens": 3 * trained,
        "train/agg/all/agent/has_error/mean": sum(errors.values()) / (trained + sum(errors.values())),
        **{f"train/agg/all/agent/error/{kind}": float(count) for kind, count in errors.items()},
    }


def trace(task, problem_id, version, thought="hm", reply="<answer>?</answer>", finish="stop"):
    message = {"role": "assistant", "reasoning_content": thought, "content": reply}
    return {
        "task": {"data": {"problem_id": problem_id}},
        "info": {"env_name": task, "policy_version": version},
        "calls": [{"finish_reason": finish}],
        "nodes": [
            {"token_ids": [5] * 5, "mask": [False] * 5},
            {"token_ids": [6, 6, 9, 9, 9], "mask": [False, False, True, True, True], "message": message},
        ],
    }


def append(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(lines(rows))


def serve(host, port):
    class Engine(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"vllm:generation_tokens_total {time.monotonic() * 100:.0f}\n".encode())

    ThreadingHTTPServer((host, port), Engine).serve_forever()


def orchestrate(config):
    client, sources, output = config["model"]["client"], config["train"]["source"], Path(config["output_dir"])
    teachers = [url for source in sources for url in source["algo"]["teacher"]["base_url"]]
    for url in [*client["base_url"], *client["admin_base_url"], *teachers]:
        urllib.request.urlopen(f"{url}/models").close()
    files = {source["name"]: Path(source["env"]["taskset"]["path"]) for source in sources}
    prompts = {task: map(json.loads, path.read_text().splitlines()) for task, path in files.items()}
    for step in range(1, config["max_steps"] + 1):
        tasks = itertools.islice(itertools.cycle(prompts), config["batch_size"])
        traces = [trace(task, next(prompts[task])["problem_id"], max(0, step - 2)) for task in tasks]
        append(output / "rollouts" / f"step_{step}" / "train" / "effective" / "traces.jsonl", traces)
        append(output / "metrics.jsonl", [orchestrator_row(step, time.time(), len(traces), Cancelled=2)])


def train(config):
    output, state = Path(config["output_dir"]), Path(config["ckpt"]["output_dir"])
    for step in range(1, config["max_steps"] + 1):
        while not list(output.glob(f"run_*/rollouts/step_{step}")):
            time.sleep(0.2)
        time.sleep(3)
        append(output / "metrics.jsonl", trainer_rows(step, time.time()))
    append(state / "checkpoints" / f"step_{step}" / "trainer" / ".metadata", [])
    shutil.copytree(config["model"]["name"], state / "weights" / f"step_{step}")
    (state / "weights" / f"step_{step}" / "STABLE").touch()


if __name__ == "__main__":
    options = dict(itertools.pairwise(sys.argv))
    config = json.loads(Path(options["@"]).read_text()) if "@" in options else {}
    match options.get("-m", "router").rpartition(".")[2]:
        case "router":
            serve(options["--host"], int(options["--port"]))
        case "inference":
            serve(**config["server"])
        case "env_server":
            time.sleep(3600)
        case "orchestrator":
            orchestrate(config)
        case "trainer":
            train(config)
