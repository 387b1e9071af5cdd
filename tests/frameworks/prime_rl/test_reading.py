import json
import math
import random

import pytest

from opd.frameworks.prime_rl import prompts
from opd.frameworks.prime_rl.adapter import PrimeRL
from opd.shared.distill.batches import Batches
from opd.shared.files import read_log
from support.commands import SAMPLES, needs_samples
from support.plans import prepared_run, spec_for
from support.prime_stand_in import append, lines, orchestrator_row, trace, trainer_rows


def read(folder, text):
    (folder / "metrics.jsonl").write_text(text)
    return PrimeRL().read_logs([folder / "metrics.jsonl"])


@needs_samples
def test_the_sample_logs_yield_their_expected_values():
    logs = SAMPLES / "logs"
    updates = PrimeRL().read_logs(sorted(logs.glob("prime-rl.*.jsonl")))
    expected = json.loads((logs / "prime-rl.expected.json").read_text())["updates"]
    prompt_tokens = [row["progress/input_tokens"] for row in read_log(logs / "prime-rl.orchestrator.jsonl")]
    for ours, theirs, prompt in zip(updates, expected, prompt_tokens, strict=True):
        for name in ("update", "step_s", "wait_s", "train_s", "samples", "reverse_kl", "grad_norm"):
            assert getattr(ours, name) == theirs[name]
        assert (ours.sync_s, ours.filtered) == (theirs["weight_sync_s"], theirs["stale_drops"])
        assert ours.train_tokens == theirs["response_tokens"] + prompt


def test_the_kl_changes_sign_and_only_cancelled_responses_count_as_filtered(tmp_path):
    rows = [orchestrator_row(1, 10), *trainer_rows(1, 20), orchestrator_row(2, 15, Cancelled=3, ProviderError=1)]
    first, second = read(tmp_path, lines([*rows, *trainer_rows(2, 30), orchestrator_row(3, 25)]))
    assert (first.reverse_kl, first.step_s, first.ended_at, first.filtered) == (0.25, 2, 20.003, 0)
    assert (second.samples, second.filtered, second.train_tokens) == (8, 3, 80)
    assert (first.lr, second.lr, second.save_s, second.logprob_s) == (None, 1e-6, None, None)


def test_a_step_done_again_keeps_nothing_of_its_first_try(tmp_path):
    again = [row for row in trainer_rows(1, 50, float("nan")) if "optim/lr" not in row]
    (update,) = read(tmp_path, lines([*trainer_rows(1, 20), *again]))
    assert (update.ended_at, update.reverse_kl, update.grad_norm) == (50.003, None, None)


def test_a_gradient_that_is_left_out_with_the_loss_was_not_finite(tmp_path):
    def without(*keys):
        rows = [{key: value for key, value in row.items() if key not in keys} for row in trainer_rows(1, 20)]
        return read(tmp_path, lines(rows))[0].grad_norm

    assert math.isnan(without("optim/grad_norm", "ref_kl/mean", "loss/mean"))
    assert without("optim/grad_norm") is None


@pytest.mark.parametrize("seed", range(5))
def test_order_repeats_noise_and_a_cut_line_change_nothing(tmp_path, seed):
    rows = [row for step in (1, 2, 3) for row in (orchestrator_row(step, step), *trainer_rows(step, 10 * step))]
    expected, chance = read(tmp_path, lines(rows)), random.Random(seed)
    noisy = [*lines(rows + chance.sample(rows, 5)).splitlines(), '["step"]', '{"step": "x"}', 'a "step" of text']
    chance.shuffle(noisy)
    cut = lines(trainer_rows(4, 40))[: -chance.randint(2, 40)]
    assert read(tmp_path, "".join(f"\x1b[32m{line}\x1b[0m\r\n" for line in noisy) + cut) == expected
    assert len(expected) == 3


def test_samples_are_those_of_finished_updates_with_the_thought_put_back(tmp_path):
    output = tmp_path / "output"
    append(output / "metrics.jsonl", [*trainer_rows(9, 1), *trainer_rows(10, 2)])
    traces = {9: trace("a", "a-1", 7), 10: trace("b", "b-1", 9, None, "still", "length"), 11: trace("a", "a-2", 9)}
    for step, each in traces.items():
        append(output / "run_default" / "rollouts" / f"step_{step}" / "train" / "effective" / "traces.jsonl", [each])
    assert [tuple(vars(sample).values()) for sample in PrimeRL().samples(tmp_path)] == [
        (9, "a", "a-1", 7, 3, "stop", 7, "hm</think><answer>?</answer>", None),
        (10, "b", "b-1", 7, 3, "length", 9, "still", None),
    ]


@pytest.mark.slow
def test_a_resumed_attempt_goes_on_in_the_shared_order(tmp_path):
    run = prepared_run(spec_for("prime-rl", "h100x3"), tmp_path)
    prompts.write_prompts(run, tmp_path, finished=10)
    rows = list(read_log(tmp_path / "caesar_cipher.jsonl"))
    batch = Batches({"caesar_cipher": run.data.read("caesar_cipher", "train")}, 64, 0).for_update(11)
    asked = [(row["problem_id"], row["prompt"][-1]["content"]) for row in rows[:64]]
    assert asked == [(p.problem_id, p.question) for p in batch]
    assert [message["role"] for message in rows[0]["prompt"]] == ["system", "user"]
    assert "<answer>" in rows[0]["prompt"][0]["content"]
