"""GPUs that bill by the hour are released, whatever becomes of the client."""

import contextlib
import signal
import threading
import time

import psutil
import pytest

from opd.hosted.fireworks import watchdog
from opd.hosted.resources import Resource, Resources
from opd.shared.errors import RunFailed
from opd.tools.campaign.executors.hosted.control import cancel_hosted, release_leftovers, spent_usd
from support.commands import TAG, background, tagged, wait_for
from support.hosted.server import Fault

pytestmark = pytest.mark.slow

LONG = {"updates": 100_000, "checkpoint_every": 100_000}


@pytest.fixture
def campaign(hosted, tmp_path, monkeypatch):
    """A watchdog outlives its client on purpose, so each test ends its own."""
    monkeypatch.setenv(TAG, str(tmp_path))
    yield hosted("dedicated")
    for process in watchdogs(tmp_path):
        with contextlib.suppress(psutil.Error):
            process.kill()


def watchdogs(tag):
    found = []
    for process in tagged(tag):
        with contextlib.suppress(psutil.Error):
            found += [process] * (watchdog.__name__ in process.cmdline())
    return found


def training(campaign, client):
    wait_for(lambda: len(campaign.service.adam) >= 2 or client.poll() is not None, 180)
    assert client.poll() is None, client.stdout.read()
    assert len(campaign.service.resources) == 2


def test_ids_are_on_disk_and_watched_before_anything_is_created(campaign, tmp_path):
    before = []
    campaign.service.on_create = lambda name: before.append(
        (name in [each.name for each in Resources(campaign.path).live()], len(watchdogs(tmp_path)))
    )
    result = campaign.run().succeeded()
    assert before == [(True, 1), (True, 1)]
    assert "Fireworks confirms" in result.out
    assert not campaign.service.resources
    wait_for(lambda: not watchdogs(tmp_path))

    trainer, deployment = Resources(campaign.path).all()
    seconds = 4 * trainer.seconds + 2 * deployment.seconds
    assert sum(each["gpu_seconds"] for each in campaign.read("ledger.json")["stages"].values()) == pytest.approx(
        seconds
    )
    assert campaign.estimated_usd == spent_usd(campaign.folder) == pytest.approx(seconds * 6 / 3600)
    assert 0 < sum(update.cost_usd for update in campaign.updates()) < campaign.estimated_usd


def test_the_watchdog_releases_everything_after_kill_9(campaign, tmp_path):
    with background(campaign.argv(**LONG), tmp_path) as client:
        training(campaign, client)
        assert {each.get("hotLoadTransitionType") for each in campaign.service.resources.values()} == {None, "SYNC"}
        assert not any(campaign.service.key in word for each in tagged(tmp_path) for word in each.cmdline())
        client.kill()
        wait_for(lambda: not watchdogs(tmp_path))
        assert not campaign.service.resources
        campaign.assert_no_key(client.stdout.read())
    assert not Resources(campaign.path).live()
    assert "The client has ended" in (campaign.path / "hosted" / "watchdog.log").read_text()


def test_the_watchdog_releases_everything_when_the_client_hangs(campaign, tmp_path):
    patience = {"site__hosted__stall_timeout": "12s", "site__hosted__shutdown_margin": "1s"}
    with background(campaign.argv(**LONG, **patience), tmp_path) as client:
        training(campaign, client)
        client.send_signal(signal.SIGSTOP)
        wait_for(lambda: not campaign.service.resources)
    assert "stopped making progress" in (campaign.path / "hosted" / "watchdog.log").read_text()


