"""Logs as other people's runs leave them, written here as each framework's logger writes them."""

import bz2
import functools
import gzip
import io
import json
import lzma
import math
import random
import tarfile

import numpy as np
import pytest

from opd.shared.errors import BadInput
from opd.shared.spec.loader import load_spec
from opd.tools.analysis.importers.importing import read_rows
from support.commands import SAMPLES, case_study, needs_samples

EXPECTED = SAMPLES / "field-logs" / "expected.json"


@pytest.fixture
def read(tmp_path):
    spec_of = functools.cache(lambda framework: load_spec(framework, "h100x3", None, None, []))

    def columns(framework, contents, *names):
        files = []
        for number, content in enumerate(contents if isinstance(contents, list) else [contents]):
            files.append(tmp_path / f"given-{number}")
            files[-1].write_bytes(content.encode() if isinstance(content, str) else content)
        rows, _ = read_rows(spec_of(framework), files, None)
        return [tuple(row.get(name) for name in ("update", *names)) for row in rows]

    return columns


@needs_samples
@pytest.mark.parametrize("name", json.loads(EXPECTED.read_text()) if EXPECTED.exists() else [])
def test_each_field_log_gives_its_expected_values(call, tmp_path, name):
    expected = json.loads(EXPECTED.read_text())[name]
    call("import", expected["framework"], EXPECTED.parent / name, "--layout", "h100x3", "--out", "run").succeeded()
    for row, wanted in zip(case_study(tmp_path / "run")["updates"], expected["updates"], strict=True):
        for column, value in wanted.items():
            assert row[column] == (pytest.approx(value, rel=1e-9) if isinstance(value, float) else value), column


def verl_line(step, data, spelling="{}"):
    return " - ".join([f"step:{step}", *(f"{key}:{spelling.format(value)}" for key, value in data.items())]) + "\n"


