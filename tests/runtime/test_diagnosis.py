import gzip
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.shared.files import write_bytes
from opd.shared.runtime import diagnosis
from opd.shared.runtime.attempts import Outcome, Start, new_attempt
from opd.shared.runtime.diagnosis import chunks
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
_PARTS = re.split(r"^#### (.*)\n", Path(__file__).with_name("diagnosis_logs.txt").read_text("utf-8"), flags=re.M)
LOGS = dict(zip(_PARTS[1::2], _PARTS[2::2], strict=True))
FAULTS = [line for cause, line in CASES if cause not in ("none", "time_limit", "preempted")]
UPDATES = [
    "(TaskRunner pid=3) step:7 - actor/pg_loss:0.01 - actor/grad_norm:0.4",
    "[2026-01-01 10:00:00] model.py:649 - step 7: {'train/loss': 0.03, 'train/grad_norm': 0.2}",
    "10:00:00 SUCCESS Step 7 | 51s | Loss 0.03 | Grad. Norm 0.4",
    "  • Total step time: 66.55s",
]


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


@needs_samples
def test_the_field_failures():
    folder = SAMPLES / "field-failures"
    expected = {name: each["cause"] for name, each in json.loads((folder / "expected.json").read_text()).items()}
    assert {name: diagnosis.diagnose_logs([folder / name]).cause for name in expected} == expected


@needs_samples
def test_the_logs_of_healthy_trainers_and_servers():
    logs = [log for each in ("logs/*.log", "field-logs/*.log", "engines/*_server.log") for log in SAMPLES.glob(each)]
    assert {diagnosis.diagnose_logs([log]).cause for log in logs} == {"none"}


@pytest.mark.parametrize("name", LOGS)
def test_whole_logs(tmp_path, name):
    assert cause_of(tmp_path, LOGS[name]).cause == name.partition(":")[0]


@pytest.mark.parametrize(
    "prefix", ["12: ", "\x1b[36m(Runner pid=7, ip=192.0.2.1)\x1b[0m ", "[36m(Runner pid=7)[0m ", " 3: [rank3]: "]
)
def test_a_prefix_changes_nothing(tmp_path, prefix):
    found = {name: cause_of(tmp_path, re.sub(r"(?m)^(?=.)", prefix, log)).cause for name, log in LOGS.items()}
    assert found == {name: name.partition(":")[0] for name in LOGS}


@pytest.mark.parametrize("update", UPDATES)
def test_a_line_that_training_outlives_is_no_cause(tmp_path, update):
    assert {cause_of(tmp_path, f"{fault}\n{update}\n").cause for fault in FAULTS} == {"none"}
    assert "none" not in {cause_of(tmp_path, f"{update}\n{fault}\n").cause for fault in FAULTS}


@pytest.mark.parametrize("end", ["SUCCESS RL trainer finished!", "Job 'a' succeeded", "run: finished, exit status 0"])
def test_a_line_after_a_clean_end_is_no_cause(tmp_path, end):
    assert {cause_of(tmp_path, f"{UPDATES[0]}\n{end}\n{fault}\n").cause for fault in FAULTS} == {"none"}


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


SPENT = "The run has cost $9.00, which all but reaches the site's max_usd. Raise it to go on."


@pytest.mark.parametrize(
    ("outcome", "logged", "cause"),
    [
        ({"process": "trainer", "exit_status": -9}, "", "killed"),
        ({"process": "trainer", "exit_status": 137}, WORDINGS["nccl_timeout"][0], "killed"),
        ({"process": "trainer", "exit_status": -9}, WORDINGS["host_oom"][0], "host_oom"),
        ({"process": "trainer", "exit_status": -6}, "CUDA error: an illegal memory access", "cuda_error"),
        ({"process": "trainer", "exit_status": 1}, "Training finished!\nOSError: Disk quota exceeded", "disk_full"),
        ({"process": "trainer", "exit_status": 1}, "Training finished!", "unknown"),
        (
            {"process": "trainer", "reason": "A fatal error: weight sync failed"},
            "",
            "weight_sync_mismatch",
        ),
        ({"by_watchdog": True, "reason": "The gradient of update 1 is not finite."}, "KeyError: 1", "diverged"),
        ({"by_watchdog": True, "reason": SPENT}, WORDINGS["gpu_oom"][0], "budget"),
        ({"status": "stopped", "reason": "Stopped before passing the budget of $5.00"}, "", "budget"),
        ({"status": "stopped", "reason": "Told to stop."}, WORDINGS["gpu_oom"][0], "none"),
        ({"cause": "of_a_later_version"}, "", "unknown"),
    ],
)
def test_an_outcome_that_names_no_cause(tmp_path, outcome, logged, cause):
    attempt = new_attempt(tmp_path, Start(stage="train"))
    attempt.write_outcome(Outcome(**{"status": "failed"} | outcome))
    write_bytes(attempt.log("trainer"), logged.encode())
    assert diagnosis.diagnose_attempt(attempt).cause == cause


@pytest.mark.parametrize(
    ("reason", "logged", "cause"),
    [
        ("The report job failed.", "OSError: [Errno 28] No space left on device", "disk_full"),
        ("Cannot write report.html: No space left on device.", "KeyError: 1", "disk_full"),
        ("The train job failed.", "srun: error: n1: task 0: Killed", "killed"),
        ("Too little is left of max_usd for the train job to save anything.", None, "budget"),
        ("The train job failed.", "Job 'a' succeeded", "unknown"),
    ],
)
def test_a_known_failure_is_never_none(tmp_path, reason, logged, cause):
    if logged:
        (tmp_path / "job.log").write_text(logged)
    found = diagnosis.diagnose_failure(reason, [tmp_path / "job.log"])
    assert (found.cause, found.evidence[-1]) == (cause, reason)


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


def test_the_evidence_of_a_long_line_holds_the_deciding_words(tmp_path):
    found = cause_of(tmp_path, "step:2 - " + "timing_s/gen:1.0 - " * 300 + "actor/grad_norm:nan - actor/lr:0.0\n")
    assert found.cause == "diverged"
    assert found.evidence[0].startswith("some.log:1: step:2 - ")
    assert "actor/grad_norm:nan" in found.evidence[0]
    assert len(found.evidence[0]) < 500


def test_a_fault_that_is_repeated_to_the_end_is_shown_where_it_began(tmp_path):
    found = cause_of(tmp_path, "accept: Too many open files\n" * 3000)
    assert (found.cause, found.evidence) == ("resource_limit", ["some.log:1: accept: Too many open files"])


@given(st.integers(0, 60), st.integers(1, 300))
def test_the_size_of_a_chunk_changes_nothing(tmp_path_factory, lines, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "_CHUNK", chunk)
        found = cause_of(tmp_path_factory.getbasetemp(), "all is well\n" * lines + "Disk quota exceeded")
    assert found.evidence == [f"some.log:{lines + 1}: Disk quota exceeded"]


def test_a_missing_log_is_bad_input(call):
    call("diagnose", "nowhere.log").refused("nowhere.log")


def test_an_empty_log_is_not_called_healthy_and_a_folders_gzipped_logs_are_read(call, tmp_path):
    (tmp_path / "job.err").touch()
    call("diagnose", tmp_path / "job.err").refused("is empty")
    call("diagnose", tmp_path).refused("is empty")
    (tmp_path / "job.out.gz").write_bytes(gzip.compress(b"torch.OutOfMemoryError: CUDA out of memory.\n"))
    assert '"gpu_oom"' in call("diagnose", tmp_path, "--json").succeeded().out
