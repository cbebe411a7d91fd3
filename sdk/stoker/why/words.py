"""How an explanation names things."""

from collections.abc import Collection
from signal import Signals

from stoker.indices import IndexSet
from stoker.text import counted
from stoker_protos.job_pb2 import Exit, Job, Totals

MOST_COUNTED_AHEAD = 1000
_MOST_LIST_CHARACTERS = 60


def label(job: Job) -> str:
    """As commands take it: "7", "7_3", "7_[4-9]"."""
    array = job.array
    if not job.HasField("array"):
        return str(job.id)
    return f"{array.job_id}_{array.task_id}" if array.HasField("task_id") else f"{array.job_id}_[{array.tasks}]"


def length(seconds: float) -> str:
    """In its two largest units: "0.3 s", "45 s", "3 min 20 s", "2 h", "1 d 4 h"."""
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f} s".replace(".0", "")
    whole = round(seconds)
    parts = ((whole // 86400, "d"), (whole // 3600 % 24, "h"), (whole // 60 % 60, "min"), (whole % 60, "s"))
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return " ".join(f"{count} {unit}" for count, unit in parts[first : first + 2] if count)


def ending(exit: Exit, plural: bool = False) -> str:
    """ "exited with status 3", "was killed by SIGSEGV"."""
    if not exit.signal:
        return f"exited with status {exit.code}"
    return f"{'were' if plural else 'was'} killed by {signal_name(exit.signal)}"


def signal_name(number: int) -> str:
    return Signals(number).name if number in set(Signals) else f"signal {number}"


def size(wanted: Totals) -> str:
    most = counted(wanted.gpus, "GPU") if wanted.gpus else counted(wanted.cpus, "CPU")
    return f"{most} on {wanted.nodes} nodes" if wanted.nodes > 1 else most


def numbered(noun: str, numbers: Collection[int]) -> str:
    """ "step 3", "steps 0-2,7"."""
    return f"{noun}{'' if len(numbers) == 1 else 's'} {shortened(str(IndexSet.of(numbers)))}"


def shortened(text: str) -> str:
    return text if len(text) <= _MOST_LIST_CHARACTERS else text[: _MOST_LIST_CHARACTERS - 3] + "..."


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith(".") else ".")
