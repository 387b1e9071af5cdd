"""Hands the flags to the framework's own parser."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import sys
from typing import Any
from unittest import mock

from ...common.hooks.check import main
from .flags import as_words, command_line
from .rollout import Framework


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


def resolve(config: dict[str, Any]) -> dict[str, Any]:
    """The parsed namespace, and each given flag that some parser knows: Slime passes over the others in silence."""
    name, flags = config["framework"], config["flags"]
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
    Framework(name)  # the parsers try no hook, and a newer image may have moved what ours use
    known = {flag: _value(actions[flag], flag, args, given) for flag, given in flags.items() if flag in actions}
    # The namespace is stored with the run, and defaults may come from the environment.
    secret = ("_key", "_keys", "_token", "_password", "_secret")
    public = {key: value for key, value in vars(args).items() if not (key.endswith(secret) and value)}
    return public | known


if __name__ == "__main__":
    main(resolve)
