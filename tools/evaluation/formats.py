"""Other programs' response files, as rows of our own form.

A row's `task` is what the file calls it, if anything. A failed sample is a row with an `error`.
"""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opd.shared.errors import BadInput
from opd.shared.files import digest
from opd.shared.tasks.scorer import with_thinking

THINK_START = "<think>"
Row = dict[str, object]
_MOST_SAMPLES = 4096
_HARNESS_FILE = re.compile(r"samples_(.+)_\d{4}-\d\d-\d\dT")
_VERL_UID = re.compile(r"(pad)?[\da-f-]{32,36}_\d+_(\d+)")
_INSPECT_ENDINGS = {"stop": "stop", "max_tokens": "length", "model_length": "length"}


def _problem(truth: Any, question: Any, metadata: Any) -> Row:
    """These programs write `str(answer)`, and tables hold metadata as JSON text."""
    if isinstance(metadata, str):
        with contextlib.suppress(ValueError):
            metadata = json.loads(metadata)
    if isinstance(truth, list) and len(truth) == 1:
        truth = truth[0]
    return {"answer": None if truth in ("None", "") else truth, "question": question, "metadata": metadata}


def _with_stop(text: str, stops: Any) -> str:
    """An engine leaves out the stop sequence at which it stopped."""
    if "</answer>" in (stops or ()) and text.rfind("<answer>") > text.rfind("</answer>"):
        return f"{text}</answer>"
    return text


def _harness(sample: Any, path: Path) -> Iterator[Row]:
    """`resps` has a list per request, of one text per repeat. Each filter writes the whole row again."""
    doc, (texts, *further) = sample["doc"], sample["resps"]
    if further or not all(isinstance(text, str | None) for text in texts):
        raise BadInput("these are log-likelihoods, and not responses. Give a task with output_type: generate_until.")
    arguments = sample.get("arguments") or [["", {}]]
    prompt, options = arguments["gen_args_0"].values() if isinstance(arguments, dict) else arguments[0]
    truth = sample["target"]
    if isinstance(doc.get("answer"), list) and truth == str(doc["answer"]):
        truth = doc["answer"]  # several targets
    named = _HARNESS_FILE.search(path.name)
    shared = _problem(truth, doc.get("question") or prompt, doc.get("metadata"))
    shared |= {"task": named[1] if named else None, "problem_id": sample["doc_id"]}
    for repeat, text in enumerate(texts):
        yield shared | {"sample": repeat, "response": _with_stop(text or "", options.get("until"))}


def _gym_dataset(dataset: Any, model: object) -> Iterator[Row]:
    name = dataset.get("name") or dataset.get("dataset_name")
    if not dataset["results"]:
        yield {"task": name, "problem_id": 0, "error": "nothing was sampled"}
    for index, result in enumerate(dataset["results"]):
        shared = _problem(result["expected_answer"], result["question"], result.get("metadata"))
        shared |= {"task": name, "problem_id": index, "model": model, "drawn_with": dataset.get("config")}
        completions = result.get("completions", [result])  # early versions took one
        for sample in range(max(len(completions), min(int(dataset.get("completions_per_prompt") or 1), _MOST_SAMPLES))):
            # A failed request is missing from the list. An `error` beside a response is the verifier's own.
            completion = completions[sample] if sample < len(completions) else {"full_model_response": None}
            text = completion["full_model_response"]
            has_failed = text is None or text == f"Error: {completion.get('error')}"
            yield shared | {"sample": sample, "response": text, "error": has_failed}


def _gym(results: Any, _: Path) -> Iterator[Row]:
    """One task's file, or the `results.json` of them all."""
    if "categories" not in results:
        yield from _gym_dataset(results, results.get("model"))
    for category in results.get("categories", ()):
        for dataset in category["datasets"]:
            yield from _gym_dataset(dataset, results["metadata"].get("model"))


