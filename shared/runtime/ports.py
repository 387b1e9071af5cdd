"""Free ports on this machine."""

import contextlib
import random
import socket
from collections.abc import Iterator

from opd.shared.errors import RunFailed

BLOCK = 32
_STARTS = range(20_000, 32_000, BLOCK)  # below the ephemeral range, where any outgoing connection could take a port


def is_free(host: str, port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError:
            return False
    return True


@contextlib.contextmanager
def claimed_ports(host: str = "127.0.0.1") -> Iterator[range]:
    """A block of free ports. We hold the port before it, which keeps other runs on this machine away from the block."""
    for start in random.SystemRandom().sample(_STARTS, len(_STARTS)):
        with socket.socket() as claim:
            try:
                claim.bind((host, start))
            except OSError:
                continue
            block = range(start + 1, start + BLOCK)
            if all(is_free(host, port) for port in block):
                yield block
                return
    raise RunFailed(f"No {BLOCK} ports in a row are free between {_STARTS.start} and {_STARTS.stop}.")
