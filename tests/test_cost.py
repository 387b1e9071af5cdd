import pytest

from opd.shared import cost
from opd.shared.spec.loader import load_site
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


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("A100", ["NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe", "a100", "nvidia_a100-sxm4-80gb", "a100_80"]),
        ("A100-40GB", ["NVIDIA A100-SXM4-40GB", "NVIDIA A100-PCIE-40GB", "a100_40gb", "a100-40g", "a100_40"]),
        ("H100", ["NVIDIA H100 80GB HBM3", "nvidia_h100_80gb_hbm3"]),
        ("H200", ["NVIDIA H200", "h200"]),
        ("GH200", ["NVIDIA GH200 480GB", "NVIDIA GH200 120GB", "nvidia_gh200_480gb"]),
        ("B200", ["NVIDIA B200"]),
        ("GB200", ["NVIDIA GB200", "gb200"]),
        ("L40S", ["NVIDIA L40S", "l40s"]),
        (None, ["NVIDIA L40", "NVIDIA A10", "NVIDIA RTX A1000", "NVIDIA H100 NVL", "NVIDIA H200 NVL"]),
    ],
)
def test_each_spelling_is_one_gpu_of_the_table(name, spellings):
    table = load_site("local").gpus
    for reported in spellings:
        assert [each for each in table if cost.is_gpu(reported, each)] == ([name] if name else [])
        assert cost.gpu_named(reported, table) == name
