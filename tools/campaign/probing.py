"""`python -m opd.tools.campaign.probing RUN BASE [TASK URL]...`: probes each teacher before training."""

import sys
import time
from pathlib import Path

from opd.shared.adapter import Launch
from opd.shared.child import run_as_child
from opd.shared.engines.client import EngineClient, server_of
from opd.shared.engines.probe import LEAST_VOCABULARY, probe
from opd.shared.miniature.targets import target
from opd.shared.models.tokens import chat_prompt, load_tokenizer
from opd.shared.plan import Plan, Process, python_module
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.supervisor import is_ready
from opd.shared.spec.spec import Spec
from opd.shared.tasks.problems import is_own, messages, system_prompt

NAME = "probe"


def with_probe(plan: Plan, spec: Spec, launch: Launch) -> Plan:
    """Whatever waits for a teacher also waits for the probe, which starts early so that its imports cost no time."""
    served = [each for each in plan.processes if each.teaches and each.ready_url]
    targets = [(str(each.teaches), str(each.ready_url)) for each in served]
    targets += [(task, teacher.url) for task, teacher in spec.recipe.teachers.items() if teacher.url]
    if not targets or not spec.recipe.check_teachers:
        return plan
    arguments = [launch.run.path, launch.models["base"], *(part for pair in targets for part in pair)]
    step = Process(name=NAME, role="setup", gpus=(), argv=python_module(__name__, *arguments))
    names = {each.name for each in served}

    def gated(process: Process) -> Process:
        waits = names.intersection(process.after) or (process.role == "trainer" and not process.service)
        return process.model_copy(update={"after": [*process.after, NAME]}) if waits else process

    return plan.model_copy(update={"processes": [step, *map(gated, plan.processes)]})


def probe_teachers(run: RunFolder, base: str, targets: list[tuple[str, str]]) -> None:
    recipe, tokenizer = run.read_spec().recipe, load_tokenizer(base)
    for task, url in targets:
        if recipe.teachers[task].url is None:
            while not is_ready(url):  # the supervisor ends the launch if it never is
                time.sleep(0.2)
            url = server_of(url)
        problem = run.data.read(task, "dev")[0]
        prompt = chat_prompt(
            tokenizer, messages(problem, system_prompt(recipe.data)), enable_thinking=recipe.sampling.thinking
        )
        # A language model can repeat the question. A miniature cannot, but knows its target.
        responses = [tokenizer.encode(text, add_special_tokens=False) for text in (problem.question, target(problem))]
        is_target_unknown = problem.answer is None or is_own(problem)  # a file holds no working
        if is_target_unknown and len(tokenizer) < LEAST_VOCABULARY:  # it then writes its own
            (own,) = EngineClient(url).write_tokens(prompt, recipe.sampling, 0, 1)
            responses += [own.tokens] if len(own.tokens) > 1 else []
        texts = [(prompt, response[: max(2, min(64, recipe.sampling.response_tokens))]) for response in responses]
        mean = probe(EngineClient(url), f"The {task} teacher at {url}", texts, len(tokenizer))
        print(
            f"The {task} teacher at {url} is repeatable and aligned, and scores the probe at {mean:.2f} nats a token."
        )


if __name__ == "__main__":
    pairs = list(zip(sys.argv[3::2], sys.argv[4::2], strict=True))
    run_as_child(lambda: probe_teachers(RunFolder(Path(sys.argv[1])), sys.argv[2], pairs))
