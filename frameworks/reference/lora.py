"""Training a LoRA with peft. The policy and the checkpoints get merged weights, and the base's own never change."""

from collections.abc import Iterator
from pathlib import Path

import peft
import torch
from peft.tuners.lora import LoraLayer, ParamWrapper
from transformers.pytorch_utils import Conv1D

from opd.frameworks.reference.learner import TorchLearner
from opd.shared.files import stable_seed
from opd.shared.models.loading import Model, tensor_buckets
from opd.shared.spec.recipe import Lora
from opd.shared.weights import ADAPTER


def with_new_lora(model: Model, lora: Lora, seed: int) -> Model:
    """The layers are named one by one, since peft's shorthands mean other layers in some architectures."""
    head = model.get_output_embeddings()
    layers = [name for name, each in model.named_modules() if _is_linear(each) and each is not head]
    experts = [name for name, each in model.named_parameters() if ".experts." in name and each.ndim == 3]
    torch.manual_seed(stable_seed(seed, "lora"))
    config = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        target_modules=layers,
        target_parameters=experts or None,
        task_type="CAUSAL_LM",
    )
    return peft.get_peft_model(model, config).eval()


def _is_linear(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.Linear | Conv1D)


def with_saved_lora(model: Model, checkpoint: Path) -> Model:
    return peft.PeftModel.from_pretrained(model, checkpoint / ADAPTER, is_trainable=True).eval()


def _in_base(name: str) -> str:
    return name.replace(".base_layer", "")


def merged_weights(model: Model) -> Iterator[tuple[str, torch.Tensor]]:
    """The weights that the LoRA changes, by the base's names. Merging in place and back would leave rounding errors."""
    for name, layer in model.get_base_model().named_modules():
        if isinstance(layer, LoraLayer):
            parameter = layer.parameter_name if isinstance(layer, ParamWrapper) else "weight"
            with torch.no_grad():
                merged = getattr(layer.get_base_layer(), parameter) + layer.get_delta_weight(model.active_adapter)
            yield _in_base(f"{name}.{parameter}"), merged.cpu().contiguous()


class LoraLearner(TorchLearner):
    def _buckets(self) -> Iterator[bytes]:
        return tensor_buckets(merged_weights(self.model))

    def _save_model(self, folder: Path) -> None:
        """In fp32 whatever the base was stored in: bf16 rounds away a change below 1/512 of a weight."""
        base = self.model.get_base_model()
        frozen = {_in_base(name): each for name, each in base.state_dict().items()}
        weights = {name: each for name, each in frozen.items() if ".lora_" not in name}
        base.save_pretrained(folder, state_dict=weights | dict(merged_weights(self.model)))
        self.model.save_pretrained(folder / ADAPTER, save_embedding_layers=False)
