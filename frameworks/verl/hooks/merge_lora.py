# mypy: disable-error-code="import-not-found, misc"
"""`merge_lora BASE ARGUMENTS...` is `verl.model_merger ARGUMENTS...`, which would leave a LoRA out of the weights."""

import sys
from pathlib import Path

import torch
from peft import PeftModel
from verl.model_merger.base_model_merger import generate_config_from_args, parse_args
from verl.model_merger.fsdp_model_merger import FSDPModelMerger


class Merger(FSDPModelMerger):
    base: str

    def save_hf_model_and_tokenizer(self, state_dict: dict[str, torch.Tensor]) -> None:
        """In fp32, since bf16 would round much of a small update away."""
        target = Path(self.config.target_dir)
        adapter = Path(self.save_lora_adapter(state_dict)).rename(target / "adapter")
        model = self.get_transformers_auto_model_class().from_pretrained(self.base, dtype=torch.float32)
        PeftModel.from_pretrained(model, adapter, torch_device="cpu").merge_and_unload().save_pretrained(target)


if __name__ == "__main__":
    Merger.base = sys.argv.pop(1)
    Merger(generate_config_from_args(parse_args())).merge_and_save()
