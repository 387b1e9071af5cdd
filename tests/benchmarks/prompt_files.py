"""Time and peak memory of a prompt file through freezing, the check of lengths and batches, up to a million rows.

.venv/bin/python tests/benchmarks/prompt_files.py [csv|jsonl|parquet ...]

Ten times the rows should take about ten times as long, and memory should not follow the length of the prompts.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
from pyarrow import csv, parquet

RECIPE = "student: {model: ./model}\ntasks: {own: {file: prompts.%s, verifier: number, teacher: a/b}}\n"
AT_ONCE = 10_000


def write(path, rows, words):
    schema = pa.schema({"question": pa.string(), "answer": pa.int64()})
    writers = {".csv": csv.CSVWriter, ".parquet": parquet.ParquetWriter}
    with writers[path.suffix](path, schema) if path.suffix in writers else path.open("w") as file:
        for start in range(0, rows, AT_ONCE):
            some = [
                {"question": f"{'Think, ' * words}{n} + 1?", "answer": n + 1} for n in range(start, start + AT_ONCE)
            ]
            if path.suffix in writers:
                file.write_table(pa.Table.from_pylist(some, schema))
            else:
                file.writelines(json.dumps(each) + "\n" for each in some)


def work(folder):
    """Prints the CPU seconds and the growth of peak memory, both without the imports."""
    from tokenizers import Tokenizer, models
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    from opd.frameworks.common.prompts import training_prompts
    from opd.frameworks.registry import adapter_for
    from opd.shared.run_folder import RunFolder
    from opd.shared.spec.loader import load_spec
    from opd.tools.campaign.stages import fetching
    from opd.tools.campaign.stored_spec import store_spec

    by_character = Tokenizer(models.BPE({chr(code): code for code in range(256)}, merges=[]))
    PreTrainedTokenizerFast(tokenizer_object=by_character).save_pretrained(folder / "model")
    AutoTokenizer.from_pretrained(folder / "model")
    sizes = ["sampling.context_tokens=4096", "sampling.response_tokens=2048", "data.system_prompt=null"]
    spec, run = load_spec("reference", "local", str(folder / "recipe.yaml"), settings=sizes), RunFolder(folder / "run")
    adapter = adapter_for("reference")
    began, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    store_spec(run, spec, adapter, allow_change=False)
    fetching.data(SimpleNamespace(run=run, spec=spec))
    assert sum(1 for _ in training_prompts(run, range(1, 101))) == 100 * spec.recipe.batch_prompts
    print(time.process_time() - began, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)


def measure(kind, rows, words):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder) / f"prompts.{kind}", rows, words)
        (Path(folder) / "recipe.yaml").write_text(RECIPE % kind)
        said = subprocess.run([sys.executable, __file__, folder], check=True, stdout=subprocess.PIPE, text=True).stdout
    assert f"{rows:,} rows give {rows - 256:,} prompts in train" in said
    seconds, megabytes = map(float, said.split()[-2:])
    print(f"{kind:<8}{rows:>10,} rows, {rows * 7 * words / 1e6:4.0f} MB of text: {seconds:5.1f} s, {megabytes:4.0f} MB")
    return seconds, megabytes


if __name__ == "__main__":
    if sys.argv[1:] and Path(sys.argv[1]).is_absolute():
        sys.exit(work(Path(sys.argv[1])))
    for kind in sys.argv[1:] or ["csv", "jsonl", "parquet"]:
        tenth, short, long = measure(kind, 100_000, 10), measure(kind, 1_000_000, 10), measure(kind, 1_000_000, 100)
        print(f"10x the rows: {short[0] / tenth[0]:.1f}x the time. 10x the text: {long[1] / short[1]:.2f}x the memory.")
