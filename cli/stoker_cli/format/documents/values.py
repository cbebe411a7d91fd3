"""Slurm's JSON forms of numbers that may be missing, of exits and of resources."""

import signal

from stoker_protos.job_pb2 import Exit

Document = dict[str, object]

_TRES_IDS = {"cpu": 1, "mem": 2, "node": 4, "billing": 5, "gres/gpu": 1001}
_SIGNAL_NAMES = {each.value: each.name.removeprefix("SIG") for each in signal.Signals}


def number(value: float | None) -> Document:
    return {"set": value is not None, "infinite": False, "number": int(value or 0)}


def limit(value: int) -> Document:
    """For a figure where 0 means none."""
    return number(value) if value else {"set": False, "infinite": True, "number": 0}


def extremes(least_and_most: tuple[float, float]) -> Document:
    return {"minimum": round(least_and_most[0]), "maximum": round(least_and_most[1])}


def seconds(amount: float) -> Document:
    return {"seconds": int(amount), "microseconds": int(amount % 1 * 1_000_000)}


def exit_code(exit: Exit) -> Document:
    return {
        "status": ["SIGNALED" if exit.signal else "ERROR" if exit.code else "SUCCESS"],
        "return_code": number(None if exit.signal else exit.code),
        "signal": {"id": number(exit.signal or None), "name": _SIGNAL_NAMES.get(exit.signal, "")},
    }


def tres_list(counts: dict[str, int]) -> list[Document]:
    return [
        {"type": name.partition("/")[0], "name": name.partition("/")[2], "id": _TRES_IDS[name], "count": count}
        for name, count in counts.items()
    ]
