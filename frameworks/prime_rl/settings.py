"""The recipe in Prime-RL's keys. A key begins with its program: `trainer`, `orchestrator`, `policy` or `teacher`."""

import re

from opd.frameworks.common import raw_settings as raw
from opd.frameworks.common.model_facts import (
    check_headroom,
    expert_parallel,
    pin_moe_backend,
    text_config,
    warn_of_padding_that_teachers_lack,
)
from opd.frameworks.common.sections import add_site_sections
from opd.frameworks.prime_rl import student
from opd.frameworks.prime_rl.places import ORCHESTRATOR_OUTPUT, PROMPTS, TRAINER_OUTPUT, Network, state_folder
from opd.shared.adapter import Launch
from opd.shared.models.shape import Config
from opd.shared.parity import FRAMEWORK, MEASURED, Ledger, flattened
from opd.shared.spec.spec import Spec

PROGRAMS = ("trainer", "orchestrator", "policy", "teacher")
TASK_PACKAGE = "rg_tasks"
ADAM_EPS = 1e-8
"""PyTorch's default, which Prime-RL has no key for."""
_BATCHED_TOKENS = 8192  # vLLM's default for a server on a GPU of 80 GB or more
GRADIENT_ERROR = 0.4
"""The largest that its loss gave against the reference's, on the fixed batch, rounded up. See docs/validation.md."""


def renderer(model: str) -> str:
    """`auto` knows hub names only, and we pass a folder. `default` applies the model's own chat template."""
    known = re.fullmatch(r"Qwen/Qwen(3\.[56])-35B-A3B", model)
    return f"qwen{known[1]}" if known else "default"


def _batch(ledger: Ledger, launch: Launch) -> None:
    recipe = ledger.spec.recipe
    for program in ("trainer", "orchestrator"):
        ledger.set("student.model", f"{program}.model.name", launch.models["base"])
        ledger.set("updates", f"{program}.max_steps", recipe.updates)
    ledger.set("student.model", "policy.model.name", launch.models["base"])
    ledger.set("seed", "policy.seed", recipe.seed)
    ledger.set("batch_prompts", "orchestrator.batch_size", recipe.batch_prompts * recipe.samples_per_prompt)
    ledger.set("samples_per_prompt", "orchestrator.group_size", recipe.samples_per_prompt)
    if ledger.spec.layout.in_flight < recipe.samples_per_prompt:
        ledger.refuse("samples_per_prompt", "a prompt's samples must fit in layout.in_flight. Raise that.")
    ledger.set("layout.in_flight", "orchestrator.max_inflight_episodes", ledger.spec.layout.in_flight)
    if recipe.max_policy_lag == 0:
        ledger.refuse("max_policy_lag", "it always generates one batch ahead of the trainer. Set it to 1.")
    ledger.set("max_policy_lag", "orchestrator.max_off_policy_steps", recipe.max_policy_lag)  # upstream: 8
    ledger.deviate(
        "max_policy_lag",
        "Only weight syncs during a response count, not its wait for a batch, so a trained sample can lag by 2 more. "
        "Late responses are cancelled, not awaited, which favours short ones; they count as filtered.",
    )


def _tasks(ledger: Ledger, launch: Launch, network: Network) -> None:
    recipe = ledger.spec.recipe
    teachers = recipe.teachers
    for index, (task, teacher) in enumerate(teachers.items()):
        if teacher.url:
            ledger.refuse(f"tasks.{task}.teacher", "it scores through its own build of vLLM. Give a model, not a url.")
        source = f"orchestrator.train.source.{index}"
        ledger.set("tasks", f"{source}.name", task)
        ledger.set("loss", f"{source}.algo.type", "opd")  # upstream: GRPO
        ledger.set("tasks", f"{source}.algo.teacher.name", launch.models[f"teacher-{task}"])
        ledger.set("tasks", f"{source}.algo.teacher.base_url", [f"{each.url}/v1" for each in network.serving(task)])
        if recipe.is_weighted:
            ledger.set("tasks.weight", f"{source}.ratio", recipe.shares[task])
        else:
            ledger.expect("tasks", f"{source}.ratio", 1)
        ledger.set("data", f"{source}.env.taskset.id", TASK_PACKAGE)
        ledger.set("data", f"{source}.env.taskset.path", str(launch.folder / PROMPTS / f"{task}.jsonl"))
        ledger.set(FRAMEWORK, f"{source}.env.agent.harness.id", TASK_PACKAGE)
        ledger.set(FRAMEWORK, f"{source}.env.agent.runtime.type", "subprocess")
    if recipe.is_weighted:
        ledger.deviate("tasks.weight", "Each prompt's task is drawn at random, so the weights hold only on average.")
    elif len(teachers) > 1:
        ledger.deviate("tasks", "Each prompt's task is drawn at random, so shares are equal only on average.")
    ledger.deviate(
        "loss",
        "Tokens whose probability fell by more than 0.2 since sampling are masked, and 0.001 x the squared log-ratio "
        "is added; neither can be turned off. On the miniature that changes the gradient by 5e-7 of its norm one "
        f"update off-policy at a rate of 1e-6, and by up to {GRADIENT_ERROR} at 1e-3. "
        "The reverse KL shown is a mean of per-sequence means.",
    )
    ledger.note("loss", MEASURED, GRADIENT_ERROR)
    ledger.expect("loss", "trainer.model.reduce_dtype", "float32")


