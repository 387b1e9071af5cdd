"""Rewrites a model into its base's tensor layout, and refuses one that lacks a tensor.

Trained MoE checkpoints often store each expert apart, where the base has one tensor for all experts. Fusing them is
joining their bytes in the right order, so this streams files and needs neither torch nor memory.
"""

import math
import re
import shutil
import struct
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import orjson

from opd.shared.errors import BadInput
from opd.shared.files import new_folder, read_json, write_json

ADAPTER = "adapter"
"""The subfolder for a LoRA as peft saves it. Beside the merged weights, transformers would load it in their place."""

_INDEX = "model.safetensors.index.json"
_UNTRAINED = re.compile(r"mtp\.|(model\.)?visual\.")
"""Parts that text training leaves alone and exports leave out. They are taken from the base."""


@dataclass(frozen=True)
class Tensor:
    file: Path
    dtype: str
    shape: tuple[int, ...]
    start: int
    size: int


def tensors_in(folder: Path) -> dict[str, Tensor]:
    """From the files' headers alone."""
    found = {}
    for path in sorted(folder.glob("*.safetensors")):
        try:
            with path.open("rb") as file:
                (length,) = struct.unpack("<Q", file.read(8))
                header = orjson.loads(file.read(min(length, 2**27)))
        except (struct.error, orjson.JSONDecodeError):
            raise BadInput(f"{path} is not a safetensors file. Fetch or export it again.") from None
        header.pop("__metadata__", None)
        if 8 + length + max((entry["data_offsets"][1] for entry in header.values()), default=0) > path.stat().st_size:
            raise BadInput(f"{path} is cut short. Fetch or export it again.")
        for name, entry in header.items():
            start, end = entry["data_offsets"]
            found[name] = Tensor(path, entry["dtype"], tuple(entry["shape"]), 8 + length + start, end - start)
    return found


def _text_name(name: str) -> str:
    """A text-only export of a vision-language model drops a level from its names."""
    return name.replace("model.language_model.", "model.", 1)


def _experts(name: str, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """The names and shapes of the pieces of a fused tensor, in the order of its bytes. Gate comes before up."""
    stem, _, kind = name.rpartition(".")
    if not stem.endswith(".experts") or kind not in ("gate_up_proj", "down_proj") or len(shape) != 3:
        return {}
    parts = ("gate_proj", "up_proj") if kind == "gate_up_proj" else ("down_proj",)
    piece = (shape[1] // len(parts), shape[2])
    return {f"{stem}.{expert}.{part}.weight": piece for expert in range(shape[0]) for part in parts}


def _pieces(model: Path, base: Path) -> dict[str, list[Tensor]]:
    """What makes up each of the base's tensors."""
    own, found, faults = {_text_name(name): tensor for name, tensor in tensors_in(model).items()}, {}, []
    for name, wanted in tensors_in(base).items():
        short = _text_name(name)
        shapes = {short: wanted.shape} if short in own else _experts(short, wanted.shape) or {short: wanted.shape}
        if _UNTRAINED.match(name) and not shapes.keys() & own.keys():
            found[name] = [wanted]
            continue
        faults += [f"{piece} is missing" for piece in shapes if piece not in own]
        faults += [
            f"{piece} has shape {own[piece].shape} instead of {shape}"
            for piece, shape in shapes.items()
            if piece in own and own[piece].shape != shape
        ]
        found[name] = [own[piece] for piece in shapes if piece in own]
        if len({piece.dtype for piece in found[name]}) > 1:
            faults.append(f"{name} mixes data types")
    if faults:
        raise BadInput(f"{model} does not fit the base ({len(faults):,} faults): {'; '.join(faults[:3])}.")
    return found


def _depth(names: Iterable[str]) -> int:
    return max((int(found[1]) for name in names if (found := re.match(r"model\.layers\.(\d+)\.", name))), default=0)


def needs_fusing(model: Path, base: Path) -> bool:
    """Whether `model` stores its experts apart where `base` fuses them. One of another size cannot take its layout."""
    own, wanted = ({_text_name(name): each.shape for name, each in tensors_in(path).items()} for path in (model, base))
    if _depth(own) > _depth(wanted) or any(own[name] != wanted[name] for name in own.keys() & wanted.keys()):
        return False
    return any(next(iter(_experts(name, shape)), None) in own for name, shape in wanted.items())


def _copy(piece: Tensor, output: BinaryIO) -> None:
    with piece.file.open("rb") as source:
        source.seek(piece.start)
        for done in range(0, piece.size, 2**23):
            output.write(source.read(min(2**23, piece.size - done)))


def _keep_lora(model: Path, folder: Path, dtypes: set[str]) -> None:
    """Weights that were merged in fp32 must also load in it: bf16 would round most of a small LoRA away."""
    shutil.copytree(model / ADAPTER, folder / ADAPTER)
    if "F32" in dtypes:
        config = read_json(folder / "config.json")
        for section in (config, config.get("text_config") or {}):
            section.update(dict.fromkeys(section.keys() & {"dtype", "torch_dtype"}, "float32"))
        write_json(folder / "config.json", config)


def conform(model: Path, base: Path, target: Path) -> None:
    """Write `model`'s weights to `target` with the base's names, shards, config and tokenizer."""
    pieces, wanted, shards = _pieces(model, base), tensors_in(base), defaultdict(list)
    for name, tensor in wanted.items():
        shards[tensor.file.name].append(name)
    with new_folder(target) as folder:
        for shard, names in shards.items():
            # The widest data types come first, for alignment.
            names.sort(key=lambda name: -pieces[name][0].size // max(1, math.prod(pieces[name][0].shape)))
            header: dict[str, object] = {"__metadata__": {"format": "pt"}}
            end = 0
            for name in names:
                start, end = end, end + sum(piece.size for piece in pieces[name])
                dtype, shape = pieces[name][0].dtype, wanted[name].shape
                header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
            text = orjson.dumps(header)
            text += b" " * (-len(text) % 8)
            with (folder / shard).open("wb") as output:
                output.write(struct.pack("<Q", len(text)) + text)
                for piece in (piece for name in names for piece in pieces[name]):
                    _copy(piece, output)
        for path in base.iterdir():
            if path.is_file() and path.suffix in (".json", ".txt", ".jinja", ".model") and path.name != _INDEX:
                shutil.copyfile(path, folder / path.name)
        if (model / ADAPTER).is_dir():
            _keep_lora(model, folder, {piece.dtype for each in pieces.values() for piece in each})
        if len(shards) > 1 or (base / _INDEX).exists():
            total = sum(piece.size for each in pieces.values() for piece in each)
            where = {name: tensor.file.name for name, tensor in wanted.items()}
            write_json(folder / _INDEX, {"metadata": {"total_size": total}, "weight_map": where})


def same_weights(one: Path, other: Path) -> bool:
    """Compares a slice from the middle of every tensor, which any training would have changed somewhere."""

    def middle(tensor: Tensor) -> bytes:
        with tensor.file.open("rb") as file:
            file.seek(tensor.start + tensor.size // 2)
            return file.read(min(2**16, tensor.size - tensor.size // 2))

    first, second = tensors_in(one), tensors_in(other)
    return (
        bool(first)
        and first.keys() == second.keys()
        and all(middle(first[name]) == middle(second[name]) for name in first)
    )
