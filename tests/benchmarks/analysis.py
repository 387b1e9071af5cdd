"""What capture and the case study cost, as ratios of CPU time within one run.

    PYTHONPATH=tests python tests/benchmarks/analysis.py [PAGE.prom ...]

The pages are `/metrics` pages saved from real servers. Without any, a page of vLLM's size is made up.
"""

import argparse
import itertools
import multiprocessing
import random
import re
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from opd.shared.distill.journal import Journal
from opd.shared.engines.metric_names import PROCESS_START
from opd.shared.files import read_log
from opd.shared.records import Sample, Update
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import Outcome
from opd.shared.tasks.store import sources, splits_of
from opd.shared.telemetry.capture import Capture, wanted_series
from opd.tools.analysis.case_study import write_case_study
from support.evidence import add_attempt, new_run, node_readings, scrapes, vllm_series
from support.servers import scripted

ROLES = ["policy"] * 6 + ["teacher"] * 2
INTERVAL_S, UPDATE_S, RUN_S = 5, 270, 5400
SPAWN = multiprocessing.get_context("spawn")


def made_up_page():
    lines = [f"{series} {value}" for series, value in vllm_series(90, 90, 1).items()]
    filler = 'vllm:histogram_{}_seconds_bucket{{engine="0",le="{}.0",model_name="Qwen/Qwen3.6-35B-A3B"}} 17.0'
    return "\n".join([*lines, *itertools.starmap(filler.format, itertools.product(range(26), range(22))), ""])


def alone(function, *args):
    """In a fresh process, so that its imports, CPU time and peak memory are its own."""
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(function, *args).result()


def capture_share(url, seconds):
    with tempfile.TemporaryDirectory() as folder:
        capture, cpu, wall = Capture(Path(folder), INTERVAL_S), time.process_time(), time.monotonic()
        for number, role in enumerate(ROLES):
            capture.watch(f"server-{number}", role, f"{url}/{number}")
        capture.watch_node(0, dict)
        time.sleep(seconds)
        share = (time.process_time() - cpu) / (time.monotonic() - wall)
        capture.stop()
        good = sum("series" in row for path in Path(folder).glob("*.jsonl") for row in read_log(path))
    assert good >= len(ROLES) * (seconds // INTERVAL_S - 1)
    return share


def write_run(folder, pages, seconds):
    """Real problems, 128 responses an update of 12,000 tokens on average, and every scrape of 8 servers and 3 nodes."""
    run, draws, problems = new_run(folder, settings=[f"updates={seconds // UPDATE_S}"]), random.Random(0), []
    for source in sources(run.read_spec().recipe):
        run.data.write(source, splits := splits_of(source))
        problems += splits["train"]
    attempt, times = add_attempt(run, "train", 0), range(INTERVAL_S, seconds + 1, INTERVAL_S)
    for number in range(1, seconds // UPDATE_S + 1):
        samples = []
        for problem in draws.sample(problems, 128):
            tokens = draws.randint(100, 24_000)
            text = f"{'hmm ' * tokens}</think><answer>{problem.answer}</answer>"
            samples.append(Sample(number, problem.task, problem.problem_id, 100, tokens, "stop", number - 1, text))
        Journal(attempt.path).add(Update(number, number * UPDATE_S, 260, 60, 200), samples)
    attempt.write_outcome(Outcome(status="done", ended_at=seconds))
    for number, (role, page) in enumerate(zip(ROLES, itertools.cycle(pages))):
        series = {name: value for name, value in wanted_series(page).items() if name != PROCESS_START}
        scrapes(attempt.captures, f"server-{number}", role, {t: {k: v * t for k, v in series.items()} for t in times})
    for node in range(3):
        node_readings(attempt.captures, node, times, ["trainer" if node == 0 else "policy"] * 8)


def case_study(folder):
    """CPU seconds without the imports and with them, and the peak of resident memory in MB."""
    import reasoning_gym  # noqa: F401

    began = time.process_time()
    rows = write_case_study(RunFolder(folder))["updates"]
    assert all(row["rollout_tokens"] and row["energy_kwh"] and row["train_score"] for row in rows)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    peak_kb = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return time.process_time() - began, usage.ru_utime + usage.ru_stime, peak_kb / 1000


def prometheus_client_s(pages, scrapes_each=25):
    """Timed on some scrapes of each server, and scaled to them all: a page costs the same each time."""
    began = time.process_time()
    for _, page in zip(ROLES * scrapes_each, itertools.cycle(pages)):
        assert sum(len(family.samples) for family in text_string_to_metric_families(page))
    return (time.process_time() - began) * RUN_S / INTERVAL_S / scrapes_each


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pages", nargs="*", type=Path)
    parser.add_argument("--capture-seconds", type=int, default=60)
    options = parser.parse_args()
    pages = [path.read_text() for path in options.pages] or [made_up_page()]
    print(f"Pages of {', '.join(f'{len(page) / 1000:.0f}' for page in pages)} kB")

    with scripted(lambda path, body: (200, pages[int(path[1:]) % len(pages)])) as url:
        print(f"Capture of 8 servers: {alone(capture_share, url, options.capture_seconds):.2%} of a core (target: 1%)")

    found = []
    for seconds in (RUN_S, 10 * RUN_S):
        with tempfile.TemporaryDirectory() as folder:
            alone(write_run, Path(folder), pages, seconds)
            found.append(alone(case_study, Path(folder)))
        print("Case study of {} minutes: {:.1f} s, {:.1f} s with imports, {:.0f} MB".format(seconds // 60, *found[-1]))
    parsing = prometheus_client_s(pages)
    print(f"prometheus_client on the 90 minutes' pages: {parsing:.0f} s, {parsing / found[0][1]:.0f} x (target: 10)")
    print(f"Ten times the run: {found[1][0] / found[0][0]:.1f} x as long, without imports (target: 12, and 500 MB)")


if __name__ == "__main__":
    main()
