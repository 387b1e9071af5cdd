import itertools
import json
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.shared.engines import metric_names as names
from opd.shared.telemetry.capture import wanted_series
from opd.shared.telemetry.windows import Servers
from support.commands import SAMPLES, needs_samples
from support.evidence import GENERATED, scrapes, vllm_series

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")


def servers(folder, *each, began=0, interval_s=5):
    for number, pages in enumerate(each):
        scrapes(folder, f"server-{number}", "policy", pages, interval_s)
    return Servers(folder, began)


def generated(found, start, end):
    return found.window("policy", start, end).increase(names.GENERATED_TOKENS)


def counter(values, series=GENERATED):
    return {5 * at: None if value is None else {series: value} for at, value in enumerate(values)}


def test_a_reset_loses_nothing_and_a_short_window_gets_its_share(tmp_path):
    found = servers(tmp_path, counter([0, 10, 30, 5]))
    assert generated(found, 0, 15) == 35
    assert generated(found, 6, 7) == pytest.approx(4)
    assert found.window("policy", 0, 15).increase(names.FINISHED_REQUESTS) is None
    assert found.window("teacher", 0, 15).coverage is None


def test_when_one_counter_falls_its_neighbours_began_again_too(tmp_path):
    pages = {0: vllm_series(), 5: vllm_series(100, requests=9), 10: vllm_series(150, requests=1)}
    assert generated(servers(tmp_path, pages), 0, 10) == 250


def test_a_restart_shows_in_the_start_time_even_if_no_counter_falls(tmp_path):
    pages = {t: {GENERATED: n, names.PROCESS_START: born} for t, n, born in [(0, 0, 1), (5, 100, 1), (10, 150, 7)]}
    assert generated(servers(tmp_path, pages), 0, 10) == 250


def test_one_engine_restarts_without_the_other_counting_twice(tmp_path):
    other = GENERATED.replace('"0"', '"1"')
    pages = {5 * at: {GENERATED: a, other: b} for at, (a, b) in enumerate([(0, 0), (100, 100), (10, 200)])}
    assert generated(servers(tmp_path, pages), 0, 10) == 310


def test_a_series_may_appear_late_or_be_missing_from_one_page(tmp_path):
    gauge, late = {"sglang:num_running_reqs": 0}, 'sglang:realtime_tokens_total{mode="decode"}'
    pages = {0: gauge, 5: gauge | {late: 40}, 10: gauge, 15: gauge | {late: 50}}
    idle = dict.fromkeys(pages, gauge)
    assert generated(servers(tmp_path, pages, idle), 0, 15) == 50


