import json
import math
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.frameworks.registry import adapter_for
from opd.frameworks.slime_family.logs import metrics_by_update
from opd.shared.records import Update
from support.commands import SAMPLES, needs_samples
from support.slime_family import FRAMEWORKS

MILES = adapter_for("miles")
TRAINER = "\x1b[36m(MegatronTrainRayActor pid=7, ip=192.0.2.1)\x1b[0m [2026-01-02 03:04:{:06.3f} actor] x.py:1 - {}\n"
TIMERS = (
    "'perf/train_wait_time': 6.0, 'perf/log_probs_time': 1.0, 'perf/actor_train_time': 2.0, 'perf/step_time': 9.0, "
    "'perf/update_weights_time': 0.5, 'perf/actor_train_tok_per_s': 200.0"
)
LINES = [
    "(RolloutManager pid=3) [2026-01-02 03:04:01] y.py:2 - perf 0: {'rollout/buffer/stale_samples': 1, "
    "'rollout/buffer/cancelled_samples': 2, 'perf/rollout_time': 5.0}\n",
    TRAINER.format(2, "rollout 0: {'rollout/total_lengths': 50.0}"),
    TRAINER.format(3, "step 0: {'train/opd_reverse_kl': np.float64(0.25), 'train/grad_norm': nan}"),
    TRAINER.format(4.5, f"perf 0: {{{TIMERS}}} [repeated 2x across cluster]"),
    TRAINER.format(5, "passrate 7: {'passrate/pass@1': 0.5}"),
    TRAINER.format(6, "step 1: {'train/opd_reverse_kl': 0.125, 'train/lr-pg_0': 1e-06}"),
]
FIRST = Update(
    update=1,
    ended_at=datetime(2026, 1, 2, 3, 4, 4, 500_000, UTC).timestamp(),
    step_s=9.0,
    wait_s=6.0,
    train_s=2.0,
    logprob_s=1.0,
    sync_s=0.5,
    samples=8,
    train_tokens=400,
    filtered=3,
    reverse_kl=0.25,
    grad_norm=math.nan,
)


def attempt_with(folder, text):
    (folder / "logs").mkdir(exist_ok=True)
    (folder / "logs/trainer.log").write_text(text)
    return folder


@given(st.permutations(LINES + LINES[1:4]), st.integers(0, 200))
def test_lines_may_repeat_come_in_any_order_and_end_cut(tmp_path_factory, lines, cut):
    text = "".join(lines) + TRAINER.format(9, f"perf 1: {{{TIMERS}}}")[:cut]
    attempt = attempt_with(tmp_path_factory.mktemp("attempt"), text)
    assert MILES.updates(attempt) == [FIRST]
    assert MILES.read_logs([attempt / "logs/trainer.log"]) == [FIRST, Update(2, reverse_kl=0.125, lr=1e-6)]


def test_a_save_belongs_to_the_update_that_was_saved(tmp_path):
    saving = TRAINER.format(8, "Timer save_model end (elapsed: 3.5s)")
    second = TRAINER.format(9, f"perf 1: {{{TIMERS}, 'perf/save_model_time': 3.46}}")
    attempt = attempt_with(tmp_path, "".join(LINES) + saving + second + saving)
    assert [each.save_s for each in MILES.updates(attempt)] == [3.46, 3.5]


def test_an_attempt_that_has_logged_nothing_has_nothing(tmp_path):
    assert MILES.updates(tmp_path) == MILES.endpoints(tmp_path) == MILES.placements(tmp_path) == []


@needs_samples
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_real_logs_yield_their_expected_values(framework):
    log = SAMPLES / "logs" / f"{framework}.log"
    expected = json.loads(log.with_suffix(".expected.json").read_text())
    updates, metrics = adapter_for(framework).read_logs([log]), metrics_by_update([log])
    assert [each.update for each in updates] == [each["update"] for each in expected["updates"]]
    renamed = {"train_s": "actor_train_s", "sync_s": "weight_sync_before_s", "filtered": "stale_dropped"}
    for update, wanted in zip(updates, expected["updates"], strict=True):
        for field in ("step_s", "wait_s", "reverse_kl", "grad_norm", "lr", *renamed):
            assert getattr(update, field) == wanted[renamed.get(field, field)], field
        assert (update.samples, update.train_tokens) == (expected.get("samples_per_update"), wanted.get("total_tokens"))
        for name, key in expected["keys"].items():
            assert metrics[update.update].get(key.partition(",")[0]) == wanted[name], name
