"""`--limit`, tasks by name, the context, and what the released code stored."""

import json
import shutil

import pytest

from opd import benchmark
from opd.shared.errors import BadInput
from opd.tools.evaluation.context import fitted
from opd.tools.evaluation.request import Request
from support.own_tasks import write_recipe
from support.released import released_run
from support.servers import scripted


def answer(path, body):
    if path == "/v1/models":
        return 200, {"data": [{"id": "model"}]}
    return 200, {"choices": [{"message": {"content": "</think><answer>3</answer>"}, "finish_reason": "stop"}]}


@pytest.mark.slow
def test_a_limited_result_is_marked_never_taken_for_a_whole_one_and_compared_on_common_problems(call, tmp_path):
    with scripted(answer) as url:
        options = ["benchmark", "--url", url, "--samples=1", "--tasks=Leg-Counting", "--set", "data.dev_size=9"]
        assert "first 4 problems" in call(*options, "--limit=4", "--out=few").succeeded().out
        call(*options, "--out=few").refused("limit")
        call(*options, "--limit=5", "--out=few").refused("limit")
        call(*options, "--limit=0", "--out=few").refused("--limit")
        assert "is limited" not in call(*options, "--limit=9", "--out=all").succeeded().out
        call(*options, "--out=all", "--against=few").succeeded()
        call(*options, "--tasks=leg_countin", "--out=x").refused("leg_counting")
    paired = json.loads((tmp_path / "all" / "comparison.json").read_text())
    assert {task: each["problems"] for task, each in paired["tasks"].items()} == {"leg_counting": 4}
    assert paired["cautions"] == ["model is limited to the first 4 problems of each task (--limit)."]


@pytest.mark.parametrize(
    ("config", "engine", "settings", "expected"),
    [
        ({"max_position_embeddings": 8192}, "builtin", [], (8192, 6144)),
        ({"text_config": {"max_position_embeddings": 2048}}, "vllm", [], (2048, 1536)),
        ({"max_position_embeddings": 8192}, "builtin", ["sampling.response_tokens=8000"], (8192, 8000)),
        ({"max_position_embeddings": 8192, "rope_scaling": {"factor": 4.0}}, "vllm", [], (32_768, 30_720)),
        ({"max_position_embeddings": 262_144}, "vllm", [], (32_768, 30_720)),
        ({}, "vllm", [], (32_768, 30_720)),
        ({"max_position_embeddings": 8192}, "vllm", ["sampling.context_tokens=32768"], "context_tokens is 32,768"),
        ({"max_position_embeddings": 8192}, "vllm", ["sampling.response_tokens=8192"], "response_tokens is 8,192"),
    ],
)
def test_the_default_context_is_fitted_and_the_users_is_refused(tmp_path, config, engine, settings, expected):
    (tmp_path / "config.json").write_text(json.dumps(config))
    request = Request(engine=engine, settings=tuple(settings))
    if isinstance(expected, str):
        with pytest.raises(BadInput, match=f"{expected}, but .*config.json allows a context of 8,192"):
            fitted(request.spec(), [tmp_path], request.given_keys())
    else:
        sampling = fitted(request.spec(), [tmp_path], request.given_keys()).recipe.sampling
        assert (sampling.context_tokens, sampling.response_tokens) == expected


@pytest.mark.slow
def test_a_model_with_a_short_context_is_benchmarked_and_resumed(call, tmp_path, random_model):
    recipe = write_recipe(tmp_path, {"sums": {"teacher": "a/b", "verifier": "exact", "answer_field": "answer"}})
    call("benchmark", random_model, "--recipe", recipe, "--out=x", "--set=sampling.context_tokens=65").refused("64")
    recipe.write_text(json.dumps(json.loads(recipe.read_text()) | {"sampling": {"thinking": False}}))
    assert (
        "context of 64" in call("benchmark", random_model, "--recipe", recipe, "--out=x", "--limit=2").succeeded().out
    )
    (summary,) = benchmark(random_model, recipe=str(recipe), out="x", limit=2).summaries.values()
    assert (summary["settings"]["sampling"]["response_tokens"], summary["tasks"]["sums"]["scored"]) == (48, 4)
    assert len(list((tmp_path / "x" / "attempts").iterdir())) == 1


@pytest.mark.slow
def test_benchmarks_that_the_released_code_stored_are_shown_compared_and_not_asked_for_again(call, tmp_path):
    run = released_run(tmp_path / "run")
    base = shutil.copytree(run.benchmarks / "base", tmp_path / "base")
    stored = json.loads((base / "summary.json").read_text())["tasks"]
    paired = benchmark(base, against=run.benchmarks / "update-4").paired["tasks"]
    assert {task: each["score"] for task, each in paired.items()} == pytest.approx(
        {task: each["avg@2"] for task, each in stored.items()}
    )
    assert "is limited" not in call("benchmark", base).succeeded().out
    call("benchmark", run.path, "--limit=2").refused("--out")
    assert "are done" in call("benchmark", run.path).succeeded().out
    assert json.loads((run.benchmarks / "base" / "summary.json").read_text())["tasks"] == stored