def test_copies_on_other_ranks_count_once_and_data_parallel_ranks_add_up(tmp_path):
    def page(tokens):
        ranks = itertools.product(range(12), range(2))
        name = 'sglang:realtime_tokens_total{{dp_rank="{}",mode="decode",moe_ep_rank="{}",pp_rank="{}",tp_rank="{}"}}'
        return {name.format(tp // 6, tp, pp, tp): tokens * (1 + tp // 6) for tp, pp in ranks}

    assert generated(servers(tmp_path, {0: page(0), 5: page(100)}), 0, 5) == 300


@pytest.mark.parametrize(
    "page",
    [
        {'vllm:prompt_tokens_by_source_total{source="local_compute"}': 70, "vllm:prompt_tokens_total": 100},
        {"vllm:prompt_tokens_total": 100, "vllm:prompt_tokens_cached_total": 30, "vllm:prefix_cache_hits_total": 30},
        {"vllm:prompt_tokens_total": 100, "vllm:prefix_cache_hits_total": 30, "vllm:gpu_prefix_cache_hits_total": 30},
        {"vllm:prompt_tokens_total": 100, "vllm:gpu_prefix_cache_hits_total": 30},
        {'sglang:realtime_tokens_total{mode="prefill_compute"}': 70, "sglang:prompt_tokens_total": 100},
        {"sglang:prompt_tokens_total": 100, "sglang:cached_tokens_total": 30},
    ],
)
def test_cache_hits_are_not_computed_tokens_under_any_name(tmp_path, page):
    text = "".join(f"{series} {value}\n" for series, value in page.items())
    window = servers(tmp_path, {5: wanted_series(text)}).window("policy", 0, 5)
    assert (window.increase(names.COMPUTED_PROMPT_TOKENS), window.increase(names.PROMPT_TOKENS)) == (70, 100)


def test_a_gap_at_a_windows_edge_is_null_and_one_inside_it_is_not(tmp_path):
    found = servers(tmp_path, counter([None if 8 < at < 20 else 10 * at for at in range(41)]))
    assert (generated(found, 0, 80), found.window("policy", 0, 80).coverage) == (None, 0.5)
    assert generated(found, 80, 200) is None
    assert (generated(found, 0, 200), found.window("policy", 0, 200).coverage) == (400, 0.7)
    assert generated(found, 100, 203) == 200  # the server left just before the update was logged
    assert generated(found, 100, 250) is None


def test_a_restart_inside_a_gap_loses_an_unknown_amount(tmp_path):
    assert generated(servers(tmp_path, counter([0, 100, *[None] * 10, 5, 10])), 0, 65) is None


def test_one_dead_server_makes_its_role_unknown(tmp_path):
    window = servers(tmp_path, counter([0, 10]), counter([None, None])).window("policy", 0, 5)
    assert (window.increase(names.GENERATED_TOKENS), window.coverage) == (None, 0)


def test_what_a_server_did_before_it_was_found_counts_only_if_it_falls_in_one_window(tmp_path):
    found = servers(tmp_path, {t: {GENERATED: t} for t in range(500, 701, 5)})
    assert generated(found, 0, 600) == 600
    assert generated(found, 0, 300) is generated(found, 300, 600) is None


def test_a_server_older_than_the_run_brings_none_of_its_past(tmp_path):
    pages = {t: {GENERATED: 10**6 + t, names.PROCESS_START: 1} for t in range(1001, 1102, 5)}
    assert generated(servers(tmp_path, pages, began=1000), 1000, 1101) == 100


def test_a_cut_or_damaged_file_stays_readable(tmp_path):
    servers(tmp_path, counter(range(0, 100, 10)))
    path = tmp_path / "server-0.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([*lines[:3], b"\0\0\0\n[]\n", *lines[4:9], lines[2], lines[9][:30]]))
    assert generated(Servers(tmp_path, 0), 0, 40) == 80


def test_buckets_with_different_edges_are_never_added(tmp_path):
    theirs = {f'sglang:e2e_request_latency_seconds_bucket{{le="{edge}"}}': 4 for edge in (0.1, "+Inf")}
    window = servers(tmp_path, {5: vllm_series(requests=4)}, {5: theirs}).window("policy", 0, 5)
    assert window.latency_quantiles(0.5) == [None]


def test_gauges_are_summed_over_servers_and_peak_on_the_fullest(tmp_path):
    def pages(name, *levels):
        return {5 * at: {"vllm:num_requests_running": 100 * each, name: each} for at, each in enumerate(levels)}

    found = servers(
        tmp_path, pages("vllm:kv_cache_usage_perc", 0, 0.2, 0.4), pages("vllm:gpu_cache_usage_perc", 0, 0.9, 0.1)
    )
    window = found.window("policy", 0, 10)
    assert (window.mean(names.RUNNING), window.peak(names.KV_USE)) == pytest.approx((80, 0.9))


@given(
    st.lists(st.tuples(st.floats(0.1, 9), st.integers(1, 10**6), st.booleans()), min_size=1, max_size=30),
    st.lists(st.floats(0, 1), max_size=12),
)
def test_windows_add_up_to_the_total(steps, cuts):
    now, value, born, pages = 0.0, 0, 1, {}
    for seconds, tokens, restarts in steps:
        now, value, born = now + seconds, tokens + value * (not restarts), born + 10 * restarts
        pages[now] = {GENERATED: value, names.PROCESS_START: born}
    with tempfile.TemporaryDirectory() as folder:
        found = servers(Path(folder), pages)
    parts = [generated(found, *pair) for pair in itertools.pairwise(sorted({0, now, *(now * cut for cut in cuts)}))]
    assert min(parts) >= 0
    assert sum(parts) == pytest.approx(sum(tokens for _, tokens, _ in steps))


def real_pages(engine):
    paths = (SAMPLES / "engines" / f"{engine}_metrics_{when}.prom" for when in ("before", "inflight", "after"))
    return {5 * at: wanted_series(path.read_text()) for at, path in enumerate(paths)}


@needs_samples
@pytest.mark.parametrize(
    ("engine", "first", "second"),
    [("vllm", (89, 1407, 1663, 16), (64, 7, 7, 1)), ("sglang", (40, 1289, 1951, 17), (87, 1, 14, 2))],
)
def test_the_engines_real_pages(tmp_path, engine, first, second):
    found = servers(tmp_path, real_pages(engine))
    quantities = (names.GENERATED_TOKENS, names.COMPUTED_PROMPT_TOKENS, names.PROMPT_TOKENS, names.FINISHED_REQUESTS)
    assert tuple(map(found.window("policy", 0, 5).increase, quantities)) == first
    assert tuple(map(found.window("policy", 5, 10).increase, quantities)) == second


@needs_samples
def test_an_old_sglang_is_read_by_the_counters_that_move_when_a_request_ends(tmp_path):
    pages = {t: {k: v for k, v in page.items() if "realtime" not in k} for t, page in real_pages("sglang").items()}
    found = servers(tmp_path, pages)
    assert generated(found, 0, 10) == 136
    assert found.window("policy", 0, 10).increase(names.COMPUTED_PROMPT_TOKENS) == 1965 - 677
    assert found.all[0].counts_at_finish(names.GENERATED_TOKENS)


def assert_promtool_agrees(folder, each, tokens, buckets, windows):
    """Promtool compares floats exactly, so it is asked whether each of our values is within 0.1% of its own."""
    found, asked = servers(folder, *each), []
    for start, end in windows:
        window, span = found.window("policy", start, end), f"[{end - start}s1ms]"  # Prometheus 3 leaves out the start
        ours = {f"sum(increase({tokens}{span}))": window.increase(names.GENERATED_TOKENS)}
        for quantile, value in zip((0.5, 0.9, 0.99), window.latency_quantiles(0.5, 0.9, 0.99), strict=True):
            ours[f"histogram_quantile({quantile}, sum by (le) (increase({buckets}{span})))"] = value
        for query, value in ours.items():
            close = f"abs({query} / {value!r} - 1) < bool 1e-3"
            asked.append({"expr": close, "eval_time": f"{end}s", "exp_samples": [{"labels": "{}", "value": 1}]})
    series = [
        {
            "series": name.replace("{", f'{{server="{number}",', 1),
            "values": " ".join(str(page[name]) for page in pages.values()),
        }
        for number, pages in enumerate(each)
        for name in pages[0]
        if "{" in name
    ]
    test = {"interval": "5s", "input_series": series, "promql_expr_test": asked}
    (folder / "test.yml").write_text(json.dumps({"rule_files": [], "evaluation_interval": "5s", "tests": [test]}))
    done = subprocess.run(
        ["promtool", "test", "rules", folder / "test.yml"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


@needs_promtool
def test_increases_and_quantiles_agree_with_promtool(tmp_path):
    draws, each = random.Random(0), []
    for restart in (17, 42):
        pages, totals = {}, vllm_series()
        for at in range(61):
            pages[5 * at] = totals = vllm_series() if at == restart else totals
            for _ in range(draws.randint(1, 5)):
                request = vllm_series(draws.randint(1, 9000), 0, 1, draws.lognormvariate(4, 1.3))
                totals = {name: totals[name] + request[name] for name in totals}
        each.append(pages)
    windows = [(0, 300), (0, 60), (60, 100), (100, 205), (205, 300), (150, 155)]
    assert_promtool_agrees(tmp_path, each, "vllm:generation_tokens_total", names.LATENCY_BUCKETS[0].name, windows)


@needs_promtool
@needs_samples
@pytest.mark.parametrize(
    ("engine", "tokens"),
    [("vllm", "vllm:generation_tokens_total"), ("sglang", 'sglang:realtime_tokens_total{mode="decode"}')],
)
def test_the_real_pages_agree_with_promtool(tmp_path, engine, tokens):
    buckets = f"{engine}:e2e_request_latency_seconds_bucket"
    assert_promtool_agrees(tmp_path, [real_pages(engine)], tokens, buckets, [(0, 5), (5, 10), (0, 10)])


def test_a_gap_inside_a_window_leaves_its_counters_and_not_its_gauges(tmp_path):
    gauges = {'vllm:num_requests_running{engine="0"}': 0, 'vllm:kv_cache_usage_perc{engine="0"}': 0}
    scrapes(tmp_path, "policy", "policy", {t: vllm_series(t) | gauges for t in (0, 5, 95, 100, 105, 110)})
    blind, seen = (Servers(tmp_path, 0).window("policy", *edges) for edges in ((0, 100), (100, 110)))
    assert (blind.increase(names.GENERATED_TOKENS), blind.mean(names.RUNNING), blind.peak(names.KV_USE)) == (
        100,
        None,
        None,
    )
    assert (seen.mean(names.RUNNING), seen.peak(names.KV_USE)) == (0, 0)
