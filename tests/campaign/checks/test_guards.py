"""The checks that need a run folder, a model's files or a server."""

import json
import struct
import sys
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from opd.frameworks.registry import adapter_for
from opd.shared.distill.journal import Journal
from opd.shared.engines.client import EngineClient, EngineError
from opd.shared.plan import Plan, Process
from opd.shared.records import Sample, Update
from opd.shared.run_models import Models
from opd.shared.runtime import host_memory, node_checks, slurm
from opd.shared.runtime.allocation import Allocation, Node
from opd.shared.runtime.diagnosis import diagnose_attempt
from opd.shared.runtime.notices import warnings_of
from opd.shared.runtime.rendezvous import Board
from opd.shared.sizes import size_texts
from opd.shared.spec.loader import load_spec
from opd.shared.tasks.store import sources, splits_of
from opd.tools.analysis.case_study import analyse
from opd.tools.campaign.checks import preflight
from opd.tools.campaign.checks.first_updates import UpdateChecks
from opd.tools.campaign.checks.teacher_prompts import prompt_findings
from support.evidence import TASKS, add_attempt, add_benchmark, new_run

GB = 10**9
CHAT = "{% for each in messages %}<{{ each.role }}>{{ each.content }}{% endfor %}<assistant>"


def model(folder, template=None, parameters=1, **config):
    """Its weights are a header alone."""
    folder.mkdir()
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *(f"spare{index}" for index in range(1000))]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast", **config}))
    (folder / "config.json").write_text("{}")
    if template:
        (folder / "chat_template.jinja").write_text(template)
    header = json.dumps({folder.name: {"dtype": "BF16", "shape": [parameters], "data_offsets": [0, 0]}}).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    return str(folder)


def spec_of(*settings, layout="h100x3"):
    return load_spec("reference", layout, settings=settings)


def test_equal_templates_are_not_rendered_wherever_each_is_kept(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    folders = {
        "base": model(tmp_path / "a", CHAT, model_max_length=10**30),
        "teacher-x": model(tmp_path / "b", chat_template=CHAT, model_max_length=float("inf")),
    }
    assert list(prompt_findings(spec_of(), folders | {"teacher-bare": model(tmp_path / "c")})) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("student", "teacher", "setting", "said"),
    [
        (CHAT, CHAT + "<think>", "seed=0", "<assistant><think>' where it will be sent"),
        (None, CHAT, "seed=0", "it expects '<system>"),
        (CHAT, "{{ raise_exception('No system role') }}", "seed=0", "No system role"),
        (CHAT, CHAT + "{% if not enable_thinking %}</think>{% endif %}", "sampling.thinking=false", "</think>"),
        (CHAT, CHAT + "{% if not enable_thinking %}</think>{% endif %}", "sampling.thinking=true", None),
        (CHAT, "{% if tools %}Tools{% endif %}" + CHAT, "seed=0", None),
        (CHAT, CHAT + "<think>", "site.skip_checks=[teacher_prompt]", None),
        (CHAT, CHAT + "<think>", "check_teachers=false", None),
    ],
)
def test_a_teachers_prompt_is_compared_as_it_is_rendered(tmp_path, student, teacher, setting, said):
    folders = {"base": model(tmp_path / "a", student), "teacher-x": model(tmp_path / "b", teacher)}
    assert [said in each for each in prompt_findings(spec_of(setting), folders)] == ([True] if said else [])


@pytest.mark.slow
def test_another_prompt_is_refused_before_anything_starts(call, tmp_path):
    settings = [f"student.model={model(tmp_path / 'a', CHAT)}"]
    settings += [f"tasks.{task}.teacher={model(tmp_path / task, 'Be brief.' + CHAT)}" for task in TASKS]
    result = call("run", "reference", "local", *(f"--set={each}" for each in settings))
    result.refused("teacher-caesar_cipher renders", "teacher-simple_geometry renders", "skip_checks: [teacher_prompt]")