def test_the_watchdog_keeps_the_budget_when_the_client_does_not(campaign):
    name, listed = "accounts/test/deployments/ours", Resources(campaign.path)
    campaign.service.resources = {name: {"state": "READY"}, "accounts/test/deployments/theirs": {"state": "READY"}}
    campaign.path.mkdir()
    costly = {"gpus": 2, "usd_per_hour": 3600, "billing_since": time.time(), "was_up": True}
    listed.add([Resource(kind="deployment", name=name, url=campaign.service.url, **costly)])
    with watchdog.start(campaign.path, hang_s=3600, usd=1) as process:
        assert process.wait(120) == 0
    assert list(campaign.service.resources) == ["accounts/test/deployments/theirs"]
    assert not listed.live()
    assert "The budget is used up" in (campaign.path / "hosted" / "watchdog.log").read_text()


def test_cancel_makes_a_live_client_release_its_gpus(campaign, tmp_path):
    with background(campaign.argv(**LONG), tmp_path) as client:
        training(campaign, client)
        cancel_hosted(campaign.folder)
        assert not campaign.service.resources
        assert client.wait(60) == 128 + signal.SIGTERM
    assert campaign.folder.attempts("train")[-1].outcome.status == "stopped"
    assert campaign.saved()[-1]["update"] == campaign.state()["steps"] == len(campaign.updates())


def test_a_refused_delete_is_loud_until_cancel_succeeds(campaign, tmp_path, monkeypatch, capsys):
    campaign.service.faults = [Fault("DELETE .*/deployments/", 403)]
    result = campaign.run(site__hosted__shutdown_margin="2s")
    [name] = campaign.service.resources
    assert result.status == 1
    assert f"STILL BILLING: deployment {name} (2 GPUs, $12.00 an hour). The delete was refused (HTTP 403)" in result.err
    assert "trainer" not in result.err
    [trying] = watchdogs(tmp_path)
    trying.kill()

    spent, created = spent_usd(campaign.folder), campaign.service.count("POST .*/deployments$")
    with pytest.raises(RunFailed, match=f"STILL BILLING: deployment {name}"):
        cancel_hosted(campaign.folder)
    assert "STILL BILLING" in campaign.run(site__hosted__shutdown_margin="2s").err
    assert campaign.service.count("POST .*/deployments$") == created
    assert spent_usd(campaign.folder) > spent
    with monkeypatch.context() as without_key:
        without_key.delenv("FIREWORKS_API_KEY")
        with pytest.raises(RunFailed, match=r"STILL BILLING.*FIREWORKS_API_KEY is not set"):
            cancel_hosted(campaign.folder)

    campaign.service.faults = []
    cancel_hosted(campaign.folder)
    assert f"Released deployment {name}" in capsys.readouterr().out
    assert not campaign.service.resources
    assert spent_usd(campaign.folder) == pytest.approx(campaign.estimated_usd)


def test_a_slow_delete_is_neither_a_failure_nor_a_release(campaign, tmp_path, capsys):
    campaign.service.after_delete = ("JOB_STATE_DELETING_CLEANING_UP", "DELETING")
    result = campaign.run(site__hosted__shutdown_margin="2s").succeeded()
    assert "Fireworks is deleting trainer" in result.out
    assert "Fireworks confirms" not in result.out
    cancel_hosted(campaign.folder)
    assert "Fireworks is deleting trainer" in capsys.readouterr().out
    with pytest.raises(RunFailed, match=r"is deleting.*Nothing was started"):
        release_leftovers(campaign.folder, 0)
    assert len(Resources(campaign.path).live()) == 2

    campaign.service.resources.clear()
    wait_for(lambda: not watchdogs(tmp_path))
    assert not Resources(campaign.path).live()
    assert "STILL BILLING" not in (campaign.path / "hosted" / "watchdog.log").read_text()


