# mypy: disable-error-code="import-not-found"
"""vLLM's own parser as the judge of settings that a framework hands to it in Python, where nothing parses them.

As a script it takes an engine's keyword arguments in JSON. It needs no GPU.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any


def _parser(is_server: bool) -> argparse.ArgumentParser:
    os.environ["VLLM_PLUGINS"] = ""  # a framework's plug-in may import its kernels
    from vllm.platforms import current_platform

    if not current_platform.device_type:  # without a GPU, vLLM could not work out its defaults
        current_platform.device_type = "cpu"
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.openai.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    add_flags = make_arg_parser if is_server else AsyncEngineArgs.add_cli_args
    parser: argparse.ArgumentParser = add_flags(FlexibleArgumentParser(prog="vLLM", usage=argparse.SUPPRESS))
    return parser


def judge(engines: Iterable[Mapping[str, Any]], *, is_server: bool) -> None:
    """Exits on a name that vLLM does not have, and on a number or a word that it does not take."""
    parser = _parser(is_server)
    known = vars(parser.parse_args([]))
    for settings in engines:
        if unknown := [name for name in settings if name not in known]:
            sys.exit(f"vLLM has no setting {', '.join(unknown)}. Mend the spelling in the runtime's settings.")
        single = {name: value for name, value in settings.items() if type(value) in (str, int, float)}
        parser.parse_args([f"--{name.replace('_', '-')}={value}" for name, value in single.items()])
    print("vLLM's parser accepts the engines' settings.")


if __name__ == "__main__":
    judge([json.loads(sys.argv[1])], is_server=False)