def _optimizer(ledger: Ledger) -> None:
    adam = ledger.spec.recipe.optimizer
    ledger.set("optimizer.lr", "trainer.optim.type", "adamw")
    ledger.set("optimizer.lr", "trainer.optim.lr", adam.lr)
    ledger.set("optimizer.betas", "trainer.optim.betas1", adam.betas[0])
    ledger.set("optimizer.betas", "trainer.optim.betas2", adam.betas[1])
    ledger.set("optimizer.weight_decay", "trainer.optim.weight_decay", adam.weight_decay)  # upstream: 0.01
    ledger.set("optimizer.clip_grad_norm", "trainer.optim.max_norm", adam.clip_grad_norm)  # DeepEP would unset it
    ledger.set("optimizer.master_weights", "trainer.model.optimization_dtype", "float32")
    ledger.expect("optimizer.master_weights", "trainer.model.vlm", None)  # it demands bf16 master weights
    ledger.expect("loss", "trainer.model.freeze_moe_router", False)
    if adam.eps != ADAM_EPS:
        ledger.refuse("optimizer.eps", f"it has no such setting. Use {ADAM_EPS}.")
    ledger.note("optimizer.eps", "PyTorch's default", ADAM_EPS)
    if adam.schedule != "constant":
        ledger.refuse("optimizer.schedule", f"its schedules differ from {adam.schedule}. Use constant.")
    warming = adam.warmup_updates > 1
    for field in ("optimizer.schedule", "optimizer.warmup_updates"):
        ledger.set(field, "trainer.scheduler.type", "linear" if warming else "constant")
    if warming:  # it counts from 0, and starts at min_lr
        ledger.set("optimizer.warmup_updates", "trainer.scheduler.warmup_steps", adam.warmup_updates - 1)
        ledger.set("optimizer.warmup_updates", "trainer.scheduler.min_lr", adam.lr / adam.warmup_updates)
        ledger.set("optimizer.schedule", "trainer.scheduler.decay_steps", 0)


def _sampling(ledger: Ledger) -> None:
    recipe = ledger.spec.recipe
    sampling = recipe.sampling
    ledger.set("sampling.thinking", "orchestrator.renderer.name", renderer(recipe.student.model))
    ledger.set("sampling.thinking", "orchestrator.renderer.enable_thinking", sampling.thinking)
    ledger.set("sampling.temperature", "orchestrator.train.sampling.temperature", sampling.temperature)
    if sampling.temperature != 1:
        ledger.refuse("sampling.temperature", raw.TEACHERS_SCORE_AT_1)
    if sampling.top_p != 1:
        ledger.refuse("sampling.top_p", "it trains on the whole distribution only. Use 1.")
    if sampling.top_k is not None:
        ledger.refuse("sampling.top_k", "it trains on the whole distribution only. Use null.")
    ledger.expect("sampling.top_p", "request.top_p", 1)
    ledger.expect("sampling.top_k", "request.extra_body.top_k", -1)
    ledger.set(
        "sampling.response_tokens", "orchestrator.train.sampling.max_completion_tokens", sampling.response_tokens
    )
    ledger.set("sampling.context_tokens", "orchestrator.seq_len", sampling.context_tokens)  # upstream truncates at 2048
    ledger.set("sampling.context_tokens", "policy.model.max_model_len", sampling.context_tokens)
    ledger.set("sampling.context_tokens", "teacher.model.max_model_len", sampling.context_tokens + 1)  # it writes one


