"""NeMo-RL's own code as the judge. docs/frameworks/nemo-rl.md says how to run these."""

import json
import subprocess
from pathlib import Path

import pytest

from opd.frameworks.nemo_rl.adapter import NemoRL
from opd.shared.distill.schedule import lr_factor
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import write_plan
from support.chats import STUDENTS, chat, frozen_run, own_recipe
from support.checkouts import checkout
from support.plans import launch_for, process, run_process, spec_for

pytestmark = pytest.mark.slow

ABSENT = """PIL absl aiohttp datasets fastapi httpx huggingface_hub matplotlib mlflow pandas prometheus_client psutil
pynvml ray requests rich scipy soundfile swanlab tensordict torch torchdata tqdm transformers uvicorn wandb zmq"""
PAIRS = [("b200x3", "opd-caesar"), ("b200x4", "mopd"), ("b200x4", "opd-caesar")]
PAIRS += [("h100x4", "mopd"), ("h100x4", "opd-caesar")]


@pytest.fixture
def nemo(tmp_path):
    return checkout("OPD_TEST_NEMO_RL", tmp_path / "absent", ABSENT.split())


def planned(nemo, run, layout="h100x4", recipe="mopd", *settings):
    spec = spec_for("nemo-rl", layout, recipe, f"site.runtimes.nemo-rl.source={nemo.source}", *settings)
    launch = launch_for(spec, run)
    return NemoRL().plan(spec, launch), launch.folder


def checked(nemo, run, *arguments):
    plan, folder = planned(nemo, run, *arguments)
    done = nemo.run(plan, "check", folder)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "resolved.json").read_text())["resolved"]


