import pytest
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from opd.shared.errors import BadInput
from opd.shared.run_models import Models
from opd.shared.tasks.store import sources, splits_of
from opd.tools.campaign.assets import check_prompts
from support.evidence import new_run

TURNS = "{% for each in messages %}{{ each.content }}\n{% endfor %}"
SWITCH = TURNS + "{{ '<think>' if enable_thinking else '<think></think>' }}"


def check(folder, template, *settings):
    core = Tokenizer(models.BPE({chr(code): code for code in range(256)}, merges=[]))
    core.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template).save_pretrained(folder / "model")
    (folder / "model" / "config.json").write_text("{}")
    small = [f"student.model={folder / 'model'}", "data.train_size=4", "data.dev_size=2", "data.heldout_size=2"]
    run = new_run(folder / "run", "local", "opd-caesar", [*small, *settings])
    spec = run.read_spec()
    for source in sources(spec.recipe):
        run.data.write(source, splits_of(source))
    Models(run).add("base", *spec.recipe.models["base"], folder / "model")
    check_prompts(run, spec)


@pytest.mark.parametrize(
    ("template", "settings", "words"),
    [
        (SWITCH, [], ""),
        (SWITCH, ["sampling.thinking=false"], ""),
        (TURNS, ["sampling.thinking=false"], ""),
        (TURNS, [], "no <think> in its chat template"),
        (None, [], "has no chat template"),
        (TURNS + "<think>\n</think>\n", [], "closes the thought"),
        ("{{ messages[-1].content }}<think>", [], "drops the system prompt"),
        (SWITCH, ["data.system_prompt=null"], "does not ask for <answer>"),
    ],
)
def test_a_prompt_that_cannot_lead_to_a_score_is_named_before_training(tmp_path, capsys, template, settings, words):
    check(tmp_path, template, *settings)
    said = capsys.readouterr().out
    assert words in said
    assert said.count("Warning") == (1 if words else 0)


def test_a_template_that_refuses_the_prompt_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="System role not supported"):
        check(tmp_path, "{{ raise_exception('System role not supported') }}")
