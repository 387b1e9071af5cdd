import pytest

from opd.shared.records import Update
from opd.shared.runtime.watchdog import Watchdog
from opd.shared.spec.loader import load_spec


def watchdog(*settings, **fields):
    limits = ["site.update_timeout=100s", "site.startup_timeout=1000s", *settings]
    return Watchdog(load_spec("reference", "h100x3", settings=limits), started_at=0, **fields)


def updates(*norms, reverse_kl=0.004):
    return [Update(number, grad_norm=norm, reverse_kl=reverse_kl) for number, norm in enumerate(norms, 1)]


def test_each_phase_has_its_deadline_and_only_an_update_renews_it():
    dog = watchdog()
    assert dog.check(5000, [], all_started=False) is None
    assert dog.check(5000, [], True) is dog.check(6099, [], True) is None
    assert dog.check(6101, [], True).cause == "hang"
    assert dog.check(6102, updates(1), True) is dog.check(6201, updates(1), True) is None
    assert "after update 1" in dog.check(6203, updates(1), True).reason
    assert dog.check(6204, updates(*[1] * 9), True) is dog.check(7300, updates(*[1] * 9), True) is None  # a save
    assert dog.check(7301, updates(*[1] * 20), True) is None
    assert "did not exit" in dog.check(8402, updates(*[1] * 20), True).reason


@pytest.mark.parametrize(
    ("norms", "reason"),
    [
        ((1, float("nan"), 1), "not finite"),
        ((float("inf"),), "not finite"),
        ((1, 0, 0, 0), "zero for 3"),
        ((1, None, None, None), "no finite gradient"),
        ((None, None, None), None),
        ((0, 0, 1, 0, None), None),
    ],
)
def test_gradients(norms, reason):
    found = watchdog().check(1, updates(*norms), True)
    assert reason in found.reason if reason else found is None


@pytest.mark.parametrize(
    ("reverse_kl", "stops"),
    [(0.004, False), (0.8, False), (None, False), (11.2, True), (0.0, True), (-3, True), (float("nan"), True)],
)
def test_the_first_reverse_kl_is_judged_only_where_we_could_not_probe(reverse_kl, stops):
    first = updates(1, reverse_kl=reverse_kl)
    assert bool(watchdog(teachers_are_probed=False).check(1, first, True)) == stops
    assert watchdog().check(1, first, True) is None
    assert watchdog("check_teachers=false", teachers_are_probed=False).check(1, first, True) is None


def test_the_dollar_cap_counts_earlier_attempts():
    dog = watchdog("site.max_usd=247.84", spent_before_usd=100)
    assert dog.check(3479, [], False) is None
    assert "max_usd. No update had finished" in dog.check(3481, [], False).reason  # two minutes are kept for the dumps


def test_the_time_limit():
    assert watchdog("site.time_limit=1h").check(3600, [], False).cause == "time_limit"


def test_a_sharper_teacher_may_give_a_negative_reverse_kl_at_a_low_temperature():
    dog = watchdog("sampling.temperature=0.5", teachers_are_probed=False)
    assert dog.check(1, updates(1, reverse_kl=-0.3), True) is None
