"""Denying devices under cgroup v2, which has no file for it: the kernel asks a BPF program about each access."""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

# From linux/bpf.h. The C library has no wrapper for the system call.
_SYSTEM_CALLS = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361, "s390x": 351}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE = 15, 6
_CHARACTER_DEVICE = 2
_LOAD_WORD, _AND, _SET, _SKIP_UNLESS_EQUAL, _EXIT = 0x61, 0x57, 0xB7, 0x55, 0x95
# Registers. The program is given the access in one, and leaves its answer in another.
_VERDICT, _ACCESS, _KIND, _MAJOR, _MINOR = range(5)

_libc = ctypes.CDLL(None, use_errno=True)


class Device(NamedTuple):
    """A character device. The kernel goes by its numbers, whatever its file is called."""

    major: int
    minor: int


class _Instruction(ctypes.Structure):
    _fields_ = (
        ("operation", ctypes.c_uint8),
        ("target", ctypes.c_uint8, 4),
        ("source", ctypes.c_uint8, 4),
        ("offset", ctypes.c_int16),
        ("value", ctypes.c_int32),
    )


def deny(cgroup: Path, devices: Iterable[Device]) -> None:
    """Replaces any earlier list. It lasts as long as the cgroup, and none below can lift it."""
    with ExitStack() as descriptors:
        descriptors.callback(os.close, program := _load(_program(devices)))
        descriptors.callback(os.close, folder := os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY))
        _bpf(_PROG_ATTACH, struct.pack("IIII", folder, program, _ATTACH_CGROUP_DEVICE, 0))


def _program(denied: Iterable[Device]) -> list[_Instruction]:
    def skip_unless(register: int, value: int, count: int) -> _Instruction:
        return _Instruction(_SKIP_UNLESS_EQUAL, register, offset=count, value=value)

    def answer(allowed: bool) -> list[_Instruction]:
        return [_Instruction(_SET, _VERDICT, value=allowed), _Instruction(_EXIT)]

    # An access is three words: the kind of device (in the lower half), its major and its minor.
    reading = [_Instruction(_LOAD_WORD, each, _ACCESS, 4 * word) for word, each in enumerate((_KIND, _MAJOR, _MINOR))]
    reading.append(_Instruction(_AND, _KIND, value=0xFFFF))
    checks = []
    for major, minor in denied:
        checks += [skip_unless(_MAJOR, major, 3), skip_unless(_MINOR, minor, 2), *answer(False)]
    return [*reading, skip_unless(_KIND, _CHARACTER_DEVICE, len(checks)), *checks, *answer(True)]


def _load(program: list[_Instruction]) -> int:
    code, licence = (_Instruction * len(program))(*program), ctypes.create_string_buffer(b"MIT")
    addresses = ctypes.addressof(code), ctypes.addressof(licence)
    return _bpf(_PROG_LOAD, struct.pack("IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(program), *addresses))


def _bpf(command: int, attributes: bytes) -> int:
    if (number := _SYSTEM_CALLS.get(platform.machine())) is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    result: int = _libc.syscall(
        ctypes.c_long(number), ctypes.c_long(command), attributes, ctypes.c_long(len(attributes))
    )
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
