"""A layout's values for one framework alone."""

import pytest

from opd.shared.errors import BadInput
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import Start, new_attempt
from opd.shared.spec.loader import load_layout, load_spec
from opd.tools.campaign.resolve import members_of, resolve


def pace(layout):
    return layout.in_flight, layout.trainer.tokens_per_gpu, layout.teacher.memory_fraction


def test_each_framework_gets_the_values_of_its_published_runs():
    found = {name: pace(load_spec(name, "h100x3").layout) for name in ("verl", "miles", "prime-rl")}
    assert found == {"verl": (256, 32768, 0.8), "miles": (160, 16384, 0.8), "prime-rl": (160, 16384, 0.5)}


def test_what_a_user_writes_wins_over_an_inherited_section(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: h100x3\nin_flight: 160\nteacher: {memory_fraction: 0.6}\n")
    assert pace(load_spec("verl", str(tmp_path / "mine.yaml")).layout) == (160, 32768, 0.6)
    assert load_spec("verl", "h100x3", settings=["layout.in_flight=200"]).layout.in_flight == 200


def test_a_section_is_for_its_framework_alone_however_that_is_spelt(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: h100x3\nframeworks:\n  Prime_RL: {in_flight: 99}\n  slime:\n")
    found = [load_spec(name, str(tmp_path / "mine.yaml")).layout.in_flight for name in ("prime-rl", "slime")]
    assert found == [99, 160]


@pytest.mark.parametrize(
    ("section", "message"),
    [("{verll: {in_flight: 9}}", "Did you mean verl"), ("{miles: {in_flite: 9}}", "in_flight"), ("[verl]", "section")],
)
def test_a_mistake_in_any_section_is_refused(tmp_path, section, message):
    (tmp_path / "mine.yaml").write_text(f"extends: h100x3\nframeworks: {section}\n")
    with pytest.raises(BadInput, match=message):
        resolve("verl", str(tmp_path / "mine.yaml"), None, "example", [], needs_site=False)


@pytest.mark.parametrize("is_only_queued", [False, True])
def test_a_run_that_began_on_the_general_values_resumes_on_them(tmp_path, is_only_queued):
    spec, run = load_spec("verl", "h100x3", site="example"), RunFolder(tmp_path)
    run.write_spec(spec.model_copy(update={"layout": load_layout("h100x3")}), [])
    if is_only_queued:
        (tmp_path / "jobs").mkdir()
    else:
        new_attempt(tmp_path, Start(stage="train", gpus=24, snapshot="s"))
    ((resumed, _),) = members_of([spec], 1, tmp_path)
    assert pace(resumed.layout) == (160, 16384, 0.5)
    other = load_spec("verl", "h100x3", site="example", settings=["layout.in_flight=200"])
    assert members_of([other], 1, tmp_path)[0][0].layout.in_flight == 200
