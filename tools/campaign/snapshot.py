"""A record of the code and versions that a run was made with."""

import io
import platform
import tarfile
from importlib.metadata import distributions
from pathlib import Path

from opd import __version__
from opd.shared.files import PACKAGE, digest, new_folder, write_json
from opd.shared.run_folder import RunFolder


def _sources() -> dict[str, bytes]:
    folders = [PACKAGE / name for name in ("shared", "frameworks", "hosted", "tools")]
    paths = [
        path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".j2", ".yaml", ".json")
    ]
    return {str(path.relative_to(PACKAGE)): path.read_bytes() for path in sorted(paths)}


def take_snapshot(run: RunFolder) -> Path:
    """One folder per distinct state, so a run that is resumed after an upgrade shows both."""
    sources = _sources()
    versions = {
        "opd_bench": __version__,
        "code_sha256": digest({name: data.decode() for name, data in sources.items()}),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "packages": dict(sorted((each.name, each.version) for each in distributions() if each.name)),
    }
    path = run.path / "snapshots" / digest(versions)[:12]
    if not path.exists():
        with new_folder(path) as folder, tarfile.open(folder / "code.tar.gz", "w:gz") as archive:
            write_json(folder / "versions.json", {"format_version": 1, **versions})
            for name, data in sources.items():
                entry = tarfile.TarInfo(f"opd/{name}")
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
    return path
