"""The CPU time of `opd estimate` and `opd advise`, each in a new process, against their limits of 2 s and a minute.

.venv/bin/python tests/benchmarks/advice_speed.py [--exhaustive]

Both use one core. `--exhaustive` also plays every layout that fits, to show what the search's short cuts cost.
"""

import json
import resource
import subprocess
import sys
import tempfile

SCRIPT = """
import sys
{prelude}
from opd.tools.cli import main
try:
    main()
finally:
    assert "torch" not in sys.modules
"""
EVERYTHING = "from opd.tools.search import ranking; ranking._SCREENED = ranking._MOST_OF_A_KIND = 10**6"


def timed(*words, prelude=""):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    argv = [sys.executable, "-c", SCRIPT.format(prelude=prelude), *words, "--json"]
    out = subprocess.run(argv, check=True, stdout=subprocess.PIPE).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return json.loads(out), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    print(f"{'command':52} CPU, s  of its limit")
    for framework in ("verl", "miles", "prime-rl"):
        _, seconds = timed("estimate", framework, "h100x3")
        print(f"{f'estimate {framework} h100x3':52} {seconds:6.1f}  {seconds / 2:12.2f}")
    for options in ("--recipe mopd", "--recipe opd-caesar", "--max-nodes 8 --allow-recipe-change"):
        with tempfile.TemporaryDirectory() as folder:
            words = ["advise", *options.split(), "--out", folder]
            advice, seconds = timed(*words)
            print(f"{f'advise {options}':52} {seconds:6.1f}  {seconds / 60:12.2f}")
            if "--exhaustive" in sys.argv and "--recipe" in words:
                whole, _ = timed(*words, prelude=EVERYTHING)
                ratio = advice["plans"][0]["cost_usd"] / whole["plans"][0]["cost_usd"]
                played = f"{advice['layouts_played']} layouts played, not {whole['layouts_played']}"
                print(f"  {played}: its first plan costs {ratio:.3f} times as much")


if __name__ == "__main__":
    main()
