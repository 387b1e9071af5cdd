"""`opd benchmark --url`."""

import itertools
import json
import os
import random
import signal
import threading
import time

import pytest

from support.chat_server import TASK, chat_server, honest, truths
from support.commands import OPD, assert_whole, background, opd, sets, wait_for

QUICK = ["--tasks", TASK, *sets(site__benchmark__backoff_s=0.002, site__benchmark__in_flight=8)]


def arguments(out, *servers, samples=1):
    return ["benchmark", *(f"--url={each.url}" for each in servers), "--out", out, "--samples", samples, *QUICK]


def rows(out):
    return [json.loads(line) for line in (out / "responses.jsonl").read_text().splitlines()]


def scores(out):
    return json.loads((out / "summary.json").read_text())["tasks"][TASK]


def seed_of(row):
    return int(row["response"].partition("<")[0].removeprefix("seed "))


def assert_each_sample_once(out, samples):
    found = rows(out)
    assert len(found) == len({(row["problem_id"], row["sample"]) for row in found}) == 128 * samples
    assert len(set(map(seed_of, found))) == len(found)
    assert scores(out)[f"avg@{samples}"] == pytest.approx(sum(seed_of(row) % 3 > 0 for row in found) / len(found))
    assert (scores(out)["errors"], scores(out)["complete"]) == (0, True)


