"""The loss as verl's keys, and the raw settings under which verl would crash or train a wrong gradient."""

from opd.frameworks.common.staging import hook
from opd.shared.errors import BadInput
from opd.shared.parity import MEASURED, Ledger

GRADIENT_ERROR = 1e-6
"""The most that the tests allow between verl's gradient and the reference's, on-policy and off."""
_ACTOR, _LOSS = "actor_rollout_ref.actor", "distillation.distillation_loss"
_CORRECTION = "algorithm.rollout_correction"
_FUSED = "actor_rollout_ref.model.use_fused_kernels"


def map_objective(ledger: Ledger) -> None:
    ledger.set("loss", "distillation.enabled", True)
    ledger.set("loss", f"{_LOSS}.loss_mode", "k1")  # upstream: k3, backpropagated, plus the task's reward
    ledger.set("loss", f"{_LOSS}.use_policy_gradient", True)
    ledger.set("loss", f"{_LOSS}.use_task_rewards", False)
    ledger.set("loss", "algorithm.adv_estimator", "grpo")  # the default, gae, builds a critic
    # PPO's ratio is then to the sampler, which corrects for lag and saves a forward pass. Its three clips are lifted.
    ledger.set("loss", f"{_CORRECTION}.bypass_mode", True)
    ledger.set("loss", f"{_LOSS}.clip_ratio_low", 1.0)
    ledger.set("loss", f"{_LOSS}.clip_ratio_high", 1e9)
    ledger.set("loss", f"{_LOSS}._target_", hook("verl", "loss.Unclipped"))
    ledger.expect("loss", "actor_rollout_ref.rollout.calculate_log_probs", True)
    ledger.expect("loss", f"{_CORRECTION}.rollout_is", None)
    ledger.expect("loss", f"{_LOSS}.loss_max_clamp", None)
    ledger.expect("loss", f"{_LOSS}.log_prob_min_clamp", None)
    ledger.expect("loss", f"{_ACTOR}.loss_agg_mode", "token-mean")
    ledger.expect("loss", f"{_ACTOR}.use_kl_loss", False)
    ledger.expect("loss", f"{_ACTOR}.entropy_coeff", 0)
    ledger.expect("loss", "algorithm.use_kl_in_reward", False)
    ledger.note("loss", MEASURED, GRADIENT_ERROR)


def refuse_broken_settings(ledger: Ledger) -> None:
    """Call once the site's settings are in."""
    passed, where = ledger.passed, f"Site {ledger.spec.site.name}: runtimes.verl.settings"
    if passed[_FUSED] and passed[f"{_ACTOR}.strategy"] == "fsdp2":
        raise BadInput(
            f"{where}: {_FUSED}: with FSDP2, an untied head's gradient is never summed over the GPUs, or the first "
            f"forward pass crashes. Leave it false, or set {_ACTOR}.strategy: fsdp."
        )
    if passed.get(f"{_CORRECTION}.rollout_is") and not passed[f"{_CORRECTION}.bypass_mode"]:
        raise BadInput(
            f"{where}: {_CORRECTION}.rollout_is: verl's distillation loss crashes on these weights in the first "
            "update. Leave it and bypass_mode out: the plan already corrects for lag."
        )
    if not passed.get("actor_rollout_ref.rollout.calculate_log_probs", True):
        raise BadInput(f"{where}: calculate_log_probs: the loss and the reverse KL need the sampler's. Leave it out.")
