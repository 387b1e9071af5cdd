"""Free ports on this machine."""

import contextlib
import random
import socket
from collections.abc import Iterator

from opd.shared.errors import RunFailed

BLOCK = 32
_STARTS = range(20_000, 32_000, BLOCK)  # below the ephemeral range, where any outgoing connection could take a port
_WIDE_BLOCK = 1_024
MOST_PORTS = _WIDE_BLOCK - 1
_WIDE_STARTS = range(10_000, 20_000 - _WIDE_BLOCK, _WIDE_BLOCK)  # apart, or a small block could be claimed inside one


def is_free(host: str, port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError:
            return False
    return True


@contextlib.contextmanager
def claimed_ports(host: str = "127.0.0.1", count: int = BLOCK - 1) -> Iterator[range]:
    """A block of free ports. We hold the port before it, which keeps other runs on this machine away from the block."""
    if count >= _WIDE_BLOCK:
        raise RunFailed(f"A launch on one machine can have {MOST_PORTS:,} ports, and {count:,} were asked for.")
    starts = _STARTS if count < BLOCK else _WIDE_STARTS
    for start in random.SystemRandom().sample(starts, len(starts)):
        with socket.socket() as claim:
            try:
                claim.bind((host, start))
            except OSError:
                continue
            block = range(start + 1, start + 1 + count)
            if all(is_free(host, port) for port in block):
                yield block
                return
    raise RunFailed(f"No {count + 1} ports in a row are free between {starts.start} and {starts.stop}.")
