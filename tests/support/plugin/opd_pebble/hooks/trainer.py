"""Logs each update, and saves the weights that it was given."""

import argparse
import json
import shutil
import time
from pathlib import Path


def parse(flags=None):
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int)
    parser.add_argument("--model")
    parser.add_argument("--save")
    return parser.parse_args(flags)


if __name__ == "__main__":
    given = parse()
    with Path("pebble.jsonl").open("a") as log:
        for step in range(1, given.steps + 1):
            print(json.dumps({"step": step, "time": time.time(), "seconds": 0.1}), file=log)
    shutil.copytree(given.model, given.save)
