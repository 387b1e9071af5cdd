"""Miles and Slime from checkouts. docs/frameworks/miles.md says what the variables must name."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from opd.frameworks.registry import adapter_for
from opd.shared.runtime.attempts import write_plan
from support.commands import ROOT, Result
from support.hub import CONFIGS
from support.plans import launch_for, process, spec_for

FRAMEWORKS = ["miles", "slime"]
CASES = [(layout, "opd-caesar") for layout in ("b200x2", "h100x2", "h100x3")]
CASES += [(layout, "mopd") for layout in ("b200x2", "h100x3")]
INSIDE = ROOT / "tests" / "frameworks" / "slime_family" / "inside"

_LAYERS = {"num_hidden_layers": 40, "hidden_size": 2048, "num_attention_heads": 16, "num_key_value_heads": 2}
_EXPERTS = {"num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512}
QWEN_35B = {
    "model_type": "qwen3_5_moe",
    "tie_word_embeddings": False,
    "text_config": {
        **_LAYERS,
        **_EXPERTS,
        "model_type": "qwen3_5_moe_text",
        "head_dim": 256,
        "vocab_size": 248_320,
        "rms_norm_eps": 1e-6,
        "rope_parameters": {"rope_type": "default", "rope_theta": 10_000_000, "partial_rotary_factor": 0.25},
        "shared_expert_intermediate_size": 512,
        "mtp_num_hidden_layers": 1,
    },
}
QWEN_8B = {
    "model_type": "qwen3",
    "tie_word_embeddings": False,
    "num_hidden_layers": 36,
    "hidden_size": 4096,
    "intermediate_size": 12_288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1_000_000,
    "rope_scaling": None,
}
QWEN_30B = QWEN_8B | {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 48,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
}
QWEN_3_5_4B = {
    "model_type": "qwen3_5",
    "tie_word_embeddings": True,
    "text_config": {key: value for key, value in QWEN_35B["text_config"].items() if "expert" not in key}
    | {
        "model_type": "qwen3_5_text",
        "tie_word_embeddings": True,
        "num_hidden_layers": 32,
        "hidden_size": 2560,
        "intermediate_size": 9216,
        "num_key_value_heads": 4,
    },
}
del QWEN_3_5_4B["text_config"]["moe_intermediate_size"]


def hub_config(name):
    return json.loads((CONFIGS / name / "config.json").read_text())


QWEN_2_5_7B, LLAMA_8B = hub_config("Qwen/Qwen2.5-7B"), hub_config("meta-llama/Llama-3.1-8B")
LLAMA_3B = hub_config("meta-llama/Llama-3.2-1B") | {
    "num_hidden_layers": 28,
    "hidden_size": 3072,
    "num_attention_heads": 24,
    "head_dim": 128,
}
QWEN_2_5_SMALL = QWEN_2_5_7B | {
    "num_hidden_layers": 24,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "vocab_size": 151_936,
    "tie_word_embeddings": True,
    "max_position_embeddings": 32_768,
}


def model_folder(folder, config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def flags(plan):
    return json.loads(plan.files["check.json"])["config"]["flags"]


def hook_settings(plan):
    return yaml.safe_load(plan.files["hooks.yaml"])["opd_bench"]


class Checkout:
    """Runs commands of the framework's Python, each in a fork of one process that has paid for the imports."""

    def __init__(self, name, source, server):
        self.name, self.source, self._server = name, source, server
        self.executable = server.args[0]

    def prepare(self, run, layout, recipe, *settings, config=QWEN_35B, **launch):
        spec = spec_for(self.name, layout, recipe, f"site.runtimes.{self.name}.source={self.source}", *settings)
        models = launch_for(spec).models | {"base": model_folder(run / "base", config)}
        launch = launch_for(spec, run, models=models, **launch)
        plan = adapter_for(self.name).plan(spec, launch)
        write_plan(launch.folder, plan)
        return spec, launch, plan

    def python(self, arguments, folder, env):
        log = folder / "output.log"
        request = {"arguments": list(map(str, arguments)), "folder": str(folder), "env": env, "log": str(log)}
        print(json.dumps(request), file=self._server.stdin, flush=True)
        return Result(int(self._server.stdout.readline()), log.read_text(), "")

    def check(self, launch, plan):
        chosen = process(plan, "check")
        return self.python(chosen.argv[1:], launch.folder, chosen.env)

    def ask(self, question, launch, plan, *arguments, script="upstream.py"):
        """What a function of that script in inside/ returns."""
        env = process(plan, "trainer").env
        self.python([INSIDE / script, self.name, question, *arguments], launch.folder, env).succeeded()
        return json.loads((launch.folder / "answer.json").read_text())


@contextlib.contextmanager
def open_checkout(name):
    python, source = (os.environ.get(f"OPD_TEST_{name.upper()}_{what}") for what in ("PYTHON", "SOURCE"))
    if not (python and source):
        pytest.skip(f"OPD_TEST_{name.upper()}_PYTHON and OPD_TEST_{name.upper()}_SOURCE do not name a checkout")
    env = os.environ | {"PYTHONPATH": f"{source}:{Path(source).parent / 'Megatron-LM'}", "HF_HUB_OFFLINE": "1"}
    argv = [python, "-P", INSIDE / "without_gpu.py", name]
    with subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield Checkout(name, Path(source), server)
