"""Models from the Hugging Face hub. A token, if one is needed, is read by the library from its usual places."""

from pathlib import Path

from opd.shared.errors import BadInput, RunFailed

_CONFIG, _PATIENCE_S = "config.json", 5
_NEEDED = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model", "*.tiktoken"]


def download(name: str, revision: str | None) -> Path:
    """The snapshot's folder in the hub cache. Its name is the commit."""
    from huggingface_hub import errors, snapshot_download

    try:
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=_NEEDED, ignore_patterns=["*/*"]))
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        raise BadInput(
            f"The hub has no model {name}{f' at {revision}' if revision else ''} that you may read. "
            "Check the name, export HF_TOKEN, or give a folder as ./PATH."
        ) from None
    except OSError as error:
        raise RunFailed(f"Could not download {name}: {str(error).splitlines()[0]}") from None
    if not (folder / "config.json").exists() or not any(folder.glob("*.safetensors")):
        raise BadInput(f"{name} has no config.json or no safetensors weights. Convert it, and give the folder.")
    return folder


def fetch_config(name: str, revision: str | None) -> None:
    """Bring only its config.json into the hub's cache. `RunFailed` means that the hub is out of reach."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url

    mend = "or give a folder as ./PATH."
    try:
        get_hf_file_metadata(hf_hub_url(name, _CONFIG, revision=revision), timeout=_PATIENCE_S)  # a download retries
        hf_hub_download(name, _CONFIG, revision=revision)
    except errors.GatedRepoError:
        raise BadInput(f"{name} is gated. Accept its terms on the hub and export HF_TOKEN, {mend}") from None
    except (
        errors.RepositoryNotFoundError,
        errors.RevisionNotFoundError,
        errors.RemoteEntryNotFoundError,
        errors.HFValidationError,
    ):
        at = f" at {revision}" if revision else ""
        raise BadInput(
            f"The hub has no {_CONFIG} of {name}{at} that you may read. Check the name, export HF_TOKEN, {mend}"
        ) from None
    except Exception:  # noqa: BLE001 (the hub's client has many ways to say that it is offline)
        raise RunFailed(
            f"The hub is out of reach. Where it is not, run `hf download {name} {_CONFIG}`, {mend}"
        ) from None
