import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.frameworks.common.hooks.samples import record_samples
from opd.frameworks.verl.adapter import Verl
from opd.frameworks.verl.hooks.records import BATCHES, append
from support.commands import SAMPLES, needs_samples


def metrics(step, **changes):
    """8 samples of 10 + 90 tokens, and 128 of padding."""
    return {
        "actor/distillation/loss": 1 / step,
        "actor/grad_norm": 2.5,
        "actor/lr": step * 1e-7,
        "response_length/mean": 90.0,
        "response_length/clip_ratio": 0.125,
        "prompt_length/mean": 10.0,
        "timing_s/gen": 7.25,
        "timing_s/step": 10.5 + step,
        **changes,
        "perf/total_num_tokens": 928,
        "perf/time_per_step": 10.5 + step,
    }


def console(step, **changes):
    return " - ".join([f"step:{step}", *(f"{key}:{value}" for key, value in metrics(step, **changes).items())])


def read(folder, text):
    (folder / "log").write_text(text)
    return Verl().read_logs([folder / "log"])


@needs_samples
@pytest.mark.parametrize("name", ["verl.log", "verl.file.jsonl"])
def test_real_logs(name):
    expected = json.loads((SAMPLES / "logs" / "verl.expected.json").read_text())["updates"]
    updates = Verl().read_logs([SAMPLES / "logs" / name])
    same = ("update", "step_s", "wait_s", "train_s", "logprob_s", "samples", "reverse_kl", "grad_norm", "max_lag")
    for update, row, prompts in zip(updates, expected, (8788, 8228), strict=True):
        assert [getattr(update, key) for key in same] == [row[key] for key in same]
        assert (update.sync_s, update.filtered) == (row["weight_sync_s"], row["stale_drops"])
        assert update.train_tokens == row["response_tokens"] + prompts


def test_a_console_as_ray_leaves_it(tmp_path):
    odd = {"actor/grad_norm": "nan", "timing_s/gen": "np.float64(1.5)", "training/off_policy/evicted_samples": 3}
    lines = [
        "(TaskRunnerV1 pid=5) step:0 - val-core/reward:0.5",
        f"\x1b[36m(TaskRunnerV1 pid=5, ip=192.0.2.1)\x1b[0m {console(2, **odd)}",
        f"Training Progress:  5%|\r2026-01-01T00:00:00 {console(1)} [repeated 2x across cluster]",
        console(1),
        console(3)[:40] + console(4),
        console(5)[:-60],
    ]
    first, second, fourth = read(tmp_path, "\n".join(lines))
    assert (first.update, first.step_s, first.samples, first.train_tokens, first.filtered) == (1, 11.5, 8, 800, 0)
    assert (second.grad_norm, second.wait_s, second.filtered, second.save_s) == (math.nan, 1.5, 3, None)
    assert (fourth.update, fourth.reverse_kl) == (4, 0.25)
    assert (first.lr, second.lr) == (None, 1e-7)  # verl logs the next update's


def test_a_file_that_another_tool_has_saved_again(tmp_path):
    rows = [json.dumps({"step": step, "data": metrics(step, **{"actor/grad_norm": float("nan")})}) for step in (1, 2)]
    updates = read(tmp_path, "[" + ",\n".join(rows) + "]")
    assert [(each.step_s, each.grad_norm) for each in updates] == [(11.5, math.nan), (12.5, math.nan)]


@given(st.booleans(), st.integers(0, 900))
def test_a_cut_log_gives_fewer_updates_and_no_other_values(tmp_path_factory, as_json, cut):
    line = (lambda step: json.dumps({"step": step, "data": metrics(step)})) if as_json else console
    text = "".join(f"{line(step)}\n" for step in (1, 2, 3))
    whole, part = (read(tmp_path_factory.mktemp("log"), each) for each in (text, text[:cut]))
    assert len(whole) == 3
    assert part == whole[: len(part)]
    assert len(part) >= text[:cut].count("\n")


def test_an_attempt_has_end_times_and_only_the_samples_of_finished_updates(tmp_path):
    assert Verl().updates(tmp_path) == Verl().endpoints(tmp_path) == Verl().placements(tmp_path) == []
    (tmp_path / "metrics.jsonl").write_text(json.dumps({"step": 1, "data": metrics(1)}) + "\n")
    for update in (1, 2):
        append(tmp_path / BATCHES, [{"update": update, "began_at": 1000.0 * update, "samples": 8, "tokens": 801}])
        record_samples(tmp_path, update, [{"task": "a"}])
    assert [(each.ended_at, each.train_tokens) for each in Verl().updates(tmp_path)] == [(1011.5, 801)]
    assert [sample.update for sample in Verl().samples(tmp_path)] == [1]
