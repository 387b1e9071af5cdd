"""The recipe's fields that the loop honours by itself, whichever learner and servers it is given."""

from opd.shared.parity import Ledger


def note_loop(ledger: Ledger) -> None:
    recipe = ledger.spec.recipe
    ledger.note("seed", "the order of batches, and each request's seed", recipe.seed)
    if recipe.is_weighted:
        ledger.note("data", "the recipe's share of each task, shuffled anew for each pass")
        ledger.note("tasks.weight", "prompts of each task in every batch", recipe.shares)
    else:
        ledger.note("data", "equal shares of each task, shuffled anew for each pass")
    ledger.note("tasks", "each response is scored by its task's teacher", list(recipe.teachers))
    ledger.note("updates", "the loop's last update", recipe.updates)
    ledger.note("batch_prompts", "prompts in a batch", recipe.batch_prompts)
    ledger.note("samples_per_prompt", "responses to each prompt", recipe.samples_per_prompt)
    ledger.note("max_policy_lag", "batches that are sampled ahead", min(1, recipe.max_policy_lag))
    ledger.note("checkpoint_every", "updates between saves", recipe.checkpoint_every)
    ledger.note("optimizer.schedule", "the loop sets each step's rate", recipe.optimizer.schedule)
    ledger.note("optimizer.warmup_updates", "the loop sets each step's rate", recipe.optimizer.warmup_updates)
    ledger.note("sampling.thinking", "the chat template's enable_thinking", recipe.sampling.thinking)
    ledger.note("sampling.context_tokens", "a prompt that leaves too little is refused", recipe.sampling.context_tokens)
