"""`opd benchmark --responses` on other programs' files, and on files with repeated rows or two models."""

import gzip
import io
import json
import random

import pytest
from reasoning_gym import create_dataset

from opd.tools.evaluation.eval_archive import zipfile  # the one that knows Zstandard
from opd.tools.evaluation.lost_metadata import _READERS, NEEDED, read_back
from support.commands import SAMPLES, needs_samples

TASK, FIELD = "simple_geometry", SAMPLES / "field-responses"
PROBLEMS = list(create_dataset(TASK, size=3, seed=5))
CIPHERS = list(create_dataset("caesar_cipher", size=3, seed=5))
HARNESS_FILE = f"samples_{TASK}_2026-01-02T03-04-05.678.jsonl"


def lines(rows):
    return "".join(json.dumps(each) + "\n" for each in rows)


def texts(at, thought="<think>hm</think>", problems=PROBLEMS):
    """Problem 0 is solved twice in equal words, problem 1 once and problem 2 never."""
    answers = [problems[at]["answer"] if sample >= at else f"wrong {sample}" for sample in range(2)]
    return [f"{thought}<answer>{answer}</answer>" for answer in answers]


def harness(responses=texts, **options):
    return [
        {
            "doc_id": at,
            "doc": {"question": each["question"]},
            "target": each["answer"],
            "arguments": {"gen_args_0": {"arg_0": each["question"], "arg_1": options}},
            "resps": [responses(at)],
            "filtered_resps": ["7"],
        }
        for at, each in enumerate(PROBLEMS)
    ]


def gym(name=TASK, problems=PROBLEMS):
    results = [
        {
            "question": each["question"],
            "expected_answer": str(each["answer"]),
            "completions": [{"full_model_response": text, "score": 0.5} for text in texts(at, "", problems)],
        }
        for at, each in enumerate(problems)
    ]
    return {"name": name, "config": {"size": 3, "seed": 5}, "completions_per_prompt": 2, "results": results}


def inspect(message=lambda text: {"content": [{"type": "reasoning", "reasoning": ""}, {"type": "text", "text": text}]}):
    samples = [
        {
            "id": f"p{at}",
            "epoch": epoch,
            "input": [{"role": "system", "content": "Think."}, {"role": "user", "content": each["question"]}],
            "target": [each["answer"]],
            "output": {"choices": [{"message": message(text), "stop_reason": "stop"}], "usage": {"output_tokens": 9}},
        }
        for at, each in enumerate(PROBLEMS)
        for epoch, text in enumerate(texts(at, ""), 1)
    ]
    run = {"task": f"mine/{TASK}", "model": "m", "dataset": {"sample_ids": ["p0", "p1", "p2"]}, "config": {"epochs": 2}}
    return {"status": "success", "eval": run, "plan": {}, "samples": samples}


def archive(log, header="header.json"):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_ZSTANDARD) as file:
        for sample in log["samples"]:
            file.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))
        file.writestr(header, json.dumps({key: log[key] for key in log if key != "samples"}))
    return data.getvalue()


def verl(problems=PROBLEMS, opening="<think>\n", thought="hm</think>", step=10):
    return [
        {
            "input": f"user\n{each['question']}\nassistant\n{opening}",
            "output": text,
            "gts": each["answer"],
            "step": step,
        }
        for at, each in enumerate(problems)
        for text in texts(at, thought, problems)
    ]


def own(**more):
    return [
        {"task": TASK, "problem_id": at, "sample": sample, "answer": each["answer"], "response": text, **more}
        for at, each in enumerate(PROBLEMS)
        for sample, text in enumerate(texts(at))
    ]


def without(field, rows):
    return [{key: row[key] for key in row if key != field} for row in rows]


@pytest.fixture
def rescore(call, tmp_path):
    def invoke(data, *options, name="saved"):
        if not isinstance(data, bytes):
            data = (lines(data) if isinstance(data, list) else json.dumps(data, indent=2)).encode()
        (tmp_path / name).write_bytes(data)
        result = call("benchmark", "--responses", name, "--out", "out", *options)
        if result.status == 0:
            result.tasks = json.loads((tmp_path / "out" / "summary.json").read_text())["tasks"]
        return result

    return invoke


