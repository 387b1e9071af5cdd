"""The scalars of a TensorBoard event file."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

_HEADER, _CHECKSUM = 12, 4


@dataclass(frozen=True)
class Scalar:
    step: int
    wall_time: float
    tag: str
    value: float


def is_event_file(start: bytes) -> bool:
    return b"brain.Event:" in start[:64]


def scalars(data: bytes) -> Iterator[Scalar]:
    """Up to the first record that is cut or broken."""
    # Imported late, since tensorboardX takes seconds to load torch wherever that is installed.
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from tensorboardX.proto.event_pb2 import Event

    at = 0
    while at + _HEADER <= len(data):
        end = at + _HEADER + struct.unpack_from("<Q", data, at)[0]
        if end + _CHECKSUM > len(data):
            return
        try:
            event = Event.FromString(data[at + _HEADER : end])
        except DecodeError:
            return
        if not event.wall_time:  # zeros parse too
            return
        for each in event.summary.value:
            if each.HasField("simple_value"):
                yield Scalar(event.step, event.wall_time, each.tag, each.simple_value)
        at = end + _CHECKSUM