def verl_batch(chance, samples, pads=0, pad_tokens=0):
    """Its metrics, and its tokens."""
    longest = chance.choice([64, 1024, 30_000])
    prompts = np.repeat([chance.randint(20, 300) for _ in range(samples // 8)], 8)
    responses = np.minimum([chance.randint(1, int(1.1 * longest)) for _ in range(samples)], longest)
    tokens, data = int(prompts.sum() + responses.sum()), {"actor/grad_norm": 0.0003, "actor/lr": 1e-6}
    for part, lengths in (("response", responses), ("prompt", prompts)):
        data[f"{part}_length/mean"] = float(np.float32(lengths.mean()))
        data[f"{part}_length/clip_ratio"] = float(np.float32(np.mean(lengths == lengths.max())))
    data |= {"timing_s/gen": 50.5, "timing_s/step": 99.25}
    data["timing_per_token_ms/gen"] = 50_500 / int(responses.sum() + pads)
    return data | {"perf/total_num_tokens": tokens + pads * pad_tokens, "perf/time_per_step": 99.25}, tokens


@pytest.mark.parametrize(("spelling", "pad_tokens"), [("{:.3f}", 0), ("{}", 0), ("{}", 2), ("{}", 128)])
def test_verls_batch_is_recovered_exactly(read, spelling, pad_tokens):
    chance, text, wanted = random.Random(0), "", []
    for step in range(1, 41):
        samples, pads = 8 * chance.choice([1, 8, 16, 125, 320, 640]), chance.randint(1, 100) if pad_tokens else 0
        data, tokens = verl_batch(chance, samples, pads, pad_tokens)
        text += verl_line(step, data, spelling)
        wanted.append((step, samples, pytest.approx(tokens, abs=tokens // 10**7 if pads else 0)))  # means are float32
    assert read("verl", text, "samples", "train_tokens") == wanted


def test_what_three_decimals_have_rounded_away_is_null(read):
    data, _ = verl_batch(random.Random(0), 64)
    lines = [data | {"actor/lr": 0.0007}, data | {"actor/grad_norm": 0.0256}, data | {"actor/grad_norm": math.nan}]
    first, second, third = read(
        "verl", "".join(verl_line(n, each, "{:.3f}") for n, each in enumerate(lines, 1)), "lr", "grad_norm"
    )
    assert (first, second) == ((1, None, None), (2, None, 0.026))
    assert math.isnan(third[2])


def test_verls_old_workers_log_an_updates_own_rate(read):
    data = {"perf/max_memory_allocated_gb": 1.5, "timing_s/step": 9.5}
    text = "".join(verl_line(step, {"actor/lr": rate} | data) for step, rate in ((1, 0.001), (2, 0.002)))
    assert read("verl", text, "lr") == [(1, 0.001), (2, 0.002)]


def test_early_verl_counts_from_zero_and_a_cut_line_gives_nothing(read):
    first = "".join(verl_line(step, {"timing/gen": 5, "timing/update_actor": 2.5}, "{:.3f}") for step in (0, 1))
    assert read("verl", first, "wait_s", "train_s", "step_s") == [(1, 5, 2.5, None), (2, 5, 2.5, None)]
    line = verl_line(1, {"timing_s/step": 101.882, "timing_per_token_ms/gen": 0.012})
    for end in range(len(line)):
        found = read("verl", line + line.replace("step:1 ", "step:2 ")[:end], "step_s", "samples")
        assert found == [(1, 101.882, None), (2, 101.882, None)][: len(found)]


def slime_log(rollouts, steps, timer="step_time"):
    text = ""
    for rollout in rollouts:
        text += f"rollout {rollout}: {{'rollout/total_lengths': 50.0}}\n"
        for step in range(rollout * steps, (rollout + 1) * steps):
            figures = {"train/opd_reverse_kl": float(step), "train/global_batch_size": 8, "train/step": step}
            text += f"step {step}: {figures}\ncritic-step {7 * step}: {{'train/critic-loss': 1.0}}\n" * 2
        text += f"perf {rollout + 1}: {{'perf/rollout_time': 5.0}}\nperf {rollout}: {{'perf/{timer}': 9.0}}\n"
    return text


@pytest.mark.parametrize(
    ("first", "steps", "timer"), [(0, 1, "total_train_time"), (0, 2, "step_time"), (5, 3, "step_time")]
)
def test_an_update_of_slime_is_a_rollout_however_many_steps_it_takes(read, first, steps, timer):
    rollouts = range(first, first + 3)
    text = slime_log(rollouts, steps, timer)
    wanted = [(each + 1, 9, 8 * steps, 400 * steps, each * steps + (steps - 1) / 2) for each in rollouts]
    columns = ("step_s", "samples", "train_tokens", "reverse_kl")
    assert read("slime", text, *columns) == wanted
    crashed = text[: text.rindex("\nstep")] + "\n"
    assert read("miles", [crashed, slime_log(rollouts[1:], steps, timer)], *columns) == wanted
    lines = text.splitlines(keepends=True)
    for end in range(1, len(lines)):
        found = read("slime", "".join(lines[:end]), *columns)
        assert found == wanted[: len(found)] or [row[:2] for row in found] in (
            [(first + 1, None)],
            [(first + 1, None), (first + 2, None)],  # the sampler has run ahead
        )


def nemo_step(step, of, seconds, result="Loss: 0.1"):
    return (
        f"===== Step {step}/{of} =====\n▶ Generating responses for batch of size 64...\n  • {result}\n"
        f"  • Total step time: {seconds:.2f}s\n  • generation: 5.00s (50.0%)\n"
        "  • prepare_for_generation/transfer_and_update_weights: 1.00s (10.0%)\n"
    )


def nemo_epoch(epoch, steps=(1, 2, 3)):
    return f"===== Epoch {epoch}/9 =====\n" + "".join(nemo_step(step, 3, 3 * epoch - 3 + step) for step in steps)


@pytest.mark.parametrize(
    ("logs", "updates"),
    [
        (nemo_epoch(1) + nemo_epoch(2) + nemo_epoch(3, [1]), range(1, 8)),
        ([nemo_epoch(1) + nemo_epoch(2, [1, 2]), nemo_epoch(2, [2, 3])], range(1, 7)),
        (nemo_epoch(1) + nemo_epoch(2, [1]) + nemo_epoch(1, [3]) + nemo_epoch(2), range(1, 7)),
        (nemo_epoch(4, [2, 3]), [11, 12]),
        (nemo_step(3, 3, 9) + nemo_epoch(4, [1]), [9, 10]),
        (nemo_step(3, 3, 9).partition("\n")[2] + nemo_epoch(4, [1]), [9, 10]),
        (nemo_step(3, 3, 3) + nemo_step(1, 3, 4), [3, 4]),
        ("".join(f"0: 2026-01-02T03:04:05Z {line}\n" for line in nemo_epoch(2).splitlines()), [4, 5, 6]),
    ],
)
def test_nemo_rls_updates_are_counted_through_the_epochs(read, logs, updates):
    assert read("nemo-rl", logs, "step_s", "wait_s", "sync_s", "samples") == [(n, n, 5, 1, 64) for n in updates]


def test_with_dynamic_sampling_an_epoch_is_short_and_the_batch_unknown(read):
    one, two = (f"===== Epoch {n}/2 =====\n" + nemo_step(1, 3, n, "Avg Filtered Reward: 0.5") for n in (1, 2))
    assert read("nemo-rl", one + two, "step_s", "samples") == [(1, 1, None), (2, 2, None)]
    with pytest.raises(BadInput, match="earlier logs"):
        read("nemo-rl", two)


def test_prime_rls_console_old_and_new(read):
    new = "SUCCESS Step {} | {:>7} | Loss 0.1 | Grad. Norm {} | LR {}.00e-06 | MFU 8.3%\n"
    others = "Step 2 |    9.0s | Reward 0.5 | Turns 1.0\nMicro Step 3/4 | Loss 0.1 | Entropy 0.2\n"
    times = ["850ms", "31.4s", "2m 14s", "1h 5m"]
    text = "".join(new.format(n, time, "0.0000" if n == 1 else "0.5000", n) for n, time in enumerate(times, 1))
    assert read("prime-rl", text + others, "step_s", "grad_norm", "lr") == [
        (1, 0.85, None, None),
        (2, 31.4, 0.5, 1e-6),
        (3, 134, 0.5, 2e-6),
        (4, 3900, 0.5, 3e-6),
    ]
    assert read("prime-rl", new.format(0, "1.0s", "0.5000", 1)) == [(1,)]
    resumed = "Resuming training from checkpoint step 4\nStarting from step {0} (total_tokens=9)\n" + new
    for first in (4, 5):  # before July 2026, and since
        text = resumed.replace("{0}", str(first)).format(first, "1.0s", "0.5000", 1)
        assert read("prime-rl", text.replace(" | ", "\xa0|\xa0")) == [(5,)]
    old = "Step 7 | Time: 5.13s | Loss: 0.1 | Grad. Norm: 0.2500 | LR: 1.00e-06 | MFU: 8.3%"
    assert read("prime-rl", json.dumps({"message": old}), "step_s", "grad_norm") == [(8, 5.13, 0.25)]


def export(axis, key, values, run="my - run"):
    rows = [[axis, *(f"{run} - {key}{copy}" for copy in ("", "__MIN", "__MAX"))]]
    rows += [[step, value, value, value] for step, value in values.items()]
    return "\n".join(",".join(f'"{cell}"' for cell in row) for row in rows)


@pytest.mark.parametrize(
    ("framework", "axis", "first", "step", "train"),
    [
        ("verl", "Step", 1, "timing_s/step", "timing_s/update_actor"),
        ("slime", "rollout/step", 0, "perf/step_time", "perf/actor_train_time"),
        ("prime-rl", "step", 0, "time/step", "time/forward_backward"),
        ("prime-rl", "Step", 1, "time/step", "time/forward_backward"),
        ("nemo-rl", "Step", 1, "timing/train/total_step_time", "timing/train/policy_training"),
    ],
)
def test_wandbs_charts_are_joined_and_claim_no_more(read, framework, axis, first, step, train):
    charts = [export(axis, step, {first: 127.717, first + 1: 9}), export(axis, train, {first: "", first + 1: 3})]
    found = read(framework, charts, "step_s", "train_s", "filtered", "samples", "grad_norm")
    assert found == [(1, 127.717, None, None, None, None), (2, 9, 3, None, None, None)]


def test_wandbs_history_has_bare_keys(read):
    text = ",_step,timing_s/step,actor/grad_norm,val/text\n0,0,,,a\n1,1,9.5,NaN,\n"
    ((update, seconds, gradient),) = read("verl", text, "step_s", "grad_norm")
    assert (update, seconds, math.isnan(gradient)) == (1, 9.5, True)


TABLE = "update,step_s\n1,9\n"
SLIME = slime_log([0], 2)
CHART = export("Step", "timing_s/step", {1: 9})


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
@pytest.mark.parametrize(("framework", "text"), [("table", TABLE), ("slime", SLIME), ("verl", CHART)])
def test_compressed_files_are_read(read, packer, framework, text):
    assert read(framework, packer.compress(text.encode()), "step_s") == [(1, 9)]


def tarred(text):
    packed, member = io.BytesIO(), tarfile.TarInfo("log")
    member.size = len(text)
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


JSON_ROWS = {
    "verl": lambda step: json.dumps({"step": step, "data": {"timing_s/step": 9, "perf/time_per_step": 9}}),
    "prime-rl": lambda step: json.dumps({"step": step, "time/step": 9}),
}


@pytest.mark.parametrize("framework", JSON_ROWS)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda row: f"{row},\n",
        lambda row: f"{row[:-1]}, }}\n",
        lambda row: f"\ufeff{row}\n",
        lambda row: f"{row[:-9]}{row}\n",
        lambda row: row,
    ],
    ids=["comma after", "comma within", "joined files", "after a cut row", "no line end"],
)
def test_a_whole_row_of_json_is_read_whatever_stands_around_it(read, framework, spoil):
    row = JSON_ROWS[framework]
    assert read(framework, f"{row(1)}\n{spoil(row(2))}{row(3)}\n", "step_s") == [(1, 9), (2, 9), (3, 9)]


def test_an_update_that_is_lost_to_a_damaged_line_is_spoken_of(tmp_path):
    row, log = JSON_ROWS["verl"], tmp_path / "log.bz2"
    log.write_bytes(bz2.compress(f"{row(1)}\n{row(2)[:-3]}\n{row(3)}\n".encode(), compresslevel=1))
    _, remarks = read_rows(load_spec("verl", "h100x3", None, None, []), [log], None)
    assert remarks == ["Lines are missing or damaged between updates 1 and 3."]


REFUSED = [
    ("verl", SLIME, "given-0 is the output of miles or slime"),
    ("table", gzip.compress(SLIME.encode()), "given-0 is the output of miles or slime"),
    ("table", CHART, "Use `opd import verl`"),
    ("slime", TABLE, "Use `opd import table`"),
    ("verl", "", "is empty"),
    ("verl", "step:0 - val/score:0.5\n", "first validation"),
    ("prime-rl", "Step 2 | 9.0s | Reward 0.5\n", "Give the trainer's log"),
    ("slime", "step 4: {'train/step': 4}\nstep 5: {'train/step': 5}\n", "Give the whole log"),
    ("slime", gzip.compress(SLIME.encode())[:-20], "cut or damaged"),
    ("slime", tarred(SLIME), "is an archive"),
    ("verl", [CHART, export("Step", "timing_s/gen", {1: 9}, "other")], "2 runs"),
    ("verl", [CHART, "a log"], "some are exports"),
    ("verl", CHART[:-3] + '"12"', "a mean over several runs"),
    ("verl", export("Step", "critic/score/mean", {1: 9}), "no figure that is read"),
    ("verl", export("Relative Time (Process)", "timing_s/step", {100: 9}), "not numbered by update"),
    ("slime", export("Step", "perf/step_time", {3: 9, 7: 9}), "rollout/step as the chart's x axis"),
    ("table", '{"updates": [{"update": 1, "step_s": 9', "not valid JSON"),
    ("slime", export("rollout/step", "perf/step_time", {0: 9, 2: 9, 4: 9}), "Export every update"),
    ("verl", export("Step", "timing_s/step", {"": "min", 1: 9}), "'min' is a unit"),
    ("verl", json.dumps([{"step": 1, "data": {"timing_s/step": 9}}], indent=1), "one JSON array"),
    ("table", "update,step_s\n#REF!,9\n2,9\n", "'#REF!' is not a number"),
    ("table", '{"meta": {}}', "holds no update"),
    ("table", '{"updates": [{"update": 1, "step_s": "slow"}]}', "entry 1: step_s"),
]


@pytest.mark.parametrize(("framework", "content", "words"), REFUSED, ids=[words for _, _, words in REFUSED])
def test_a_refusal_gives_its_true_reason_and_the_users_own_path(read, tmp_path, framework, content, words):
    with pytest.raises(BadInput, match=words) as refusal:
        read(framework, content)
    assert str(tmp_path / "given-0") in str(refusal.value)
