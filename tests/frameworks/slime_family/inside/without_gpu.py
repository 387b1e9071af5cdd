"""`FRAMEWORK [SCRIPT ARGUMENTS...]`, in its Python: runs the script, or else each request on stdin in a fork.

All but our check are told that they are on a Hopper GPU.
"""

import importlib
import json
import os
import runpy
import sys
import traceback
from types import SimpleNamespace
from unittest import mock

replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)

import torch  # noqa: E402
import transformers  # noqa: E402

for name in ("AutoConfig", "AutoTokenizer", "AutoProcessor"):
    getattr(transformers, name)  # while it can still see that there is no torchvision
for name in ("", ".io", ".transforms", ".transforms.functional", ".transforms.v2"):
    sys.modules[f"torchvision{name}"] = mock.MagicMock(__spec__=importlib.machinery.ModuleSpec("torchvision", None))
sys.modules["transformers"].AutoImageProcessor = mock.MagicMock()
for module in ("utils.arguments", "backends.megatron_utils.arguments", "ray.placement_group"):
    importlib.import_module(f"{sys.argv[1]}.{module}")


def pretend_hopper():
    torch.cuda.get_device_capability = lambda *args: (9, 0)
    torch.cuda.get_device_properties = lambda *args: SimpleNamespace(major=9, minor=0)


def run(request):
    with open(request["log"], "w") as log:  # noqa: PTH123
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.chdir(request["folder"])
    os.environ.update(request["env"])
    sys.path[:0] = os.environ["PYTHONPATH"].split(":")
    is_module = request["arguments"][0] == "-m"
    sys.argv = request["arguments"][is_module:]
    if not sys.argv[0].endswith("hooks.check"):
        pretend_hopper()
    try:
        (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        print(stop.code)
        return bool(stop.code)
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        return 1
    return 0


if sys.argv[2:]:
    pretend_hopper()
    sys.argv, sys.stdout = sys.argv[2:], replies
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit()
for line in sys.stdin:
    if not (child := os.fork()):
        status = run(json.loads(line))
        sys.stdout.flush()
        os._exit(status)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=replies, flush=True)
