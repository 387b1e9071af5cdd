"""`ENGINE FLAG...`: hands the flags to that engine's own parser, and starts nothing.

It is copied into a run folder and runs in the engine's runtime, so it imports nothing of ours.
"""

import argparse
import importlib
import importlib.util
import os
import sys

RUNTIME = "OPD_FLAGS_OF"
"""Names the framework whose engine this is. Without it, the engine is the benchmark's."""


def _vllm(flags: list[str]) -> None:
    platforms = importlib.import_module("vllm.platforms")
    if platforms.current_platform.is_unspecified():  # its parser's defaults need a device. `vllm bench` does the same
        vars(platforms)["current_platform"] = importlib.import_module("vllm.platforms.cpu").CpuPlatform()
    importlib.import_module("vllm.entrypoints.cli.serve").ServeSubcommand.cmd = staticmethod(lambda args: None)
    sys.argv = ["vllm", *flags]
    importlib.import_module("vllm.entrypoints.cli.main").main()


def _sglang(flags: list[str]) -> None:
    """Building its `ServerArgs` from what was parsed would ask the GPU."""
    parser = argparse.ArgumentParser(prog="sglang")
    importlib.import_module("sglang.srt.server_args").ServerArgs.add_cli_args(parser)
    parser.parse_args(flags)


def main(engine: str, flags: list[str]) -> None:
    runtime, user = os.environ.get(RUNTIME, engine), os.environ.get(RUNTIME, "the benchmark")
    if importlib.util.find_spec(engine) is None:
        sys.exit(f"runtimes.{runtime}: {engine} is not installed, and {user} needs it. Python is {sys.executable}.")
    try:
        {"vllm": _vllm, "sglang": _sglang}[engine](flags)
    except SystemExit as stop:
        if stop.code:
            sys.exit(f"{engine} refuses {user}'s flags. Mend runtimes.{runtime}.settings, or use another version.")
        raise
    except Exception as error:  # noqa: BLE001 (a build for GPUs has many ways to miss its driver)
        why = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        print(f"Warning: the parser of {engine} did not run without a GPU, so its flags are untried ({why}).")
    else:
        print(f"{engine} accepts {user}'s flags.")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
