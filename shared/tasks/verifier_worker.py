"""`python -m opd.shared.tasks.verifier_worker VERIFIER`: answers each line of JSON with a credit or an error."""

import os
import signal
import sys
import traceback

import orjson

from opd.shared.errors import OpdError
from opd.shared.tasks.plug_ins import verifier_named
from opd.shared.tasks.problems import Problem
from opd.shared.tasks.verifier import Verifier


def _described(error: BaseException) -> str:
    if isinstance(error, OpdError):
        return str(error)
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "the verifier"]
    text = f"{type(error).__name__}: {error}{f' (line {lines[-1]})' if lines else ''}"
    return text[:500].encode(errors="replace").decode()


def _reply(verifier: Verifier, request: list[object] | None) -> float:
    if request is None:
        verifier.prepare()
        return 1.0
    problem, answer, response = request
    assert isinstance(problem, dict)
    paid = float(verifier.credit(Problem(**problem), str(answer), str(response)))
    if not 0 <= paid <= 1:
        raise ValueError(f"a credit of {paid} is not from 0 to 1")
    return paid


def serve(name: str) -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):  # whatever the verifier reads or prints
        os.dup2(nowhere, descriptor)
    for line in requests:
        seconds, request = orjson.loads(line)
        signal.alarm(int(seconds) + 2)  # ends a hung verifier even when its parent has been killed
        try:
            reply: float | str = _reply(verifier_named(name), request)
        except BaseException as error:  # noqa: BLE001 (the code is the user's, and may even call exit)
            reply = _described(error)
        signal.alarm(0)
        replies.write(orjson.dumps(reply) + b"\n")
        replies.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
