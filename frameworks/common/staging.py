"""Hooks as files of a plan, and the processes that run them inside the framework's runtime.

An owner of hooks is a folder of `frameworks/`, or any installed package. Its `hooks/` is staged as
`opd_hooks.OWNER.hooks`, so relative imports work in both places, and nothing of ours can shadow the framework.
"""

import importlib.resources
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opd.shared.adapter import Launch
from opd.shared.engines.launch import service_fields
from opd.shared.errors import BadInput
from opd.shared.plan import Process
from opd.shared.spec.layout import Slot
from opd.shared.spec.spec import Spec

PACKAGE = "opd_hooks"
FOLDER = "hooks"
"""Within the attempt's folder. It is the only folder of ours on the framework's path."""
_FRAMEWORKS = Path(__file__).parent.parent


def package_files(source: Path, package: str) -> dict[str, str]:
    """A folder's modules, to be importable as `package`."""
    target = f"{FOLDER}/{package.replace('.', '/')}"
    return {f"{target}/{path.relative_to(source)}": path.read_text("utf-8") for path in sorted(source.rglob("*.py"))}


def _hooks_of(owner: str) -> Path:
    if (_FRAMEWORKS / owner / "__init__.py").exists():
        return _FRAMEWORKS / owner / "hooks"
    theirs = Path(str(importlib.resources.files(owner) / "hooks"))
    if not theirs.is_dir():
        raise BadInput(f"The package {owner} has no folder {theirs}. Include its hooks when it is built.")
    return theirs


def hook_files(*owners: str) -> dict[str, str]:
    """The common hooks, and those of these owners."""
    files = {f"{FOLDER}/{PACKAGE}/__init__.py": ""}
    for owner in ("common", *owners):
        files[f"{FOLDER}/{PACKAGE}/{owner.replace('.', '/')}/__init__.py"] = ""
        files |= package_files(_hooks_of(owner), f"{PACKAGE}.{owner}.hooks")
    return files


def hook(owner: str, name: str) -> str:
    """The dotted path under which the framework imports a hook module, or something in one."""
    return f"{PACKAGE}.{owner}.hooks.{name}"


def hook_env(launch: Launch, *paths: str) -> dict[str, str]:
    """`paths` are the framework's own entries of PYTHONPATH."""
    if ":" in str(launch.folder):
        raise BadInput(f"{launch.run.path} cannot be on PYTHONPATH, since it has a colon. Choose another --out.")
    return {"PYTHONPATH": ":".join([str(launch.folder / FOLDER), *paths])}


def in_runtime(spec: Spec, name: str, arguments: Sequence[object], role: str = "setup", **fields: Any) -> Process:
    """The framework's Python with these arguments. `fields` are those of `Process`."""
    argv = [spec.site.runtime(spec.framework).python, *map(str, arguments)]
    if any(variable.startswith("RAY_") for variable in fields.get("env", ())):
        # A recent Ray does not start without a token, which keeps other users out. An older one ignores it.
        fields["secret_env"] = [*fields.get("secret_env", ()), "RAY_AUTH_TOKEN"]
    return Process(name=name, role=role, argv=argv, runtime=spec.framework, **fields)


@dataclass(frozen=True)
class Server:
    name: str
    slot: Slot
    host: str
    port: int

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"


def server_process(spec: Spec, server: Server, arguments: Sequence[object], **fields: Any) -> Process:
    """A vLLM or SGLang engine of the framework's runtime, on its slot."""
    slot = server.slot
    fields |= {"node": slot.node, "gpus": slot.gpus, "teaches": slot.task} | service_fields(server.host, server.port)
    return in_runtime(spec, server.name, arguments, slot.role, **fields)


def version_process(spec: Spec, launch: Launch, pin: str, *, package: str = "", checkout: str = "") -> Process:
    """Prints the version of an installed `package`, or as much of a `checkout`'s commit as the pin has."""
    arguments = ["package", package] if package else ["commit", checkout, len(pin)]
    command = ["-m", hook("common", "version"), *arguments]
    return in_runtime(spec, "version", command, env=hook_env(launch), pinned_version=pin, is_check=True)


def needs_process(
    spec: Spec, launch: Launch, env: Mapping[str, str], always: Sequence[str], linear_attention: Sequence[str] = ()
) -> Process:
    """Fails unless the runtime has these modules. Each is `MODULE`, or `MODULE:PACKAGE` with a range such as `>=0.24`.

    Those of `linear_attention` are needed only when the student has such layers. An `env` that sets no PYTHONPATH
    leaves the runtime's own in force.
    """
    arguments = [launch.models["base"], json.dumps({"always": always, "linear_attention": linear_attention})]
    module = hook("common", "needs")
    start = ["-m", module] if "PYTHONPATH" in env else ["-P", f"{launch.folder / FOLDER / module.replace('.', '/')}.py"]
    return in_runtime(spec, "needs", [*start, *arguments], env=dict(env), is_check=True)


def check_files(config: Any, expected: Mapping[str, Any]) -> dict[str, str]:
    """The input of `check_process`: the rendered `config`, in any form of JSON, and the values it must resolve to."""
    return {"check.json": json.dumps({"format_version": 1, "config": config, "expected": expected}, indent=2) + "\n"}


def check_process(spec: Spec, launch: Launch, module: str, env: Mapping[str, str], **fields: Any) -> Process:
    """Runs `module`, which hands the framework's parser to `hooks.check.main`. Whatever is costly waits for it.

    Give `is_check=False` for a parser that cannot run without a GPU.
    """
    fields.setdefault("is_check", True)
    return in_runtime(spec, "check", ["-m", module, launch.folder / "check.json"], env=dict(env), **fields)
