import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.shared.errors import BadInput
from opd.shared.spec.fields import clock
from opd.shared.spec.loader import CONFIG, builtin_names, load_layout, load_recipe, load_site, load_spec
from opd.shared.spec.spec import Spec

CLEAN = "extends: mopd\nupdates: 5\noptimizer:\n  lr: 0.000001\nsampling:\n  context_tokens: 32768\n  thinking: true\n"


def recipe_from(tmp_path, content, *settings):
    path = tmp_path / "mine.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_recipe(str(path), settings)


def test_mopd_is_the_published_recipe():
    recipe = load_recipe("mopd")
    assert (recipe.updates, recipe.batch_prompts, recipe.samples_per_prompt, recipe.max_policy_lag) == (20, 128, 1, 1)
    assert (recipe.optimizer.lr, recipe.optimizer.betas, recipe.optimizer.weight_decay) == (1e-6, (0.9, 0.999), 0)
    assert (recipe.sampling.context_tokens, recipe.sampling.response_tokens) == (32_768, 30_720)
    assert recipe.checkpoints == [10, 20]
    assert recipe.student.active_parameters == 3e9


def test_opd_caesar_trains_one_task_and_benchmarks_two():
    recipe = load_recipe("opd-caesar")
    assert list(recipe.teachers) == ["caesar_cipher"]
    assert list(recipe.tasks) == ["caesar_cipher", "simple_geometry"]
    assert recipe.name == "opd-caesar"


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.000001", "1e-6"),
        CLEAN.replace("0.000001", "1.0E-06"),
        CLEAN.replace("32768", "32_768"),
        CLEAN.replace("32768", '"32768"'),
        CLEAN.replace("updates: 5", "updates: 05"),
        CLEAN.replace("true", "Yes"),
        CLEAN.replace("mopd", "MOPD"),
        CLEAN.replace(" ", "\xa0"),
        f"---\n# a comment\n{CLEAN}benchmark:\n---\n",
    ],
)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, saved):
    assert recipe_from(tmp_path, saved) == recipe_from(tmp_path, CLEAN)


@pytest.mark.parametrize("written", ["04:00:00", "4:00:00", "'4:00:00'", "0-04:00:00", "4h", "240m", "3h 60min"])
def test_time_limits(tmp_path, written):
    (tmp_path / "site.yaml").write_text(f"time_limit: {written}\n")
    assert load_site(str(tmp_path / "site.yaml")).time_limit == 4 * 3600


@pytest.mark.parametrize("written", ["4:00", "240", "04:61:00", "0h", "soon"])
def test_unclear_time_limits_are_refused(written):
    with pytest.raises(BadInput, match="time_limit"):
        load_site("local", [f"site.time_limit={written}"])


@given(st.integers(1, 1000 * 3600))
def test_a_duration_reads_back_as_it_is_written(seconds):
    assert load_site("local", [f"site.time_limit={clock(seconds)}"]).time_limit == seconds


def test_paths_start_from_home_or_from_their_own_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tmp_path / "mes modèles"
    (folder / "élève 1").mkdir(parents=True)
    (folder / "parent.yaml").write_text("extends: mini\nstudent: {model: élève 1}\n", "utf-8")
    recipe = recipe_from(tmp_path, "extends: ~/mes modèles/parent.yaml\n", "tasks.caesar_cipher.teacher=~/a b")
    assert recipe.student.model == str(folder / "élève 1")
    assert recipe.teachers["caesar_cipher"].model == str(tmp_path / "a b")


def test_a_revision_that_looks_like_a_number_stays_text(tmp_path):
    assert recipe_from(tmp_path, "extends: mopd\nstudent: {revision: 0012e45}\n").student.revision == "0012e45"


def test_another_model_does_not_inherit_the_revision_or_size():
    recipe = load_recipe("mopd", ["student.model=org/other", "tasks.caesar_cipher.teacher.url=http://127.0.0.1:1/v1/"])
    assert (recipe.student.revision, recipe.student.active_parameters) == (None, None)
    assert recipe.teachers["caesar_cipher"].model_dump() == {
        "model": None,
        "revision": None,
        "url": "http://127.0.0.1:1",
    }


def test_the_order_of_settings_does_not_matter():
    settings = ["student.active_parameters=1e8", "student.model=org/other"]
    assert load_recipe("mopd", settings) == load_recipe("mopd", settings[::-1])
    assert load_recipe("mopd", settings).student.active_parameters == 1e8


def test_a_task_is_added_and_removed_in_yaml(tmp_path):
    recipe = recipe_from(
        tmp_path,
        "extends: mopd\ntasks:\n  simple_geometry: false\n  chain_sum:\n    teacher: org/adder\n"
        "    options: {max_terms: 1_000, allow_negation: false, label: '3', share: 1e-2}\n",
    )
    assert list(recipe.teachers) == ["caesar_cipher", "chain_sum"]
    assert recipe.tasks["chain_sum"].options == {
        "max_terms": 1000,
        "allow_negation": False,
        "label": "3",
        "share": 0.01,
    }


