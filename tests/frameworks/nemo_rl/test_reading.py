import json
import math
import random
from collections import Counter

import pytest
from tokenizers import Tokenizer, models

from opd.frameworks.nemo_rl import prompts
from opd.frameworks.nemo_rl.adapter import NemoRL
from opd.shared.errors import BadInput
from opd.shared.files import read_log
from opd.shared.runtime.attempts import write_plan
from support.commands import SAMPLES, needs_samples
from support.nemo_stand_in import FIRST_EVENT, dumped, events, metrics
from support.plans import launch_for, prepared_run, spec_for

CONSOLE = """
========================= Step 11/20 =========================
📊 Training Results:
  • Loss: 0.1000
  • Generation KL Error: 0.0010
⏱️  Timing:
  • Total step time: 60.50s
  • Total step time: 60.50s
  • weight_sync: 2.00s (3.3%)
  • exposed_generation: nans (0.0%)
  • policy_training: 30.25s (50.0%)
========================= Step 12/20 =========================
  • Total step time: 60.50s
  • policy_training: 31.2"""


def read(folder, **files):
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return NemoRL().read_logs([folder / name for name in files])


@needs_samples
def test_the_sample_log_yields_its_expected_values():
    (ours,) = NemoRL().read_logs([SAMPLES / "logs" / "nemo-rl.log"])
    (theirs,) = json.loads((SAMPLES / "logs" / "nemo-rl.expected.json").read_text())["updates"]
    for name in ("step_s", "wait_s", "train_s", "logprob_s", "reverse_kl", "mean_lag"):
        assert getattr(ours, name) == theirs[name]
    assert ours.logged_score == theirs["score"]
    assert (ours.update, ours.sync_s, ours.train_tokens) == (1, theirs["weight_sync_s"], None)


@pytest.mark.parametrize("prefix", ["", "\x1b[36m(Driver pid=7, ip=10.0.0.1)\x1b[0m "])
def test_the_console_gives_timers_and_no_kl(tmp_path, prefix):
    first, cut = read(tmp_path, console=CONSOLE.replace("\n", f"\r\n{prefix}").encode())
    assert (first.update, first.step_s, first.train_s, first.sync_s) == (11, 60.5, 30.25, 2)
    assert (first.wait_s, first.reverse_kl, first.ended_at) == (None, None, None)
    assert (cut.update, cut.step_s, cut.train_s) == (12, 60.5, None)
    assert read(tmp_path, unended=f"{CONSOLE}5s (51.7%)".encode())[1].train_s == 31.25


def test_events_change_the_sign_of_the_kl_and_leave_null_what_they_lack(tmp_path):
    earlier = FIRST_EVENT + events(11, 100.0, metrics(step_s=9))
    later = FIRST_EVENT + events(11, 200.0, metrics() | {"train/grad_norm": float("nan")})
    update, _ = read(tmp_path, later=later, console=CONSOLE.encode(), earlier=earlier)
    assert (update.reverse_kl, update.step_s, update.ended_at, update.samples, update.train_tokens) == (
        0.25,
        2,
        200,
        8,
        800,
    )
    assert (update.filtered, update.logprob_gap, update.save_s) == (None,) * 3
    assert math.isnan(update.grad_norm)


def test_a_cut_or_damaged_event_file_gives_the_updates_before_the_fault(tmp_path):
    steps = [events(step, 100.0 + step, metrics()) for step in (1, 2, 3)]
    data, chance = FIRST_EVENT + b"".join(steps), random.Random(0)
    whole = read(tmp_path, events=data)
    for _ in range(100):
        end = chance.randrange(len(FIRST_EVENT), len(data))
        before = (end - len(FIRST_EVENT)) // len(steps[0])
        assert read(tmp_path, events=data[:end]) == whole[:before]
        assert read(tmp_path, events=data[:end] + chance.randbytes(200))[:before] == whole[:before]


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(BadInput, match="absent"):
        NemoRL().read_logs([tmp_path / "absent"])


def test_samples_lose_their_padding_and_are_decoded_with_the_runs_own_tokenizer(tmp_path):
    spec = spec_for("nemo-rl", "h100x4", "mopd", "sampling.response_tokens=4")
    launch, adapter = launch_for(spec, tmp_path), NemoRL()
    write_plan(launch.folder, adapter.plan(spec, launch))
    output, origin = launch.folder / "output" / "exp_001", {"task": "a", "problem_id": "a-1"}
    (output / "tensorboard").mkdir(parents=True)
    (output / "tensorboard" / "events.out.tfevents.1").write_bytes(FIRST_EVENT + events(1, 5.0, metrics()))
    rows = dumped(origin, [1, 1], [2, 3]) + dumped(origin, [1], [2] * 4) + dumped(origin, [1], [2], trained=0.0)
    for step in (1, 2):
        (output / f"train_data_step{step}.jsonl").write_text(rows)
    assert [sample.response for sample in adapter.samples(launch.folder)] == [None, None]

    tokenizer = Tokenizer(models.WordLevel({"pad": 0, "ask": 1, "yes": 2}, "pad"))
    tokenizer.add_special_tokens(["<|im_end|>"])
    (tmp_path / "nemo-rl").mkdir()
    tokenizer.save(str(tmp_path / "nemo-rl" / "tokenizer.json"))
    assert [tuple(vars(sample).values()) for sample in adapter.samples(launch.folder)] == [
        (1, "a", "a-1", 2, 2, "stop", None, "yes", 0.25),
        (1, "a", "a-1", 1, 4, "length", None, "yes yes yes yes", 0.25),
    ]


@pytest.mark.slow
def test_every_batch_of_the_prompt_file_has_equal_shares_and_some_are_spare(tmp_path):
    run = prepared_run(spec_for("nemo-rl", "h100x4"), tmp_path)
    prompts.write_prompts(run, tmp_path / "prompts.jsonl", tmp_path)
    rows = list(read_log(tmp_path / "prompts.jsonl"))
    assert len(rows) > 22 * 128
    for start in range(0, len(rows), 128):
        agents = Counter(row["agent_ref"]["name"] for row in rows[start : start + 128])
        assert agents == {"caesar_cipher_agent": 64, "simple_geometry_agent": 64}
    assert [message["role"] for message in rows[0]["responses_create_params"]["input"]] == ["system", "user"]