@pytest.mark.parametrize(
    ("layout", "gigabytes", "expected"),
    [
        ("h100x3", 2000, None),
        ("h100x3", 768, "may need up to 1,040 GB"),
        ("h100x3", 256, "needs at least 485 GB"),
        ("b200x2", 512, None),
        ("b200x2", 256, "may need up to 485 GB"),
        ("b200x2", 64, "needs at least 69 GB"),
    ],
)
def test_host_memory_for_a_save_of_the_published_student(tmp_path, layout, gigabytes, expected):
    model(tmp_path / "a", parameters=34_650_000_000)

    def found(gpus, *settings):
        return host_memory.save_finding(spec_of(*settings, layout=layout), tmp_path / "a", gpus, gigabytes * GB, "It")

    assert expected in found(8).text if expected else found(8) is None
    assert bool(found(8) and found(8).switch) == ("at least" in str(expected))
    assert found(0) is found(8, "site.skip_checks=[host_memory]") is None


@pytest.mark.parametrize(
    ("line", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")]
)
def test_a_jobs_memory_limit_counts(tmp_path, line, file):
    (tmp_path / file).with_name("step").mkdir(parents=True)
    (tmp_path / file).write_text("1000\n")
    ((tmp_path / file).with_name("step") / "memory.max").write_text("max\n")
    (tmp_path / "groups").write_text(f"3:cpu:/other\n{line}\n")
    assert host_memory.usable_bytes(tmp_path / "groups", tmp_path) == 1000
    assert host_memory.usable_bytes(tmp_path / "absent", tmp_path) > 10**8


@pytest.mark.parametrize(("listed", "is_refused"), [("256000", True), ("256000 2048000", False), ("1", False)])
def test_a_partition_without_the_memory_is_refused(tmp_path, monkeypatch, listed, is_refused):
    (tmp_path / "sinfo").write_text(f"#!/bin/sh\nprintf '%s\\n' {listed}\n")
    (tmp_path / "sinfo").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    student = model(tmp_path / "a", parameters=34_650_000_000)
    teachers = (f"tasks.{task}.teacher=http://127.0.0.1:1" for task in TASKS)
    run = new_run(tmp_path / "run", settings=[f"student.model={student}", *teachers])
    found = list(preflight.model_findings(run.read_spec(), run, members=1))
    assert ["268 GB of host memory" in each for each in found] == [True] * is_refused
    assert slurm.most_memory(run.read_spec().site.slurm) != 2**20


@pytest.mark.parametrize("given", ["{partition: big}", "{partition: small, options: {partition: big}}", "{}"])
def test_memory_is_asked_of_the_partition_that_training_gets(tmp_path, monkeypatch, given):
    script = 'case "$* $SINFO_PARTITION" in *small*) echo 64000 ;; *) echo 2048000 ;; esac'
    (tmp_path / "sinfo").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "sinfo").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SINFO_PARTITION", "small")
    assert slurm.most_memory(spec_of(f"site.slurm={given}").site.slurm) == 2_048_000 * 2**20


@pytest.mark.parametrize("gigabytes", [256, 768])
def test_a_node_stops_or_warns_for_its_memory(tmp_path, monkeypatch, gigabytes):
    monkeypatch.setattr(node_checks, "_py_spy_refusal", lambda: None)
    model(tmp_path / "a", parameters=34_650_000_000)
    attempt, spec, plan = add_attempt(new_run(tmp_path / "run"), "train", 0), spec_of(), Plan(processes=[])
    nodes = [Node(name="n0", address="127.0.0.1", cores=1)]
    attempt.prepare(plan, spec.site, Allocation(nodes=nodes, scratch=tmp_path, mounts=[]))
    memory = host_memory.save_finding(spec, tmp_path / "a", 8, gigabytes * GB, "It")
    outcome = node_checks.check_node(attempt, Board(tmp_path / "board"), plan, 0, None, True, memory)
    assert (outcome and outcome.cause, len(warnings_of(attempt))) == {256: ("host_oom", 0), 768: (None, 1)}[gigabytes]


@pytest.mark.parametrize(
    ("sizes", "texts"),
    [
        ((0, 3_300_000), ("0 bytes", "3.3 MB")),
        ((4096, 400_000_000), ("4.1 kB", "400 MB")),
        ((120.2 * GB, 120.4 * GB), ("120.2 GB", "120.4 GB")),
        ((100 * GB, 1200 * GB), ("100 GB", "1,200 GB")),
    ],
)
def test_two_sizes_never_read_alike(sizes, texts):
    assert size_texts(*sizes) == texts


