"""Models plan by their name on the hub, and a layout is fitted to them."""

import http.server
import json
import shutil
import threading

import pytest
from huggingface_hub import constants

from opd.frameworks.common.layouts import require_layout
from opd.frameworks.registry import CLUSTER_FRAMEWORKS
from opd.shared.errors import BadInput
from opd.shared.model_configs import model_config, teachers_parameters
from opd.shared.models.shape import model_size
from opd.shared.run_folder import RunFolder
from opd.shared.runtime.attempts import Start, new_attempt
from opd.shared.spec.loader import load_recipe, load_spec
from opd.tools.advisor.calibration import shipped
from opd.tools.advisor.estimating import memory
from opd.tools.campaign.mending import check_accepted
from opd.tools.campaign.preview import preview
from opd.tools.campaign.resolve import resolve, resolve_all
from opd.tools.campaign.stored_spec import changes
from support.hub import CONFIGS, NAMES, use_hub


def resolved(layout, *settings, recipe="qwen3-8b"):
    notes = []
    spec = resolve("verl", layout, recipe, "example", settings, False, False, tell=notes.append)
    return spec.layout, "\n".join(notes)


def model_with(folder, heads, groups):
    folder.mkdir()
    config = model_config("Qwen/Qwen3-8B") | {"num_attention_heads": heads, "num_key_value_heads": groups}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_only_a_student_with_experts_keeps_expert_parallelism(name):
    layout, notes = resolved("h100x2", f"student.model={name}")
    is_dense = "A3B" not in name
    assert (layout.trainer.expert_parallel, "has no experts" in notes) == (1 if is_dense else 8, is_dense)


@pytest.mark.parametrize(("layout", "recipe"), [("h100x1", "qwen3-8b"), ("b200x1", "qwen3-8b"), ("h100x3", "mopd")])
def test_what_is_shipped_needs_neither_the_hub_nor_a_change(layout, recipe):
    assert resolved(layout, recipe=recipe) == (load_spec("verl", layout, recipe).layout, "")


def test_what_the_user_wrote_is_refused_and_not_changed(tmp_path):
    (tmp_path / "parent.yaml").write_text("extends: h100x2\ntrainer: {expert_parallel: 4}\n")
    (tmp_path / "child.yaml").write_text("extends: ./parent.yaml\n")
    for layout, settings in ((str(tmp_path / "child.yaml"), []), ("h100x2", ["layout.trainer.expert_parallel=4"])):
        with pytest.raises(BadInput, match=r"has no experts\. Set layout\.trainer\.expert_parallel=1"):
            resolved(layout, *settings)
    (tmp_path / "parent.yaml").write_text("extends: h100x2\ntrainer: {cpu_optimizer: false}\n")
    assert resolved(str(tmp_path / "child.yaml"))[0].trainer.expert_parallel == 1
    with pytest.raises(BadInput, match=r"Set layout\.teachers\.caesar_cipher\.tensor_parallel=1"):
        resolved("h100x2", "layout.teachers.caesar_cipher.tensor_parallel=3", "layout.gpus_per_node=9")


def test_heads_that_cannot_be_shared_give_more_and_smaller_engines(tmp_path):
    model = model_with(tmp_path / "odd", heads=9, groups=3)
    layout, notes = resolved("h100x2", f"student.model={model}", f"tasks.caesar_cipher.teacher.model={model}")
    assert (layout.trainer.tensor_parallel, layout.trainer.sequence_parallel) == (1, False)
    assert [(each.tensor_parallel, each.replicas) for each in (layout.policy, layout.teacher)] == [(1, 2), (1, 2)]
    assert notes.count("2 GPUs cannot share the heads") == 3


def test_a_gpu_is_given_room_for_a_whole_sample():
    longer = "sampling.context_tokens=32768"
    layout, notes = resolved("h100x1", longer)
    assert (layout.trainer.tokens_per_gpu, "32,768 tokens" in notes) == (32768, True)
    assert resolved("h100x1", longer, "layout.trainer.tokens_per_gpu=4096")[0].trainer.tokens_per_gpu == 4096


