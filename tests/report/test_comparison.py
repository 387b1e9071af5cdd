import json
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

from opd.shared.plan import Deviation, Plan, Setting
from opd.shared.run_folder import RunFolder
from opd.shared.spec.loader import load_layout
from opd.tools.analysis import noise
from opd.tools.analysis.case_study import build_case_study
from opd.tools.analysis.comparison import compare
from opd.tools.analysis.entries import Member, entries_of
from opd.tools.analysis.verdict import COST_PER_TOKEN, TIME_PER_UPDATE
from opd.tools.report.comparison import write_comparison
from support.evidence import add_attempt, add_benchmark, add_update, cluster_run, new_run

HOSTILE = '<b>&"$x$ | *_'


def other_plan(value=1):
    """A raw setting makes runs of one framework two entries."""
    return Plan(processes=[], settings=[Setting(field="site", key="--knob", value=value)])


def report_of(*runs):
    return compare(entries_of([Member(run, build_case_study(run)) for run in runs]))


def winners(report):
    return {each["measure"]: each["winner"] for each in report["verdict"]["findings"]}


def kinds(report):
    return {each["kind"] for each in report["warnings"]}


def test_no_winner_is_named_inside_the_noise(tmp_path):
    report = report_of(cluster_run(tmp_path / "a"), cluster_run(tmp_path / "b", seed=1, plan=other_plan()))
    assert set(winners(report).values()) == {None}
    assert len(winners(report)) == 4
    assert report["verdict"]["headline"].startswith("No winner")
    assert report["verdict"]["controlled"]


def test_each_measure_has_its_own_winner(tmp_path):
    quick = cluster_run(tmp_path / "quick", step_s=50)
    report = report_of(quick, cluster_run(tmp_path / "good", seed=1, final=0.85, plan=other_plan()))
    assert winners(report) == {
        "cost": "A",
        "update": "A",
        "score.caesar_cipher": "B",
        "score.simple_geometry": "B",
    }
    gap = next(each for each in report["paired"] if (each["a"], each["b"]) == ("A", "B"))
    assert gap["ci95"][0] < gap["difference"] < gap["ci95"][1] < 0
    assert gap["problems"] == 128


def test_quick_updates_on_short_samples_win_nothing(tmp_path):
    short = cluster_run(tmp_path / "short", step_s=70, response=3000, plan=other_plan())
    report = report_of(cluster_run(tmp_path / "long"), short)
    assert (winners(report)["update"], winners(report)["cost"]) == (None, "A")
    assert "knob=1 does less work" in report["verdict"]["findings"][-1]["text"]
    assert "tokens" in kinds(report)


def test_a_winner_must_beat_everybody(tmp_path):
    runs = [cluster_run(tmp_path / str(n), n, step, plan=other_plan(n)) for n, step in enumerate([50, 51, 200])]
    assert winners(report_of(*runs))["update"] is None


@pytest.mark.slow
def test_seeds_are_one_entry_and_their_spread_can_take_a_win_away(tmp_path):
    lucky = cluster_run(tmp_path / "lucky", seed=5, final=0.8, step_s=70, plan=other_plan())
    seeds = [
        cluster_run(tmp_path / str(n), n, step, final)
        for n, (step, final) in enumerate([(100, 0.6), (60, 0.78), (130, 0.7)])
    ]
    assert winners(report_of(lucky, seeds[0]))["score.caesar_cipher"] == "A"
    report = report_of(lucky, *seeds)
    assert [len(entry["runs"]) for entry in report["entries"]] == [1, 3]
    assert set(winners(report).values()) == {None}
    spread = next(each for each in report["seeds"] if each["measure"] == "score.caesar_cipher")
    assert (spread["entry"], spread["sd"]) == ("B", pytest.approx(0.09, abs=0.03))


