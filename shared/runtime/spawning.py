"""Starting one process of a plan: on the host, in an environment, or in a container."""

import contextlib
import os
import secrets
import signal
import subprocess
from pathlib import Path

from opd.shared.files import digest, write_bytes
from opd.shared.runtime import processes, slurm
from opd.shared.runtime.allocation import Allocation
from opd.shared.runtime.plan import Process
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
    """Where an image is, or will be once Enroot has imported it."""
    return site.cache / "images" / f"{digest(image)[:16]}.sqsh" if "://" in image else Path(image)


def kernel_root(site: Site) -> Path:
    """On the node's own disk, since on NFS a kernel cache hangs or goes stale. It is kept warm for later launches."""
    return site.scratch_dir / f"opd-kernels-{os.getuid()}"


class Spawner:
    def __init__(self, folder: Path, site: Site, allocation: Allocation, has_gpus: bool = True) -> None:
        self.folder, self.site, self.allocation, self.has_gpus = folder, site, allocation, has_gpus
        self._secret = os.environ.get("OPD_LAUNCH_SECRET") or secrets.token_hex(32)

    def _variables(self, process: Process, visible_gpus: list[str]) -> dict[str, str]:
        site, runtime = self.site, self.site.runtime(process.runtime)
        kernels = (
            kernel_root(site) / digest([process.runtime, runtime.image, str(runtime.environment)])[:8] / process.role
        )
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

    def _step_file(self, process: Process) -> Path | None:
        is_container = self.site.runtime(process.runtime).image is not None
        return self.folder / "scripts" / f"{process.name}.step" if is_container else None

    def write_script(self, process: Process, visible_gpus: list[str]) -> Path:
        script = render(
            "process.sh.j2",
            process=process,
            env=self._variables(process, visible_gpus),
            environment=self.site.runtime(process.runtime).environment,
            folder=self.folder,
            step_file=self._step_file(process),
        )
        path = self.folder / "scripts" / f"{process.name}.sh"
        write_bytes(path, script.encode(errors="surrogateescape"))
        return path

    def container_prefix(self, process: Process) -> list[str]:
        runtime, allocation = self.site.runtime(process.runtime), self.allocation
        if runtime.image is None:
            return []
        node = allocation.nodes[process.node]
        mounts = dict.fromkeys([*allocation.mounts, allocation.scratch, kernel_root(self.site), *runtime.mounts])
        return [
            "srun",
            "--overlap",  # the supervisor's own step holds the node
            "--nodes=1",
            "--ntasks=1",
            f"--nodelist={node.name}",
            "--cpu-bind=none",
            f"--job-name={process.name}",
            f"--container-image={image_file(self.site, runtime.image)}",
            f"--container-mounts={','.join(f'{path}:{path}' for path in mounts)}",
            "--container-writable",
            "--no-container-mount-home",  # the image's own home is where Miles and Slime are installed
            "--container-remap-root",
        ]

    @property
    def container_variables(self) -> dict[str, str]:
        """For Enroot. Pyxis drops ENROOT_DATA_PATH, and without these an image would be unpacked under HOME."""
        return {
            "XDG_DATA_HOME": str(self.allocation.scratch / "enroot-data"),
            "XDG_RUNTIME_DIR": str(self.allocation.scratch / "enroot-runtime"),
            # CUDA_VISIBLE_DEVICES narrows `all`. An image's own `all` would need a driver on a node without GPUs.
            "NVIDIA_VISIBLE_DEVICES": "all" if self.has_gpus else "void",
        }

    def start(self, process: Process, log: Path, marker: str) -> subprocess.Popen[bytes]:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        script, prefix = (
            self.write_script(process, visible.split(",") if visible else []),
            self.container_prefix(process),
        )
        env = {**os.environ, processes.MARKER: marker, **dict.fromkeys(process.secret_env, self._secret)}
        env["SPT_NOENV"] = "1"  # or a worker that renames itself would overwrite the marker
        for name in ("no_proxy", "NO_PROXY"):  # the nodes talk to each other directly, whatever proxy the site has
            env[name] = ",".join(filter(None, [env.get(name), "localhost", "127.0.0.1", *self.allocation.hosts]))
        if prefix:
            env = slurm.step_environment(env) | self.container_variables
        with log.open("ab") as output:
            return subprocess.Popen(
                [*prefix, "bash", str(script)],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                preexec_fn=processes.ended_with_parent(signal.SIGKILL),
            )

    def end_steps(self, started: list[Process]) -> None:
        """A container's processes are children of Slurm's daemon and not ours, so Slurm is asked to end them."""
        steps = []
        for path in filter(None, map(self._step_file, started)):
            with contextlib.suppress(OSError):
                steps += path.read_text().split()
        if steps:
            slurm.cancel(steps, signal_name="TERM")
