"""NeMo-RL's loss and vLLM's parser on a CPU. docs/frameworks/nemo-rl.md says how to run these."""

from pathlib import Path

import pytest

from opd.frameworks.nemo_rl.adapter import NemoRL
from opd.shared.runtime.attempts import write_plan
from support.checkouts import checkout
from support.gradients import gradient_errors
from support.plans import launch_for, spec_for

pytestmark = pytest.mark.slow

ABSENT = "datasets matplotlib mlflow pynvml ray soundfile swanlab tensorboard tensordict torch.utils.tensorboard wandb"


def with_torch(folder, *absent):
    return checkout("OPD_TEST_NEMO_RL", folder / "absent", absent, python="TORCH_PYTHON")


def planned(nemo, run, *settings):
    spec = spec_for("nemo-rl", "h100x4", "mopd", f"site.runtimes.nemo-rl.source={nemo.source}", *settings)
    launch = launch_for(spec, run)
    plan = NemoRL().plan(spec, launch)
    write_plan(launch.folder, plan)
    return plan, launch.folder


def test_its_loss_has_the_references_gradient(tmp_path, fixed_batch):
    nemo = with_torch(tmp_path, *ABSENT.split())
    plan, folder = planned(nemo, tmp_path)
    script, paths = Path(__file__).with_name("losses.py"), [*nemo.paths, nemo.source]
    errors = gradient_errors(nemo.python, script, fixed_batch, folder / "config.yaml", paths=paths)
    (noted,) = (each.value for each in plan.settings if each.key == "measured gradient error")
    assert max(errors["as rendered"].values()) <= noted < 1e-6
    assert errors["control: no importance ratio"][1e-4] > 0.05
    assert errors["control: no importance ratio"][1e-3] > 0.5
    assert min(errors["control: a mean of sequences"].values()) > 0.05


@pytest.mark.parametrize(
    ("extra", "words"), [("max_num_seqs: 64", None), ("max_num_seq: 64", "vLLM has no setting max_num_seq.")]
)
def test_vllms_parser_judges_the_engines_without_a_gpu(tmp_path, extra, words):
    nemo, site = with_torch(tmp_path), "site.runtimes.nemo-rl"
    settings = (f"{site}.image=/nemo.sqsh", f"{site}.settings={{policy.generation.vllm_kwargs.{extra}}}")
    plan, folder = planned(nemo, tmp_path, *settings, f"{site}.other_flags=max_num_seq")
    done = nemo.run(plan, "check-engines", folder)
    assert (done.returncode == 0) == (words is None), done.stderr
    assert (words or "accepts") in done.stdout + done.stderr