@pytest.mark.slow
@pytest.mark.parametrize("measure", [COST_PER_TOKEN, TIME_PER_UPDATE], ids=["ratio", "median"])
def test_two_runs_of_one_process_are_seldom_told_apart(measure):
    draws = np.random.default_rng(0)
    pairs = [
        [noise.over_updates(draws.lognormal(0, 0.4, (19, 2)), measure.statistic) for _ in "ab"] for _ in range(200)
    ]
    assert sum(abs(a.value - b.value) > noise.margin([a], [b]) for a, b in pairs) <= 0.05 * len(pairs)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [({"settings": ["optimizer.lr=3e-6"]}, "recipe", "optimizer.lr"), ({"layout": "h100x4"}, "hardware", "32 x H100")],
)
def test_other_conditions_are_no_controlled_comparison(tmp_path, options, kind, words):
    report = report_of(cluster_run(tmp_path / "a"), cluster_run(tmp_path / "b", **options))
    assert not report["verdict"]["controlled"]
    assert report["warnings"][0]["kind"] == kind
    assert words in report["warnings"][0]["text"]


def test_more_hardware_can_win_on_time_and_not_on_cost(tmp_path):
    report = report_of(cluster_run(tmp_path / "a"), cluster_run(tmp_path / "b", step_s=75, layout="h100x4"))
    assert (winners(report)["rate"], winners(report)["cost"]) == ("B", None)


def test_a_hosted_run_is_never_a_controlled_comparison(tmp_path):
    plan = Plan(processes=[], deviations=[Deviation(field="student", reason="LoRA of rank 32.")])
    own, hosted = (new_run(tmp_path / name, "local", plan=plan if name == "b" else None) for name in "ab")
    spec = hosted.read_spec()
    hosted.write_spec(spec.model_copy(update={"layout": load_layout("serverless")}), [])
    report = report_of(own, hosted)
    assert not report["verdict"]["controlled"]
    assert any("hosted service, and departs from the recipe in student" in each["text"] for each in report["warnings"])


def test_a_seed_that_broke_off_does_not_make_its_entry_look_cheap(tmp_path):
    whole, broken = cluster_run(tmp_path / "a"), new_run(tmp_path / "b", settings=["seed=1"])
    add_update(add_attempt(broken, "train", 0, 20, "failed"), 1, 10)
    (entry,) = entries_of([Member(run, build_case_study(run)) for run in (whole, broken)])
    assert entry.figure("cost_usd") == build_case_study(whole)["summary"]["cost_usd"]


def broken_off(path, step_s, seed=1, **options):
    attempt = add_attempt(run := new_run(path, settings=[f"seed={seed}"], **options), "train", 0, 9 * step_s, "failed")
    for number in range(1, 9):
        add_update(attempt, number, number * step_s, [10**5], step_s=step_s)
    return run


def test_the_verdict_leaves_out_a_seed_that_broke_off_and_says_what_a_winner_lacks(tmp_path):
    whole, other = cluster_run(tmp_path / "a"), cluster_run(tmp_path / "b", step_s=150, plan=other_plan())
    findings = report_of(whole, other)["verdict"]["findings"]
    assert report_of(whole, broken_off(tmp_path / "slow", 900), other)["verdict"]["findings"] == findings
    quick, unpriced = (
        broken_off(tmp_path / "quick", 10, plan=other_plan(2)),
        cluster_run(tmp_path / "c", layout="b200x2"),
    )
    headline = report_of(quick, whole, unpriced)["verdict"]["headline"]
    assert (
        "with only 8 of its 20 updates, wins on cost per million trained tokens after start-up (unknown for b200x2)"
        in headline
    )


def test_a_target_is_not_called_missed_on_an_incomplete_benchmark(tmp_path):
    run = cluster_run(tmp_path / "a")
    add_benchmark(run, "update-20", {"caesar_cipher": 0.9}, complete=False)
    assert report_of(run)["targets"]["caesar_cipher"]["entries"] == {"A": []}


def test_a_copy_of_a_run_is_no_second_seed(tmp_path):
    run = cluster_run(tmp_path / "a")
    assert report_of(run, RunFolder(shutil.copytree(run.path, tmp_path / "b")))["seeds"] == []


