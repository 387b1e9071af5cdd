"""Slime: Megatron trains and SGLang generates, under Ray."""

from opd.frameworks.slime_family.adapter import SlimeFamily


class Slime(SlimeFamily):
    name = "slime"
    pin = "624b824a"
    export_marker = "model.safetensors.index.json"
    megatron_pin, sglang_pin = "1dcf0daf", "0.5.15.post1"
    own_needs = ("numpy:numpy<2",)  # its trainer asserts that
