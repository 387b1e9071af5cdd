"""verl's own loss and its own engine, with the settings that we render, against the reference's gradient."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from opd.frameworks.verl.settings import GRADIENT_ERROR
from opd.shared.runtime.attempts import write_plan
from opd.shared.spec.loader import builtin_layouts
from support.gradients import gradient_errors
from support.plans import plan_for, process, verl_python

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("verl")]

INSIDE = Path(__file__).parent / "inside"
LOSS, MODEL, FSDP = "distillation.distillation_loss", "actor_rollout_ref.model", "actor_rollout_ref.actor.fsdp_config"


def overrides(plan):
    return process(plan, "driver").argv[3:]


def test_the_loss_has_the_references_gradient_on_policy_and_off(fixed_batch, tmp_path):
    plan = plan_for("verl", "h100x3")
    changes = {
        "as rendered": [],
        "without the ratio": ["algorithm.rollout_correction.bypass_mode=false"],
        "with the dual clip": [f"{LOSS}._target_=verl.workers.config.DistillationLossConfig"],
        "upstream's k3": [f"{LOSS}.loss_mode=k3", f"{LOSS}.use_policy_gradient=false"],
    }
    write_plan(tmp_path, plan)
    (tmp_path / "variants").write_text(json.dumps({name: overrides(plan) + more for name, more in changes.items()}))
    arguments = INSIDE / "losses.py", fixed_batch, tmp_path / "variants"
    errors = gradient_errors(verl_python(), *arguments, paths=[tmp_path / "hooks"])
    assert max(errors["as rendered"].values()) < GRADIENT_ERROR
    assert errors["without the ratio"][1e-4] > 0.05
    assert errors["with the dual clip"][1e-3] > 0.05
    assert errors["upstream's k3"][0] > 0.5


def test_the_engine_has_the_plain_gradient_on_two_ranks_with_every_layouts_settings(fixed_batch, tmp_path):
    """A CPU cannot offload, and has no kernel for Ulysses on linear attention. Layouts that then agree run once."""
    for_a_cpu = [f"{FSDP}.offload_policy=false", f"{FSDP}.ulysses_sequence_parallel_size=1"]
    for_a_cpu += [f"{MODEL}.path={tmp_path}/model", f"++{MODEL}.override_config.attn_implementation=sdpa"]
    for_a_cpu += [f"++{FSDP}.mixed_precision.param_dtype=fp32"]
    by_settings = {}
    for name in (layout.name for layout in builtin_layouts() if layout.nodes):
        words = overrides(plan_for("verl", name, "qwen3-8b")) + for_a_cpu
        values = dict(word.split("=", 1) for word in words if f"{MODEL}." in word or ".actor." in word)
        by_settings.setdefault(json.dumps(values), (name, words))
    shipped = dict(by_settings.values())
    first = next(iter(shipped.values()))
    controls = {"without the kernel": first, "fused": [*first, f"{MODEL}.use_fused_kernels=true"]}
    (tmp_path / "cases.json").write_text(json.dumps(shipped | controls))

    plan = plan_for("verl", "local", "mini-short", folder=tmp_path)
    write_plan(tmp_path, plan)
    argv = [verl_python(), "-P", INSIDE / "engine.py", fixed_batch, tmp_path]
    env = os.environ | process(plan, "driver").env | {"TORCHDYNAMO_DISABLE": "1"}
    done = subprocess.run(argv, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    errors = json.loads((tmp_path / "errors.json").read_text())
    print(errors)
    assert max(error for name in shipped for error in errors[name].values()) < 1e-5
    assert errors["fused"]["head"] > 0.5 > 1e-5 > errors["fused"]["rest"]
    assert errors["without the kernel"]["rest"] > 0.1
