"""Where a job's processes are, as py-spy sees it.

py-spy runs as the job's owner, is pointed only at processes below the job's own shepherds, and
does not stop them. It is never asked for variables, which may hold secrets.
"""

import asyncio
import json
import os
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, STDOUT
from weakref import WeakValueDictionary

from stoker.errors import NotFound
from stoker.stacks import inert
from stoker_agent import children
from stoker_agent.containers.gpus import find_program
from stoker_agent.core.state import JobKey, Node, Phase
from stoker_agent.keeper.processes import ProcessTable
from stoker_agent.keeper.protocol import Account
from stoker_protos.tasks_pb2 import ProcessStack, StackDump

_MOST_PROCESSES, _MOST_THREADS, _MOST_FRAMES = 64, 32, 100
_MOST_BYTES_READ, _MOST_BYTES_KEPT = 4 << 20, 48 << 10
_AT_ONCE = 4
_DUMP_SECONDS = 30
# A process that is not stopped may change under the reader.
_TRIES = 3
_PTRACE_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")
_START_TIME = 19


@dataclass
class _Target:
    stack: ProcessStack
    started: bytes
    is_python: bool
    is_forked_copy: bool


class Stacks:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._turns: WeakValueDictionary[JobKey, asyncio.Lock] = WeakValueDictionary()

    async def dump(self, key: JobKey) -> StackDump:
        """One at a time for each job, so that asking in a loop costs the node little."""
        async with self._turns.setdefault(key, asyncio.Lock()):
            job = self._node.jobs.get(key)
            if not job or job.phase > Phase.STOPPING or not (account := job.record.account):
                raise NotFound(f"job {key.job_id} is not running on {self._node.name}")
            steps = (step for step in self._node.steps_of(key) if step.running and not step.key.is_shell)
            shepherds = {step.key.step_id: step.shepherd for step in steps if step.shepherd}
            targets: list[_Target] = []
            with suppress(TimeoutError):
                async with asyncio.timeout(_DUMP_SECONDS), asyncio.TaskGroup() as readers:
                    found = await asyncio.to_thread(_find_targets, shepherds, account)
                    # The shepherd of a step that has ended meanwhile may have another job's processes by now.
                    running = {step.key.step_id for step in self._node.steps_of(key) if step.running}
                    targets = [target for target in found if target.stack.step_id in running]
                    room = asyncio.Semaphore(_AT_ONCE)
                    for target in targets[:_MOST_PROCESSES]:
                        if target.is_python:
                            readers.create_task(_read(target, account, room))
        stacks = sorted(
            (target.stack for target in targets[:_MOST_PROCESSES]), key=lambda s: (s.step_id, s.rank, s.pid)
        )
        return StackDump(processes=stacks, left_out=len(targets) - len(stacks))


def _find_targets(shepherds: dict[int, int], account: Account) -> list[_Target]:
    """The ranks' own programs first, before their workers and their shells."""
    table, targets = ProcessTable(), []
    for step_id, shepherd in shepherds.items():
        ranks: dict[int, int] = {}
        for pid in table.below(shepherd):
            with suppress(OSError):
                folder = Path(f"/proc/{pid}")
                ranks[pid] = _rank((folder / "environ").read_bytes(), ranks.get(table.parent(pid), 0))
                program = inert(os.fsdecode((folder / "comm").read_bytes().strip()))
                stack = ProcessStack(step_id=step_id, rank=ranks[pid], pid=pid, program=program)
                target = _Target(stack, table.stat[pid][_START_TIME], _maps_python(folder), table.is_forked_copy(pid))
                if target.is_python and not _is_still_theirs(target, account):
                    target.is_python, stack.problem = False, "not the user's to read"
                targets.append(target)
    return sorted(targets, key=lambda target: (not target.is_python, target.is_forked_copy))


