"""verl renders every prompt through a chat template, which a base model such as Llama-3.1-8B lacks."""

from pathlib import Path

from opd.frameworks.verl.keys import MODEL
from opd.shared.adapter import Launch
from opd.shared.files import read_json
from opd.shared.models.tokens import load_tokenizer
from opd.shared.parity import Ledger

_PARAGRAPHS = "{% for message in messages %}{{ message.content }}\n\n{% endfor %}"


def map_chat_template(ledger: Ledger, launch: Launch) -> None:
    """Such a model gets the prompt that `chat_prompt` gives it everywhere else."""
    folder = Path(launch.models["base"])
    settings = folder / "tokenizer_config.json"
    if not settings.is_file() or any(folder.glob("chat_template.*")) or read_json(settings).get("chat_template"):
        return
    tokenizer = load_tokenizer(folder)
    opening = "{{ bos_token }}" if tokenizer.encode("")[:1] == [tokenizer.bos_token_id] else ""
    ledger.set("data", f"{MODEL}.custom_chat_template", opening + _PARAGRAPHS)
