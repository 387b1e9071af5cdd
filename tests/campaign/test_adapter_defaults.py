import pytest

from opd.frameworks.verl.adapter import Verl
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.ports import claimed_ports
from opd.tools.campaign.preview import stand_in_launch
from opd.tools.campaign.resolve import resolve_all


def specs(frameworks, layout="local", recipe=None):
    return resolve_all(frameworks, layout, recipe, None, [], needs_site=False, smoke=False)


@pytest.mark.parametrize(
    ("asked", "recipes"),
    [
        (("reference",), ["mini"]),
        (("verl",), ["opd-caesar"]),
        (("reference,verl",), ["opd-caesar", "opd-caesar"]),
        (("verl", "local", "mini"), ["mini"]),
        (("verl", "b200x2"), ["mopd"]),
    ],
)
def test_a_frameworks_local_recipe_replaces_mini_for_its_whole_set(monkeypatch, asked, recipes):
    monkeypatch.setattr(Verl, "local_recipe", "opd-caesar")
    assert [spec.recipe.name for spec in specs(*asked)] == recipes


def test_an_adapter_fills_in_the_spec_and_asks_for_ports(monkeypatch, tmp_path):
    def filled(_, spec):
        return spec.model_copy(update={"site": spec.site.model_copy(update={"name": spec.site.name + "+"})})

    monkeypatch.setattr(Verl, "with_defaults", filled)
    monkeypatch.setattr(Verl, "local_ports", 700)
    (spec,) = specs("verl")
    assert (spec.site.name, len(stand_in_launch(spec, RunFolder(tmp_path)).ports)) == ("local+", 700)


def test_blocks_of_ports_never_overlap():
    with claimed_ports(count=700) as one, claimed_ports(count=700) as other, claimed_ports() as small:
        assert len({*one, *other, *small}) == 700 + 700 + 31
