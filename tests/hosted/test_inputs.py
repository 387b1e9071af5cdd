"""Plans, and what is refused before a service is asked anything."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opd.hosted.checkpoints import Checkpoint
from opd.hosted.prompts import Prompts
from opd.hosted.service import Weights
from opd.hosted.session import of_response
from opd.hosted.teachers import Teacher, advantages
from opd.hosted.traces import Trace, read_traces, to_row
from opd.shared.errors import BadInput, RunFailed
from opd.shared.models.tokens import load_tokenizer
from opd.shared.run_folder import RunFolder
from opd.shared.spec.loader import load_recipe, load_spec
from support.commands import sets
from support.servers import scripted


@pytest.fixture
def run(call):
    """`opd run`, set to use a server that must never be asked."""
    asked = []
    with scripted(lambda path, body: (asked.append(path) or 400, {})) as url:
        yield lambda service, layout, *args: call(
            "run", service, layout, f"--set=site.hosted.{service}_url={url}", *args
        )
    assert not asked


@pytest.mark.parametrize(
    ("service", "layout", "price"),
    [
        ("tinker", "serverless", "train 1.177"),
        ("fireworks", "serverless", "train 2.14"),
        ("fireworks", "dedicated", "$78.00"),
    ],
)
def test_a_plan_needs_no_key_budget_or_sdk(call, tmp_path, monkeypatch, service, layout, price):
    for module in ("tinker", "fireworks", "fireworks.training.sdk"):
        monkeypatch.setitem(sys.modules, module, None)
    out = call("plan", service, layout, "--out", "run").succeeded().out
    for words in (price, "without teachers", "RL, if it takes all 200 updates", "rank 64", "1e-05", "--budget"):
        assert words in out
    deviations = json.loads((tmp_path / "run" / "plan.json").read_text())["deviations"]
    assert "RL to a score of 0.95" in next(each["reason"] for each in deviations if "geometry" in each["field"])


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["tinker", "local"], "Use layout serverless"),
        (["fireworks", "h100x3"], "Use layout serverless"),
        (["reference", "serverless"], "Use tinker or fireworks"),
        (["tinker", "dedicated"], "no dedicated GPUs"),
        (["fireworks", "serverless", "--set=student.model=Some/Model"], "hosted.models.fireworks"),
        (["tinker", "serverless", "--set=hosted.models.tinkr=x"], "Did you mean tinker?"),
        (["tinker", "serverless", "--set=hosted.teachers.ceasar_cipher=x"], "Did you mean caesar_cipher?"),
        (["tinker", "serverless", "--set=hosted.teachers.ceasar_cipher.rl.target=0.5"], "Did you mean caesar_cipher?"),
        (["tinker", "serverless", "--set=hosted.teachers.caesar_cipher.rl.target=70"], "rl.target"),
        (["tinker", "serverless", "--set=hosted.teachers.caesar_cipher=tinker://a/weights/b"], "sampler_weights"),
        (["tinker", "serverless", "--set=hosted.teachers.caesar_cipher.sft.traces=none.jsonl"], "there is no file"),
        (["tinker", "serverless", "--set=hosted.teachers.caesar_cipher.rl.window=300"], "max_updates is 200"),
        (["fireworks", "dedicated", "--set=hosted.teachers.caesar_cipher=tinker://a/b"], "Fireworks cannot load"),
        (["tinker", "serverless", "--set=site.hosted.checkpoint_ttl=10m"], "between 1h and 365d"),
        (["tinker", "serverless", "--set=site.hosted.tinker_url=https://me:secret@127.0.0.1"], "no password"),
    ],
)
def test_what_cannot_be_planned(call, tmp_path, args, words):
    call("plan", *args).refused(words)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("service", "module"), [("tinker", "tinker"), ("fireworks", "fireworks.training.sdk")])
def test_without_its_sdk_the_command_says_what_to_install(run, monkeypatch, service, module):
    monkeypatch.setitem(sys.modules, module, None)
    run(service, "serverless", *sets(site__max_usd=5)).refused(f"pip install '.[{service}]'")


@pytest.mark.slow
@pytest.mark.parametrize(("service", "wrong_key"), [("tinker", "fw_abc123"), ("fireworks", "tml-abc123")])
def test_a_run_needs_a_budget_and_the_right_kind_of_key(run, tmp_path, monkeypatch, service, wrong_key):
    assert "total" in run(service, "serverless").refused("needs a budget", "--budget USD").out
    variable = f"{service.upper()}_API_KEY"
    run(service, "serverless", *sets(site__max_usd=5)).refused(f"{variable} is not set")
    monkeypatch.setenv(variable, wrong_key)
    assert wrong_key not in run(service, "serverless", *sets(site__max_usd=5)).refused(f"{variable} does not hold").err
    assert not list(tmp_path.iterdir())


@given(st.lists(st.floats(-30, 0), min_size=1, max_size=5), st.lists(st.floats(-30, 0), max_size=5), st.booleans())
def test_a_responses_logprobs_are_found_in_either_alignment(prompt, response, first_entry):
    assert of_response([None] * first_entry + prompt[1:] + response, len(response), "It") == response


@pytest.mark.parametrize("logprobs", [[-1.0], [None, -1.0], [-1.0, float("nan")], [float("-inf"), -1.0]])
def test_logprobs_that_are_missing_or_not_finite_are_refused(logprobs):
    with pytest.raises(RunFailed, match="1 finite log-probabilities for a response of 2"):
        of_response(logprobs, 2, "It")


def test_a_reward_counts_against_its_own_group():
    assert advantages([1, 0, 0, 0]) == [0.75, -0.25, -0.25, -0.25]
    assert advantages([1, 1]) == [0, 0]


def test_an_expired_checkpoint_is_named():
    checkpoint = Checkpoint(
        model="student", made_by="", update=3, weights=Weights(), for_sampling=True, expires_at=86_400
    )
    with pytest.raises(BadInput, match="student after update 3 expired on 1970-01-02"):
        checkpoint.check_alive()


USER, SYSTEM = {"role": "user", "content": "Q"}, {"role": "system", "content": "own"}


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n\r\n")])
def test_traces_as_people_save_them(tmp_path, encoding, end):
    rows = [
        {"question": "Q", "response": "é\u2028", "id": 7},
        {"messages": [SYSTEM, USER, {"role": "assistant", "content": "A", "reasoning_content": "T"}]},
    ]
    (tmp_path / "t").write_bytes(end.join(json.dumps(row, ensure_ascii=False) for row in rows).encode(encoding))
    assert read_traces(tmp_path / "t", "usual") == [
        Trace([{"role": "system", "content": "usual"}, USER], "é\u2028"),
        Trace([SYSTEM, USER], "<think>\nT\n</think>\n\nA"),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no traces"),
        ('\n{"question": "Q", "answer": "A"}', "line 2: not a trace"),
        ('{"messages": [{"role": "user", "content": "Q"}]}', "line 1: not a trace"),
        ('{"messages": [7, {"role": "assistant", "content": "A"}]}', "line 1: not a trace"),
        ("[\n", "line 1: not valid JSON"),
    ],
)
def test_what_is_not_a_trace(tmp_path, text, words):
    (tmp_path / "t").write_text(text)
    with pytest.raises(BadInput, match=words):
        read_traces(tmp_path / "t", None)


@pytest.mark.slow
@pytest.mark.slow
def test_a_trace_that_the_chat_template_refuses_is_found_beforehand(random_model, tmp_path):
    answer = {"role": "assistant", "content": "A"}
    rows = [{"messages": [USER | {"role": role}, answer]} for role in ("user", "human", "human")]
    (tmp_path / "t").write_text("".join(json.dumps(row) + "\n" for row in rows))
    spec = load_spec("tinker", "serverless", settings=[f"hosted.teachers.caesar_cipher.sft.traces={tmp_path}/t"])
    prompts = Prompts(spec.recipe, load_tokenizer(random_model))
    prompts.tokenizer.chat_template = "{{ raise_exception('No role') if messages[-1].role == 'human' else 'a' }}"
    with pytest.raises(BadInput, match="refuses trace 2: No role"):
        Teacher(spec, RunFolder(tmp_path), "caesar_cipher").check_traces(prompts)


def test_a_trace_opens_its_thought_once_and_is_never_cut(random_model):
    prompts = Prompts(load_recipe("mini"), load_tokenizer(random_model))
    trace = Trace([USER], "<think>1</think>2")
    assert prompts.tokenizer.decode(to_row(trace, prompts).response) == "<think>1</think>2<eos>"
    prompts.tokenizer.chat_template += "<think>"
    assert prompts.tokenizer.decode(to_row(trace, prompts).response) == "1</think>2<eos>"
    assert to_row(Trace([USER], "1" * 128), prompts) is None
