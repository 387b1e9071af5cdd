"""`opd pack`: all that a run's figures come from, and nothing else. A file goes in only if it is known to be needed."""

import contextlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opd.frameworks.nemo_rl.places import tokenizer_copy
from opd.frameworks.registry import adapter_for
from opd.shared.adapter import Adapter
from opd.shared.errors import BadInput
from opd.shared.files import read_json, user_path, write_json
from opd.shared.run_folder import RunFolder
from opd.shared.run_models import Models
from opd.tools.after.redacting import Redactor
from opd.tools.analysis.archives import FORMATS
from opd.tools.analysis.case_study import analyse
from opd.tools.analysis.partial_reads import UNREADABLE
from opd.tools.campaign import run_sets

_OURS = (
    *("spec.json", "record.json", "plan.json", "ledger.json", "student-config.json", "verdicts.json"),
    *("case-study.json", "report.json", "superseded/case-study-*.json", "snapshots/*/versions.json"),
    *("jobs/chain.json", "hosted/*.json", "checkpoints/update-*/config.json"),
    *("data/manifest.json", "data/*/*.jsonl", "benchmarks/*/*.json", "benchmarks/*/*.jsonl"),
    *(f"attempts/*/{name}.json" for name in ("attempt", "outcome", "import", "placement")),
    *("attempts/*/warnings/*.txt", "attempts/*/**/*.jsonl", "attempts/*/**/events.out.tfevents.*"),
)
_NOT_FROM = {"sources", "prompts", "prompts.jsonl", "logs", "wandb"}
"""Within an attempt: an import's originals, the data once more, and what others log."""
_MAY_BE_READ = (".log", ".yaml", ".json", ".csv", ".txt", ".out", ".jsonl")
_OF_THE_SHELL = ("env", "env_prepend", "env_append", "setup", "container_options")
_OTHER_COMPRESSION = (".gz", ".xz", ".bz2", ".zst", ".7z", ".rar")


@dataclass(frozen=True)
class Packed:
    path: Path
    size_bytes: int
    runs: list[str]
    own_tasks: list[str]
    """The tasks whose prompts are the user's. The archive holds them."""
    logs: list[str]
    """Those that hold a framework's figures, and so are in it."""
    redacted: list[str]
    """The files from which a secret, or what looks like one, was taken."""


def _without_shell(name: str, value: Any) -> Any:
    """Variables, command lines and the site's shell lines may hold a secret under any name, and give no figure."""
    if name == "plan.json":
        return value | {"processes": [], "files": {}}
    if name == "spec.json":
        site = value["spec"]["site"]
        for part, key in itertools.product([site, *site.get("runtimes", {}).values()], _OF_THE_SHELL):
            part.pop(key, None)
    return value


def _reading(adapter: Adapter, attempt: Path) -> str | None:
    with contextlib.suppress(*UNREADABLE):
        return repr([adapter.updates(attempt), sum(1 for _ in itertools.islice(adapter.samples(attempt), 1))])
    return None