@pytest.mark.parametrize("was_fitted", [False, True])
def test_a_resume_keeps_the_layout_that_it_began_with(tmp_path, was_fitted):
    given = ("verl", "h100x2", "qwen3-8b", "example", [])
    began, run = resolve(*given, False, False) if was_fitted else load_spec(*given), RunFolder(tmp_path)
    run.write_spec(began, [])
    new_attempt(run.path, Start(stage="train"))
    (again,) = resolve_all(*given, False, False, False, out=tmp_path)
    assert (again.layout.trainer.expert_parallel, changes(began, again)) == (1 if was_fitted else 8, [])


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A hub on loopback with org/open and org/gated. Gives the paths that it was asked for."""
    asked, body = [], (CONFIGS / "Qwen/Qwen3-8B/config.json").read_bytes()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            status, code = {"open": (200, ""), "gated": (403, "GatedRepo")}.get(
                self.path.split("/")[2], (404, "RepoNotFound")
            )
            self.send_response(status)
            headers = {"X-Error-Code": code, "X-Repo-Commit": "a" * 40, "ETag": '"b"', "Content-Length": len(body)}
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        use_hub(monkeypatch, shutil.copytree(constants.HF_HUB_CACHE, tmp_path / "cache"), is_offline=False)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield asked
        server.shutdown()


@pytest.mark.slow
def test_only_the_config_is_fetched_and_only_once(hub):
    assert resolved("h100x2", "student.model=org/open")[0].trainer.expert_parallel == 1
    assert set(hub) == {"/org/open/resolve/main/config.json"}
    hub.clear()
    assert (resolved("h100x2", "student.model=org/open")[0].trainer.expert_parallel, hub) == (1, [])
    assert "org/gated is gated. Accept its terms" in resolved("h100x2", "student.model=org/gated")[1]
    assert "The hub has no config.json of org/other" in resolved("h100x2", "student.model=org/other")[1]


def test_a_hub_out_of_reach_is_named_once():
    layout, notes = resolved("h100x2", "student.model=org/a", "tasks.caesar_cipher.teacher.model=org/b")
    assert (layout.trainer.expert_parallel, notes.count("The hub is out of reach")) == (8, 1)


def test_teachers_count_by_their_own_size():
    larger = model_size(model_config("Qwen/Qwen3-32B")).active_parameters
    assert larger == pytest.approx(32.0e9, rel=0.005)  # 32.8B, less the embedding
    assert teachers_parameters(load_recipe("qwen3-8b"), {}, 7.6e9) == larger
    assert teachers_parameters(load_recipe("mopd"), {}, 3e9) == 3e9
    for unlike in ("Qwen/Qwen3-32B", "org/unknown"):
        assert (
            teachers_parameters(load_recipe("mopd", [f"tasks.caesar_cipher.teacher.model={unlike}"]), {}, 3e9) is None
        )


def test_a_layout_that_fails_only_in_turns_is_offered_without_them():
    spec = resolve("verl", "b200x1", None, "example", ["layout.colocate=true"], False, False)
    with pytest.raises(BadInput, match=r"Use layout b200x1.*, without colocate\."):
        require_layout(spec, lambda layout, recipe: "Its pool is odd." if layout.colocate else None)


def planned(framework, layout, *settings, recipe=None):
    spec = resolve(framework, layout, recipe, "example", settings, False, False, tell=lambda note: None)
    check_accepted(spec)
    return spec


@pytest.mark.parametrize("layout", ["h100x1", "b200x1"])
@pytest.mark.parametrize(
    ("framework", "colocate"),
    [*((name, False) for name in CLUSTER_FRAMEWORKS), *((name, True) for name in ("verl", "miles", "slime"))],
)
def test_a_layout_of_one_node_holds_its_own_recipe_with_room_to_spare(framework, layout, colocate):
    found = memory(planned(framework, layout, f"layout.colocate={colocate}"), shipped())
    assert {need.verdict for need in found.roles.values()} == {"fits"}


@pytest.mark.parametrize("framework", ["verl", "miles"])
@pytest.mark.parametrize(("layout", "other"), [("h100x3", "h100x4"), ("b200x2", "b200x4")])
def test_uneven_pools_are_offered_a_layout_that_takes_turns(framework, layout, other):
    with pytest.raises(BadInput, match=rf"Use layout {other}, or set layout\.colocate=false\.$"):
        planned(framework, layout, "layout.colocate=true")
    assert planned(framework, other, "layout.colocate=true").role_gpus("trainer") == 16


def test_a_layout_that_is_offered_keeps_the_recipe():
    with pytest.raises(BadInput, match=r"Use layout h100x1 or h100x2 .* with --recipe qwen3-8b\.$"):
        planned("verl", "h100x1", "layout.trainer.tokens_per_gpu=1024")


@pytest.mark.parametrize(
    ("layout", "fewer"), [("b200x1", "qwen3-8b"), ("h100x1", "qwen3-8b"), ("h100x2", "opd-caesar")]
)
def test_too_many_teachers_are_offered_a_recipe_that_the_layout_holds(layout, fewer):
    with pytest.raises(BadInput, match=f"room for 1 teacher.*\n.*--recipe {fewer}"):
        planned("miles", layout, recipe="mopd")
    found = memory(planned("miles", layout, recipe=fewer), shipped())
    assert "does not fit" not in {need.verdict for need in found.roles.values()}


@pytest.mark.parametrize("framework", CLUSTER_FRAMEWORKS)
@pytest.mark.parametrize("student", ["Qwen/Qwen2.5-7B", "Qwen/Qwen3-8B"])
def test_padding_that_a_teacher_lacks_is_named_where_it_can_be_sampled(framework, student, tmp_path):
    warnings = preview(planned(framework, "h100x1", f"student.model={student}"), RunFolder(tmp_path)).warnings
    is_named = any("151,936 rows in its vocabulary, and the student 152,064" in each for each in warnings)
    assert is_named == (student == "Qwen/Qwen2.5-7B" and framework != "verl")


def test_parked_adam_needs_its_room_at_each_step():
    """Weights, gradients and two moments of 8.19B parameters, in fp32, on one GPU."""
    nodes = "layout.nodes=[{trainer_gpus: 1, teachers: 1, policy_engines: 1}]"
    need = memory(planned("prime-rl", "b200x1", nodes, "layout.gpu=H100"), shipped()).roles["trainer"]
    assert (need.verdict, need.least_gib) == ("does not fit", pytest.approx(16 * 8.19e9 / 2**30, rel=0.002))
