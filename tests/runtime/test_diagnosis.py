import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.shared.files import write_bytes
from opd.shared.runtime import diagnosis
from opd.shared.runtime.attempts import Outcome, Start, new_attempt
from support.commands import SAMPLES, needs_samples

# Model-written and model-labelled, from the programs' usual wordings.
WORDINGS = {
    "gpu_oom": [
        "RuntimeError: CUDA error: out of memory",
        "gpu-1:77:77 [0] include/alloc.h:103 NCCL WARN Cuda failure 2 'out of memory'",
        "ValueError: No available memory for the cache blocks. Try increasing `gpu_memory_utilization`",
    ],
    "host_oom": [
        "slurmstepd: error: Detected 1 oom_kill event in StepId=12.0. Some of the step tasks have been OOM Killed.",
        "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes.",
        "MemoryError",
    ],
    "port_in_use": ["zmq.error.ZMQError: Address already in use (addr='tcp://*:5555')"],
    "stale_file_handle": ["OSError: [Errno 116] Stale file handle: '/nfs/cache/a.json'"],
    "disk_full": ["OSError: [Errno 122] Disk quota exceeded"],
    "weight_sync_mismatch": ["Failed to update parameter online: The size of tensor a (256) must match"],
    "context_overflow": ["The input (32770 tokens) is longer than the model's context length (32768 tokens)."],
    "missing_dependency": [
        "ImportError: libcudnn.so.9: cannot open shared object file",
        "bash: ray: command not found",
    ],
    "driver_mismatch": ["Failed to initialize NVML: Driver/library version mismatch"],
    "node_failure": [
        "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.",
        "CUDA error: uncorrectable ECC error",
    ],
    "nccl_timeout": ["[Rank 3] ProcessGroupNCCL's watchdog got stuck for 480 seconds"],
    "rendezvous_timeout": ["DistNetworkError: The client socket has timed out after 600s while trying to connect"],
    "time_limit": ["slurmstepd: error: *** JOB 1 ON a CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***"],
    "preempted": ["slurmstepd: error: *** JOB 1 ON a CANCELLED AT 2026-01-01T00:00:00 DUE TO JOB REQUEUE ***"],
    "unknown": ["KeyError: 'choices'", "Segmentation fault (core dumped)"],
    "none": [
        "WARNING: could not import deep_ep: No module named 'deep_ep'",
        "    except torch.OutOfMemoryError:",
        "step:3 - perf/max_memory_allocated_gb:61",
    ],
}
CASES = [(cause, line) for cause, lines in WORDINGS.items() for line in lines]


def cause_of(tmp_path, content):
    path = tmp_path / "some.log"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return diagnosis.diagnose_logs([path])


@needs_samples
def test_the_sample_failures(call):
    expected = json.loads((SAMPLES / "failures" / "expected.json").read_text())
    found = {
        name: json.loads(call("diagnose", SAMPLES / "failures" / name, "--json").succeeded().out) for name in expected
    }
    assert {name: each["cause"] for name, each in found.items()} == expected
    assert all(each["advice"] and bool(each["evidence"]) == (each["cause"] != "none") for each in found.values())


@pytest.mark.parametrize(("cause", "line"), CASES)
def test_usual_wordings(tmp_path, cause, line):
    assert cause_of(tmp_path, f"starting\n{line}\n").cause == cause


def test_the_first_cause_wins_over_its_echoes_and_what_follows_slurm_is_ignored(tmp_path):
    full, nccl, limit = (WORDINGS[cause][0] for cause in ("disk_full", "nccl_timeout", "time_limit"))
    assert cause_of(tmp_path, "\n".join([nccl, full, WORDINGS["gpu_oom"][0], limit])).cause == "disk_full"
    assert cause_of(tmp_path, "\n".join([nccl, limit])).cause == "nccl_timeout"
    assert cause_of(tmp_path, "\n".join([limit, nccl, full])).cause == "time_limit"


def test_a_failed_import_that_the_process_outlived_hides_nothing(tmp_path):
    outlived = "ERROR Failed to import Triton kernels. No module named 'triton_kernels.routing'\n"
    assert cause_of(tmp_path, outlived + WORDINGS["gpu_oom"][0]).cause == "gpu_oom"
    assert cause_of(tmp_path, outlived + "step\n" * 3000 + WORDINGS["time_limit"][0]).cause == "time_limit"
    assert cause_of(tmp_path, outlived + "step\n" * 3000).cause == "none"


@pytest.mark.parametrize(
    ("seen", "logged", "cause"),
    [
        ("node_failure", "gpu_oom", "gpu_oom"),
        ("node_failure", "nccl_timeout", "node_failure"),
        ("hang", "missing_dependency", "hang"),
        ("hang", "weight_sync_mismatch", "weight_sync_mismatch"),
        ("preempted", "disk_full", "preempted"),
    ],
)
def test_a_cause_that_was_inferred_from_silence_yields_to_a_root_cause(tmp_path, seen, logged, cause):
    attempt = new_attempt(tmp_path, Start(stage="train"))
    attempt.write_outcome(Outcome(status="failed", cause=seen, reason="Seen."))
    write_bytes(attempt.log("trainer"), WORDINGS[logged][0].encode())
    assert diagnosis.diagnose_attempt(attempt).cause == cause


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode().replace(b"fine", b"fine" + bytes(30)),
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: b"\xff\x00" + text.replace("OSError", "\x1b[31mOSError\x1b[0m").encode(),
    ],
)
def test_logs_as_they_are_saved(tmp_path, save):
    found = cause_of(tmp_path, save("fine\nOSError: [Errno 28] No space left on device\n"))
    assert found.evidence == ["some.log:2: OSError: [Errno 28] No space left on device"]


@given(st.integers(0, 60), st.integers(1, 300))
def test_the_size_of_a_chunk_changes_nothing(tmp_path_factory, lines, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(diagnosis, "_CHUNK", chunk)
        found = cause_of(tmp_path_factory.getbasetemp(), "all is well\n" * lines + "Disk quota exceeded")
    assert found.evidence == [f"some.log:{lines + 1}: Disk quota exceeded"]


def test_a_missing_log_is_bad_input(call):
    call("diagnose", "nowhere.log").refused("nowhere.log")