def test_a_benchmark_sends_every_sampling_field_and_reports_what_it_got(call, tmp_path):
    with chat_server() as server:
        printed = call(*arguments(tmp_path, server, samples=2), "--gpus=2", "--gpu-type=h100").succeeded().out
        call(*arguments(tmp_path, server, samples=2)).succeeded()
    assert_each_sample_once(tmp_path, 2)
    assert len(server.asked) == 256
    sent = {"n": 1, "max_tokens": 30720, "temperature": 1, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
    assert sent.items() <= server.asked[0].items()
    assert server.asked[0]["chat_template_kwargs"] == {"enable_thinking": True}
    summary, found = json.loads((tmp_path / "summary.json").read_text()), scores(tmp_path)
    tokens = sum(10 + seed % 90 for seed in server.answered)
    assert found["generated_tokens"] == tokens
    assert found["tokens_per_s"] == pytest.approx(tokens / summary["generating_s"])
    assert found["cost_usd"] == pytest.approx(summary["generating_s"] / 3600 * 2 * 6.16)
    assert found["always"] + found["sometimes"] + found["never"] == pytest.approx(1)
    assert (found["pass@1"], found["pass@2"]) == pytest.approx((found["avg@2"], 1 - found["never"]))
    assert (found["finished_thinking"], found["truncated"]) == (1, 0)
    assert f"{found['avg@2']:.3f} [{found['ci95'][0]:.3f}" in printed

    call("benchmark", "--responses", tmp_path / "responses.jsonl", "--out", tmp_path / "again").succeeded()
    assert scores(tmp_path / "again") == found | {"tokens_per_s": None, "cost_usd": None}


@pytest.mark.slow
def test_failures_and_an_engine_that_dies_cost_no_finished_response(call, tmp_path):
    rng, served = random.Random(0), itertools.count()
    aborted = {"choices": [{"index": 0, "message": {"content": "so"}, "finish_reason": "abort"}]}
    faults = [429, 500, 503, "cut", "drop", aborted, {"choices": []}, *[None] * 20]
    with (
        chat_server(lambda body: rng.choice(faults)) as flaky,
        chat_server(lambda body: "drop" if next(served) >= 20 else None) as dying,
    ):
        call(*arguments(tmp_path, flaky, dying), "--set=site.benchmark.retries=12").succeeded()
    assert_each_sample_once(tmp_path, 1)
    assert len(dying.answered) == 20
    assert sorted(flaky.answered + dying.answered) == sorted(map(seed_of, rows(tmp_path)))


@pytest.mark.parametrize(("failing", "status"), [(2, 0), (3, 1)])
@pytest.mark.slow
def test_lost_samples_are_never_wrong_answers_and_are_asked_for_again(call, tmp_path, failing, status):
    broken = set(list(truths())[:failing])

    def fault(body):
        return 500 if body["messages"][-1]["content"] in broken else honest(body | {"seed": 1})

    with chat_server(fault) as server:
        result = call(*arguments(tmp_path, server))
        assert (result.status, "incomplete" in result.out) == (status, bool(status))
        found = scores(tmp_path)
        assert (found["avg@1"], found["errors"], found["complete"]) == (1, failing, not status)
        assert sum("answered 500" in row.get("error", "") for row in rows(tmp_path)) == failing
        broken.clear()
        server.asked.clear()
        call(*arguments(tmp_path, server)).succeeded()
    assert (len(server.asked), len(rows(tmp_path)), scores(tmp_path)["errors"]) == (failing, 128, 0)


@pytest.mark.slow
def test_a_server_that_answers_nothing_gives_no_score(call, tmp_path):
    with chat_server(lambda body: 500) as server:
        assert call(*arguments(tmp_path, server)).status == 1
    assert [scores(tmp_path)[key] for key in ("avg@1", "ci95", "errors", "complete")] == [None, None, 128, False]


@pytest.mark.slow
def test_another_model_or_setting_in_the_same_folder_is_refused(call, tmp_path):
    with chat_server(root="/a") as server, chat_server(root="/b") as other:
        call(*arguments(tmp_path, server)).succeeded()
        before = (tmp_path / "responses.jsonl").read_bytes()
        call(*arguments(tmp_path, other)).refused("model (/a)", "model (/b)", "--out")
        call(*arguments(tmp_path / "new", server, other)).refused("different models")
        call(*arguments(tmp_path, server), "nodel").refused("Did you mean model?")
        for option, key in (("--seed=1", "seed"), ("--split=heldout", "split"), ("--set=sampling.top_k=9", "top_k")):
            call(*arguments(tmp_path, server), option).refused(key)
        call("benchmark", "--responses", tmp_path / "responses.jsonl", "--out", tmp_path).refused("--out")
        (tmp_path / "settings.json").unlink()
        call(*arguments(tmp_path, server)).refused("responses.jsonl")
    assert (tmp_path / "responses.jsonl").read_bytes() == before


@pytest.mark.slow
def test_a_context_that_would_cut_responses_short_is_not_blamed_on_the_model(call, tmp_path):
    with chat_server(max_model_len=8192) as server:
        call(*arguments(tmp_path, server)).refused("8,192", "30,720")
    cut = {"choices": [{"message": {"content": "hm"}, "finish_reason": "length"}]}
    cut["usage"] = {"prompt_tokens": 300, "completion_tokens": 30_500}
    with chat_server(lambda body: cut, max_model_len=30_800) as server:
        assert "cut a response" in call(*arguments(tmp_path, server)).out
    assert (scores(tmp_path)["scored"], len(server.asked)) == (0, 128)


@pytest.mark.slow
def test_the_key_reaches_the_server_and_no_file(call, tmp_path, monkeypatch):
    monkeypatch.setenv("OPD_API_KEY", "sk-secret")
    with chat_server(lambda body: 400 if body["seed"] % 2 else None) as server:
        result = call(*arguments(tmp_path, server))
    assert server.keys == {"Bearer sk-secret"}
    assert "sk-secret" not in result.out + result.err + "".join(path.read_text() for path in tmp_path.iterdir())
    with chat_server(lambda body: 401) as server:
        call(*arguments(tmp_path, server)).refused("OPD_API_KEY")


@pytest.mark.slow
def test_killed_at_random_moments_it_ends_with_each_sample_once(tmp_path):
    rng, out, allowed = random.Random(0), tmp_path / "out", threading.Semaphore(0)

    def fault(body):
        return rng.choice([None] * 9 + [500]) if allowed.acquire(timeout=0.3) else 429

    with chat_server(fault) as server:
        command = [*arguments(out, server, samples=4), "--set=site.benchmark.retries=20"]
        for number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
            with background([*OPD, *command], tag=tmp_path) as process:
                goal = len(server.answered) + rng.randrange(1, 50)
                allowed.release(80)
                wait_for(lambda goal=goal: len(server.answered) >= goal, seconds=120)
                time.sleep(rng.random() / 50)
                os.killpg(process.pid, number)
                assert "Traceback" not in process.communicate(timeout=60)[0]
            with (out / "responses.jsonl").open("ab") as file:
                file.write(b'{"task": "simple_geometry", "problem_id": "simple_geo')
        kept = (out / "responses.jsonl").read_bytes().rpartition(b"\n")[0]
        allowed.release(10_000)
        opd(*command).succeeded()
    assert_each_sample_once(out, 4)
    assert_whole(out)
    assert kept
    assert (out / "responses.jsonl").read_bytes().startswith(kept)
    assert len(server.answered) <= 512 + 5 * 8  # only what was in flight at a kill is asked for twice
