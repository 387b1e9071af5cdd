"""Starting one process of a plan: on the host, in an environment, or in a container."""

import os
import secrets
import signal
import subprocess
from pathlib import Path

from opd.shared.files import write_bytes
from opd.shared.plan import Process
from opd.shared.runtime import processes
from opd.shared.runtime.allocation import Allocation
from opd.shared.runtime.containers import Container, Place, container_for, container_of
from opd.shared.runtime.devices import IN_BUS_ORDER, visible_devices
from opd.shared.runtime.kernels import kernel_folder
from opd.shared.runtime.scripts import render
from opd.shared.spec.site import Site

_KERNEL_CACHES = {
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TORCH_EXTENSIONS_DIR": "extensions",
    "CUDA_CACHE_PATH": "cuda",
    "VLLM_CACHE_ROOT": "vllm",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "SGLANG_CACHE_DIR": "sglang",
    "SGLANG_DG_CACHE_DIR": "deep-gemm",
}
FLIGHT_RECORDER = "nccl-trace-"


def image_file(site: Site, image: str) -> Path:
    """Where an image is, or will be once it has been imported."""
    return container_for(site, image).file


class Spawner:
    def __init__(self, folder: Path, site: Site, allocation: Allocation, has_gpus: bool = True) -> None:
        self.folder, self.site, self.allocation, self.has_gpus = folder, site, allocation, has_gpus
        self.place = Place(folder, allocation, has_gpus)
        self._secret = os.environ.get("OPD_LAUNCH_SECRET") or secrets.token_hex(32)

    def _variables(self, process: Process, visible_gpus: list[str]) -> dict[str, str]:
        site, runtime = self.site, self.site.runtime(process.runtime)
        kernels = kernel_folder(site, process)
        env = {
            "PYTHONUNBUFFERED": "1",
            **{name: str(kernels / folder) for name, folder in _KERNEL_CACHES.items()},
            "TORCH_NCCL_TRACE_BUFFER_SIZE": "2000",
            "TORCH_NCCL_DUMP_ON_TIMEOUT": "1",
            "TORCH_NCCL_DEBUG_INFO_TEMP_FILE": str(self.folder / FLIGHT_RECORDER),
            "TORCH_FR_DUMP_TEMP_FILE": str(self.folder / FLIGHT_RECORDER),
        }
        if site.network_interface:
            env |= dict.fromkeys(("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"), site.network_interface)
        if process.gpus is not None:  # the plan counts within the GPUs that we were given
            given = [visible_gpus[gpu] for gpu in process.gpus if gpu < len(visible_gpus)]
            env["CUDA_VISIBLE_DEVICES"] = ",".join(given if visible_gpus else map(str, process.gpus))
        env |= process.env | site.env | runtime.env
        # The plan's hooks must stay importable, and its log readers count on its time zone.
        if paths := [each["PYTHONPATH"] for each in (process.env, runtime.env, site.env) if "PYTHONPATH" in each]:
            env["PYTHONPATH"] = ":".join(paths)
        return env | ({"TZ": process.env["TZ"]} if "TZ" in process.env else {})

    def _container(self, process: Process) -> Container:
        return container_of(self.site, process.runtime)

    def with_unpacking(self, own: list[Process]) -> list[Process]:
        """One node's processes, after an empty one for each image that must be unpacked first."""
        first: dict[str, Process] = {}
        waiting = []
        for process in own:
            if (container := self._container(process)).is_unpacked_first:
                name = f"unpack-{process.runtime}-{process.node}"
                empty = Process(name=name, role="setup", node=process.node, argv=["true"], runtime=process.runtime)
                after = [*process.after, first.setdefault(container.image, empty).name]
                process = process.model_copy(update={"after": after})
            waiting.append(process)
        return [*first.values(), *waiting]

    def write_script(self, process: Process, visible_gpus: list[str]) -> Path:
        script = render(
            "process.sh.j2",
            process=process,
            env=self._variables(process, visible_gpus),
            environment=self.site.runtime(process.runtime).environment,
            levels=[self.site, self.site.runtime(process.runtime)],
            folder=self.folder,
            first_lines=self._container(process).first_lines(process, self.place),
        )
        path = self.folder / "scripts" / f"{process.name}.sh"
        write_bytes(path, script.encode(errors="surrogateescape"))
        return path

    def container_prefix(self, process: Process) -> list[str]:
        return self._container(process).command(process, self.place)

    @property
    def container_variables(self) -> dict[str, str]:
        """What the site's kind of container adds to the environment."""
        return container_for(self.site, "any").environment({}, self.place)

    def command(self, process: Process, visible_gpus: list[str]) -> list[str]:
        """The whole command, once its scripts are written: the site's setup, the container, and the process."""
        argv = [*self.container_prefix(process), "bash", str(self.write_script(process, visible_gpus))]
        if not self.site.setup:
            return argv
        setup = self.folder / "scripts" / f"{process.name}.setup.sh"  # its own, since other nodes write here too
        write_bytes(setup, render("setup.sh.j2", lines=self.site.setup).encode())
        return ["bash", str(setup), *argv]

    def start(self, process: Process, log: Path, marker: str) -> subprocess.Popen[bytes]:
        visible, container = os.environ.get("CUDA_VISIBLE_DEVICES"), self._container(process)
        inherited = dict(os.environ)
        if visible and "GPU-" in visible and IN_BUS_ORDER.items() <= self.site.env.items():  # frameworks want numbers
            visible = inherited["CUDA_VISIBLE_DEVICES"] = ",".join(str(each.number) for each in visible_devices())
        argv = self.command(process, [each.strip() for each in visible.split(",")] if visible else [])
        container.prepare(process, self.place)
        env = {**inherited, processes.MARKER: marker, **dict.fromkeys(process.secret_env, self._secret)}
        env[processes.NAME] = process.name
        env["SPT_NOENV"] = "1"  # or a worker that renames itself would overwrite the marker
        for name in ("no_proxy", "NO_PROXY"):  # the nodes talk to each other directly, whatever proxy the site has
            env[name] = ",".join(filter(None, [env.get(name), "localhost", "127.0.0.1", *self.allocation.hosts]))
        with log.open("ab") as output:
            return subprocess.Popen(
                argv,
                env=container.environment(env, self.place),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                preexec_fn=processes.ended_with_parent(signal.SIGKILL),
            )

    def _by_container(self, started: list[Process]) -> list[tuple[Container, list[Process]]]:
        groups: dict[str | None, list[Process]] = {}
        for process in started:
            groups.setdefault(self.site.runtime(process.runtime).image, []).append(process)
        return [(container_for(self.site, image), group) for image, group in groups.items()]

    def end_steps(self, started: list[Process]) -> None:
        """Signal those of one node's processes that are no descendants of ours."""
        for container, group in self._by_container(started):
            container.stop(group, self.place)

    def clean_up(self, started: list[Process]) -> None:
        """Remove what the containers of one node's processes have left."""
        for container, group in self._by_container(started):
            container.clean_up(group[0].node, self.place)
