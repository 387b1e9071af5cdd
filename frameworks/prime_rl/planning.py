"""Prime-RL's plan. Its own launcher gives the policy whole nodes and starts no teachers, so we start each part."""

import json
from pathlib import Path
from typing import Any

from opd.frameworks.common import staging
from opd.frameworks.common.layouts import require_layout
from opd.frameworks.common.model_facts import text_config
from opd.frameworks.common.prompts import data_process
from opd.frameworks.common.staging import hook_env, in_runtime
from opd.frameworks.prime_rl.places import ORCHESTRATOR_OUTPUT, PROMPTS, Network
from opd.frameworks.prime_rl.settings import PROGRAMS, TASK_PACKAGE, account, own_sections
from opd.shared.adapter import Launch
from opd.shared.errors import BadInput, nearest
from opd.shared.files import PACKAGE
from opd.shared.parity import Ledger, flattened, nested
from opd.shared.plan import Plan, Process
from opd.shared.spec.layout import Layout
from opd.shared.spec.recipe import Recipe
from opd.shared.spec.spec import Spec

PIN = "0.8.0"
_ENV = {
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # these two as upstream's launcher sets them
    "OMP_NUM_THREADS": "1",
    "SPT_NOENV": "1",  # a process's new title would overwrite its environment, by which strays are found
}
_NEEDS = (  # the ranges are those of its pyproject.toml
    "prime_rl:prime-rl",
    "verifiers",
    "renderers",
    "vllm:vllm>=0.26.0",
    "transformers:transformers==5.6.2",
    "torchtitan",
    "ring_flash_attn:ring-flash-attn",
    "flash_attn:flash-attn",
    "fla:flash-linear-attention",  # the trainer imports it for any model
)
_RESPONSE_TIMEOUT_S = 86_400  # the router would drop a response after 30 minutes

Configs = dict[str, dict[str, dict[str, Any]]]
"""By the kind of program, then by process."""


def _obstacle(layout: Layout, recipe: Recipe) -> str | None:
    sizes = [node.trainer_gpus for node in layout.nodes if node.trainer_gpus]
    if len(set(sizes)) > 1:
        return "Its trainer nodes must have the same number of GPUs."
    for field in ("expert_parallel", "context_parallel"):
        if sum(sizes) % getattr(layout.trainer, field):
            return f"trainer.{field} must divide the trainer's {sum(sizes)} GPUs."
    packed, context = layout.trainer.tokens_per_gpu * layout.trainer.context_parallel, recipe.sampling.context_tokens
    if packed < context:
        return (
            f"trainer.tokens_per_gpu times context_parallel is {packed}, so samples of up to {context} tokens "
            "would be cut. Raise either."
        )
    return None


def _configs(ledger: Ledger, launch: Launch, network: Network) -> Configs:
    sections = own_sections(ledger.spec)
    for key in ledger.passed:
        program, _, rest = key.partition(".")
        if program not in (*PROGRAMS, *sections.values()) or not rest:
            raise BadInput(
                f"runtimes.prime-rl.settings.{key}: write a setting as PROGRAM.KEY. {nearest(program, PROGRAMS)}"
            )
    trees = nested(ledger.passed)
    train = trees["orchestrator"]["train"]
    if len(train["source"]) > len(network.task_ports):
        raise BadInput(
            "runtimes.prime-rl.settings: write a task's setting as orchestrator.train.source.N.KEY, "
            f"with N from 0 to {len(network.task_ports) - 1}."
        )
    train["source"] = list(train["source"].values())
    configs: Configs = {program: {program: trees[program]} for program in ("trainer", "orchestrator")}
    for server in network.servers:
        kind, task = server.slot.role, server.slot.task
        tree = trees[kind]
        if task in sections:
            tree = nested(flattened(tree) | flattened(trees[sections[task]]))
        own = {"server": {**(tree.get("server") or {}), "host": server.host, "port": server.port}}
        if task:
            own["model"] = {**tree["model"], "name": launch.models[f"teacher-{task}"]}
        configs.setdefault(kind, {})[server.name] = tree | own
        if task in sections:
            configs.setdefault(sections[task], {})[server.name] = tree | own
    configs["tasks"] = {
        f"tasks-{task}": {
            "env": source["env"],
            "serve": {**(source.get("serve") or {}), "address": f"tcp://127.0.0.1:{port}"},
        }
        for (task, port), source in zip(network.task_ports.items(), train["source"], strict=True)
    }
    return configs


def _config_name(process: str) -> str:
    return f"configs/{process}.json"


def _program(launch: Launch, module: str, name: str) -> list[object]:
    return ["-m", f"prime_rl.entrypoints.{module}", "@", launch.folder / _config_name(name)]


def _checks(spec: Spec, launch: Launch, engine_files: list[str]) -> list[Process]:
    """None needs a GPU. `check` comes last, so whatever waits for it waits for all."""
    env = hook_env(launch)
    engines = ["-m", staging.hook("prime_rl", "engines"), *engine_files]
    first = [
        staging.needs_process(spec, launch, env, _NEEDS, linear_attention=["tilelang"]),
        Process(
            name="check-router", role="setup", runtime=spec.framework, argv=["vllm-router", "--help"], is_check=True
        ),
        in_runtime(spec, "check-engines", engines, env=env, after=["needs"], is_check=True),
    ]
    after = [each.name for each in first]
    return [*first, staging.check_process(spec, launch, staging.hook("prime_rl", "check"), env, after=after)]