def test_scores_on_other_problems_are_not_paired(tmp_path):
    runs = [cluster_run(tmp_path / "a"), cluster_run(tmp_path / "b", final=0.95, plan=other_plan())]
    path = runs[1].benchmarks / "update-20" / "summary.json"
    path.write_text(path.read_text().replace('"problems": {}', '"problems": {"caesar_cipher": "another set"}'))
    found = winners(report_of(*runs))
    assert (found["score.caesar_cipher"], found["score.simple_geometry"]) == (None, "B")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def mixed(tmp_path, call):
    """A hostile name with a deviation, an import, and a run that has not finished an update."""
    plan = Plan(
        processes=[],
        settings=[Setting(field="optimizer.lr", key="--lr", value=1e-6), Setting(field="site", key="--x", value="<i>")],
        deviations=[Deviation(field="max_policy_lag", reason="Late samples are <dropped>.")],
    )
    runs = [cluster_run(tmp_path / HOSTILE, plan=plan).path, "theirs", tmp_path / "starting"]
    add_attempt(new_run(runs[2]), "train", 0)
    (tmp_path / "t.csv").write_text("update,window_s,step_s\n" + "".join(f"{n},300,{290 + n}\n" for n in range(1, 21)))
    imported = ["--out", "theirs", "--credit", "A lab", "--score", "caesar_cipher=0.99"]
    call("import", "table", "t.csv", "--layout", "h100x3", *imported).succeeded()
    assert "wins on median time per update" in call("compare", *runs, runs[0], "--out", "out").succeeded().out
    return tmp_path / "out"


@pytest.mark.slow
def test_the_report_is_self_contained_and_names_stay_text(mixed):
    page, markdown = Page((mixed / "report.html").read_text()), (mixed / "report.md").read_text()
    assert not {"b", "i", "dropped", "script"} & set(page.tags)
    assert len(page.links) > 3
    assert all(link.startswith("data:") for link in page.links)
    for words in (HOSTILE, "Late samples are <dropped>.", "site: --x", "comes from A lab", "starting is partial"):
        assert words in page.text
    order = [
        "Answer",
        "Read with care",
        "Quality against cost",
        "Training",
        "Measure by measure",
        "Paired intervals",
        "Parity",
    ]
    assert re.findall(r"^## (.*)", markdown, re.MULTILINE)[:7] == order
    assert r'\<b\>\&"\$x\$ \| \*\_' in markdown
    report = json.loads((mixed / "report.json").read_text())
    assert [len(entry["runs"]) for entry in report["entries"]] == [1, 1, 1]
    assert winners(report)["score.caesar_cipher"] is None  # a reported score has no interval


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_in_a_browser_nothing_is_fetched_and_the_page_fits_a_phone(mixed, tmp_path):
    (mixed / "frame.html").write_text(
        '<iframe src="report.html" style="width: 360px; border: 0" onload="const w = contentWindow, d = w.document; '
        "document.title = [d.documentElement.scrollWidth <= 360, [...d.images].every(i => i.naturalWidth > 0), "
        "w.performance.getEntriesByType('resource').length, d.querySelectorAll('b').length]\"></iframe>"
    )
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}"]
    argv = ["chromium", *flags, *offline, "--dump-dom", (mixed / "frame.html").as_uri()]
    assert "<title>true,true,0,0</title>" in subprocess.run(argv, capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
def test_one_run_has_a_report_of_its_own_which_is_the_same_each_time(tmp_path):
    run = cluster_run(tmp_path / "run")
    report = write_comparison([run], run.path)
    assert re.search(r"score by \+0\.[34]\d\d on caesar_cipher and \+0\.[34]", report["verdict"]["headline"])
    write_comparison([run], tmp_path / "again")
    assert (run.path / "report.html").read_bytes() == (tmp_path / "again" / "report.html").read_bytes()


def test_what_is_no_run_or_no_folder_is_refused(tmp_path, call):
    run = new_run(tmp_path / "run")
    call("compare", run.path, tmp_path, "--out", "out").refused("not a run folder")
    call("compare", run.path, "--out", run.spec_path).refused("is a file")
    assert "has no benchmark" in call("compare", run.path, "--out", "out").succeeded().out