def _rank(environment: bytes, parents: int) -> int:
    """RANK is what torchrun and its kind give their workers."""
    variables = dict(entry.partition(b"=")[::2] for entry in environment.split(b"\0"))
    stated = (variables.get(name, b"") for name in (b"RANK", b"SLURM_PROCID"))
    return next((int(text) for text in stated if text.isdigit() and len(text) < 10), parents)


def _maps_python(folder: Path) -> bool:
    with (folder / "maps").open("rb") as areas:
        return any(area.rpartition(b"/")[2].startswith((b"python", b"libpython")) for area in areas)


def _is_still_theirs(target: _Target, account: Account) -> bool:
    """Its number has not gone to another, and it has not gained rights, which would make its /proc root's."""
    with suppress(OSError, IndexError), open(f"/proc/{target.stack.pid}/stat", "rb") as file:
        started = file.read().rpartition(b")")[2].split()[_START_TIME]
        return started == target.started and os.fstat(file.fileno()).st_uid == account.uid
    return False


async def _read(target: _Target, account: Account, room: asyncio.Semaphore) -> None:
    stack = target.stack
    stack.problem = "py-spy did not answer in time"
    async with room:
        for _ in range(_TRIES):
            try:
                threads = list(_threads(await _spy_on(stack.pid, account)))
            except (OSError, ValueError, LookupError, TypeError) as error:
                stack.problem = inert(error)
                continue
            is_sound = _is_still_theirs(target, account)
            stack.threads.extend(threads if is_sound else ())
            stack.problem = "" if is_sound and threads else "it has ended or changed meanwhile"
            return


def _threads(output: bytes) -> Iterator[ProcessStack.Thread]:
    room = _MOST_BYTES_KEPT
    found = sorted(json.loads(output), key=lambda thread: thread["os_thread_id"] or thread["thread_id"])
    for thread in sorted(found, key=lambda thread: thread["thread_name"] != "MainThread")[:_MOST_THREADS]:
        kept = ProcessStack.Thread(name=inert(thread["thread_name"] or ""))
        for frame in thread["frames"][:_MOST_FRAMES]:
            file = inert(frame["short_filename"] or frame["filename"])
            kept.frames.add(function=inert(frame["name"]), file=file, line=max(frame["line"], 0))
        yield kept
        if (room := room - kept.ByteSize()) <= 0:
            return


async def _spy_on(pid: int, account: Account) -> bytes:
    program = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or find_program("py-spy")
    if not program:
        raise OSError("py-spy is not installed on this node")
    # By descriptor, since the user may have no way into the folder that it is installed in.
    with open(program, "rb") as file:
        command = [*_as_user(account), f"/proc/self/fd/{file.fileno()}", "dump", "--json", "--nonblocking"]
        async with children.running(
            [*command, f"--pid={pid}"], stdout=PIPE, stderr=STDOUT, pass_fds=[file.fileno()], env={}
        ) as spy:
            return await _answer_of(spy)


async def _answer_of(spy: children.Child) -> bytes:
    try:
        await spy.output.readexactly(_MOST_BYTES_READ)
        raise ValueError("its stacks are too long")
    except asyncio.IncompleteReadError as end:
        if status := await spy.wait():
            cause = os.fsdecode(end.partial).strip().partition("\n")[0] or f"it ended with status {status}"
            raise OSError(f"py-spy: {cause}") from None
        return end.partial


def _as_user(account: Account) -> list[str]:
    if os.geteuid() != 0 or account.uid == 0:
        return []
    if not (setpriv := find_program("setpriv")):
        raise OSError("setpriv, of util-linux, is not installed on this node")
    groups = ",".join(map(str, account.groups or [account.gid]))
    command = [setpriv, f"--reuid={account.uid}", f"--regid={account.gid}", f"--groups={groups}", "--no-new-privs"]
    # Under Yama, as on Ubuntu, a user may read only their own descendants without this.
    if _PTRACE_SCOPE.exists() and _PTRACE_SCOPE.read_text().strip() != "0":
        command += ["--inh-caps=+sys_ptrace", "--ambient-caps=+sys_ptrace"]
    return command
