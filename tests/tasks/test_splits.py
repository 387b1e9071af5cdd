import codecs
import shutil

import pytest

from opd.shared.errors import BadInput
from opd.shared.spec.loader import load_recipe
from opd.shared.tasks import splits
from opd.shared.tasks.problems import Source
from opd.shared.tasks.store import FROZEN, Store, sources, splits_of


def test_the_frozen_splits_have_the_published_sizes():
    store = Store(FROZEN)
    assert [len(store.read(task, "dev")) for task in ("caesar_cipher", "simple_geometry")] == [126, 128]
    for task in store.manifest():
        found = store.read_all(task)
        assert (len(found["train"]), len(found["heldout"])) == (7788, 128)
        assert not {each.question for each in found["dev"]} & {each.question for each in found["train"]}


def test_no_heldout_plaintext_is_trained_on_even_as_part_of_a_sentence():
    found = Store(FROZEN).read_all("caesar_cipher")
    trained = {each.answer for each in found["train"]}
    assert all(each.answer in trained for each in found["dev"])  # which is why heldout exists
    for problem in found["heldout"]:
        assert 3 <= len(problem.answer.split()) <= 20
        assert not any(f" {problem.answer} " in f" {sentence} " for sentence in trained)
        shift = problem.metadata["rotation"]
        assert (
            "".join(c if c == " " else chr((ord(c) - 65 + shift) % 26 + 65) for c in problem.answer) in problem.question
        )


def test_no_heldout_set_of_angles_is_trained_on():
    found = Store(FROZEN).read_all("simple_geometry")
    trained = {tuple(sorted(each.metadata["known_angles"])) for each in found["train"]}
    assert not trained & {tuple(sorted(each.metadata["known_angles"])) for each in found["heldout"]}


def test_opd_data_rebuilds_the_frozen_files_byte_for_byte(call, tmp_path):
    assert call("data", "--out", "built").succeeded().out.count("identical to the frozen splits") == 2
    built = sorted(path.relative_to(tmp_path / "built") for path in (tmp_path / "built").rglob("*.json*"))
    assert len(built) == 7
    assert all((tmp_path / "built" / name).read_bytes() == (FROZEN / name).read_bytes() for name in built)


def test_the_miniature_is_judged_on_unseen_content():
    for source in sources(load_recipe("mini")):
        found = splits_of(source)
        assert len(found["dev"]) == 128
        assert splits.overlap(found["dev"] + found["heldout"], found["train"]) == splits.Overlap(0, 0)


def test_any_reasoning_gym_task_gets_splits():
    recipe = load_recipe("mopd", ["tasks.sums={generator: Chain-Sum, train: false}", "data.train_size=50"])
    found = splits_of(Source.of(recipe, "sums"))
    assert len(found["train"]) == 50
    assert splits.overlap(found["heldout"], found["train"]).questions == 0


@pytest.fixture
def copied(tmp_path):
    return Store(shutil.copytree(FROZEN, tmp_path / "data"))


def test_data_files_as_editors_save_them(copied):
    for path in (copied.manifest_path, copied.path("simple_geometry", "dev")):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert copied.read("simple_geometry", "dev") == Store(FROZEN).read("simple_geometry", "dev")


@pytest.mark.parametrize("damage", [lambda text: text[:-20], lambda text: text.replace('"answer":"', '"answer":"1', 1)])
def test_changed_data_is_refused(copied, damage):
    path = copied.path("simple_geometry", "dev")
    path.write_text(damage(path.read_text("utf-8")), "utf-8")
    with pytest.raises(BadInput, match=r"dev\.jsonl.*opd data"):
        copied.read("simple_geometry", "dev")