class _Packer:
    """Fills `target`, which becomes the archive."""

    def __init__(self, source: Path, target: Path) -> None:
        self.source, self.target, self.redactor = source, target, Redactor()
        self.redacted: set[str] = set()
        self.logs: list[str] = []

    def _target_of(self, file: Path) -> Path:
        return self.target / file.relative_to(self.source)

    def _lines(self, file: Path) -> Iterator[tuple[bytes, bytes]]:
        """Each as it is, and as it may be shown."""
        if file.suffix == ".json" and file.name != "tokenizer.json":
            with contextlib.suppress(BadInput):  # a damaged one is copied as text
                value = _without_shell(file.name, read_json(file))
                yield json.dumps(value).encode(), json.dumps(self.redactor.data(value)).encode()
                return
        is_record = file.suffix == ".jsonl" or file.name.startswith(("events.out.", "tokenizer."))
        with file.open("rb") as lines:
            for line in lines:
                if is_record:
                    yield line, self.redactor.known(line)
                else:
                    yield (
                        line,
                        self.redactor.text(line.decode(errors="surrogateescape")).encode(errors="surrogateescape"),
                    )

    def add(self, file: Path) -> None:
        (target := self._target_of(file)).parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as output:
            for before, after in self._lines(file):
                output.write(after)
                if before != after:
                    self.redacted.add(str(file.relative_to(self.source)))

    def _add_what_is_read(self, adapter: Adapter, attempt: Path) -> None:
        """A log or a config goes in only if the adapter reads other updates or samples without it."""
        wanted, copy = _reading(adapter, attempt), self._target_of(attempt)
        if _reading(adapter, copy) == wanted:
            return
        others = [each for each in sorted(attempt.rglob("*")) if each.suffix in _MAY_BE_READ and each.is_file()]
        others = [each for each in others if not self._target_of(each).exists()]
        for file in others:
            self._target_of(file).parent.mkdir(parents=True, exist_ok=True)
            self._target_of(file).symlink_to(file)
        wanted, needed = _reading(adapter, copy), []
        for file in others:
            self._target_of(file).unlink()
            if _reading(adapter, copy) != wanted:
                self._target_of(file).symlink_to(file)
                needed.append(file)
                wanted = _reading(adapter, copy)  # a live run's log grows
        for file in needed:
            self._target_of(file).unlink()
            self.add(file)
            self.logs.append(str(file.relative_to(self.source)))
        for folder, _, _ in os.walk(copy, topdown=False):
            with contextlib.suppress(OSError):  # it is not empty
                Path(folder).rmdir()

    def _add_shapes(self, run: RunFolder, copy: RunFolder) -> None:
        """MFU needs each model's `config.json`, wherever the model is."""
        with contextlib.suppress(*UNREADABLE):
            for name, entry in Models(run).entries().items():
                config = read_json(path) if (path := run.path / entry["path"] / "config.json").exists() else None
                if config is not None:
                    write_json(copy.path / "models" / Path(name).name / "config.json", self.redactor.data(config))
                    source, folder = self.redactor.text(entry["source"]), copy.path / "models" / Path(name).name
                    Models(copy).add(name, source, entry["revision"], folder, entry["commit"])

    def add_run(self, run: RunFolder) -> None:
        spec, copy = run.read_spec(), RunFolder(self._target_of(run.path))
        for file in sorted({tokenizer_copy(run), *(file for pattern in _OURS for file in run.path.glob(pattern))}):
            parts = file.relative_to(run.path).parts
            if file.is_file() and not (parts[0] == "attempts" and _NOT_FROM.intersection(parts)):
                self.add(file)
        self._add_shapes(run, copy)
        for attempt in sorted((run.path / "attempts").glob("*-train")):
            self._add_what_is_read(adapter_for(spec.framework), attempt)
        if spec.recipe.own_tasks:  # the verifier's verdicts go in its place
            analyse(copy, keep_verdicts=True)


def _file_for(folder: Path, out: str | Path | None) -> tuple[Path, str]:
    path = user_path(Path(out or "."))
    if path.is_dir() or str(out).endswith("/"):
        path /= f"{folder.name}.tar.gz"
    kind = next((kind for suffix, kind in FORMATS.items() if path.name.lower().endswith(suffix)), None)
    if kind is None and (path.suffix.lower() in _OTHER_COMPRESSION or path.exists()):
        raise BadInput(f"--out {path}: give a name that ends in {', '.join(FORMATS)}.")
    return path, kind or "gztar"


def pack(run: str | Path, *, out: str | Path | None = None) -> Packed:
    """An archive of a run or a set, which `compare`, `case_study` and `samples` take. It holds the prompts."""
    folder = user_path(Path(run)).resolve()
    runs, (path, kind) = run_sets.runs_in(folder), _file_for(folder, out)
    if not runs:
        raise BadInput(f"No run of the set {folder} has begun, so there is nothing to pack.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        beside = tempfile.TemporaryDirectory(prefix=".opd-pack-", dir=path.parent)
    except OSError as error:
        raise BadInput(f"Cannot write to {path.parent}: {error.strerror}. Choose another --out.") from None
    with beside as scratch:
        content = Path(scratch) / "content"
        packer = _Packer(folder, content / folder.name)
        if run_sets.is_set(folder):
            packer.add(folder / "set.json")
        for each in runs:
            packer.add_run(each)
        Path(shutil.make_archive(f"{scratch}/archive", kind, content, folder.name)).replace(path)
    own = sorted({task for each in runs for task in each.read_spec().recipe.own_tasks})
    return Packed(
        path, path.stat().st_size, [each.path.name for each in runs], own, packer.logs, sorted(packer.redacted)
    )
