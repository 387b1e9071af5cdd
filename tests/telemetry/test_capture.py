import threading

import pytest

from opd.shared.engines import metric_names as names
from opd.shared.files import append_log, read_log
from opd.shared.telemetry.capture import Capture
from opd.shared.telemetry.windows import RoleWindows
from support.commands import wait_for
from support.servers import scripted

TOKENS = 'vllm:generation_tokens_total{engine="0"}'


def test_a_stuck_endpoint_delays_no_other_and_errors_are_recorded(tmp_path):
    release = threading.Event()

    def answer(path, body):
        if path == "/stuck":
            release.wait(30)
        return (500, "") if path == "/broken" else (200, f"# HELP x\nother 1\n{TOKENS} 1.5e+03\n")

    capture = Capture(tmp_path, 0.01)
    with scripted(answer) as url:
        for name in ("stuck", "broken", "good"):
            capture.watch(name, "policy", f"{url}/{name}")
        wait_for(lambda: len(list(read_log(tmp_path / "good.jsonl"))) > 3 and (tmp_path / "broken.jsonl").exists())
        capture.stop()
        release.set()
    assert next(read_log(tmp_path / "good.jsonl"))["series"] == {TOKENS: 1500}
    assert "series" not in next(read_log(tmp_path / "broken.jsonl"))


def test_windows_survive_a_reset_and_are_null_beyond_the_capture(tmp_path):
    append_log(
        tmp_path / "a.jsonl", [{"t": t, "role": "policy", "series": {TOKENS: v}} for t, v in enumerate([0, 10, 30, 5])]
    )
    windows = RoleWindows(tmp_path, "policy")
    assert windows.increase(names.GENERATED_TOKENS, 0, 3) == 35
    assert windows.increase(names.GENERATED_TOKENS, 1.25, 1.75) == pytest.approx(10)
    assert windows.increase(names.GENERATED_TOKENS, 2, 4) is None
    assert windows.increase(names.FINISHED_REQUESTS, 0, 3) is None
    assert RoleWindows(tmp_path, "teacher").increase(names.GENERATED_TOKENS, 0, 3) is None
