"""A run folder and the user's files that it was made from."""

import re
import shutil
from types import SimpleNamespace

import pytest

from opd.frameworks.common.prompts import training_prompts
from opd.frameworks.registry import adapter_for
from opd.shared.errors import BadInput
from opd.shared.run_folder import RunFolder
from opd.shared.spec.loader import load_spec
from opd.shared.tasks.judging import judge
from opd.tools.campaign.stages import fetching
from opd.tools.campaign.stored_spec import store_spec
from support.evidence import add_attempt
from support.prompt_files import sums, write_recipe

CHECK = "def check(answer, truth):\n    return answer == truth\n"


@pytest.fixture(autouse=True)
def _nothing_trusted(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data-home"))


def start(folder, recipe, *settings, allow_change=False):
    run, spec = RunFolder(folder / "run"), load_spec("reference", "local", str(recipe), settings=settings)
    store_spec(run, spec, adapter_for("reference"), allow_change)
    fetching.data(SimpleNamespace(run=run, spec=spec))
    add_attempt(run, "train", 1.0, 2.0)
    return run


def test_other_data_is_refused_unless_the_change_is_allowed(tmp_path):
    start(tmp_path, write_recipe(tmp_path, sums(), verifier="number"))
    changed = write_recipe(tmp_path, sums().replace(",7\n", ",70\n"), verifier="number")
    with pytest.raises(BadInput, match=r"recipe\.tasks\.own\.file: '20 prompts, content \w+' -> '20 prompts"):
        start(tmp_path, changed)
    run = start(tmp_path, changed, allow_change=True)
    assert "70" in [each.answer for problems in run.data.read_all("own").values() for each in problems]
    assert len(run.recipe_changes()) == 1


def test_the_same_rows_saved_another_way_in_another_place_are_no_change(tmp_path):
    start(tmp_path, write_recipe(tmp_path / "old", sums(), verifier="number"))
    header, *rows = sums().replace(",", "\t").splitlines()
    saved = "\r\n".join(["Sums", header.upper(), *reversed(rows)]).encode("utf-16")
    assert not start(tmp_path, write_recipe(tmp_path / "new", saved, "sums.tsv", verifier="number")).recipe_changes()


def test_the_frozen_copy_stands_for_a_file_that_is_gone_but_not_for_a_misspelt_one(tmp_path, capsys):
    recipe = write_recipe(tmp_path, sums())
    before = list(training_prompts(start(tmp_path, recipe), range(1, 2)))
    (tmp_path / "prompts.csv").unlink()
    assert list(training_prompts(start(tmp_path, recipe), range(1, 2))) == before
    assert "prompts.csv is gone" in capsys.readouterr().out
    with pytest.raises(BadInput, match=r"there is no .*promts\.csv"):
        start(tmp_path, write_recipe(tmp_path, None, "promts.csv"))


def test_an_empty_benchmark_split_is_refused(tmp_path):
    with pytest.raises(BadInput, match="all its evaluation prompts are in dev"):
        start(tmp_path, write_recipe(tmp_path, sums()), "benchmark.split=heldout")


@pytest.mark.slow
def test_other_code_is_refused_but_other_line_ends_are_not(tmp_path):
    recipe = write_recipe(tmp_path, sums(), verifier="checks.py:check")
    for code in (CHECK, CHECK.replace("\n", "\r\n")):
        (tmp_path / "checks.py").write_bytes(code.encode())
        start(tmp_path, recipe)
    (tmp_path / "checks.py").write_text(CHECK.replace("==", "!="))
    with pytest.raises(BadInput, match=r"recipe\.tasks\.own\.verifier"):
        start(tmp_path, recipe)


@pytest.mark.slow
def test_the_code_in_a_moved_run_runs_only_once_it_is_trusted(tmp_path, monkeypatch, call):
    recipe = write_recipe(tmp_path / "project", sums(), verifier="checks.py:check")
    (tmp_path / "project" / "checks.py").write_text(CHECK)
    moved = RunFolder(start(tmp_path, recipe).path.rename(tmp_path / "moved"))
    shutil.rmtree(tmp_path / "project")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another-machine"))
    problem = moved.data.read("own", "dev")[0]
    assert judge(problem, problem.answer, False) is None
    assert "opd data --trust RUN" in call("data", "--trust", moved.path).succeeded().err
    assert judge(problem, problem.answer, False).strict == 1


@pytest.mark.slow
def test_long_prompts_are_refused_and_either_mend_works(tmp_path):
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    by_character = Tokenizer(models.BPE({chr(code): code for code in range(256)}, merges=[]))
    template = "{% for each in messages %}[{{ each.content }}]{% endfor %}"
    PreTrainedTokenizerFast(tokenizer_object=by_character, chat_template=template).save_pretrained(tmp_path / "model")
    text = sums() + "".join(f"{'a' * length},1\n" for length in (38, 39, 90))
    recipe = write_recipe(tmp_path, text, student="./model")
    room = ("sampling.context_tokens=50", "sampling.response_tokens=10")
    with pytest.raises(BadInput, match=re.escape("response_tokens: 2. The longest has 92")) as refusal:
        start(tmp_path, recipe, *room)
    assert "context_tokens to 102, or leave them out with tasks.own.max_characters: 38" in str(refusal.value)
    for mend, kept in (("sampling.context_tokens=102", 23), ("tasks.own.max_characters=38", 21)):
        run = start(tmp_path / str(kept), recipe, *room, mend)
        assert sum(map(len, run.data.read_all("own").values())) == kept
