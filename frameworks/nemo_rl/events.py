"""The scalars of a TensorBoard event file. The format is small; the library would bring gRPC and a web server."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

_HEADER, _CHECKSUM = 12, 4
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


@dataclass(frozen=True)
class Scalar:
    step: int
    wall_time: float
    tag: str
    value: float


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (data[at + index] & 0x7F) << 7 * index
        if data[at + index] < 0x80:
            return value, at + index + 1
    raise ValueError("not a varint")


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Each field of a Protocol Buffers message: its number and its bytes."""
    at = 0
    while at < len(message):
        key, start = _varint(message, at)
        if key & 7 == _VARINT:
            at = _varint(message, start)[1]
        elif key & 7 == _SIZED:
            size, start = _varint(message, start)
            at = start + size
        else:
            at = start + _FIXED_BYTES[key & 7]
        yield key >> 3, message[start:at]


def _scalars_of(record: bytes) -> list[Scalar]:
    """An Event has 1 wall_time, 2 step and 5 summary. Each of the summary's values has 1 tag and 2 simple_value."""
    event = dict(_fields(record))
    values = (dict(_fields(value)) for _, value in _fields(event.get(5, b"")))
    step, (wall_time,) = _varint(event.get(2, b"\0"), 0)[0], struct.unpack("<d", event[1])
    return [Scalar(step, wall_time, each[1].decode(), *struct.unpack("<f", each[2])) for each in values if 2 in each]


def is_event_file(start: bytes) -> bool:
    return b"brain.Event:" in start[:64]


def scalars(data: bytes) -> Iterator[Scalar]:
    """Up to the first record that is cut or broken."""
    at = 0
    while at + _HEADER <= len(data):
        end = at + _HEADER + struct.unpack_from("<Q", data, at)[0]
        if end + _CHECKSUM > len(data):
            return
        try:
            found = _scalars_of(data[at + _HEADER : end])
        except (IndexError, KeyError, ValueError, struct.error):
            return
        yield from found
        at = end + _CHECKSUM
