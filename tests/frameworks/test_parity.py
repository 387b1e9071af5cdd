import json
import re

import pytest

from opd.shared.errors import BadInput
from opd.shared.parity import FIELDS
from opd.tools.campaign.parity import show_parity
from support.plans import plan_for, spec_for


def specs(layout, *settings):
    return [spec_for(framework, layout, "mopd", *settings) for framework in ("verl", "miles")]


def cells(out, field):
    return re.split(r" {2,}", next(line for line in out.splitlines() if line.strip().startswith(f"{field} ")).strip())


def test_each_field_is_the_same_or_has_its_reason(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    show_parity(specs("h100x3", "site.runtimes.verl.settings.actor_rollout_ref.actor.optim.lr=2e-6"), None)
    out = capsys.readouterr().out
    assert all(len(cells(out, field)) == 4 for field in FIELDS)
    assert cells(out, "optimizer.weight_decay")[1:] == ["0.0", "same", "same"]
    _, wanted, verl, miles = cells(out, "optimizer.lr")
    assert (wanted, miles) == ("1e-06", "same")
    assert f"{verl.removeprefix('differs ')} verl, optimizer.lr: The site sets" in out
    assert cells(out, "site: actor_rollout_ref.actor.optim.lr")[1:] == ["-", "2e-06", "-"]
    assert not list(tmp_path.iterdir())


def test_a_layouts_value_for_one_framework_is_not_called_the_same(capsys):
    show_parity(specs("h100x3"), None)
    assert cells(capsys.readouterr().out, "layout.trainer.tokens_per_gpu")[1:] == ["by framework", "32768", "16384"]


def test_a_loss_is_the_same_only_where_that_was_measured(capsys, monkeypatch):
    show_parity(specs("h100x3"), None)
    assert cells(capsys.readouterr().out, "loss")[2] == "same"
    monkeypatch.setattr("opd.frameworks.verl.settings.MEASURED", "an unmeasured claim")
    show_parity(specs("h100x3"), None)
    assert cells(capsys.readouterr().out, "loss")[2] == "not measured"


def test_a_field_without_a_counterpart_is_not_called_the_same(capsys):
    show_parity([spec_for(name, "serverless", "mopd-hosted") for name in ("tinker", "fireworks")], None)
    assert cells(capsys.readouterr().out, "layout.trainer.tensor_parallel")[2:] == ["does not apply"] * 2


def test_a_refusal_is_shown_and_stored_beside_the_others(capsys, tmp_path):
    teacher = "tasks.caesar_cipher.teacher={model: null, revision: null, url: 'http://127.0.0.1:9'}"
    for _ in range(2):
        show_parity(specs("h100x3", teacher), tmp_path)
    assert "Refused: verl cannot run" in capsys.readouterr().out
    stored = json.loads((tmp_path / "parity.json").read_text())["frameworks"]
    assert "url" in stored["verl"]["refused"]
    assert stored["miles"]["settings"] == json.loads((tmp_path / "miles/plan/plan.json").read_text())["settings"]


def test_nothing_is_shown_when_all_refuse_and_no_other_folder_is_written_to(tmp_path):
    with pytest.raises(BadInput, match=r"verl cannot run on serverless.*\nmiles cannot"):
        show_parity(specs("serverless"), None)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(BadInput, match="not empty"):
        show_parity(specs("h100x3"), tmp_path)


@pytest.mark.parametrize(
    ("framework", "layout", "loss"),
    [
        ("reference", "local", "same"),
        ("reference", "h100x3", "same"),
        ("tinker", "serverless", "not measured"),
        ("fireworks", "dedicated", "not measured"),
    ],
)
def test_the_reference_and_the_services_account_for_every_field(capsys, framework, layout, loss):
    show_parity([spec_for(framework, layout, None)], None)
    out = capsys.readouterr().out
    assert "unknown" not in out
    assert cells(out, "loss")[2] == loss


def test_the_reference_declares_what_it_ignores_of_a_layout():
    def deviations(*given):
        return {each.field for each in plan_for("reference", *given).deviations}

    assert deviations("local", "mini") == set()
    assert deviations("local", "mini", "layout.in_flight=8") == {"layout.in_flight"}
    assert deviations("h100x3") >= {"layout.nodes", "layout.trainer.context_parallel", "layout.policy.tensor_parallel"}
