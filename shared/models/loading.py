"""Loading a causal LM, and moving weights between processes."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

from opd.shared.errors import BadInput
from opd.shared.models.tokens import Tokenizer

Model = Any

_BUCKET_BYTES = 128 * 2**20


def pick_device(wanted: str) -> torch.device:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise BadInput("layout.device is cuda, but torch sees no GPU. Use --set layout.device=cpu.")
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")


def load_model(source: str | Path, device: torch.device) -> Model:
    """In fp32 everywhere, so that trainer, sampler and teacher agree on a log-probability. Dropout is off."""
    transformers.logging.disable_progress_bar()
    model, info = transformers.AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, output_loading_info=True
    )
    if info["missing_keys"]:  # transformers would fill them with random numbers
        raise BadInput(f"{source} lacks weights: {', '.join(sorted(info['missing_keys'])[:5])}. Is it a whole export?")
    return model.to(device).eval()


def stop_tokens(model: Model, tokenizer: Tokenizer) -> list[int]:
    listed = model.generation_config.eos_token_id
    return sorted({*(listed if isinstance(listed, list) else [listed]), tokenizer.eos_token_id} - {None})


def weight_buckets(model: Model) -> Iterator[bytes]:
    """The parameters as safetensors blobs, each small enough for one request."""
    return tensor_buckets(model.named_parameters())


def tensor_buckets(parameters: Iterable[tuple[str, torch.Tensor]]) -> Iterator[bytes]:
    bucket, size = {}, 0
    for name, parameter in parameters:
        bucket[name] = parameter.detach().cpu().contiguous()
        size += parameter.nbytes
        if size >= _BUCKET_BYTES:
            yield safetensors.torch.save(bucket)
            bucket, size = {}, 0
    if bucket:
        yield safetensors.torch.save(bucket)


@torch.no_grad()
def load_bucket(model: Model, bucket: bytes) -> None:
    try:
        tensors = safetensors.torch.load(bucket)
    except safetensors.SafetensorError as error:
        raise ValueError(f"the body is not safetensors: {error}") from None
    parameters = dict(model.named_parameters())
    for name, tensor in tensors.items():
        if name not in parameters or parameters[name].shape != tensor.shape:
            raise ValueError(f"weight sync mismatch: this model has no {name} of shape {tuple(tensor.shape)}")
    for name, tensor in tensors.items():
        parameters[name].copy_(tensor)