def test_anchors_and_merge_keys(tmp_path):
    text = "extends: mopd\ntasks:\n  caesar_cipher: &t {teacher: a/b}\n  simple_geometry: {<<: *t, draws: 5}\n"
    task = recipe_from(tmp_path, text).tasks["simple_geometry"]
    assert (task.teacher.model, task.draws) == ("a/b", 5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("updtes: 3", ["line 2", "updtes", "Did you mean updates?"]),
        ("optimizer:\n  weight_decy: 0", ["line 3", "optimizer.weight_decy", "weight_decay?"]),
        ("updates: 3\nupdates: 4", ["line 3", "repeated", "line 2"]),
        ("updates: 0", ["updates", "greater than or equal to 1"]),
        ("updates: true", ["updates", "integer"]),
        ("updates: 2.5", ["updates", "integer"]),
        ("optimizer: {lr: -1e-6}", ["optimizer.lr", "greater than 0"]),
        ("optimizer: {lr: nan}", ["optimizer.lr"]),
        ("optimizer: {schedule: constnt}", ["Did you mean constant?"]),
        ("optimizer: {master_weights: bf16}", ["fp32"]),
        ("optimizer: 3", ["optimizer", "section"]),
        ("sampling: {response_tokens: 40000}", ["sampling.response_tokens", "below context_tokens"]),
        ("batch_prompts: 127", ["equally", "Use 126"]),
        ("tasks: {chain_sum: {}}", ["tasks.chain_sum", "no teacher"]),
        ("tasks: {caesar_ciper: {}}", ["no teacher", "Did you mean caesar_cipher?"]),
        ("tasks: {caesar_cipher: {teacher: null}}", ["tasks.caesar_cipher", "no teacher"]),
        ("tasks: {../up: {teacher: a/b}}", ["cannot be a name"]),
        ("tasks: {caesar_cipher: {teacher: 'http://me:pw@127.0.0.1'}}", ["password"]),
        ("student: {model: 'miniature:bse'}", ["Did you mean miniature:base?"]),
        ("optimizer:\n\tlr: 1", ["line 3", "tabs"]),
        ("seed: !!python/object:os.system x", ["tags"]),
        ("seed: 1\n---\nseed: 2", ["second YAML document"]),
        ("seed: &a [*a]", ["anchor"]),
        ("seed: " + "[" * 50_000, ["16 levels"]),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)),
            ["5,000 values"],
        ),
        ("#" * 300_000, ["256 KiB"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_names_the_file_the_field_and_the_mend(tmp_path, text, words):
    with pytest.raises(BadInput) as error:
        recipe_from(tmp_path, f"extends: mopd\n{text}\n")
    for word in ["mine.yaml", *words]:
        assert word in str(error.value)
    assert "pw@" not in str(error.value)


def test_an_empty_file_is_not_a_file_of_defaults(tmp_path):
    (tmp_path / "layout.yaml").touch()
    with pytest.raises(BadInput, match="it is empty"):
        load_layout(str(tmp_path / "layout.yaml"))


def test_a_file_that_extends_itself(tmp_path):
    (tmp_path / "other.yaml").write_text("extends: mine.yaml\n")
    with pytest.raises(BadInput, match="extends itself"):
        recipe_from(tmp_path, "extends: other.yaml\n")


@pytest.mark.parametrize("setting", ["updates", "=3", "a..b=1", "layout=3", "optimzer.lr=1", "optimizer.betas=[1"])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(BadInput, match="--set"):
        load_recipe("mopd", [setting])


@given(st.lists(st.sampled_from([*"ab:-[]{}&*!|>#'\",?~\t\n <\xa0\0", "tasks", ": "]), max_size=30).map("".join))
def test_any_text_is_a_recipe_or_a_clear_error(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp()
    for content in (text, f"extends: mini\ntasks: {text}"):
        try:
            assert recipe_from(folder, content).updates == 600
        except BadInput as error:
            assert "mine.yaml" in str(error)  # noqa: PT017


def test_a_site_lays_prices_over_the_hardware_table():
    gpus = load_site("local", ["site.gpus.b200.usd_per_hour=9"]).gpus
    assert (gpus["B200"].usd_per_hour, gpus["B200"].peak_tflops, gpus["H100"].usd_per_hour) == (9, 2250, 6.16)


@pytest.mark.parametrize(
    "setting",
    [
        "env.HF_TOKEN=hf_abc",
        "runtimes.miles.settings={wandb-key: hf_abc}",
        "runtimes.verl.settings={a: {api_key: hf_abc}}",
    ],
)
def test_a_site_may_hold_no_secret(setting):
    assert load_site("local", ["site.runtimes.miles.settings={input-key: text, eos_token: x}"]).runtimes
    with pytest.raises(BadInput, match="export secrets") as error:
        load_site("local", [f"site.{setting}"])
    assert "hf_abc" not in str(error.value)


@pytest.mark.parametrize("layout", builtin_names("layout"))
def test_every_layout_places_each_gpu_once_and_survives_storage(layout):
    spec = load_spec("reference", layout, "opd-caesar")
    used = [(slot.node, gpu) for slot in spec.layout.slots(spec.recipe) for gpu in slot.gpus]
    assert len(used) == len(set(used)) == spec.layout.total_gpus
    assert Spec.model_validate_json(spec.model_dump_json()) == spec


def test_h100x3_is_the_published_placement():
    spec = load_spec("reference", "H100x3")
    teachers = [(slot.task, slot.node, slot.gpus) for slot in spec.layout.slots(spec.recipe) if slot.task]
    assert teachers == [("caesar_cipher", 1, (0, 1)), ("simple_geometry", 2, (0, 1))]
    assert [spec.role_gpus(role) for role in ("trainer", "policy", "teacher")] == [8, 12, 4]
    assert spec.usd_per_hour == pytest.approx(147.84)


def test_layouts_that_cannot_hold_the_run():
    with pytest.raises(BadInput, match="room for 1 teacher, but recipe mopd has 2"):
        load_spec("reference", "h100x2", "mopd")
    with pytest.raises(BadInput, match="needs 14 GPUs"):
        load_layout(str(CONFIG / "layouts" / "h100x3.yaml"), ["layout.policy.tensor_parallel=4"])
    with pytest.raises(BadInput, match="Did you mean H100"):
        load_spec("reference", "local", settings=["layout.gpu=H10"])
