"""`PYTHON tests/support/engine_flags.py vllm|sglang`: the names that this Python's engine takes, one a line.

config/engine-flags.yaml is their union over several versions.
"""

import argparse
import dataclasses
import importlib
import importlib.util
import os
import sys
from unittest import mock


def sglang():
    if importlib.util.find_spec("torchvision") is None:
        transformers = importlib.import_module("transformers")
        for name in ("AutoConfig", "AutoTokenizer", "AutoProcessor"):
            getattr(transformers, name)  # while it can still see that there is no torchvision
        for name in ("", ".io", ".transforms", ".transforms.functional", ".transforms.v2"):
            sys.modules[f"torchvision{name}"] = mock.MagicMock(__spec__=importlib.machinery.ModuleSpec("tv", None))
        sys.modules["transformers"].AutoImageProcessor = mock.MagicMock()
    parser = argparse.ArgumentParser()
    importlib.import_module("sglang.srt.server_args").ServerArgs.add_cli_args(parser)
    return parser, []


def vllm():
    os.environ["VLLM_PLUGINS"] = ""
    platform = importlib.import_module("vllm.platforms").current_platform
    platform.device_type = platform.device_type or "cpu"
    parser = importlib.import_module("vllm.utils.argparse_utils").FlexibleArgumentParser()
    serve = importlib.import_module("vllm.entrypoints.cli.serve")
    keywords = dataclasses.fields(importlib.import_module("vllm.engine.arg_utils").AsyncEngineArgs)
    return serve.make_arg_parser(parser), [each.name for each in keywords]


if __name__ == "__main__":
    del sys.path[0]
    found, names = {"sglang": sglang, "vllm": vllm}[sys.argv[1]]()
    names += [name for action in found._actions for name in (*action.option_strings, action.dest)]
    print(*sorted({name.lstrip("-").replace("_", "-") for name in names}), sep="\n")