def _trainer(ledger: Ledger, launch: Launch, network: Network, config: Config) -> None:
    trainer = ledger.spec.layout.trainer
    packed = trainer.tokens_per_gpu * trainer.context_parallel
    ledger.set("layout.trainer.tokens_per_gpu", "trainer.model.seq_len", packed)
    shards = expert_parallel(ledger, launch)
    if shards > 1 and shards % trainer.context_parallel:
        ledger.refuse("layout.trainer.expert_parallel", "it must be 1, or a multiple of context_parallel.")
    student.attention(ledger, config, shards)
    ledger.set("layout.trainer.expert_parallel", "trainer.model.ep", shards)
    ledger.set("layout.trainer.context_parallel", "trainer.model.cp", trainer.context_parallel)
    # The default, ring, passes validation and then raises on linear attention.
    ledger.set("layout.trainer.context_parallel", "trainer.model.cp_style", "ulysses")
    if trainer.context_parallel > 1:  # compiled, the ranks may order Ulysses's collectives differently and deadlock
        ledger.set(FRAMEWORK, "trainer.model.compile", None)
    ledger.set("layout.trainer.cpu_optimizer", "trainer.model.fsdp_cpu_offload", trainer.cpu_optimizer)
    # Adam on the GPU parks its state on the CPU between steps, as by default and in the published run.
    ledger.set("layout.trainer.cpu_optimizer", "trainer.model.optim_cpu_offload", not trainer.cpu_optimizer)
    asked = {"tensor_parallel": trainer.tensor_parallel > 1, "sequence_parallel": trainer.sequence_parallel}
    for field, used in asked.items():
        if used:
            ledger.deviate(f"layout.trainer.{field}", "The trainer is FSDP, which shards the weights in its place.")
        else:
            ledger.note(f"layout.trainer.{field}", "FSDP has none")
    ledger.note("layout.nodes", "torchrun --nproc-per-node", len(network.trainers[0].gpus))


def own_sections(spec: Spec) -> dict[str, str]:
    """By task, when the teachers differ: the section whose keys are laid over those of `teacher`."""
    return {task: f"teacher-{task}" for task in spec.recipe.teachers} if spec.layout.teachers else {}


def _sizes(ledger: Ledger) -> None:
    layout = ledger.spec.layout
    own = {section: layout.teacher_engine(task) for task, section in own_sections(ledger.spec).items()}
    for role, engines in (("policy", {"policy": layout.policy}), ("teacher", own or {"teacher": layout.teacher})):
        for section, engine in engines.items():
            ledger.set(f"layout.{role}.tensor_parallel", f"{section}.parallel.tp", engine.tensor_parallel)
            ledger.set(f"layout.{role}.memory_fraction", f"{section}.gpu_memory_utilization", engine.memory_fraction)
        ledger.set(FRAMEWORK, f"{role}.router", None)  # upstream gives every engine a router, and moves its port
    if own:
        ledger.note("layout.teachers", "each teacher's own config file")


def _engines(ledger: Ledger, launch: Launch, network: Network) -> None:
    patience = ledger.spec.site.startup_timeout
    _sizes(ledger)
    pin_moe_backend(ledger, launch, "policy.vllm_extra.moe_backend", "base")
    teachers = (f"teacher-{task}" for task in ledger.spec.recipe.teachers)
    pin_moe_backend(ledger, launch, "teacher.vllm_extra.moe_backend", *teachers)  # they share one config
    # CUDA graphs need linear attention's state for 1,024 sequences, which a teacher's share of memory may not hold.
    ledger.set(FRAMEWORK, "teacher.model.enforce_eager", True)
    policy = network.serving(None)
    ledger.set(FRAMEWORK, "orchestrator.model.client.base_url", [f"http://{network.host}:{network.router}/v1"])
    ledger.set(FRAMEWORK, "orchestrator.model.client.admin_base_url", [f"{each.url}/v1" for each in policy])
    broadcast: dict[str, object] = {"type": "filesystem"}  # upstream's default, and the only one that carries a LoRA
    if ledger.spec.recipe.lora is None:
        broadcast = {
            "type": "nccl",
            "host": network.host,
            "port": network.broadcast,
            "timeout": patience,
            "inference_world_size": sum(len(each.slot.gpus) for each in policy),
        }
    ledger.set(FRAMEWORK, "policy.weight_broadcast.type", broadcast["type"])
    transport = {"type": "zmq", "host": network.host, "port": network.transport[0]}
    links = {"weight_broadcast": broadcast, "rollout_transport": transport}
    for key, value in flattened({"trainer": links, "orchestrator": links}).items():
        ledger.set(FRAMEWORK, key, value)  # nothing upstream checks that their two files agree
    ledger.set(FRAMEWORK, "orchestrator.env_server_base_port", min(network.task_ports.values()))
    ledger.set(FRAMEWORK, "trainer.dist_timeout_seconds", patience)


