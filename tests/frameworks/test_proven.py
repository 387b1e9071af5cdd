"""Each plan against the settings of a published run that finished on GPUs."""

import pytest

from support.commands import SAMPLES, needs_samples
from support.proven import differences

RUNS = ["miles-b200x2", "miles-h100x3", "prime-rl-b200x2", "slime-b200x2", "verl-b200x2", "verl-h100x3"]


@needs_samples
@pytest.mark.parametrize("name", RUNS)
def test_every_difference_has_its_reason_on_the_frameworks_page(name):
    found = differences(SAMPLES / "proven" / f"{name}.json")
    assert [str(each) for each in found if not each.is_explained] == []
