"""The kinds of value in the configuration file: how each is read from TOML, and written back."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from stoker import hostlist
from stoker.config.model import GpuGroup
from stoker.errors import StokerError
from stoker.text import defused
from stoker.times import parse_period
from stoker.trust.scope import check_node_name
from stoker.units import MAX_COUNT, parse_memory_mb
from stoker.volumes import check_uri, parse_volume

MAX_GPUS_PER_NODE = 1024

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+@-]{0,63}")
_HOST = re.compile(r"[A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]+\]")
_URL = re.compile(rf"https?://(?:{_HOST.pattern})(?::[0-9]{{1,5}})?(?:[/?][!-~]{{0,4096}})?")
_GPU_GROUP = re.compile(r"(?:([A-Za-z0-9_][\w.+-]*):)?([0-9]{1,9})", re.ASCII)
_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_UNLIMITED = ("unlimited", "infinite")


@dataclass(frozen=True)
class Kind:
    """`read` raises StokerError, saying what would work. `write` is its reverse."""

    read: Callable[[Any], Any]
    write: Callable[[Any], object] = lambda value: value
    # A value that is refused for holding a credential must not be repeated in a log.
    quotable: bool = True


def whole_number(least: int = 0, most: int = MAX_COUNT) -> Kind:
    def read(value: object) -> int:
        if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
            raise StokerError(f"give a whole number from {least} to {most}, without quotes")
        return value

    return Kind(read)


def one_of(*choices: str) -> Kind:
    def read(value: object) -> str:
        if not isinstance(value, str) or value.lower() not in choices:
            raise StokerError(f"give one of {', '.join(choices)}")
        return value.lower()

    return Kind(read)


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise StokerError("give true or false, without quotes")
    return value


def _amount(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1e9:
        raise StokerError("give a number from 0 to 1000000000, without quotes")
    return value


def _amounts_by_type(value: object) -> tuple[tuple[str, float], ...]:
    if not isinstance(value, dict):
        raise StokerError('give a number for each type, as in { a100 = 1.5, "1g.10gb" = 0.3 }')
    return tuple((_name(name).lower(), _amount(amount)) for name, amount in value.items())


def _name(value: object) -> str:
    if not isinstance(value, str) or not _NAME.fullmatch(value):
        raise StokerError("give a name in quotes, of up to 64 letters, digits and any of _ . + @ -")
    return value


def _line(value: object) -> str:
    if not isinstance(value, str) or defused(value) != value or len(value) > 256:
        raise StokerError("give one line of up to 256 characters, in quotes")
    return value


def _host(value: object) -> str:
    if not isinstance(value, str) or not _HOST.fullmatch(value):
        raise StokerError('give a host name or an address, without a port; IPv6 goes in brackets, as in "[::]"')
    return value


def _path(what: str, value: object) -> str:
    if not isinstance(value, str) or not value.isprintable() or (value and not value.startswith("/")):
        raise StokerError(f"give the absolute path of {what}")
    return value


def _runtime(value: object) -> str:
    return (
        value if isinstance(value, str) and _NAME.fullmatch(value) else _path('a runtime, or "runc" or "crun"', value)
    )


def _uri(value: object) -> str:
    if not isinstance(value, str):
        raise StokerError('give a URI in quotes, such as "/srv/data", "nfs://filer/data" or "s3://bucket"')
    check_uri(value)
    return value


def _url(value: object) -> str:
    if not isinstance(value, str) or not _URL.fullmatch(value):
        raise StokerError(
            'give a URL in quotes, without a user or password, such as "https://chat.example.org/hooks/x"'
        )
    return value


def _texts(value: object, example: str) -> list[str]:
    items: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise StokerError(f"give text or a list of texts, such as {example}")
    return items


def _words(value: object, example: str) -> list[str]:
    return [word for text in _texts(value, example) for word in text.replace(",", " ").split()]


def _features(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_name(word) for word in _words(value, '["nvlink", "ib"]')))


def _users(value: object) -> tuple[str, ...]:
    if not (users := _words(value, '["ada", "grace"]')) or not all(map(str.isprintable, users)):
        raise StokerError("name at least one user, or leave the key out for everyone")
    return tuple(dict.fromkeys(users))


def _volumes(value: object) -> tuple[str, ...]:
    texts = _texts(value, '["datasets:/data:ro"]')
    if len({parse_volume(text).target for text in texts}) < len(texts):
        raise StokerError("each volume needs a path of its own")
    return tuple(texts)


def _hosts(value: object) -> tuple[str, ...]:
    text = ",".join(filter(None, _texts(value, '"gpu[01-04]"')))
    names = hostlist.expand(text) if text else []
    for name in names:
        check_node_name(name)
    return tuple(dict.fromkeys(names))


def _gpus(value: object) -> tuple[GpuGroup, ...]:
    groups = []
    for word in _words(str(value) if isinstance(value, int) else value, '"a100:4"'):
        if not (match := _GPU_GROUP.fullmatch(word)):
            raise StokerError('give a count, or a type and a count such as "a100:4"')
        groups.append(GpuGroup(match[1] or "", int(match[2])))
    if sum(group.count for group in groups) > MAX_GPUS_PER_NODE:
        raise StokerError(f"a node has at most {MAX_GPUS_PER_NODE} GPUs")
    return tuple(group for group in groups if group.count)


def _like_gpus(value: object) -> GpuGroup:
    if len(groups := _gpus(value)) > 1:
        raise StokerError("a job has one type of GPU; give one, or a count alone for any")
    return groups[0] if groups else GpuGroup("", 0)


def _write_gpus(groups: tuple[GpuGroup, ...]) -> str | int:
    text = ",".join(f"{group.type}:{group.count}" if group.type else str(group.count) for group in groups) or "0"
    return int(text) if text.isdigit() else text


def _xids(value: object) -> tuple[int, ...]:
    if not isinstance(value, list):
        raise StokerError("give a list of numbers, such as [13, 31]")
    return tuple(map(whole_number(1).read, value))


def _memory_mb(value: object) -> int:
    if value == 0 and not isinstance(value, bool):
        return 0
    # Slurm takes a bare 64 for megabytes, which is seldom what was meant.
    if not isinstance(value, str) or not value[-1:].isalpha():
        raise StokerError('give a size with its unit, in quotes, such as "64G" or "500M"')
    return parse_memory_mb(value)


def _write_memory(megabytes: int) -> str:
    return f"{megabytes}M" if megabytes % 1024 else f"{megabytes // 1024}G"


def _seconds(value: object) -> int:
    text = str(value).lower().replace(" ", "")
    if text == "0" or text in _UNLIMITED:
        return 0
    # A bare number is minutes in some of Slurm's settings and seconds in others, so it is neither here.
    if not isinstance(value, str) or text.isdigit():
        raise StokerError('give a time with its unit, in quotes, such as "30s", "90m" or "7d", or as "1-12:00:00"')
    return parse_period(text)


def _write_seconds(seconds: int) -> str:
    unit = next(unit for unit, size in _UNIT_SECONDS.items() if seconds % size == 0)
    return f"{seconds // _UNIT_SECONDS[unit]}{unit}" if seconds else "0s"


def _timeout(value: object) -> int:
    if not (seconds := _seconds(value)):
        raise StokerError("give a time of at least one second")
    return seconds


def _wait(value: object) -> int:
    if str(value).lower() in _UNLIMITED:
        raise StokerError('this cannot be unlimited: give a time, such as "365d"')
    return _seconds(value)


def _life(value: object) -> int:
    if not 10 <= (seconds := _seconds(value)) <= 3650 * _UNIT_SECONDS["d"]:
        raise StokerError('give a time from "10s" to "3650d"')
    return seconds


def _address(value: object) -> str:
    host, _, port = value.rpartition(":") if isinstance(value, str) else ("", "", "")
    if not _HOST.fullmatch(host) or not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65535:
        raise StokerError('give an address and a port in quotes, such as "127.0.0.1:7819" or "[::]:7819"')
    return f"{host}:{int(port)}"


FLAG = Kind(_flag)
AMOUNT = Kind(_amount)
AMOUNTS_BY_TYPE = Kind(_amounts_by_type, dict)
NAME = Kind(_name)
LINE = Kind(_line)
HOST = Kind(_host)
ADDRESS = Kind(_address)
LIFE = Kind(_life, _write_seconds)
PORT = whole_number(1, 65535)
PROGRAM = Kind(partial(_path, "a program"))
FILE = Kind(partial(_path, "a file"))
RUNTIME = Kind(_runtime)
URI = Kind(_uri, quotable=False)
URL = Kind(_url, quotable=False)
USERS = Kind(_users, list)
VOLUMES = Kind(_volumes, list, quotable=False)
FEATURES = Kind(_features, list)
HOSTS = Kind(_hosts, hostlist.fold)
GPUS = Kind(_gpus, _write_gpus)
LIKE_GPUS = Kind(_like_gpus, lambda group: _write_gpus((group,)))
XIDS = Kind(_xids, list)
MEMORY = Kind(_memory_mb, _write_memory)
SECONDS = Kind(_wait, _write_seconds)
SECONDS_OR_UNLIMITED = Kind(_seconds, _write_seconds)
TIMEOUT = Kind(_timeout, _write_seconds)
TIME_LIMIT = Kind(lambda value: -(-_seconds(value) // 60), lambda minutes: _write_seconds(60 * minutes))
