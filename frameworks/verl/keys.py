"""The sections of verl's config."""

from opd.shared.spec.layout import Layout

MODEL, ACTOR, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("model", "actor", "rollout"))
OPTIM, FSDP, CHECKPOINT = (f"{ACTOR}.{part}" for part in ("optim", "fsdp_config", "checkpoint"))
SAMPLER = "trainer.v1.sampler"
LOSS, CORRECTION = "distillation.distillation_loss", "algorithm.rollout_correction"
FUSED = f"{MODEL}.use_fused_kernels"


def teacher_section(task: str) -> str:
    return f"distillation.teacher_models.task_{task}"  # an entry named teacher_model would be dropped


def trainer_mode(layout: Layout) -> str:
    """Which of verl's v1 trainers runs. It names that trainer's own section too."""
    return "colocate_async" if layout.colocate else "separate_async"
