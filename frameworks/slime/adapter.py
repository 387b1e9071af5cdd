"""Slime: Megatron trains and SGLang generates, under Ray."""

from opd.frameworks.slime_family.adapter import SlimeFamily


class Slime(SlimeFamily):
    name = "slime"
    pin = "624b824a"
    export_marker = "model.safetensors.index.json"