def _files(ledger: Ledger, launch: Launch) -> None:
    state = state_folder(launch.run)
    for program, output in (("trainer", TRAINER_OUTPUT), ("orchestrator", ORCHESTRATOR_OUTPUT)):
        ledger.set(FRAMEWORK, f"{program}.output_dir", str(launch.folder / output))
        ledger.set(FRAMEWORK, f"{program}.file_monitor.filename", "metrics.jsonl")
        ledger.set(FRAMEWORK, f"{program}.ckpt.resume_step", launch.finished or None)
    ledger.set("checkpoint_every", "trainer.ckpt.interval", ledger.spec.recipe.checkpoint_every)
    ledger.expect("checkpoint_every", "trainer.ckpt.weights.save_format", "safetensors")
    ledger.set(FRAMEWORK, "trainer.ckpt.output_dir", str(state))
    ledger.set(FRAMEWORK, "trainer.model.conversion_dir", str(state))  # upstream writes into the base's folder
    ledger.set(FRAMEWORK, "orchestrator.ckpt.skip_progress", True)  # an attempt's prompts begin where it resumes


def _weights_only(ledger: Ledger, launch: Launch) -> None:
    field = "layout.save_optimizer"
    if 0 < launch.finished < ledger.spec.recipe.updates:
        ledger.refuse(
            field,
            f"it is false, so update {launch.finished} was saved as weights alone, from which Prime-RL cannot resume. "
            "Start again in another --out.",
        )
    ledger.set(field, "trainer.ckpt.weights_only", True)
    ledger.warn(f"{field}: Prime-RL cannot resume from weights alone, so an interrupted run must start again.")


def _rules(ledger: Ledger) -> list[raw.Rule]:
    sizes = "teacher.parallel.tp teacher.gpu_memory_utilization" if ledger.spec.layout.teachers else ""
    return [
        raw.Rule(f"teacher-* {sizes}", "a teacher's own size is the layout's. Set it in layout.teachers."),
        raw.read_by_us("*.file_monitor", "its metrics", raw.is_off),
        raw.read_by_us("*.file_monitor.filename trainer.output_dir", "its metrics"),
        raw.read_by_us("orchestrator.output_dir *.train.*.taskset.id *.train.source.?.name", "its samples"),
        raw.read_by_us("*.vllm_extra.disable_log_stats", "the engines' counters"),
        raw.read_by_us(
            "trainer.ckpt.output_dir *.ckpt.resume_step *.ckpt.weights_only *.ckpt.skip_gather_master_weights "
            "*.ckpt.weights.save_format",
            "its checkpoints",
        ),
        raw.read_by_us("trainer.ckpt.weights", "its checkpoints", lambda value: value in (None, "None", False)),
        raw.set_by_recipe("trainer.ckpt.interval", "checkpoint_every"),
        raw.set_by_recipe("trainer.max_steps orchestrator.max_steps", "updates"),
        raw.keeps_too_few("trainer.ckpt.keep_last", ledger),
        raw.Rule(
            "*.bench *.bench.* *.data.fake.* *.debug.*",
            "it would not train the recipe's student on its data. Remove it.",
        ),
        raw.Rule("teacher.model.name *.server.host *.server.port", "the plan gives each server its own. Remove it."),
        raw.random_teacher("teacher.vllm_extra.load_format", ledger),
        raw.Rule("policy.vllm_extra.load_format", "it would sample from random weights. Remove it.", raw.is_dummy),
        raw.tempered("orchestrator.train.*.temperature"),
        raw.unpinned_experts("policy.vllm_extra.moe_backend"),
        raw.Rule("*.model.lora.* *.save_adapter_separately", "a LoRA is synced and exported by the recipe's `lora`."),
    ]


def account(spec: Spec, launch: Launch, network: Network) -> Ledger:
    ledger, config = Ledger(spec), text_config(spec, launch)
    _batch(ledger, launch)
    _tasks(ledger, launch, network)
    warn_of_padding_that_teachers_lack(ledger, launch)
    _optimizer(ledger)
    _sampling(ledger)
    _trainer(ledger, launch, network, config)
    _engines(ledger, launch, network)
    student.lora(ledger, config)
    student.drafting(ledger, config)
    _files(ledger, launch)
    if not spec.layout.save_optimizer:
        _weights_only(ledger, launch)
    add_site_sections(ledger, _rules(ledger), for_vllm="vllm_extra")
    passed = ledger.passed
    tokens = passed.get("teacher.vllm_extra.max_num_batched_tokens", _BATCHED_TOKENS)
    for section in own_sections(spec).values() or ["teacher"]:
        fraction = passed.get("teacher.vllm_extra.gpu_memory_utilization", passed[f"{section}.gpu_memory_utilization"])
        check_headroom(ledger, launch, fraction, tokens)
    return ledger
