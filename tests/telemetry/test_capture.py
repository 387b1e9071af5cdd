import threading

import pytest

from opd.shared.files import read_log
from opd.shared.telemetry.capture import Capture, wanted_series
from opd.shared.telemetry.hardware import Hardware
from opd.shared.telemetry.node import parse_gpus
from support.commands import wait_for
from support.evidence import GENERATED, node_readings
from support.servers import scripted

LISTING = """\
0, GPU-aaa1, 97, 71234, 612.35, NVIDIA H100 80GB HBM3
1, GPU-bbb2, 0, 1, [N/A], NVIDIA H100 80GB HBM3
Unable to determine the device handle for GPU 0000:2D:00.0: Unknown Error
3, GPU-ddd4, 50, 1000, 70.00, NVIDIA H100 80GB HBM3
"""


def rows(path):
    return list(read_log(path))


def test_a_stuck_endpoint_delays_no_other_and_errors_are_recorded(tmp_path):
    release = threading.Event()
    replies = {"/broken": (500, ""), "/empty": (200, "")}

    def answer(path, body):
        if path == "/stuck":
            release.wait(30)
        return replies.get(path, (200, f"# HELP x\nother 1\n{GENERATED} 1.5e+03\n"))

    capture = Capture(tmp_path, 0.01)
    with scripted(answer) as url:
        for name in ("stuck", "broken", "empty", "good"):
            capture.watch(name, "policy", f"{url}/{name}")
        wait_for(lambda: all(len(rows(tmp_path / f"{name}.jsonl")) > 3 for name in ("good", "broken", "empty")))
        capture.watch("broken", "policy", f"{url}/moved")
        wait_for(lambda: "series" in rows(tmp_path / "broken.jsonl")[-1])
        capture.stop()
        release.set()
    assert rows(tmp_path / "good.jsonl")[0]["series"] == {GENERATED: 1500}
    assert rows(tmp_path / "broken.jsonl")[0]["error"] == "HTTP 500"
    assert "series" not in rows(tmp_path / "empty.jsonl")[0]


def test_only_wanted_and_finite_series_are_kept():
    page = (
        'vllm:generation_tokens_total{model_name="a} 1 \\"b"} 7 1700000000000\r\n'
        "vllm:generation_tokens_created 1.7e9\nvllm:num_requests_running NaN\nvllm:prompt_tokens_total 1e999\n"
        "sglang:token_usage 0.25"
    )
    assert wanted_series(page) == {
        'vllm:generation_tokens_total{model_name="a} 1 \\"b"}': 7,
        "sglang:token_usage": 0.25,
    }


@pytest.mark.parametrize(
    ("visible", "uses"), [(None, [0.97, 0, 0.5]), ("3,0", [0.5, 0.97]), ("GPU-ddd", [0.5]), ("", []), ("-1", [])]
)
def test_gpus_are_counted_within_those_that_we_were_given(visible, uses):
    assert [gpu["use"] for gpu in parse_gpus(LISTING, visible)] == uses


def test_a_lost_gpu_does_not_shift_the_roles_of_the_others():
    assert [gpu["gpu"] for gpu in parse_gpus(LISTING, None)] == [0, 1, 3]


def test_a_node_is_captured_with_the_roles_of_the_moment(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text(f"#!/bin/sh\nprintf '%s' '{LISTING}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    capture, roles, path = Capture(tmp_path, 60), {0: "policy"}, tmp_path / "nodes" / "2.jsonl"
    capture.watch_node(2, lambda: roles)
    wait_for(lambda: rows(path))
    roles[1] = "trainer"
    capture.finish()
    first, last = wait_for(lambda: len(rows(path)) == 2 and rows(path))
    assert [(gpu["role"], gpu["power_w"]) for gpu in first["gpus"]] == [("policy", None), (None, 612.35)]
    assert (last["gpus"][1]["role"], last["gpus"][1]["memory_gb"]) == ("trainer", 74.694)


def test_without_a_gpu_only_host_memory_is_captured(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    capture = Capture(tmp_path, 60)
    capture.watch_node(0, dict)
    (row,) = wait_for(lambda: rows(tmp_path / "nodes" / "0.jsonl"))
    capture.stop()
    assert row["host_memory_gb"] > 0
    assert "gpus" not in row


def test_a_discovered_placement_holds_from_the_start_and_idle_gpus_use_energy(tmp_path):
    node_readings(tmp_path, 0, range(5, 1800, 5), ["policy", "policy", None])
    node_readings(tmp_path, 0, range(1800, 3601, 5), ["teacher", "policy", None])
    hardware = Hardware(tmp_path, paid_gpus=3, whole_nodes=True)
    assert hardware.mean_by_role("use", 0, 1000) == pytest.approx({"teacher": 0.6, "policy": 0.6, "unused": 0})
    assert hardware.energy_kwh(0, 3600) == pytest.approx(0.9)
    assert Hardware(tmp_path, paid_gpus=2, whole_nodes=False).energy_kwh(0, 3600) == pytest.approx(0.6)
    assert Hardware(tmp_path, paid_gpus=6, whole_nodes=True).energy_kwh(0, 3600) is None


def test_on_one_machine_only_the_runs_own_gpu_counts(tmp_path):
    node_readings(tmp_path, 0, [5, 10], [None, None])
    assert Hardware(tmp_path, paid_gpus=1, whole_nodes=False).mean_by_role("power_w", 0, 10) == {"shared": 300}
    assert Hardware(tmp_path, paid_gpus=0, whole_nodes=False).energy_kwh(0, 10) is None


def test_a_gap_in_the_gpu_readings_is_null(tmp_path):
    node_readings(tmp_path, 0, [*range(5, 51, 5), *range(100, 201, 5)], ["trainer"])
    hardware = Hardware(tmp_path, paid_gpus=1, whole_nodes=True)
    assert (hardware.coverage(0, 100), hardware.energy_kwh(0, 100), hardware.host_memory_gb(0, 100)) == (
        0.5,
        None,
        None,
    )
    assert hardware.peak_by_role("memory_gb", 100, 200) == {"trainer": 70}
