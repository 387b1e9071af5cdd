import pytest

from opd.tools.analysis.case_study import build_case_study
from opd.tools.report.dashboard import PANELS
from support.evidence import add_attempt, add_update, cluster_run, new_run


def titles(run):
    rows = build_case_study(run)["updates"]
    return {panel.title for panel in PANELS if panel.labels(rows)}


def test_a_run_without_updates_still_has_a_dashboard(tmp_path, call):
    run = new_run(tmp_path / "run")
    call("plot", run.path).succeeded()
    assert run.dashboard.read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_run_in_progress_gets_the_panels_that_it_has_data_for(tmp_path, call):
    run = new_run(tmp_path / r'<b>&"$\x$ 实验')
    attempt = add_attempt(run, "train", 0)
    add_update(attempt, 1, 100, step_s=50)
    with (attempt.path / "updates.jsonl").open("a") as file:
        file.write('{"update": 2, "ste')
    assert call("plot", run.path).succeeded().err == ""
    assert titles(run) == {
        "Seconds per update",
        "Response length (tokens)",
        "Samples cut short or dropped",
        "Trained tokens per update",
        "Policy throughput (tokens/s per GPU)",
    }


@pytest.mark.slow
def test_a_cluster_run_gets_every_panel_of_its_servers_and_gpus(tmp_path, call):
    run = cluster_run(tmp_path / "run", captured=True)
    call("plot", run.path).succeeded()
    left_out = {panel.title for panel in PANELS} - titles(run)
    assert left_out == {
        "Score of the trained samples",
        "Reverse KL to each teacher (nats per token)",
        "Gradient norm",
        "Learning rate",
        "Server throughput (tokens/s)",
    }
