import pytest

from opd.shared import cost
from support.evidence import add_attempt, new_run


@pytest.mark.parametrize(
    ("reported", "name", "same"),
    [
        ("NVIDIA H100 80GB HBM3", "H100", True),
        ("NVIDIA H100 PCIe", "H100-PCIe", True),
        ("NVIDIA H100 PCIe", "H100", False),
        ("NVIDIA H100 80GB HBM3", "H100-PCIe", False),
        ("NVIDIA GB200", "B200", False),
    ],
)
def test_a_gpu_is_known_by_its_model_and_form(reported, name, same):
    assert cost.is_gpu(reported, name) == same


def test_every_attempt_is_paid_for_by_its_own_gpus(tmp_path):
    run = new_run(tmp_path)
    add_attempt(run, "train", 0, 3600, "failed")
    last = add_attempt(run, "benchmark", 4000, 5800, gpus=8)
    assert cost.spent_usd(run, run.read_spec()) == pytest.approx((24 + 4) * 6.16)
    assert cost.spent_usd(run, run.read_spec(), before=last) == pytest.approx(24 * 6.16)
