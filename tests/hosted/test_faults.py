"""What a service does wrong, and what the user is then told."""

import pytest

from support.hosted.running import SERVERLESS, TARGETS
from support.hosted.server import Fault

pytestmark = pytest.mark.slow

SAMPLING = "asample|completions"


@pytest.mark.parametrize("target", TARGETS)
def test_a_refused_key(hosted, monkeypatch, target):
    campaign = hosted(target)
    key, campaign.service.key = campaign.service.key, "another"
    result = campaign.run().refused(f"refused the key in {campaign.service.name.upper()}_API_KEY")
    assert not campaign.service.count("POST .*(create_model|rlorTrainerJobs|deployments)")
    campaign.service.key = key
    campaign.assert_no_key(result.out, result.err)  # although the server repeated it


@pytest.mark.parametrize("target", SERVERLESS)
@pytest.mark.parametrize("route", [SAMPLING, "forward_backward"])
def test_a_billing_error_ends_the_run_instead_of_pausing_it_for_an_hour(hosted, target, route):
    campaign = hosted(target)
    campaign.service.faults = [Fault(route, 402, skip=1)]
    result = campaign.run()
    assert result.status == 1
    assert "billing problem (HTTP 402). Add credit" in result.err
    assert campaign.estimated_usd >= campaign.billed_usd
    campaign.assert_no_key(result.out, result.err)


@pytest.mark.parametrize("target", SERVERLESS)
def test_rate_limits_and_server_errors_are_announced_and_outlasted(hosted, target):
    campaign = hosted(target)
    campaign.service.faults = [
        Fault(SAMPLING, 429, skip=7, times=2),
        Fault(SAMPLING, 503, skip=7, times=1),
        Fault("optim_step", 500, skip=1, times=1, after_work=True),
    ]
    result = campaign.run().succeeded()
    assert result.out.count("is rate limiting this run (HTTP 429)") == 1
    assert "is having trouble (HTTP 500)" in result.out
    assert campaign.service.count("optim_step") == 4
    assert campaign.state()["steps"] == 3
    assert [update.samples for update in campaign.updates()] == [4, 4, 4]


@pytest.mark.parametrize(
    ("target", "status", "words"),
    [("tinker", 429, "kept rate limiting"), ("fireworks", 503, "kept failing (HTTP 503)")],
)
def test_trouble_that_lasts_ends_the_run(hosted, target, status, words):
    campaign = hosted(target)
    campaign.service.faults = [Fault(SAMPLING, status)]
    result = campaign.run(site__hosted__stall_timeout="5s")
    assert result.status == 1
    assert words in result.err
    campaign.assert_no_key(result.out, result.err)


def test_tinker_is_asked_about_the_model_before_anything_is_created(hosted):
    campaign = hosted("tinker")
    campaign.run(hosted__models="{tinker: bases}").refused("cannot train bases", "Did you mean base?")
    campaign.run(sampling__context_tokens=1024).refused("context of 1,024")
    assert not campaign.service.sessions


def test_the_fireworks_key_never_goes_to_tinkers_url(hosted, monkeypatch):
    tinker, fireworks = hosted("tinker").service, hosted("fireworks")  # TINKER_BASE_URL is now set
    fireworks.run(updates=1).succeeded()
    fireworks.run(site__hosted__fireworks_url=tinker.url).refused("Tinker's address", "FIREWORKS_API_KEY is not sent")
    campaign = hosted("tinker")
    monkeypatch.setenv("TINKER_API_KEY", fireworks.service.key)
    campaign.run().refused("TINKER_API_KEY does not hold a Tinker key")
    assert not tinker.seen
    assert not campaign.service.seen


@pytest.mark.parametrize(("target", "lag"), [("tinker", 1), ("fireworks", 0)])
def test_the_budget_stops_a_run_in_the_middle_of_an_update(hosted, target, lag):
    campaign, settings = hosted(target), {"updates": 12, "batch_prompts": 8, "max_policy_lag": lag}
    result = campaign.run(**settings, site__max_usd=0.44)
    assert result.status == 1
    assert "before passing the budget of $0.44" in result.err
    assert 0.35 < campaign.billed_usd <= campaign.estimated_usd <= 0.44
    done = len(campaign.updates())
    assert 0 < done < 12
    assert len(campaign.service.sampling) > 2 + 8 * done  # it had begun to sample the next
    assert campaign.saved()[-1]["update"] == campaign.state()["steps"] == done
    assert campaign.folder.attempts("train")[-1].outcome.status == "stopped"

    assert campaign.run(**settings, site__max_usd=0.44).status == 1
    assert campaign.billed_usd <= 0.44
    campaign.run(**settings, site__max_usd=5).succeeded()
    assert [update.update for update in campaign.updates()] == list(range(1, 13))
    assert len(campaign.service.adam) == campaign.state()["steps"] == 12


@pytest.mark.parametrize(
    "fault", [Fault("save_weights_for_sampler", 400, skip=3), Fault(SAMPLING, 429, skip=24)], ids=["publish", "stall"]
)
def test_updates_are_saved_when_only_sampling_fails(hosted, fault):
    campaign = hosted("tinker")
    campaign.service.faults = [fault]
    result = campaign.run(updates=9, max_policy_lag=0, check_teachers="false", site__hosted__stall_timeout="5s")
    assert result.status == 1
    assert campaign.saved()[-1]["update"] == campaign.state()["steps"] == len(campaign.updates()) == 3


def test_a_mistyped_teacher_is_found_before_another_is_trained(hosted):
    campaign = hosted("fireworks")
    teachers = {
        "hosted__teachers__caesar_cipher__checkpoint": None,
        "hosted__teachers__simple_geometry__checkpoint": "a/b/c",
    }
    result = campaign.run(**teachers)
    assert (result.status, campaign.service.adam) == (1, [])
    assert "Trying hosted.teachers.simple_geometry.checkpoint" in result.out
