"""A site's raw flags, and those of them that a run cannot take."""

from opd.frameworks.common import raw_settings as raw
from opd.frameworks.slime_family.model import Flags
from opd.shared.parity import FRAMEWORK, SITE, Ledger
from opd.shared.spec.spec import Spec

_OWN_SGLANG_FLAGS = (
    "router-|server-concurrency|config$|true-on-policy-contract|release-hicache|enable-fp32-moe-router|"
    "custom-pull-weights-pre-read-hook|remote-instance-weight-loader-ib-device"
)
"""The frameworks keep these to themselves, or to their build of SGLang."""

_EXPANDABLE = "expandable_segments:True"
_NOT_IN_TURNS = raw.Rule(
    "--train-env-vars env.PYTORCH_*ALLOC_CONF",
    "torch_memory_saver, which frees the GPUs between turns, does not work with expandable segments. Remove them.",
    lambda value: _EXPANDABLE in str(value),
)


def site_flags(spec: Spec) -> Flags:
    given = spec.site.runtime(spec.framework).settings
    return {"--" + key.lstrip("-").replace("_", "-"): value for key, value in given.items()}


def _rules(flags: Flags) -> list[raw.Rule]:
    rules = [
        raw.read_by_us(
            "--rollout-function-path --custom-config-path --custom-rollout-log-function-path", "its samples and metrics"
        ),
        raw.read_by_us("env.RAY_DEDUP_LOGS", "the lines of its log", lambda value: not raw.is_off(value)),
        raw.read_by_us("env.RAY_LOG_TO_DRIVER", "the lines of its log", raw.is_off),
        raw.read_by_us("--save --save-hf --load --start-rollout-id", "its checkpoints"),
        raw.set_by_recipe("--save-interval", "checkpoint_every"),
        raw.set_by_recipe("--num-rollout --num-epoch --debug-exit-after-rollout", "updates"),
        raw.Rule(
            "--no-save-optim --no-load-optim",
            "With the site's settings, a resumed run lacks Adam's state.",
            declares="checkpoint_every",
        ),
        raw.Rule(
            "--debug-*-only --debug-skip-* --debug-disable-* --load-debug-rollout-data",
            "it would leave out a part of each update. Remove it.",
        ),
        raw.Rule("--eval-interval", "checkpoints are benchmarked after training. Remove it."),
        raw.Rule("--custom-rm-path", "the teachers score through this hook. Remove it."),
        raw.Rule(
            "--sglang-load-format",
            "Engines start on random weights, and keep any that a sync leaves out.",
            raw.is_dummy,
            declares="student.model",
        ),
        raw.tempered("--rollout-temperature"),
        raw.unpinned_experts("--sglang-moe-runner-backend"),
        raw.lora("--lora-rank"),
    ]
    if flags.get("--no-offload-train") or not any(map(flags.get, ("--offload-train", "--offload", "--colocate"))):
        reason = (
            "without --offload-train, a Megatron teacher can stay loaded in the student's place, and the first samples "
            "are then the teacher's. Remove it: the recipe's teachers are served by SGLang."
        )
        return [*rules, raw.Rule("--opd-type", reason)]
    return [*rules, raw.Rule("--opd-type", "The site's one Megatron teacher scores every task.", declares="tasks")]


def map_site(ledger: Ledger) -> None:
    """Call last."""
    flags, flag, takes_turns = site_flags(ledger.spec), "--train-env-vars", ledger.spec.layout.colocate
    raw.apply_rules(ledger, flags, [*_rules(flags), _NOT_IN_TURNS] if takes_turns else _rules(flags))
    raw.require_engine_flags(ledger, flags, "sglang", f"^--sglang-(?!{_OWN_SGLANG_FLAGS})")
    if not takes_turns:
        ours = {"PYTORCH_CUDA_ALLOC_CONF": _EXPANDABLE}  # long samples fragment the trainer's memory
        ledger.set(FRAMEWORK, flag, ours)  # for the trainer's ranks alone: SGLang cannot have it
        if isinstance(theirs := flags.get(flag), dict):
            ledger.set(SITE, flag, {**ours, **theirs})
            del flags[flag]
    ledger.add_site_settings(flags)
