"""Prime-RL's trainer code and vLLM's parser on a CPU. docs/frameworks/prime-rl.md says how to run these."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from opd.frameworks.prime_rl.adapter import PrimeRL
from opd.shared import weights
from opd.shared.runtime.attempts import write_plan
from support.checkouts import checkout
from support.commands import ROOT
from support.gradients import gradient_errors
from support.plans import launch_for, process, spec_for

pytestmark = pytest.mark.slow

ABSENT = """datasets deep_ep dion fla grpc modelexpress prime_cli pyarrow ring_flash_attn tilelang torchao torchtitan
wandb wandb_gql wandb_workspaces"""
HERE = Path(__file__).parent


def with_torch(folder, *absent):
    paths = ("src", "packages/prime-rl-configs/src")
    return checkout("OPD_TEST_PRIME_RL", folder / "absent", absent, *paths, python="TORCH_PYTHON")


def planned(run, *settings):
    spec = spec_for("prime-rl", "h100x3", "mopd", *settings)
    launch = launch_for(spec, run)
    plan = PrimeRL().plan(spec, launch)
    write_plan(launch.folder, plan)
    return plan, launch.folder


@pytest.fixture
def prime(tmp_path):
    return with_torch(tmp_path, *ABSENT.split(), "vllm", "pynvml")


def test_its_loss_has_the_references_gradient_but_for_what_is_declared(prime, tmp_path, fixed_batch):
    plan, folder = planned(tmp_path)
    paths = [folder / "hooks", *prime.paths]
    errors = gradient_errors(prime.python, HERE / "losses.py", fixed_batch, folder / "configs", paths=paths)
    (noted,) = (each.value for each in plan.settings if each.key == "measured gradient error")
    ours = errors["as rendered"]
    assert max(ours[0], ours[1e-6]) < 2e-6
    assert ours[1e-4] < 2e-4
    assert noted / 2 < ours[1e-3] <= noted
    assert min(errors["control: the default algorithm"].values()) > 0.9


def test_our_trainer_sends_weights_from_the_gpu_and_gives_the_vision_tower_sdpa(prime, tmp_path):
    plan, _ = planned(tmp_path)
    trainer = process(plan, "trainer")
    prime.paths.append(ROOT / "tests")
    argv = [prime.python, HERE / "mends.py", tmp_path / "model", trainer.argv[-3]]
    done = subprocess.run(argv, env=os.environ | prime.env(trainer), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    found = dict(line.partition(" ")[::2] for line in done.stdout.splitlines())
    stock, ours = json.loads(found["stock"]), json.loads(found["ours"])
    assert (stock["sent_from"], ours["sent_from"]) == (["cpu"], ["meta"])
    assert "FlashAttention4" in stock["attention"]
    assert ours["attention"] == {"text": "flash_attention_4", "tower": "sdpa"}


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ("max_num_seqs: 64", None),
        ("max_num_seq: 64", "vLLM has no setting max_num_seq."),
        ("moe_backend: tritn", "invalid choice: 'tritn'"),
    ],
)
def test_vllms_parser_judges_the_engines_without_a_gpu(tmp_path, extra, words):
    prime = with_torch(tmp_path)
    runtime = f"site.runtimes.prime-rl={{settings: {{teacher.vllm_extra.{extra}}}, other_flags: max_num_seq}}"
    plan, folder = planned(tmp_path, runtime)
    done = prime.run(plan, "check-engines", folder)
    assert (done.returncode == 0) == (words is None), done.stderr
    assert (words or "accepts") in done.stdout + done.stderr


def test_a_lora_that_its_trainer_saves_is_exported_as_the_model_that_it_trained(prime, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    spec = spec_for("prime-rl", "h100x1", "qwen3-8b", "lora={rank: 8, alpha: 16}")
    launch, adapter = launch_for(spec, tmp_path), PrimeRL()
    plan = adapter.plan(spec, launch)
    write_plan(launch.folder, plan)
    prime.paths.append(ROOT / "tests")
    argv = [prime.python, HERE / "lora.py", launch.folder / "configs" / "trainer.json", tmp_path]
    env = os.environ | prime.env(process(plan, "trainer"))
    done = subprocess.run(argv, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    done = prime.run(adapter.export(spec, launch, 10, tmp_path / "merged"), "export", launch.folder)
    assert done.returncode == 0, done.stderr
    weights.conform(tmp_path / "merged", tmp_path / "base", tmp_path / "export")

    def error(folder):
        logits = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(torch.arange(8)[None]).logits
        return (logits - torch.tensor(json.loads((tmp_path / "logits.json").read_text()))).abs().max().item()

    assert error(tmp_path / "export") < 1e-5
    assert error(tmp_path / "prime-rl" / "weights" / "step_10") > 0.05  # its own weights lack the LoRA
    assert (tmp_path / "export" / weights.ADAPTER / "adapter_config.json").is_file()


@pytest.mark.parametrize(
    "arguments", [("h100x1", "qwen3-8b", "lora={rank: 24}"), ("h100x3", "mopd", "layout.speculative_tokens=2")], ids=str
)
def test_vllms_parser_takes_a_lora_and_drafting(tmp_path, arguments):
    spec = spec_for("prime-rl", *arguments)
    launch = launch_for(spec, tmp_path)
    done = with_torch(tmp_path).run(PrimeRL().plan(spec, launch), "check-engines", launch.folder)
    assert done.returncode == 0, done.stderr