def test_a_full_disk_is_said_in_a_unit_that_shows_it(tmp_path, monkeypatch):
    monkeypatch.setattr(preflight, "_free_bytes", lambda path: 200_000)
    (finding,) = preflight._disk_findings([("checkpoints", tmp_path, 3_300_000)])
    assert "has 200 kB free, but needs about 3.3 MB" in finding


def watched(run, samples, *processes, **fields):
    attempt, spec = add_attempt(run, "train", 0), run.read_spec()
    attempt.write_plan(Plan(processes=list(processes)))
    Journal(attempt.path).add(Update(1, 10, **fields), samples)
    checks = UpdateChecks(spec, adapter_for("reference"), attempt)
    return SimpleNamespace(attempt=attempt, checks=checks, poll=lambda: checks(Journal(attempt.path).updates()))


def test_the_supervisor_stops_for_one_teacher_and_the_report_says_why(tmp_path):
    run = new_run(tmp_path)
    samples = [Sample(1, task, reverse_kl=value) for task, value in zip(TASKS, (0.4, 0.0), strict=True)]
    launch = watched(run, samples, reverse_kl=0.2)
    launch.attempt.write_outcome(outcome := launch.poll())
    assert diagnose_attempt(launch.attempt).cause == "failed_check"
    assert "simple_geometry teacher" in outcome.reason
    assert "check_teachers: false" in outcome.reason
    assert ["simple_geometry teacher" in each for each in analyse(run).meta.warnings] == [True]


@pytest.mark.parametrize("is_base_first", [True, False])
def test_doubts_reach_the_run_and_its_report_once(tmp_path, is_base_first):
    run = new_run(tmp_path, settings=["tasks.caesar_cipher=false"])
    for source in sources(run.read_spec().recipe):
        run.data.write(source, splits_of(source))
    problems = run.data.read(TASKS[1], "train")[:64]
    samples = [
        Sample(1, each.task, each.problem_id, response=f"</think><answer>{each.answer}</answer>") for each in problems
    ]
    if is_base_first:
        add_benchmark(run, "base", {TASKS[1]: 0.55})
    launch = watched(run, samples, logprob_gap=0.1)
    assert launch.poll() is launch.poll() is None
    assert len(warnings_of(launch.attempt)) == 1 + is_base_first
    add_benchmark(run, "base", {TASKS[1]: 0.55})
    gap, score = analyse(run).meta.warnings
    assert "disagree by 0.1" in gap
    assert "score 1.00 on simple_geometry" in score


@pytest.mark.parametrize(
    ("logprob", "setting", "stops"),
    [
        (-7.0, "seed=0", True),
        (-0.5, "seed=0", False),
        (None, "seed=0", False),
        (-7.0, "updates=1", False),
        (-7.0, "check_teachers=false", False),
        (-7.0, "site.skip_checks=[policy_probe]", False),
    ],
)
def test_the_policy_is_probed_after_the_first_update(tmp_path, monkeypatch, logprob, setting, stops):
    def score(client, prompts, responses):
        if logprob is None:
            raise EngineError("busy")
        return [[logprob if client.url.endswith(":2") else -0.5] * len(responses[0])]

    monkeypatch.setattr(EngineClient, "score", score)
    run = new_run(tmp_path / "run", settings=[setting])
    model(tmp_path / "a")
    Models(run).add("base", *run.read_spec().recipe.models["base"], tmp_path / "a")
    servers = [
        Process(name=f"policy-{n}", role="policy", argv=[], ready_url=f"http://127.0.0.1:{n}/health") for n in (1, 2)
    ]
    launch = watched(run, [], *servers)
    launch.poll()
    if launch.checks.probe.ident:
        launch.checks.probe.join()
    outcome = launch.poll()
    assert (outcome is not None) == stops
    assert any("policy-2" in each for each in warnings_of(launch.attempt)) == (setting == "check_teachers=false")
    assert not stops or ("policy-2" in outcome.reason and "policy-1" not in outcome.reason)