def _engine(spec: Spec, launch: Launch, server: staging.Server, env: dict[str, str]) -> Process:
    config = text_config(spec, launch, f"teacher-{server.slot.task}") if server.slot.task else {}
    if config.get("max_position_embeddings") == spec.recipe.sampling.context_tokens:
        env = env | {"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}  # for the one token that a teacher writes, and never reads
    return staging.server_process(spec, server, _program(launch, "inference", server.name), env=env, after=["check"])


def _services(spec: Spec, launch: Launch, network: Network, env: dict[str, str]) -> list[Process]:
    engines = [_engine(spec, launch, server, env) for server in network.servers]
    beside: dict[str, Any] = {"node": network.node, "gpus": (), "service": True}
    policy = network.serving(None)
    router = Process(
        name="router",
        role="router",
        runtime=spec.framework,
        argv=[
            *("vllm-router", "--policy", "consistent_hash", "--request-id-headers", "x-session-id"),
            *("--host", network.host, "--port", str(network.router)),
            *("--prometheus-port", str(network.router_metrics)),
            *("--request-timeout-secs", str(_RESPONSE_TIMEOUT_S)),
            *("--worker-urls", *(server.url for server in policy)),
        ],
        ports=[network.router, network.router_metrics],
        after=[server.name for server in policy],
        ready_port=network.router,
        **beside,
    )
    tasks = []  # they listen on loopback, and the orchestrator waits for them itself
    for task, port in network.task_ports.items():
        name = f"tasks-{task}"
        program = _program(launch, "env_server", name)
        tasks.append(in_runtime(spec, name, program, "tasks", env=env, ports=[port], after=["check"], **beside))
    return [*engines, router, *tasks]


def _trainers(spec: Spec, launch: Launch, network: Network, env: dict[str, str]) -> list[Process]:
    env = env | {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    if spec.layout.trainer.cpu_optimizer:
        env["OMP_NUM_THREADS"] = "16"  # on one thread, Adam on the CPU idles every GPU
    return [
        in_runtime(
            spec,
            f"trainer-{rank}" if rank else "trainer",
            [
                *("-m", "torch.distributed.run", f"--nnodes={len(network.trainers)}", f"--node-rank={rank}"),
                *(f"--master-addr={network.host}", f"--master-port={network.rendezvous}"),
                f"--nproc-per-node={len(slot.gpus)}",
                *("-m", staging.hook("prime_rl", "trainer"), "@", launch.folder / _config_name("trainer")),
            ],
            "trainer",
            node=slot.node,
            gpus=slot.gpus,
            env=env,
            ports=[] if rank else [network.rendezvous, network.broadcast, *network.transport],
            after=["check"],  # it loads its weights while the engines load theirs
            fatal_patterns=["Error parsing orchestrator config"],  # it would log this and wait for ever
        )
        for rank, slot in enumerate(network.trainers)
    ]


def plan(spec: Spec, launch: Launch) -> Plan:
    require_layout(spec, _obstacle)
    network = Network(spec, launch)
    ledger = account(spec, launch, network)
    configs = _configs(ledger, launch, network)
    paths = {kind: [str(launch.folder / _config_name(name)) for name in own] for kind, own in configs.items()}
    trees = {name: tree for own in configs.values() for name, tree in own.items()}
    files = {
        **{_config_name(name): json.dumps(tree, indent=2) + "\n" for name, tree in trees.items()},
        **staging.check_files(paths, ledger.expected),
        **staging.hook_files("prime_rl"),
        **staging.package_files(PACKAGE / "frameworks" / "prime_rl" / TASK_PACKAGE, TASK_PACKAGE),
    }
    if launch.finished:  # with `skip_progress` the orchestrator reads nothing from this file, but it must exist
        files[f"{ORCHESTRATOR_OUTPUT}/checkpoints/step_{launch.finished}/orchestrator/progress.pt"] = ""
    setup = [
        staging.version_process(spec, launch, PIN, package="prime-rl"),
        *_checks(spec, launch, [*paths["policy"], *paths["teacher"]]),
        data_process(launch, "opd.frameworks.prime_rl.prompts", launch.folder / PROMPTS, launch.finished),
    ]
    env = _ENV | hook_env(launch)
    waits_for = ["data", "router", *(server.name for server in network.servers)]
    program = _program(launch, "orchestrator", "orchestrator")
    orchestrator = in_runtime(
        spec, "orchestrator", program, "orchestrator", node=network.node, gpus=(), env=env, after=waits_for
    )
    processes = [*setup, *_services(spec, launch, network, env), *_trainers(spec, launch, network, env), orchestrator]
    return ledger.plan(processes, files)


def merge(spec: Spec, launch: Launch, step: Path, target: Path) -> Plan:
    """In host memory, a shard at a time."""
    arguments = ["-m", staging.hook("prime_rl", "merge"), step, target]
    merging = in_runtime(spec, "export", arguments, "export", gpus=(), env=hook_env(launch))
    return Plan(processes=[merging], files=staging.hook_files("prime_rl"))
