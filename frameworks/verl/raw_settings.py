"""The site's raw settings that verl would take, and that would cost a record or a true result."""

import itertools
import re

from opd.frameworks.common import raw_settings as raw
from opd.frameworks.common.model_facts import check_headroom
from opd.frameworks.verl.keys import ACTOR, CORRECTION, FUSED, MODEL, ROLLOUT, teacher_section
from opd.shared.adapter import Launch
from opd.shared.errors import BadInput
from opd.shared.parity import SITE, Ledger

_LOGGER = "trainer.logger"
_BATCHED_TOKENS = 8192  # verl's default


def _rules(ledger: Ledger) -> list[raw.Rule]:
    return [
        raw.read_by_us("*.VERL_FILE_LOGGER_PATH trainer.v1.trainer_mode trainer.val_only", "verl's metrics"),
        raw.read_by_us("trainer.use_v1", "verl's metrics", raw.is_off),
        raw.read_by_us("trainer.v1.sampler.sampler_kwargs.*", "the samples"),
        raw.read_by_us("trainer.v1.sampler.custom_sampler.*", "the samples", raw.is_off),
        raw.Rule(
            "*.custom_sampler.*", "Unless the site's sampler extends ours, no sample is recorded.", declares="tasks"
        ),
        raw.read_by_us("*.disable_log_stats", "the engines' counters"),
        raw.read_by_us("trainer.default_local_dir trainer.resume_* trainer.del_local_ckpt_*", "verl's checkpoints"),
        raw.read_by_us(
            "*.actor.checkpoint.save_contents", "the weights in each save", lambda it: "'model'" not in str(it)
        ),
        raw.Rule(
            "*.actor.checkpoint.save_contents *.actor.checkpoint.load_contents",
            "With the site's settings, a resumed run lacks Adam's state or the schedule's.",
            lambda contents: not all(part in str(contents) for part in ("optimizer", "extra")),
            declares="checkpoint_every",
        ),
        raw.set_by_recipe("trainer.save_freq", "checkpoint_every"),
        raw.set_by_recipe("trainer.total_training_steps", "updates"),
        raw.keeps_too_few("trainer.max_actor_ckpt_to_keep trainer.remove_previous_ckpt_in_save", ledger),
        raw.random_teacher("distillation.*.load_format", ledger),
        raw.tempered("actor_rollout_ref.rollout.temperature"),
        raw.unpinned_experts("actor_rollout_ref.rollout.*.moe_backend"),
        raw.Rule(
            f"{MODEL}.lora_rank {MODEL}.lora.rank {MODEL}.lora_adapter_path",
            "the export would hold the base's weights alone. Set `lora: {rank: N}` in the recipe.",
        ),
        raw.Rule(f"{MODEL}.lora.merge", "the policy might never get the LoRA. Remove it.", raw.is_off),
    ]


def add_raw_settings(ledger: Ledger, settings: dict[str, object]) -> None:
    """The site's loggers are added to ours, and do not replace them."""
    for key, ours in itertools.product(list(settings), ledger.expected):
        if ours.startswith(f"{key}.") and settings.get(key, {}) == {}:
            settings.pop(key, None)  # an empty section changes nothing
        elif ours.startswith(f"{key}.") or (key.startswith(f"{ours}.") and ours in ledger.passed):
            raise BadInput(
                f"Site {ledger.spec.site.name}: runtimes.verl.settings: {key} and {ours} cannot both be set. "
                "Set single values, by their whole keys."
            )
    raw.apply_rules(ledger, settings, _rules(ledger))
    raw.require_engine_flags(ledger, settings, "vllm", r"(rollout|inference)\.engine_kwargs\.vllm\.")
    if _LOGGER in settings:
        theirs = re.findall(r"\w+", str(settings[_LOGGER] or ""))
        ledger.set(SITE, _LOGGER, list(dict.fromkeys([*ledger.passed[_LOGGER], *theirs])))
    ledger.add_site_settings({key: value for key, value in settings.items() if key != _LOGGER})


def check_teachers_memory(ledger: Ledger, launch: Launch) -> None:
    """Call once the site's settings are in. What is under `engine_kwargs` wins."""
    for task in ledger.spec.recipe.teachers:
        section = f"{teacher_section(task)}.inference."
        own = {
            key.removeprefix(prefix).replace("-", "_"): value
            for prefix in (section, f"{section}engine_kwargs.vllm.")
            for key, value in ledger.passed.items()
            if key.startswith(prefix)
        }
        tokens = own.get("max_num_batched_tokens", _BATCHED_TOKENS)
        if own.get("enable_chunked_prefill") is False:
            tokens = own["max_model_len"]
        check_headroom(ledger, launch, own["gpu_memory_utilization"], tokens)


def refuse_broken_settings(ledger: Ledger) -> None:
    """Raw settings under which verl would crash or train a wrong gradient. Call once the site's are in."""
    passed, where = ledger.passed, f"Site {ledger.spec.site.name}: runtimes.verl.settings"
    if passed[FUSED] and passed[f"{ACTOR}.strategy"] == "fsdp2":
        raise BadInput(
            f"{where}: {FUSED}: with FSDP2, an untied head's gradient is never summed over the GPUs, or the first "
            f"forward pass crashes. Leave it false, or set {ACTOR}.strategy: fsdp."
        )
    if passed.get(f"{CORRECTION}.rollout_is") and not passed[f"{CORRECTION}.bypass_mode"]:
        raise BadInput(
            f"{where}: {CORRECTION}.rollout_is: verl's distillation loss crashes on these weights in the first "
            "update. Leave it and bypass_mode out: the plan already corrects for lag."
        )
    if not passed.get(f"{ROLLOUT}.calculate_log_probs", True):
        raise BadInput(f"{where}: calculate_log_probs: the loss and the reverse KL need the sampler's. Leave it out.")
