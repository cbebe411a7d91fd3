"""Starting an ordinary task through native/starter.c, for a fifth of what forking Python costs.

It is only a short cut. A task that it does not suit, or that it hands back, is started by task.py;
and so is every task where Stoker was installed without a C compiler.
"""

import os
import signal
from collections.abc import Collection
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from stoker_agent.keeper.protocol import Launch, Task
from stoker_agent.keeper.task import TaskEnds, fitted_limits

PROGRAM = os.path.join(os.path.dirname(__file__), "native", "stoker-starter")


class Started(NamedTuple):
    pid: int
    # A pipe that ends once the task runs its program. If a byte comes first, the task has been handed back.
    way_back: int


def open_program() -> int | None:
    """It is held open, so that an upgrade does not give an old keeper a starter that reads other plans."""
    with suppress(OSError):
        return os.open(PROGRAM, os.O_PATH)
    return None


def suits(launch: Launch) -> bool:
    tasks = launch.tasks
    # Several tasks with logs must wait for each other.
    has_logs = any(task.output or task.error for task in tasks)
    return not (
        launch.sandbox
        or launch.namespaces
        or launch.refusal
        or launch.checkpoint_directory
        or (has_logs and len(tasks) > 1)
        or any(task.terminal or task.preamble or task.preferred_programs or not task.arguments for task in tasks)
    )


def start(program: int, launch: Launch, task: Task, ends: TaskEnds) -> Started | None:
    """None if it cannot even be tried."""
    lent: list[int] = []
    way_back = None
    try:
        lent.append(os.memfd_create("stoker-plan"))
        way_back, its_end = os.pipe()
        lent.append(its_end)
        if os.write(lent[0], plan := _plan(launch, task, ends)) < len(plan):
            raise ValueError("the plan was cut short")
        return Started(_spawn(program, lent, [*lent, *ends.descriptors()]), way_back)
    except (OSError, ValueError):
        if way_back is not None:
            os.close(way_back)
        return None
    finally:
        for descriptor in lent:
            os.close(descriptor)


def _spawn(program: int, arguments: list[int], inherited: list[int]) -> int:
    for descriptor in inherited:
        os.set_inheritable(descriptor, True)
    try:
        words = ["stoker-starter", *map(str, arguments)]
        # Python ignores these two, and an ignored signal stays ignored across exec.
        return os.posix_spawn(f"/proc/self/fd/{program}", words, {}, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    finally:
        for descriptor in inherited:
            os.set_inheritable(descriptor, False)


def _plan(launch: Launch, task: Task, ends: TaskEnds) -> bytes:
    """In the order in which the starter takes it."""
    variables = task.environment.copy()
    # The starter sets these itself.
    variables.pop("SLURM_TASK_PID", None)
    if ends.pmi is not None:
        variables.pop("PMI_FD", None)
    if "" in variables or "=" in "".join(variables):
        raise ValueError("a variable has an impossible name")
    words = [
        launch.account.uid,
        *(-1 if end is None else end for end in (ends.stdin, ends.stdout, ends.stderr, ends.pmi)),
        *_counted(launch.cgroup_entrances),
        *_counted(task.processors),
        launch.account.gid,
        *_counted(launch.account.groups),
        launch.umask,
        launch.directory,
        *(int(launch.append), task.input, task.output, task.error),
        *_counted(task.arguments),
        *_counted(list(map("=".join, variables.items()))),
        variables.get("PATH", os.defpath),
        *_counted(list(chain.from_iterable(fitted_limits(launch)))),
    ]
    plan = "\0".join(map(str, words))
    if plan.count("\0") >= len(words):
        raise ValueError("a word holds a zero byte")
    return os.fsencode(plan + "\0")


def _counted(items: Collection[object]) -> tuple[object, ...]:
    return len(items), *items
