"""Counts, amounts of memory, signals and GPUs, as users write them."""

import re
import signal

from stoker.errors import StokerError
from stoker.spelling import quoted
from stoker_protos.job_pb2 import GpuCount

MAX_COUNT = 2**31 - 1
MAX_MEMORY_MB = 2**40

_COUNT = re.compile(r"\s*\+?([0-9]{1,18})([km]?)\s*", re.IGNORECASE | re.ASCII)
_MEMORY = re.compile(r"\s*\+?([0-9]{1,18})(?:([kmgt])(?:i?b)?)?", re.IGNORECASE | re.ASCII)
_GPU_TYPE = re.compile(r"[\w.+-]+", re.ASCII)
_COUNT_SUFFIXES = {"": 1, "k": 1 << 10, "m": 1 << 20}
_KILOBYTES = {"k": 1, "m": 1 << 10, "g": 1 << 20, "t": 1 << 30}


def parse_count(text: str, least: int = 0) -> int:
    """A whole number, which may end in k (1024) or m."""
    match = _COUNT.fullmatch(text)
    count = int(match[1]) * _COUNT_SUFFIXES[match[2].lower()] if match else -1
    if not least <= count <= MAX_COUNT:
        raise StokerError(f"{quoted(text)} is not a whole number from {least} to {MAX_COUNT}")
    return count


def parse_memory_mb(text: str) -> int:
    """Megabytes unless a suffix says otherwise. Kilobytes round up."""
    if not (match := _MEMORY.fullmatch(text)):
        raise StokerError(f"{quoted(text)} is not a size; write a whole number with K, M, G or T, as in 1500M or 16G")
    megabytes = -(-int(match[1]) * _KILOBYTES[(match[2] or "m").lower()] // 1024)
    if megabytes > MAX_MEMORY_MB:
        raise StokerError(f"{quoted(text)} is more than the limit of {format_memory(MAX_MEMORY_MB)}")
    return megabytes


def format_memory(mb: int) -> str:
    """In the largest unit of which it is a whole or a half number: "1500M", "1.50G", "2T"."""
    if not mb:
        return "0"
    amount, units = float(mb), "MGTP"
    while amount >= 1024 and amount % 512 == 0 and len(units) > 1:
        amount, units = amount / 1024, units[1:]
    return f"{amount:.{0 if amount.is_integer() else 2}f}{units[0]}"


def format_bytes(count: int) -> str:
    """For people to read: "340 KB", "2.1 GB"."""
    amount, units = float(count), ["B", "KB", "MB", "GB", "TB"]
    while amount >= 999.5 and len(units) > 1:
        amount, units = amount / 1024, units[1:]
    return f"{amount:.{1 if amount < 9.95 and amount != count else 0}f} {units[0]}"


def parse_signal(text: str) -> int:
    """From "USR1", "sigusr1" or "10"."""
    name = text.strip().upper().removeprefix("SIG")
    if re.fullmatch("[0-9]{1,2}", name) and 0 < int(name) < signal.NSIG:
        return int(name)
    if f"SIG{name}" in signal.Signals.__members__:
        return signal.Signals[f"SIG{name}"].value
    raise StokerError(f"Unknown job signal: {quoted(text)}; write a name or a number, as in USR1 or 10")


def parse_gpu_count(text: str) -> GpuCount:
    """From "2", "a100:2", or "a100" for one of that type."""
    if "," in text:
        raise StokerError(f"{quoted(text)} asks for several types of GPU; a job can have one type, or any")
    kind, colon, count = text.rpartition(":")
    if not colon and not _COUNT.fullmatch(count):
        kind, count = count, "1"
    if not _COUNT.fullmatch(count) or ((kind or colon or not text) and not _GPU_TYPE.fullmatch(kind)):
        raise StokerError(f"{quoted(text)} is not a number of GPUs; write it as in 2 or a100:2")
    return GpuCount(type=kind, count=parse_count(count))
