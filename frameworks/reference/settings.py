"""How the reference follows each field. Its trainer reads the recipe itself, so there is no parser to check."""

from opd.shared.distill.accounting import note_loop
from opd.shared.parity import FRAMEWORK, MEASURED, Ledger

_NO_PARALLELISM = {
    "trainer.tensor_parallel": 1,
    "trainer.sequence_parallel": False,
    "trainer.expert_parallel": 1,
    "trainer.context_parallel": 1,
    "trainer.cpu_optimizer": False,
    "policy.tensor_parallel": 1,
    "teacher.tensor_parallel": 1,
}


def map_recipe(ledger: Ledger) -> None:
    recipe = ledger.spec.recipe
    note_loop(ledger)
    ledger.note("student.model", "AutoModelForCausalLM", recipe.student.model)
    ledger.note("loss", MEASURED, 0.0)  # its loss is what the others' are measured against
    for name in ("lr", "betas", "eps", "weight_decay"):
        ledger.note(f"optimizer.{name}", f"AdamW.{name}", recipe.optimizer.model_dump(mode="json")[name])
    ledger.note("optimizer.clip_grad_norm", "clip_grad_norm_", recipe.optimizer.clip_grad_norm)
    ledger.note("optimizer.master_weights", "the model's dtype", "fp32")
    if recipe.lora:
        ledger.note("lora", "LoraConfig.r, lora_alpha", [recipe.lora.rank, recipe.lora.alpha])
    for name in ("temperature", "top_p", "top_k"):
        ledger.note(f"sampling.{name}", name, getattr(recipe.sampling, name))
    ledger.note("sampling.response_tokens", "max_tokens", recipe.sampling.response_tokens)
    if ledger.spec.site.runtime("reference").settings:
        ledger.deviate(FRAMEWORK, "It has no raw settings, so runtimes.reference.settings is not used.")
    if recipe.max_policy_lag > 1:
        ledger.deviate("max_policy_lag", "The lag never exceeds 1, although the recipe would allow more.")
    if recipe.sampling.temperature != 1:
        reason = "Responses are sampled at this temperature but scored at 1, which changes the objective."
        ledger.deviate("sampling.temperature", reason)


def map_layout(ledger: Ledger, roles: int) -> None:
    recipe, layout = ledger.spec.recipe, ledger.spec.layout
    ledger.note("layout.nodes", "processes, one for each role", roles)
    if layout.total_gpus > roles:
        ledger.deviate("layout.nodes", "Each role uses one GPU, without parallelism; the others idle and are paid for.")
    for field, ours in _NO_PARALLELISM.items():
        role, name = field.split(".")
        ledger.note(f"layout.{field}", "one device for each role", ours)
        if getattr(getattr(layout, role), name) != ours:
            ledger.deviate(f"layout.{field}", f"It is always {ours}.")
    ledger.note("layout.trainer.tokens_per_gpu", "padded tokens in a micro-batch", layout.trainer.tokens_per_gpu)
    for role in ("policy", "teacher"):
        ledger.unused(f"layout.{role}.memory_fraction", "The built-in server reserves no memory.")
    samples = recipe.batch_prompts * recipe.samples_per_prompt
    ledger.note("layout.in_flight", "a whole batch in one request", samples)
    if samples > layout.in_flight:
        ledger.deviate("layout.in_flight", f"All {samples} samples of a batch are asked for at once.")
