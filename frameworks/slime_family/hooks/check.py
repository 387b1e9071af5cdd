"""Hands the flags to the framework's own parser, and the teachers' to SGLang's. It needs no GPU."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import json
import re
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from ...common.hooks.check import main
from .flags import as_words, command_line
from .loss import stock_losses
from .rollout import Framework

_NO_DRIVER = re.compile(r"libcuda\.so|libnvidia-ml|NVIDIA driver|CUDA driver|No CUDA GPUs|0 active drivers")


def _value(action: argparse.Action, flag: str, args: argparse.Namespace, given: Any) -> Any:
    """What became of a flag, in the terms in which it is written."""
    value = getattr(args, action.dest, None)
    if isinstance(action, argparse.BooleanOptionalAction):
        return value is (flag == action.option_strings[0])
    if action.nargs == 0:
        return value == action.const
    if given is not None and callable(convert := action.type or str):
        with contextlib.suppress(TypeError, ValueError):
            meant = [convert(word) for word in as_words(given)]
            if value == meant or [value] == meant:
                return given
    return value


def _parse_teachers(commands: list[list[str]]) -> None:
    parser = argparse.ArgumentParser("sglang.launch_server", allow_abbrev=False)
    importlib.import_module("sglang.srt.server_args").ServerArgs.add_cli_args(parser)
    for words in commands:
        parser.parse_args(words)


def _try_hooks(name: str, args: argparse.Namespace) -> None:
    """The parsers try no hook, and a newer image may have moved what ours use."""
    Framework(name)
    stock_losses(name)
    module, _, function = (args.custom_megatron_init_path or "").rpartition(".")
    if module == f"{__package__}.trainer":
        getattr(importlib.import_module(module), function)(args)


def resolve(config: dict[str, Any]) -> dict[str, Any]:
    """The parsed namespace, and each given flag that some parser knows: Slime passes over the others in silence."""
    name, flags = config["framework"], config["flags"]
    _parse_teachers(config.get("teachers", []))
    actions: dict[str, argparse.Action] = {}
    parse = argparse.ArgumentParser.parse_known_args

    def noting_actions(parser: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> Any:
        actions.update(parser._option_string_actions)
        return parse(parser, *args, **kwargs)

    with (
        mock.patch.object(sys, "argv", ["train", *command_line(flags)]),
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", noting_actions),
    ):
        args = importlib.import_module(f"{name}.utils.arguments").parse_args()
    _try_hooks(name, args)
    known = {flag: _value(actions[flag], flag, args, given) for flag, given in flags.items() if flag in actions}
    # The namespace is stored with the run, and defaults may come from the environment.
    secret = ("_key", "_keys", "_token", "_password", "_secret")
    public = {key: value for key, value in vars(args).items() if not (key.endswith(secret) and value)}
    return public | known


def _resolve_without_gpu(config: dict[str, Any]) -> dict[str, Any]:
    """Megatron's parser asks which GPU it is on. Its rules for Hopper are the stricter ones."""
    with (
        mock.patch.object(torch.cuda, "get_device_capability", return_value=(9, 0)),
        mock.patch.object(torch.cuda, "get_device_properties", return_value=SimpleNamespace(major=9, minor=0)),
    ):
        return resolve(config)


def _loads_without_driver(name: str) -> bool:
    """An image's compiled kernels may need NVIDIA's driver even to be imported."""
    try:
        for module in ("utils.arguments", "backends.megatron_utils.arguments"):
            importlib.import_module(f"{name}.{module}")
        Framework(name)
        stock_losses(name)
    except (ImportError, OSError, RuntimeError):
        if not _NO_DRIVER.search(traceback.format_exc()):
            raise
        traceback.print_exc()
        return False
    return True


if __name__ == "__main__":
    if torch.cuda.is_available():
        main(resolve)
    elif _loads_without_driver(json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))["config"]["framework"]):
        main(_resolve_without_gpu)
    else:
        print("Warning: the parsers do not load without NVIDIA's driver, so the flags are left to the GPU job.")
