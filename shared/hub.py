"""Models from the Hugging Face hub. A token, if one is needed, is read by the library from its usual places."""

from pathlib import Path

from opd.shared.errors import BadInput, RunFailed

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