def counts(result, task=TASK):
    """Right, scored and lost samples."""
    found = result.succeeded().tasks[task]
    return sum(right for right, _ in found["per_problem"].values()), found["scored"], found["errors"]


FILES = {
    "harness": harness(),
    "harness with two filters": [row | {"filter": name} for name in ("first", "majority") for row in harness()],
    "harness that took the thinking out": harness(lambda at: texts(at, "")),
    "harness that stops at the closing tag": harness(
        lambda at: [text.removesuffix("</answer>") for text in texts(at)], until=["</answer>"]
    ),
    "early harness": json.dumps([row | {"arguments": [["q", {}]]} for row in harness()], indent=2).encode(),
    "gym": gym(),
    "gym without a name, and with a number as text": gym(None) | {"completions_per_prompt": "2"},
    "gym's results.json": {"metadata": {"model": "m"}, "categories": [{"datasets": [gym()]}]},
    "Inspect": inspect(),
    "Inspect without thinking": inspect(lambda text: {"content": text}),
    "early Inspect": inspect(lambda text: {"content": text, "reasoning": "hm"}),
    "Inspect's archive": archive(inspect()),
    "Inspect's unfinished archive": archive(inspect() | {"status": "started"}, "_journal/start.json"),
    "verl": verl(),
    "verl, shuffled and gzipped": gzip.compress(lines(random.Random(0).sample(verl(), 6)).encode()),
    "verl without thinking": verl(opening="<think>\n\n</think>\n\n", thought=""),
    "verl with whole entries": [row | {"gts": json.dumps(PROBLEMS[at // 2])} for at, row in enumerate(verl())],
    "verl with padding, twice": 2
    * [
        *(row | {"uid": f"{at // 2:032}_{at % 2}_0"} for at, row in enumerate(verl())),
        verl()[0] | {"input": "", "output": "", "uid": f"pad{0:032}_0_0"},
    ],
    "ours, twice": own() * 2,
    "ours, with a retried sample": [own()[0] | {"error": "timeout"}, *own()],
    "ours, without numbers": without("sample", own()),
    "ours, with one sample number for each seed": [row | {"seed": row["sample"], "sample": 0} for row in own()],
    "words for no error": [
        row | {"error": word, "finish_reason": "None"}
        for row, word in zip(own(), ("None", "null", "NaN", "False", " ", "0"), strict=True)
    ],
}


@pytest.mark.parametrize("form", FILES)
def test_the_same_responses_score_the_same_in_every_form(rescore, form):
    found = rescore(FILES[form]).succeeded().tasks[TASK]
    assert sorted(found["per_problem"].values()) == [[0, 2], [1, 2], [2, 2]]
    assert (found["avg@2"], found["errors"]) == (0.5, 0)


def test_rows_that_come_again_in_any_number_and_order_change_nothing(rescore):
    rows = [*own(), own()[0] | {"sample": 2, "error": "timeout"}]
    clean, rng = rescore(rows).succeeded().tasks, random.Random(0)
    for _ in range(5):
        more = rows + rng.choices(rows, k=rng.randrange(1, 20))
        assert rescore(rng.sample(more, len(more))).tasks == clean


def test_equal_samples_without_numbers_count_as_at_temperature_0(rescore):
    result = rescore(without("sample", own()[::2]) * 4)
    assert counts(result) == (4, 12, 0)
    assert "9 responses equal another" in result.out


def test_one_of_several_models_is_picked_by_name(rescore):
    both = own(model="base", response="") + own(model="tuned")
    rescore(both).refused("line 7", "'base'", "'tuned'", "MODEL")
    assert (counts(rescore(both, "base")), counts(rescore(both, "tuned"))) == ((0, 6, 0), (3, 6, 0))
    rescore(both, "tuner").refused("Did you mean tuned?")
    rescore(own(), "tuned").refused("either MODEL or")
    assert counts(rescore(verl() + verl(thought="", step=20), "step-10")) == (3, 6, 0)
    assert len(rescore(own(model="a") + own(model="b", task="caesar_cipher")).succeeded().tasks) == 2


def test_a_dump_of_several_tasks_is_split_by_their_wording(rescore):
    mixed = verl() + verl(CIPHERS)
    assert {task: each["scored"] for task, each in rescore(mixed).tasks.items()} == {TASK: 6, "caesar_cipher": 6}
    sums = verl(list(create_dataset("chain_sum", size=3, seed=5)))
    rescore(mixed + sums).refused("--tasks NAME")
    result = rescore(mixed + sums, "--tasks", TASK)
    assert (list(result.tasks), counts(result)) == ([TASK], (3, 6, 0))
    assert "6 of 18" in result.out
    assert counts(rescore(sums, "--tasks", "chain_sum"), "chain_sum") == (3, 6, 0)
    rescore(verl(), "--tasks", "caesar_cipher").refused("no response to caesar_cipher", TASK)


def test_the_task_comes_from_the_name_of_the_file_or_from_the_option(rescore):
    reworded = [row | {"doc": {"question": "How wide?"}} for row in harness()]
    assert counts(rescore(reworded, name=HARNESS_FILE)) == (3, 6, 0)
    rescore(reworded, name=HARNESS_FILE.replace(TASK, "angles")).refused("'angles'", "--tasks NAME")
    assert counts(rescore(reworded, "--tasks", TASK)) == (3, 6, 0)
    assert counts(rescore(without("task", own()), "--tasks", TASK)) == (3, 6, 0)


def test_an_answer_within_an_unfinished_thought_never_counts(rescore):
    def cut(thought):
        return lambda at: [texts(at, thought)[0], texts(at, "hm</think>")[1]]

    assert counts(rescore(verl(thought="maybe "))) == (0, 6, 0)
    assert counts(rescore(harness(cut("<think>")))) == (2, 6, 0)
    assert counts(rescore(harness(cut("maybe ")))) == (2, 6, 0)
    assert counts(rescore(inspect(lambda text: {"content": [{"type": "reasoning", "reasoning": text}]}))) == (0, 6, 0)


def test_one_stray_end_of_thinking_does_not_void_the_other_responses(rescore):
    assert counts(rescore(harness(lambda at: texts(at, "</think>" if at == 2 else "")))) == (3, 6, 0)


def test_the_gym_loses_failed_requests_but_not_answers_that_its_verifier_raised_on(rescore):
    file = gym()
    file["results"][0]["completions"].pop()
    file["results"][1]["completions"][0]["error"] = "could not convert string to float"
    file["results"][2] |= {"completions": [], "error": "All completion attempts failed"}
    assert counts(rescore(file)) == (2, 3, 3)
    early = [each | each.pop("completions")[0] for each in gym()["results"]]
    early[2] |= {"full_model_response": "Error: 502", "error": "502"}
    assert counts(rescore({"dataset_name": TASK, "results": early})) == (1, 2, 1)


def test_metadata_that_the_gym_did_not_save_is_drawn_again(rescore):
    file = gym("countdown", list(create_dataset("countdown", size=3, seed=5)))
    assert counts(rescore(file), "countdown") == (3, 6, 0)
    rescore(file | {"config": {"seed": 99}}).refused("countdown", "--save-metadata")


@pytest.mark.parametrize("task", _READERS)
@pytest.mark.slow
def test_metadata_is_read_back_from_a_problem_that_its_seed_no_longer_draws(rescore, task):
    problems = list(create_dataset(task, size=3, seed=5))
    assert counts(rescore(gym(task, problems) | {"config": {"seed": 99}}), task) == (3, 6, 0)
    for each in problems:
        found = read_back(task, each["question"], each["answer"])
        for key in found.keys() - {"integrand", "solution", "board"}:
            assert found[key] == each["metadata"][key]


@pytest.mark.parametrize("task", NEEDED)
def test_a_task_without_a_truth_is_not_scored_0_for_want_of_metadata(rescore, task):
    row = {"task": task, "problem_id": 0, "answer": None, "response": "</think><answer>no</answer>"}
    rescore([row | {"metadata": {"level": "easy"}}]).refused("metadata lacks", NEEDED[task])
    whole = json.loads(json.dumps(create_dataset(task, size=1, seed=5)[0]["metadata"], default=str))
    assert counts(rescore([row | {"metadata": whole}]), task) == (0, 1, 0)


def test_a_task_that_cannot_be_judged_does_not_hold_up_the_others(rescore):
    lacking = gym("countdown", list(create_dataset("countdown", size=3, seed=5))) | {"config": {"seed": 99}}
    file = {"metadata": {"model": "m"}, "categories": [{"datasets": [lacking, gym()]}]}
    rescore(file, "--tasks", "countdown").refused("--save-metadata")
    result = rescore(file)
    assert (counts(result), list(result.tasks)) == ((3, 6, 0), [TASK])
    assert "Left out: countdown" in result.out


def test_what_inspect_failed_or_never_reached_is_lost_and_not_wrong(rescore):
    log = inspect() | {"status": "cancelled"}
    del log["samples"][4:]
    log["samples"][2] |= {"error": {"message": "boom"}, "output": {"choices": []}}
    log["samples"][0]["output"]["choices"][0] |= {"stop_reason": "max_tokens", "message": {"content": "attachment://a"}}
    log["samples"][0]["attachments"] = {"a": f"maybe <answer>{PROBLEMS[0]['answer']}</answer>"}
    found = (result := rescore(log)).tasks[TASK]
    assert counts(result) == (2, 3, 3)
    assert (found["truncated"], found["generated_tokens"], found["complete"]) == (pytest.approx(1 / 3), 27, False)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (own() + own(response="other"), ["line 7", "line 1", "two runs"]),
        (without("sample", own()) * 3, ["first 6 responses", "3 times"]),
        (own(model="m", checkpoint=1) + own(model="m", checkpoint=2), ["line 7", "two models"]),
        (without("sample", own(step=0) + own(step=5)), ["problem 0", "step-0", "step-5"]),
        ([{"text": "45"}], ["problem_id", "Inspect"]),
        (verl() * 2, ["first 6 responses", "2 times"]),
        (verl() + verl(step=20), ["step-10", "step-20"]),
        ([row | {"score": 1} for row in without("gts", verl())], ["line 1", "gts"]),
        ([verl()[0] | {"uid": f"{0:032}_0_1"}], ["one turn"]),
        (harness() + harness(lambda at: ["other"]), ["line 4", "two runs"]),
        ([harness()[0] | {"resps": [[["-1.5", "False"]], [["-2.5", "False"]]]}], ["log-likelihoods"]),
        (without("target", harness()), ["line 1", "lm-evaluation-harness", "'target'"]),
        ({"results": {}, "n-shot": {}}, ["--log_samples"]),
        ({"total_datasets": 3}, ["TASK.json"]),
        (inspect() | {"samples": None}, ["no sample"]),
        (json.dumps(inspect(), indent=2).encode()[:-90], ["cut off"]),
        (archive(inspect())[:-90], ["cut off"]),
        (archive(inspect(), "other.json"), ["no log of Inspect"]),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) and isinstance(value[0], str) else "",
)
def test_a_refusal_gives_its_reason(rescore, data, words):
    rescore(data).refused("saved", *words)


@needs_samples
def test_the_field_files_give_their_expected_values(rescore):
    for name, expected in json.loads((FIELD / "expected.json").read_text()).items():
        for options in ((), ("--tasks", expected["task"])):
            found = rescore((FIELD / name).read_bytes(), *options, name=name).succeeded().tasks[expected["task"]]
            for key in ("problems", "scored", "avg@2", "pass@2"):
                assert found[key] == pytest.approx(expected[key], abs=1e-6), (name, key)


@needs_samples
@pytest.mark.parametrize("name", ["spellings.jsonl", "grids.jsonl"])
def test_the_field_spellings_give_their_expected_values(rescore, name):
    tasks = rescore((FIELD / name).read_bytes()).succeeded().tasks
    for row in map(json.loads, (FIELD / name).read_text().splitlines()):
        found = tasks[row["task"]]
        assert found["per_problem"][row["problem_id"]] == [int(row["reasoning_gym"] >= 1), 1], row
        assert found["by_value"]["per_problem"][row["problem_id"]] == [row["expected"], 1], row


@needs_samples
def test_the_bad_inputs_are_not_further_samples(rescore):
    found = rescore((SAMPLES / "bad-inputs" / "dup.jsonl").read_bytes()).succeeded().tasks[TASK]
    assert (found["avg@2"], found["scored"]) == (0.5, 8)
    rescore((SAMPLES / "bad-inputs" / "twomodels.jsonl").read_bytes()).refused("'base'", "'tuned'")
