"""A data set on the Hugging Face hub, as the plain files of one of its splits. None of its code is run."""

import contextlib
import fnmatch
import glob
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from opd.shared.errors import BadInput, RunFailed, known_name
from opd.shared.spec.recipe import Task
from opd.shared.tasks.problems import Source
from opd.shared.tasks.tables import MAX_BYTES, SUFFIXES, Row
from opd.shared.tasks.task_source import RowSource, file_rows, files_stamp

_SPLIT = re.compile(r"(?:^|[/_.-])(train|test|validation|valid|val|dev|eval)(?=[/_.\d-])")
_NOT_DATA = ("dataset_infos.json", "dataset_info.json", "config.json", "state.json")


@contextlib.contextmanager
def _worded(task: Task) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        raise BadInput(
            f"The hub has no data set {task.dataset}{f' at {task.revision}' if task.revision else ''} that you may "
            "read. Check the name, export HF_TOKEN, or give a file under `file`."
        ) from None
    except OSError as error:
        raise RunFailed(f"Could not download {task.dataset}: {str(error).splitlines()[0]}") from None


def _fetched(task: Task, names: list[str], is_offline: bool = False) -> Path:
    """The snapshot's folder."""
    from huggingface_hub import snapshot_download

    patterns, name = [glob.escape(each) for each in names], str(task.dataset)
    return Path(
        snapshot_download(
            name, repo_type="dataset", revision=task.revision, allow_patterns=patterns, local_files_only=is_offline
        )
    )


def _listing(task: Task) -> dict[str, int]:
    """Each file's size. Without the hub, those in its cache."""
    from huggingface_hub import HfApi, errors

    name = str(task.dataset)
    try:
        info = HfApi().dataset_info(name, revision=task.revision, files_metadata=True, timeout=30)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        raise
    except Exception as error:  # noqa: BLE001 (a failed connection raises what the library's HTTP client does)
        try:
            folder = _fetched(task, ["README.md"], is_offline=True)
        except OSError:
            raise OSError(str(error) or type(error).__name__) from error
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}
    return {each.rfilename: each.size or 0 for each in info.siblings or ()}


def _declared(config: dict[str, Any], names: list[str]) -> dict[str, list[str]]:
    """`data_files` is a pattern, a list of them, or a list of splits with theirs."""
    given, splits = config["data_files"], dict[str, list[str]]()
    for entry in given if isinstance(given, list) else [given]:
        split, paths = (entry["split"], entry["path"]) if isinstance(entry, dict) else ("train", entry)
        for pattern in paths if isinstance(paths, list) else [paths]:
            pattern = str(PurePosixPath(config.get("data_dir") or "", pattern)).replace("**/", "*")
            splits.setdefault(str(split), []).extend(fnmatch.filter(names, pattern))
    return splits


def _by_name(task: Task, names: list[str]) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for name in names:
        found = _SPLIT.search(name)
        splits.setdefault(found[1] if found else "", []).append(name)
    splits = {split: files for split, files in splits.items() if split} or {"train": names}
    for files in splits.values():
        if len(folders := sorted({str(PurePosixPath(each).parent) for each in files})) > 1:
            raise BadInput(f"{task.dataset} has files in {', '.join(folders[:25])}. Name one folder in `subset`.")
    return splits


def _splits(task: Task, names: list[str], configs: list[dict[str, Any]]) -> dict[str, list[str]]:
    """The files of each split: as the data set's card declares them, or else by their names."""
    by_name = {str(each.get("config_name", "default")): each for each in configs}
    if not by_name:
        return _by_name(task, [each for each in names if not task.subset or each.startswith(f"{task.subset}/")])
    usual = [name for name, each in by_name.items() if each.get("default") or name == "default" or len(by_name) == 1]
    if not task.subset and not usual:
        raise BadInput(f"{task.dataset} has the subsets {', '.join(list(by_name)[:25])}. Name one in `subset`.")
    config = by_name[known_name(task.subset or usual[0], by_name, f"{task.dataset} has no subset {task.subset!r}.")]
    if config.get("data_files"):
        return _declared(config, names)
    return _by_name(task, [each for each in names if each.startswith(config.get("data_dir") or "")])


def _files(task: Task, split: str) -> list[Path]:
    from huggingface_hub import metadata_load

    with _worded(task):
        sizes = _listing(task)
        names = sorted(each for each in sizes if each.lower().endswith(SUFFIXES) and not each.endswith(_NOT_DATA))
        try:
            card = metadata_load(_fetched(task, ["README.md"]) / "README.md") if "README.md" in sizes else None
            splits = _splits(task, names, (card or {}).get("configs") or [])
        except (KeyError, TypeError, AttributeError, ValueError):
            raise BadInput(f"The card of {task.dataset} cannot be read. Download a file, and use `file`.") from None
        chosen = splits[known_name(split, splits, f"{task.dataset} has no split {split!r}.")]
        if not chosen:
            raise BadInput(f"{task.dataset} has no CSV, JSON or Parquet file for {split}. Save one, and use `file`.")
        if sum(sizes[each] for each in chosen) > MAX_BYTES:
            raise BadInput(f"{split} of {task.dataset} is over the limit of {MAX_BYTES >> 30} GiB. Use `file`.")
        if (shards := re.search(r"-\d+-of-(\d+)", chosen[0])) and len(chosen) < int(shards[1]):
            raise OSError(f"only {len(chosen)} of the {int(shards[1])} files of {split} are at hand")
        folder = _fetched(task, chosen)
        return [folder / each for each in dict.fromkeys(chosen)]


class HubDataset(RowSource):
    def _rows(self, task: Task, split: str) -> Iterator[Row]:
        for path in _files(task, split):
            yield from file_rows(path, task)

    def rows(self, task: Task) -> Iterable[Row]:
        return self._rows(task, task.split or "train")

    def eval_rows(self, task: Task) -> Iterable[Row] | None:
        return self._rows(task, task.eval_split) if task.eval_split else None

    def stamp(self, source: Source) -> str | None:
        return files_stamp(source)
