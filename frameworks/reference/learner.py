"""The student's side of on-policy distillation, in plain PyTorch."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from opd.shared.distill.roles import Rollout, Step
from opd.shared.engines.client import EngineClient
from opd.shared.errors import RunFailed
from opd.shared.files import new_folder
from opd.shared.models.loading import Model, weight_buckets
from opd.shared.models.scoring import micro_batches, response_logprobs
from opd.shared.models.tokens import Tokenizer
from opd.shared.run_folder import checkpoint_name
from opd.shared.spec.recipe import Optimizer

OPTIMIZER_STATE = "optimizer.pt"


def distillation_loss(student: torch.Tensor, sampler: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
    """Per sampled token, a loss whose gradient estimates that of KL(student || teacher) at the token's position.

    The advantage is the teacher's log-probability minus the student's. The ratio is 1 when the weights that sampled
    are the weights that train, and corrects for the difference when they are an update older.
    """
    advantage = teacher - student.detach()
    return -torch.exp(student - sampler) * advantage


class TorchLearner:
    def __init__(
        self,
        model: Model,
        tokenizer: Tokenizer,
        adam: Optimizer,
        token_budget: int,
        policy: EngineClient,
        checkpoints: Path,
    ) -> None:
        self.model, self.tokenizer, self.policy, self.checkpoints = model, tokenizer, policy, checkpoints
        self.token_budget, self.clip = token_budget, adam.clip_grad_norm
        self.parameters = [each for each in model.parameters() if each.requires_grad]
        self.optimizer = torch.optim.AdamW(
            self.parameters, lr=adam.lr, betas=adam.betas, eps=adam.eps, weight_decay=adam.weight_decay, fused=True
        )

    def step(self, rollouts: Sequence[Rollout], lr: float) -> Step:
        tokens = sum(len(each.completion.tokens) for each in rollouts)
        reverse_kl = gap = 0.0
        for rows in micro_batches(
            [len(each.prompt) + len(each.completion.tokens) for each in rollouts], self.token_budget
        ):
            batch = [rollouts[row] for row in rows]
            student = response_logprobs(
                self.model, [each.prompt for each in batch], [each.completion.tokens for each in batch]
            )
            sampler = student.new_tensor([logprob for each in batch for logprob in each.completion.logprobs])
            teacher = student.new_tensor([logprob for each in batch for logprob in each.teacher_logprobs])
            (distillation_loss(student, sampler, teacher).sum() / tokens).backward()
            reverse_kl += float((sampler - teacher).sum()) / tokens
            gap += float((student.detach() - sampler).abs().sum()) / tokens
        grad_norm = torch.nn.utils.clip_grad_norm_(self.parameters, self.clip, foreach=True)
        if not grad_norm.isfinite():
            raise RunFailed("The gradient is not finite, so the step was not taken. Lower optimizer.lr.")
        self.optimizer.param_groups[0]["lr"] = lr
        self.optimizer.step()
        self.optimizer.zero_grad()
        return Step(reverse_kl, float(grad_norm), gap)

    def _buckets(self) -> Iterator[bytes]:
        return weight_buckets(self.model)

    def _save_model(self, folder: Path) -> None:
        self.model.save_pretrained(folder)

    def publish(self, version: int) -> None:
        for bucket in self._buckets():
            self.policy.request("/update_weights", bucket)

    def save(self, update: int) -> None:
        """A checkpoint is a Hugging Face folder with Adam's state beside the weights."""
        with new_folder(self.checkpoints / checkpoint_name(update)) as folder:
            self._save_model(folder)
            self.tokenizer.save_pretrained(folder)
            torch.save(self.optimizer.state_dict()["state"], folder / OPTIMIZER_STATE)

    def restore_optimizer(self, checkpoint: Path) -> None:
        """The moments come from the checkpoint, and the settings from the recipe, which may have changed."""
        state = torch.load(checkpoint / OPTIMIZER_STATE, map_location="cpu", weights_only=True)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