@pytest.mark.parametrize("state", ["FAILED", "EXPIRED"])
def test_a_trainer_that_has_ended_badly_is_released_and_such_a_deployment_is_not(campaign, state):
    names = {"trainer": "accounts/test/rlorTrainerJobs/ours", "deployment": "accounts/test/deployments/ours"}
    campaign.service.resources = {name: {"state": "READY"} for name in names.values()}
    campaign.service.after_delete = (f"JOB_STATE_{state}", state)
    campaign.path.mkdir()
    listed, rest = Resources(campaign.path), {"gpus": 2, "usd_per_hour": 1, "billing_since": time.time()}
    listed.add([Resource(kind=kind, name=name, url=campaign.service.url, **rest) for kind, name in names.items()])
    for _ in range(2):  # the second look must not take the trainer for a late creation
        with pytest.raises(RunFailed, match="STILL BILLING: deployment"):
            release_leftovers(campaign.folder, 0)
        assert [each.kind for each in listed.live()] == ["deployment"]
    assert campaign.service.count("DELETE .*/rlorTrainerJobs/") == 1


def test_gpu_time_stops_at_the_budget_with_the_state_saved(campaign):
    # $1 a second, of which the last 60 are the margin. The watchdog would step in 45 seconds after the client.
    settings = {**LONG, "site__hosted__prices__gpu_hour": 600, "site__hosted__shutdown_margin": "60s"}
    assert "budget" in campaign.run(**settings, site__max_usd=100).err
    assert not campaign.service.seen  # too little to do more than start and stop

    def age_the_trainer():
        """As if it had been up for long enough to leave one margin of the budget."""
        wait_for(lambda: len(campaign.service.adam) >= 2, 180)
        listed = Resources(campaign.path)
        trainer, deployment = listed.all()
        usd = 1000 - 59 - deployment.seconds / 3
        listed.update(trainer.name, billing_since=trainer.billing_since + trainer.seconds - usd * 1.5)

    threading.Thread(target=age_the_trainer, daemon=True).start()
    result = campaign.run(**settings, site__max_usd=1000)
    assert "before passing the budget of $1,000.00" in result.err
    assert not campaign.service.resources
    assert 940 < campaign.estimated_usd < 1000
    assert campaign.saved()[-1]["update"] == campaign.state()["steps"] == len(campaign.updates())


def test_a_trainer_that_never_leaves_the_queue_is_released_and_gets_no_deployment(campaign):
    campaign.service.trainer_state = "JOB_STATE_PENDING"
    result = campaign.run(site__startup_timeout="3s")
    assert "Nothing finished in 00:00:03" in result.err
    assert campaign.service.count("POST .*/rlorTrainerJobs$") == 1
    assert not campaign.service.count("POST .*/deployments$")
    assert not campaign.service.resources


def test_a_shape_with_other_gpus_than_are_priced_is_refused(campaign):
    campaign.run(layout__hosted__dedicated__trainer_gpus=2).refused("4 x NVIDIA_B200_180GB", "prices 2 x B200")
    assert not campaign.service.count("POST")


@pytest.mark.parametrize("how", ["the terminal closes", "the watchdog dies"])
def test_the_client_saves_and_releases_when(campaign, tmp_path, how):
    with background(campaign.argv(**LONG), tmp_path) as client:
        training(campaign, client)
        client.send_signal(signal.SIGHUP) if how == "the terminal closes" else watchdogs(tmp_path)[0].kill()
        assert client.wait(60) == 1
        assert not campaign.service.resources
    assert campaign.saved()[-1]["update"] == campaign.state()["steps"] == len(campaign.updates())


@pytest.mark.parametrize("by", ["the watchdog", "opd cancel"])
def test_a_deployment_that_appears_after_its_release_is_released_again(campaign, by):
    name, listed = "accounts/test/deployments/late", Resources(campaign.path)
    campaign.path.mkdir()
    never_up = {"gpus": 2, "usd_per_hour": 1, "billing_since": time.time()}
    listed.add([Resource(kind="deployment", name=name, url=campaign.service.url, **never_up)])
    process = watchdog.start(campaign.path, hang_s=3600, usd=100)
    process.stdin.close()
    wait_for(lambda: not listed.live())
    if by == "opd cancel":
        process.kill()
    campaign.service.resources[name] = {"state": "READY"}
    if by == "opd cancel":
        release_leftovers(campaign.folder, 5)
    wait_for(lambda: not campaign.service.resources and not listed.live())