def in_nemo(nemo, plan, folder, code):
    write_plan(folder, plan)
    env = nemo.env(process(plan, "check"))
    done = subprocess.run([nemo.python, "-c", code], cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


@pytest.mark.parametrize(("layout", "recipe"), PAIRS)
def test_the_parser_resolves_the_recipe(nemo, tmp_path, layout, recipe):
    megatron = checked(nemo, tmp_path, layout, recipe)["policy"]["megatron_cfg"]
    assert (megatron["freeze_moe_router"], megatron["scheduler"]["lr_warmup_iters"]) == (False, 0)


@pytest.mark.parametrize(
    "arguments",
    [
        ("b200x1", "qwen3-8b"),
        *(("h100x1", "qwen3-8b", f"student.model={student}") for student in STUDENTS),
        ("h100x1", "qwen3-8b", "lora={rank: 24}", "layout.save_optimizer=false", "layout.executor=local"),
        ("h100x4", None),
        ("b200x4", None),
    ],
    ids=str,
)
def test_the_parser_resolves_a_users_own_experiment(nemo, tmp_path, arguments):
    layout, recipe, *settings = arguments
    resolved = checked(nemo, tmp_path, layout, recipe or own_recipe(tmp_path), *settings)
    assert resolved["grpo"]["num_prompts_per_step"] == 96


def test_its_own_setup_shares_one_node_out_as_the_layout_says(nemo, tmp_path):
    """Its `setup`, from the comment `Cluster` to the teachers' reservation, with Ray's placement groups recorded."""
    settings = (
        "layout.nodes=[{trainer_gpus: 2, teachers: 2, policy_engines: 1}]",
        "layout.teachers={support: {tensor_parallel: 1}}",
    )
    code = """
import inspect, json, textwrap
from omegaconf import OmegaConf
from nemo_rl.algorithms import grpo, opd
from nemo_rl.models.policy.teacher_worker_group import create_teacher_configs_from_opd_config
from nemo_rl.utils.config import load_config, register_omegaconf_resolvers
register_omegaconf_resolvers()
config, groups = grpo.MasterConfig(**OmegaConf.to_container(load_config("config.yaml"), resolve=True)), {}
class Cluster:
    def __init__(self, name, bundle_ct_per_node_list, **rest):
        groups[name] = bundle_ct_per_node_list
    def get_placement_groups(self): ...
grpo.RayVirtualCluster = opd.RayVirtualCluster = Cluster
source = inspect.getsource(grpo.setup).partition("#          Cluster")[2].partition("#   Training and Inference")[0]
given = dict(master_config=config, policy_config=config.policy, generation_config=config.policy["generation"])
exec(textwrap.dedent(source), vars(grpo) | given | dict(cluster_config=config.cluster, data_config=config.data))
teachers = create_teacher_configs_from_opd_config(opd._opd_cfg(config))
print(json.dumps([groups, [each.tensor_model_parallel_size for each in teachers]]))
"""
    plan, folder = planned(nemo, tmp_path, "h100x1", own_recipe(tmp_path), *settings)
    assert nemo.run(plan, "check", folder).returncode == 0
    groups, splits = json.loads(in_nemo(nemo, plan, folder, code))
    teachers = {"teacher_support_agent": [1], "teacher_sums_agent": [2]}
    assert (groups, splits) == ({"grpo_train_cluster": [2], "grpo_inference_cluster": [1], **teachers}, [1, 2])
    assert "--num-gpus=6" in process(plan, "ray-0").argv


def test_gyms_own_servers_ask_a_users_chat_once_and_keep_its_tokens(tmp_path):
    absent = [
        "datasets",
        "devtools",
        "gprof2dot",
        "mcp",
        "mlflow",
        "pandas",
        "pydot",
        "ray",
        "uvloop",
        "wandb",
        "yappi",
    ]
    gym = checkout("OPD_TEST_NEMO_RL", tmp_path / "absent", absent, "3rdparty/Gym-workspace/Gym", python="GYM_PYTHON")
    spec = spec_for("nemo-rl", "h100x4", own_recipe(tmp_path), "updates=1", "batch_prompts=8")
    launch = launch_for(spec, frozen_run(spec, tmp_path / "run").path)
    plan = NemoRL().plan(spec, launch)
    assert run_process(plan, "data", launch.folder).returncode == 0
    found = json.loads(in_nemo(gym, plan, launch.folder, Path(__file__).with_name("gym_servers.py").read_text()))
    assert {task: each["tokens"] for task, each in found.items()} == {"support": [[3]], "sums": [[3]]}
    (asked,) = found["support"]["asked"]
    assert [{key: each[key] for key in ("role", "content")} for each in asked] in map(chat, range(200))


def test_another_recipe_in_a_folder_with_an_odd_name(nemo, tmp_path):
    changes = ("optimizer.warmup_updates=4", "samples_per_prompt=4", "sampling.thinking=false", "optimizer.eps=1e-6")
    resolved = checked(nemo, tmp_path / "a ${b} \\${c} é", "h100x4", "mopd", *changes)
    scheduler = resolved["policy"]["megatron_cfg"]["scheduler"]
    first, steps = scheduler["lr_warmup_init"], scheduler["lr_warmup_iters"]
    rising = [first + (1e-6 - first) * done / steps for done in range(4)]  # Megatron's rule
    assert rising == pytest.approx([1e-6 * lr_factor(update, 20, 4, "constant") for update in range(1, 5)])


@pytest.mark.parametrize(
    "key",
    [
        "grpo.max_num_step",
        "policy.megatron_cfg.optimizer.weight_decy",
        "policy.generation.vllm_cfg.enforce_eagre",
        "on_policy_distillation.strict_agent_match",
        "on_policy_distillation.non_colocated_teachers.default_teacher_cfg.num_node",
        "polcy",
    ],
)
def test_a_misspelt_key_is_caught(nemo, tmp_path, key):
    plan, folder = planned(nemo, tmp_path, "h100x4", "mopd", f"site.runtimes.nemo-rl.settings={{{key}: 1}}")
    done = nemo.run(plan, "check", folder)
    assert done.returncode == 1
    assert f"would ignore {key}." in done.stderr


def test_a_key_that_only_the_schema_has_passes_and_one_that_undoes_the_recipe_does_not(nemo, tmp_path):
    site = "site.runtimes.nemo-rl.settings"
    resolved = checked(nemo, tmp_path, "h100x4", "mopd", f"{site}={{policy.megatron_cfg.moe_grouped_gemm: true}}")
    assert resolved["policy"]["megatron_cfg"]["moe_grouped_gemm"] is True
    plan, folder = planned(nemo, tmp_path, "h100x4", "mopd", f"{site}={{policy.megatron_cfg.optimizer.lr: fast}}")
    assert "rejects the config" in nemo.run(plan, "check", folder).stderr


def test_each_task_reaches_its_own_teacher(nemo, tmp_path):
    plan, folder = planned(nemo, tmp_path)
    code = """
import json, yaml
from nemo_rl.algorithms.opd import resolve_reference_aliases
from nemo_rl.models.policy.teacher_worker_group import create_teacher_configs_from_opd_config
ours = yaml.safe_load(open("config.yaml"))["on_policy_distillation"]
teachers = {each.alias: each for each in create_teacher_configs_from_opd_config(ours)}
agents = [{"name": "simple_geometry_agent"}, {"name": "caesar_cipher_agent"}]
chosen = [teachers[each] for each in resolve_reference_aliases(agents, ours["teacher_model_by_agent_name"], None, True)]
print(json.dumps([[t.model_name, t.tensor_model_parallel_size, t.expert_model_parallel_size] for t in chosen]))
"""
    assert json.loads(in_nemo(nemo, plan, folder, code)) == [
        ["/models/teacher-simple_geometry", 2, 8],
        ["/models/teacher-caesar_cipher", 2, 8],
    ]


def test_gyms_parser_finds_an_agent_for_each_task(nemo, tmp_path):
    gym = nemo.source / "3rdparty" / "Gym-workspace" / "Gym"
    if not (gym / "nemo_gym").is_dir():
        pytest.skip("the checkout lacks its Gym submodule")
    nemo.paths.append(gym)
    code = """
import json, yaml
from omegaconf import DictConfig
from nemo_gym.global_config import GlobalConfigDictParser, GlobalConfigDictParserConfig
ours = yaml.safe_load(open("config.yaml"))["env"]["nemo_gym"]
ours |= {"policy_model_name": "base", "policy_api_key": "none", "policy_base_url": ["http://127.0.0.1:1/v1"]}
ours["allow_openai_version_skew"] = True
parser, options = GlobalConfigDictParser(), {"skip_load_from_cli": True, "skip_load_from_dotenv": True, "offline": True}
parsed = parser.parse(GlobalConfigDictParserConfig(initial_global_config_dict=DictConfig(ours), **options))
print(json.dumps(sorted(each.name for each in parser.filter_for_server_instance_configs(parsed))))
"""
    servers = json.loads(in_nemo(nemo, *planned(nemo, tmp_path), code))
    assert servers == ["caesar_cipher_agent", "policy_model", "reasoning_gym", "simple_geometry_agent"]


def test_its_own_logger_writes_what_we_read(nemo, tmp_path):
    """With tensorboardX's writer in the place of PyTorch's."""
    plan, folder = planned(nemo, tmp_path)
    code = """
import tensorboardX
from nemo_rl.utils import logger
logger.SummaryWriter = tensorboardX.SummaryWriter
board = logger.TensorboardLogger({}, logger.get_next_experiment_dir("output") + "/tensorboard")
board.log_hyperparams({"policy": {"model_name": "base"}})
board.log_metrics({"on_policy_distillation/teacher_student_logprob_gap_mean": -0.25, "grad_norm": 2}, 300, "train")
board.log_metrics({"total_step_time": 90.5, "weight_sync": 0.0}, 300, "timing/train")
board.writer.close()
print("written")
"""
    in_nemo(nemo, plan, folder, code)
    (update,) = NemoRL().updates(folder)
    assert (update.update, update.step_s, update.sync_s, update.reverse_kl, update.grad_norm) == (300, 90.5, 0, 0.25, 2)


def test_it_resumes_from_the_checkpoint_that_we_take_for_the_last(nemo, tmp_path):
    plan, folder = planned(nemo, tmp_path)
    for name in ("step_2", "step_10", "tmp_step_20"):
        (tmp_path / "nemo-rl" / "checkpoints" / name).mkdir(parents=True)
    code = """
from nemo_rl.utils.checkpoint import CheckpointManager
from nemo_rl.utils.config import load_config
print(CheckpointManager(dict(load_config("config.yaml").checkpointing)).get_latest_checkpoint_path())
"""
    assert in_nemo(nemo, plan, folder, code).endswith(f"/step_{NemoRL().resume_point(RunFolder(tmp_path))}")


def test_the_pin_and_the_files_that_the_plans_name(nemo, tmp_path):
    plan, folder = planned(nemo, tmp_path)
    assert nemo.run(plan, "version", folder).stdout.strip() == process(plan, "version").pinned_version
    source = "".join(path.read_text() for path in (nemo.source / "nemo_rl").rglob("*.py"))
    for line in ("Error in VllmInternalWorkerExtension.update_weights", "Policy generation refit failed"):
        assert line in source
    assert (nemo.source / process(plan, "driver").argv[1]).is_file()
