"""The scalars in a TensorBoard event file.

A record is a length, the length's checksum, an Event, and the Event's checksum.
"""

import re
import struct
from collections.abc import Iterator
from functools import cache

from google.protobuf.message import DecodeError

from stoker.metrics.points import Point
from stoker.text import legible
from stoker_protos.tensorboard_pb2 import Event, Summary

_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
# A longer record holds a graph or an image, and is stepped over unread.
_LONGEST_RECORD = 64 << 10
# Where a header could begin: a length of more than nothing and less than 4 GiB.
_HEADER_START = re.compile(rb"(?=(?!\0{4}).{4}\0{4})", re.DOTALL)
# By TensorFlow's number for the type: float, double, int32, int64 and half.
_FORMATS = {1: "<f", 2: "<d", 3: "<i", 9: "<q", 19: "<e"}


def is_event_file(name: str) -> bool:
    return ".tfevents" in name


def read_events(data: bytes) -> tuple[list[Point], int]:
    """The points, and where to go on reading: before a record that is half written, or past the end of `data`."""
    points: list[Point] = []
    at = 0
    while at + _HEADER.size <= len(data):
        length, expected = _HEADER.unpack_from(data, at)
        if checksum(data[at : at + 8]) != expected:
            found = _HEADER_START.search(data, at + 1)
            at = found.start() if found else max(at + 1, len(data) - _HEADER.size)
            continue
        start = at + _HEADER.size
        end = start + length + _CHECKSUM.size
        if length <= _LONGEST_RECORD:
            if end > len(data):
                break
            record = data[start : start + length]
            if checksum(record) != _CHECKSUM.unpack_from(data, start + length)[0]:
                # It may have been cut short, with a whole one right behind it.
                at = start
                continue
            points += _scalars(record)
        at = end
    return points, at


def checksum(data: bytes) -> int:
    """CRC-32C, masked as in TensorFlow's records."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [entry >> 1 ^ (0x82F63B78 if entry & 1 else 0) for entry in table]
    return table


def _scalars(record: bytes) -> Iterator[Point]:
    try:
        event = Event.FromString(record)
    except DecodeError:
        return
    for value in event.summary.values:
        if value.tag and (number := _number(value)) is not None:
            yield Point(legible(value.tag), event.step, number, event.wall_time)


def _number(value: Summary.Value) -> float | None:
    if value.HasField("simple_value"):
        return value.simple_value
    tensor = value.tensor
    if value.metadata.plugin.name not in (b"", b"scalars") or not (packing := _FORMATS.get(tensor.type)):
        return None
    if len(tensor.content) == struct.calcsize(packing):
        return float(struct.unpack(packing, tensor.content)[0])
    numbers = [*tensor.floats, *tensor.doubles, *tensor.ints, *tensor.longs]
    return float(numbers[0]) if len(numbers) == 1 else None
