"""Teachers are SGLang servers of their own, from the framework's runtime, on GPUs that Ray never sees."""

from collections import Counter

from opd.frameworks.common.model_facts import check_headroom, text_config, warn_of_padding_that_teachers_lack
from opd.frameworks.common.staging import Server, server_process
from opd.frameworks.slime_family.hooks.flags import command_line
from opd.frameworks.slime_family.model import context_env, require_whole_heads
from opd.frameworks.slime_family.settings import CONTEXT_MARGIN
from opd.shared.adapter import Launch
from opd.shared.parity import Ledger
from opd.shared.plan import Process

_BATCHED_TOKENS = 4096  # bounds the logits, which span the vocabulary at every position


def _check_engine(ledger: Ledger, launch: Launch, task: str) -> None:
    layout, config = ledger.spec.layout, text_config(ledger.spec, launch, f"teacher-{task}")
    engine, field = layout.teacher_engine(task), "layout.teacher.tensor_parallel"
    if task in layout.teachers:
        field = f"layout.teachers.{task}.tensor_parallel"
        ledger.note("layout.teachers", f"teacher-{task} --tp-size", engine.tensor_parallel)
        ledger.note("layout.teachers", f"teacher-{task} --mem-fraction-static", engine.memory_fraction)
    heads = config.get("num_attention_heads"), config.get("num_key_value_heads")
    require_whole_heads(ledger, field, engine.tensor_parallel, *heads)
    check_headroom(ledger, launch, engine.memory_fraction, _BATCHED_TOKENS)


def teacher_servers(ledger: Ledger, launch: Launch, ports: range) -> tuple[list[Process], dict[str, list[str]]]:
    """The servers to start, and the addresses of each task's teacher."""
    spec, engine = ledger.spec, ledger.spec.layout.teacher
    ledger.note("layout.teacher.tensor_parallel", "sglang.launch_server --tp-size", engine.tensor_parallel)
    ledger.note("layout.teacher.memory_fraction", "sglang.launch_server --mem-fraction-static", engine.memory_fraction)
    context = spec.recipe.sampling.context_tokens + CONTEXT_MARGIN
    for task, teacher in spec.recipe.teachers.items():
        if teacher.model:
            _check_engine(ledger, launch, task)
    warn_of_padding_that_teachers_lack(ledger, launch)
    slots = [slot for slot in spec.layout.slots(spec.recipe) if slot.role == "teacher"]
    if len(slots) > len(ports):
        ledger.refuse("layout.nodes", f"there are ports for {len(ports)} teacher servers. Use fewer.")
    urls = {task: [teacher.url] if teacher.url else [] for task, teacher in spec.recipe.teachers.items()}
    copies, servers = Counter(slot.task for slot in slots), []
    for slot, port in zip(slots, ports, strict=False):
        assert slot.task
        model, engine = f"teacher-{slot.task}", spec.layout.teacher_engine(slot.task)
        name = f"{model}-{len(urls[slot.task])}" if copies[slot.task] > 1 else model
        server = Server(name, slot, launch.hosts[slot.node], port)
        flags = {
            "--model-path": launch.models[model],
            "--served-model-name": model,
            "--host": server.host,
            "--port": port,
            "--tp-size": engine.tensor_parallel,
            "--mem-fraction-static": engine.memory_fraction,
            "--context-length": context,
            "--chunked-prefill-size": _BATCHED_TOKENS,
            "--disable-radix-cache": True,  # no response is scored twice
            "--moe-runner-backend": "triton",  # the only one that has run these teachers on Blackwell
            "--max-running-requests": 128,
            "--cuda-graph-backend-decode": "disabled",  # graphs cost memory and start-up, and a teacher only prefills
            "--cuda-graph-backend-prefill": "disabled",
            "--enable-metrics": True,
        }
        env = context_env(ledger, launch, model, context)
        servers.append(server_process(spec, server, ["-m", "sglang.launch_server", *command_line(flags)], env=env))
        urls[slot.task].append(server.url)
    return servers, urls
