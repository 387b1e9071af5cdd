import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.hosted.billing import Charge, Statement, total, windows
from opd.hosted.estimate import estimate
from opd.hosted.ledger import BudgetReached, Ledger, read_books
from opd.hosted.prices import Rates, Usage, below_list, rates_for
from opd.shared.errors import BadInput
from opd.shared.spec.hosted import SERVICES
from opd.shared.spec.loader import load_spec
from opd.tools.campaign.executors.hosted.reconcile import reconcile

DOLLAR_A_TOKEN = Rates("today", prefill=1e6, sample=1e6, train=1e6)


def lines(framework, layout, *settings):
    spec = load_spec(framework, layout, settings=settings)
    return {line.stage: line for line in estimate(spec, rates_for(spec))}


@pytest.mark.parametrize(("framework", "train"), [("tinker", 1.177), ("fireworks", 2.14)])
def test_the_default_recipe_is_priced_by_stage(framework, train):
    priced, sampled = lines(framework, "serverless"), (200 * 0.45 + 8000 * 1.335) / 1e6
    distilled = sampled + (8200 * (0.45 + train) + 1.335) / 1e6
    assert priced["student"].expected_usd == pytest.approx(20 * 128 * distilled)
    assert priced["baseline"].expected_usd == pytest.approx(2 * 128 * 8 * sampled)
    assert priced["benchmarks"].expected_usd == pytest.approx(2 * priced["baseline"].expected_usd)
    by_rl = 200 * 256 * (sampled + 8200 * train / 1e6) + 128 * 8 * sampled
    assert priced["teacher-caesar_cipher"].expected_usd == pytest.approx(by_rl)
    assert all(3.5 < line.ceiling_usd / line.expected_usd < 4.1 for line in priced.values())


def test_gpu_time_is_priced_by_the_hour_and_has_no_ceiling():
    student = lines("fireworks", "dedicated", "layout.hosted.dedicated.replicas=2")["student"]
    assert student.expected_usd == pytest.approx(20 * 128 * 8200 / 7000 / 3600 * 8 * 13)
    assert student.ceiling_usd is None


def test_a_catalogue_teacher_needs_prices_and_a_price_below_the_list_is_named():
    big = "hosted.teachers.caesar_cipher=Qwen/Larger"
    with pytest.raises(BadInput, match="Qwen/Larger has other prices"):
        lines("tinker", "serverless", big)
    assert lines("tinker", "serverless", big, "site.hosted.prices={prefill: 2, sample: 5}")
    tinkers = ["site.hosted.prices.train=1.177"]
    assert [below_list(load_spec(name, "serverless", settings=tinkers)) for name in SERVICES] == [[], ["train"]]


def test_a_price_is_never_guessed():
    with pytest.raises(
        BadInput, match=r"no tinker price for Other/Model.*hosted\.prices\.prefill, hosted\.prices\.train"
    ):
        lines("tinker", "serverless", "hosted.models.tinker=Other/Model", "site.hosted.prices.sample=1")
    spec = load_spec("tinker", "serverless", settings=["site.hosted.prices.train=2"])
    assert rates_for(spec) == Rates("the site file", prefill=0.45, sample=1.335, train=2)


@pytest.mark.slow
@given(st.lists(st.tuples(st.integers(1, 30), st.floats(0, 1), st.booleans()), max_size=16), st.integers(1, 120))
def test_what_is_sent_never_passes_the_budget_and_is_on_disk_first(tmp_path_factory, requests, budget):
    run, sent, lock = tmp_path_factory.mktemp("ledger"), [], threading.Lock()
    ledger = Ledger(run, DOLLAR_A_TOKEN, budget, margin_s=0)

    def request(most, share, answered):
        with ledger.spending(Usage(sample=most)) as used:
            with lock:
                sent.append(round(most * share))
                assert sum(sent) <= read_books(run).usd + 1e-9 <= budget + 2e-9  # as a kill would leave it
            if answered:
                used(Usage(sample=round(most * share)))

    with ThreadPoolExecutor(4) as pool:
        errors = [each.exception() for each in [pool.submit(request, *each) for each in requests]]
    assert all(error is None or isinstance(error, BudgetReached) for error in errors), errors
    assert sum(sent) <= ledger.spent_usd <= budget
    for (most, _, _), error in zip(requests, errors, strict=True):
        assert error is None or ledger.spent_usd + most > budget  # none is refused that would have fitted


def test_a_request_in_flight_at_a_kill_is_counted_once(tmp_path):
    killed = Ledger(tmp_path, DOLLAR_A_TOKEN, 100, margin_s=0)
    killed.begin("student")
    with killed.spending(Usage(sample=40)):
        killed.save()
        for _ in range(2):
            Ledger(tmp_path, DOLLAR_A_TOKEN, 100, margin_s=0).save()
    assert json.loads((tmp_path / "ledger.json").read_text())["estimated_usd"] == {"student": 40}


@given(st.integers(1_700_000_000, 1_900_000_000), st.integers(0, 50 * 86_400))
def test_billing_windows_are_whole_hours_of_at_most_14_days(start, seconds):
    found = list(windows(start, start + seconds))
    assert found[0][0].timestamp() <= start <= start + seconds < found[-1][1].timestamp()
    assert all(timedelta(0) < end - begin <= timedelta(days=14) and end.timestamp() % 3600 == 0 for begin, end in found)
    assert [end for _, end in found[:-1]] == [begin for begin, _ in found[1:]]


@pytest.mark.parametrize(
    ("charges", "until", "wanted"),
    [
        ([], 200, (None, False)),
        ([Charge("other", 9.0), Charge("ours", None)], 200, (None, False)),
        ([Charge("ours", 2.0), Charge("ours", None)], 200, (2.0, False)),
        ([Charge("ours", 2.0)], 50, (2.0, False)),
        ([Charge("ours", 2.0), Charge("ours", 1.0), Charge("other", 9.0)], 200, (3.0, True)),
    ],
)
def test_missing_billing_rows_never_mean_nothing_is_owed(charges, until, wanted):
    assert total(Statement(charges, until), ["ours"], ended_at=100) == wanted


@pytest.mark.slow
def test_a_run_is_reconciled_with_tinkers_bill(hosted, capsys):
    campaign = hosted("tinker")
    campaign.run(updates=1).succeeded()
    reconcile(campaign.folder, None)
    assert "Billed: unknown" in capsys.readouterr().out
    assert campaign.read("hosted/billing.json")["billed_usd"] is None

    hour = {"bucket_start": "2026-01-01T00:00:00Z", "bucket_end": "2026-01-01T01:00:00Z"}
    row = hour | {"estimated_cost_usd": 1.25, "event_info": {"type": "training", "token_count": 1}}
    rows = [row | {"session_id": session} for session in (*campaign.service.sessions * 2, "someone else's")]
    campaign.service.bill = {"data": rows, "cost_data_through": "2100-01-01T00:00:00Z"}
    reconcile(campaign.folder, None)
    assert f"Billed: $2.50, {2.5 / campaign.estimated_usd:.2f} times the estimate" in capsys.readouterr().out
    reconcile(campaign.folder, 3.0)
    assert campaign.read("hosted/billing.json")["billed_usd"] == 3
