"""Made-up evidence of a cluster run, whose right numbers are known."""

import math
import random

import numpy as np

from opd.shared.distill.journal import Journal
from opd.shared.files import append_log, write_json
from opd.shared.plan import Plan
from opd.shared.records import Sample, Update
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import Outcome, Start, new_attempt
from opd.shared.spec.loader import load_spec

GENERATED = 'vllm:generation_tokens_total{engine="0"}'
TASKS = ("caesar_cipher", "simple_geometry")
SMALL_MODEL = {
    "model_type": "qwen3",
    "hidden_size": 2048,
    "intermediate_size": 4096,
    "num_hidden_layers": 10,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "vocab_size": 1000,
}


def new_run(path, layout="h100x3", recipe=None, settings=(), plan=None):
    run = RunFolder(path)
    run.write_spec(load_spec("reference", layout, recipe, settings=settings), [])
    run.write_plan(plan or Plan(processes=[]))
    return run


def add_attempt(run, stage, started_at, ended_at=None, status="done", gpus=24, resumed_after=0):
    attempt = new_attempt(run.path, Start(stage=stage, started_at=started_at, gpus=gpus, resumed_after=resumed_after))
    if ended_at is not None:
        attempt.write_outcome(Outcome(status=status, ended_at=ended_at))
    return attempt


def add_update(attempt, number, ended_at, responses=(900,), **fields):
    """Each sample has a prompt of 100 tokens."""
    samples = [
        Sample(number, TASKS[0], None, 100, tokens, "length" if tokens > 30_000 else "stop", max(0, number - 2))
        for tokens in responses
    ]
    counts = {"samples": len(samples), "train_tokens": sum(responses) + 100 * len(samples), "filtered": 0}
    Journal(attempt.path).add(Update(number, ended_at, **counts | fields), samples)


def scrapes(folder, name, role, pages, interval_s=5):
    """`pages` holds each moment's series, or None for a scrape that failed."""
    folder.mkdir(exist_ok=True)
    rows = ({"t": t, "interval_s": interval_s, "role": role} | _reading(page) for t, page in pages.items())
    append_log(folder / f"{name}.jsonl", rows)


def _reading(page):
    return {"error": "ConnectionError"} if page is None else {"series": page}


def vllm_series(generated=0, prompt=0, requests=0, latency_s=1.0):
    edges = (0.5, 1, 2.5, 5, 10, 30, 60, 120, 240, 480, "+Inf")
    return {
        GENERATED: generated,
        'vllm:prompt_tokens_total{engine="0"}': prompt,
        'vllm:request_success_total{engine="0",finished_reason="stop"}': requests,
        **{
            f'vllm:e2e_request_latency_seconds_bucket{{engine="0",le="{edge}"}}': requests * (latency_s <= float(edge))
            for edge in edges
        },
    }


def node_readings(folder, node, times, roles, name="NVIDIA H100 80GB HBM3"):
    """A trainer's GPU draws 600 W, and any other 300."""
    (folder / "nodes").mkdir(parents=True, exist_ok=True)
    levels = {"trainer": (0.9, 70, 600), "policy": (0.6, 64, 300), "teacher": (0.1, 40, 300), None: (0, 0, 300)}
    gpus = [
        {"gpu": gpu, "name": name, "role": role} | dict(zip(("use", "memory_gb", "power_w"), levels[role], strict=True))
        for gpu, role in enumerate(roles)
    ]
    rows = ({"t": t, "interval_s": 5, "host_memory_gb": 100 + node, "gpus": gpus} for t in times)
    append_log(folder / "nodes" / f"{node}.jsonl", rows)


def add_benchmark(run, model, levels, seed=0, complete=True):
    """Eight samples of 128 problems a task, which are equally hard for every run."""
    draws, tasks = random.Random(f"{seed}{model}"), {}
    for task, level in levels.items():
        chances = [min(1, max(0, level + 0.25 * math.sin(problem))) for problem in range(128)]
        correct = [sum(draws.random() < chance for _ in range(8)) for chance in chances]
        mean = sum(correct) / 1024
        tasks[task] = {
            "avg@8": mean,
            "ci95": [max(0, mean - 0.04), min(1, mean + 0.04)],
            "complete": complete,
            "per_problem": {f"{task}-{problem}": [count, 8] for problem, count in enumerate(correct)},
        }
    write_json(run.benchmarks / model / "summary.json", {"settings": {"problems": {}}, "tasks": tasks})


def cluster_run(path, seed=0, step_s=100, final=0.7, response=8000, captured=False, settings=(), **options):
    """Twenty updates on 24 GPUs after 600 s of start-up, with their benchmarks."""
    run, draws = new_run(path, settings=[f"seed={seed}", *settings], **options), random.Random(seed)
    attempt, now, tokens = add_attempt(run, "train", 0), 600, {0: 0, 600: 0}
    for number in range(1, 21):
        step = step_s * draws.uniform(0.8, 1.2)
        responses = [min(30_720, round(draws.expovariate(1 / response)) + 1) for _ in range(128 if captured else 16)]
        tokens[now + step], now = tokens[now] + sum(responses), now + step
        timers = {"step_s": step, "train_s": 0.6 * step, "wait_s": 0.35 * step, "sync_s": 0.05 * step}
        add_update(attempt, number, now, responses, reverse_kl=0.1 / number, **timers)
    attempt.write_outcome(Outcome(status="done", ended_at=now + 60))
    add_attempt(run, "benchmark", now + 100, now + 1000, gpus=8)
    for model, level in {"base": 0.3, "update-10": (0.3 + final) / 2, "update-20": final}.items():
        add_benchmark(run, model, dict.fromkeys(TASKS, level), seed=0 if model == "base" else seed)
    for task in TASKS:
        add_benchmark(run, f"teacher-{task}", {task: 0.75})
    if captured:
        write_json(run.path / "student-config.json", SMALL_MODEL)
        _capture(attempt.captures, tokens, round(now) + 20)
    return run


def _capture(folder, tokens, end):
    """Each response is generated and scored within its own update's window."""
    moments, totals = list(tokens), list(tokens.values())
    times = range(5, end, 5)
    made = dict(zip(times, np.interp(times, moments, totals).tolist(), strict=True))
    done = dict(zip(times, np.interp(times, moments, [0, *range(0, 21 * 128, 128)]).tolist(), strict=True))
    for server in range(6):
        pages = {t: vllm_series(made[t] / 6, 100 * done[t] / 6, done[t] / 6, 50) for t in times}
        scrapes(folder, f"policy-{server}", "policy", pages)
    for server in range(2):
        pages = {t: vllm_series(0, (made[t] + 100 * done[t]) / 2, done[t] / 2, 2) for t in times}
        scrapes(folder, f"teacher-{server}", "teacher", pages)
    node_readings(folder, 0, times, ["trainer"] * 8)
    for node in (1, 2):
        node_readings(folder, node, times, ["teacher"] * 2 + ["policy"] * 6)