def _inspect_text(message: Any, attachments: Any) -> str:
    def resolved(text: str) -> str:
        return str(attachments[text.removeprefix("attachment://")]) if text.startswith("attachment://") else text

    content = message["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    text = "\n".join(resolved(part["text"]) for part in parts if part["type"] == "text")
    thoughts = [each["reasoning"] for each in (message, *parts) if each.get("reasoning") is not None]
    return with_thinking(THINK_START + "\n".join(map(resolved, thoughts)) if thoughts else None, text)


def _inspect_sample(sample: Any, stops: Any) -> Iterator[Row]:
    attachments, output, asked = sample.get("attachments", {}), sample.get("output", {}), sample["input"]
    messages = [{"content": asked}] if isinstance(asked, str) else [each for each in asked if each["role"] == "user"]
    shared = _problem(sample["target"], _inspect_text(messages[-1], attachments), sample.get("metadata"))
    shared |= {"problem_id": sample["id"], "epoch": sample["epoch"], "sample": 0}
    choices, limit = output.get("choices") or [], (sample.get("limit") or {}).get("type")
    if sample.get("error") or sample.get("invalidation") or (output.get("error") and not choices):
        yield shared | {"error": True}
    elif not choices:
        yield shared | ({"response": "", "status": "length"} if limit in ("token", "context") else {"error": True})
    else:
        tokens = (output.get("usage") or {}).get("output_tokens") if len(choices) == 1 else None
        for at, choice in enumerate(choices):
            status = _INSPECT_ENDINGS.get(choice.get("stop_reason"))
            text = _with_stop(_inspect_text(choice["message"], attachments), None if status == "length" else stops)
            yield shared | {"sample": at, "response": text, "status": status, "tokens": tokens}


def _inspect(log: Any, _: Path) -> Iterator[Row]:
    """An epoch is a sample. What an eval that stopped early never reached counts as lost."""
    run = log["eval"]
    if not log.get("samples"):
        raise BadInput("this log of Inspect holds no sample. Run the eval without --no-log-samples, to its end.")
    shared = {"task": run["task"].rpartition("/")[2], "model": run["model"]}
    stops = (run.get("model_generate_config") or {}).get("stop_seqs") or log["plan"].get("config", {}).get("stop_seqs")
    for sample in log["samples"]:
        yield from (shared | row for row in _inspect_sample(sample, stops))
    if log.get("status") != "success":
        reached = {(sample["id"], sample["epoch"]) for sample in log["samples"]}
        for problem in run["dataset"].get("sample_ids") or dict.fromkeys(each["id"] for each in log["samples"]):
            for epoch in range(1, min(int(run["config"].get("epochs") or 1), _MOST_SAMPLES) + 1):
                if (problem, epoch) not in reached:
                    yield shared | {"problem_id": problem, "epoch": epoch, "sample": 0, "error": True}


def _verl(row: Any, _: Path) -> Iterator[Row]:
    """Samples of one problem share their prompt, and each step has other weights."""
    uid = _VERL_UID.fullmatch(str(row.get("uid")))
    if uid and uid[1]:
        return  # it only pads the batch
    if uid and int(uid[2]):
        raise BadInput("this is a further turn of a rollout, and only rollouts of one turn can be scored.")
    truth, metadata = row.get("gts", row.get("ground_truth")), row.get("metadata")
    if isinstance(truth, str) and truth.startswith("{") and '"metadata"' in truth:
        truth = json.loads(truth)
    if isinstance(truth, dict) and "answer" in truth:  # reasoning-gym's whole entry
        truth, metadata = truth["answer"], truth.get("metadata")
    if truth in (None, "") and not metadata:
        raise BadInput("the truth, `gts`, is missing. verl writes it from 0.6 on, from reward_model.ground_truth.")
    prompt, text = row["input"], row["output"]
    yield _problem(truth, prompt, metadata) | {
        "task": row.get("data_source") or row.get("task"),
        "problem_id": digest(prompt.encode(errors="replace").decode())[:12],
        "sample": uid[0] if uid else row.get("request_id"),
        "model": f"step-{row['step']}" if "step" in row else row.get("model"),
        "response": THINK_START + text if prompt.rstrip().endswith(THINK_START) else text,
    }


@dataclass(frozen=True)
class Format:
    writer: str
    signatures: tuple[set[str], ...]
    read: Callable[[Any, Path], Iterator[Row]]

    def rows(self, value: object, path: Path) -> list[Row]:
        try:
            return list(self.read(value, path))
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            lack = f" It lacks {error}." if isinstance(error, KeyError) else ""
            raise BadInput(f"this is not as {self.writer} writes it.{lack} Give the file as it was written.") from None


_FORMATS = (
    Format("lm-evaluation-harness", ({"doc_id", "resps"},), _harness),
    Format(
        "reasoning-gym's eval",
        ({"name", "results"}, {"dataset_name", "results"}, {"metadata", "categories"}),
        _gym,
    ),
    Format("Inspect", ({"eval", "plan"},), _inspect),
    Format("verl", ({"input", "output", "score"}, {"input", "output", "gts"}), _verl),
)
_ONLY_SCORES = {
    "n-shot": "lm-evaluation-harness's scores, without responses. Give the samples_*.jsonl of --log_samples.",
    "total_datasets": "the summary of reasoning-gym's eval, without responses. Give CATEGORY/TASK.json beside it.",
}


def format_of(first: object) -> Format | None:
    """Of a file that starts with this value. None is our own."""
    if not isinstance(first, dict) or {"problem_id", "response"} <= first.keys():
        return None
    for key in first.keys() & _ONLY_SCORES.keys():
        raise BadInput(f"this is {_ONLY_SCORES[key]}")
    form = next((each for each in _FORMATS if any(keys <= first.keys() for keys in each.signatures)), None)
    if form is None and not first.keys() & {"task", "problem_id", "answer", "response"}:
        writers = ", ".join(each.writer for each in _FORMATS)
        raise BadInput(f"give rows with task, problem_id, answer and response, or a file of one of: {writers}.")
    return form
