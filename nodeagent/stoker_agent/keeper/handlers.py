"""Choosing who gets a checkpoint signal.

The program that can save the work may be a task, or lie deep under shells and launchers, most of
which would die of the signal. So it goes to the processes that have set a handler for it.
"""

import signal
from contextlib import suppress

from stoker_agent.keeper.processes import ProcessTable

# With a trap on EXIT, bash catches every signal that kills, and dies of it after all. Nothing else wants these.
_SIGNS_OF_CATCHING_ALL = (signal.SIGVTALRM, signal.SIGXCPU)


def recipients(task: int, number: int, table: ProcessTable, *, or_else_task: bool) -> list[int]:
    chosen: list[int] = []
    doubtful: list[int] = []
    # Those that get it, and their forked copies, such as data loaders, which have the handler without meaning to.
    covered: set[int] = set()
    has_steps = False
    for pid in (task, *table.below(task)):
        status = _status(pid)
        caught = int(status.get(b"SigCgt", b"0"), 16)
        if status.get(b"Name") == b"srun":
            # Its tasks hear from their own nodes, and would hear twice.
            has_steps = True
        elif not caught >> (number - 1) & 1:
            continue
        elif all(caught >> (sign - 1) & 1 for sign in _SIGNS_OF_CATCHING_ALL):
            doubtful.append(pid)
        else:
            covered.add(pid)
            if not (table.is_forked_copy(pid) and table.parent(pid) in covered):
                chosen.append(pid)
    if chosen or has_steps:
        return chosen
    return doubtful[-1:] or ([task] if or_else_task else [])


def _status(pid: int) -> dict[bytes, bytes]:
    with suppress(OSError), open(f"/proc/{pid}/status", "rb") as lines:
        return {name: value.strip() for name, _, value in (line.partition(b":") for line in lines)}
    return {}
