"""The parent of one step's tasks, and of every orphan that they leave.

So a step's processes are exactly its shepherd's descendants, however they daemonise and with or
without cgroups, and the step is over when the shepherd has no child. If the keeper dies, each
shepherd kills its flock.
"""

import math
import os
import resource
import select
import signal
import socket
import time
from contextlib import suppress
from functools import partial

from stoker_agent.keeper import handlers, logs, memory, processes, task
from stoker_agent.keeper.protocol import (
    Announce,
    Decoder,
    Launch,
    Message,
    Outcome,
    Signal,
    Stop,
    TaskExited,
    TaskFailed,
    frame,
)

# Time for what the tasks leave behind to end by itself, such as the tee of `exec > >(tee log)`.
_LINGER_SECONDS = 0.5
_KILL_AGAIN_SECONDS = 1


def run(launch: Launch, ends: list[task.TaskEnds], keeper: socket.socket) -> int:
    _Shepherd(launch, keeper).run(ends)
    return 0


class _Shepherd:
    def __init__(self, launch: Launch, keeper: socket.socket) -> None:
        self._launch = launch
        self._keeper = keeper
        self._child_ended = processes.adopt_orphans(b"stoker-step")
        self._poll = select.poll()
        self._decoder = Decoder()
        self._ranks: dict[int, int] = {}
        self._failed_ranks: list[int] = []
        self._stopping = False
        self._told_to_checkpoint = False
        self._limit_at = time.monotonic() + (launch.time_limit_seconds or math.inf)
        self._kill_at = self._limit_at
        self._give_up_at = math.inf
        self._has_concluded = False

    def run(self, ends: list[task.TaskEnds]) -> None:
        self._start_tasks(ends)
        self._poll.register(self._keeper, select.POLLIN)
        self._poll.register(self._child_ended, select.POLLIN)
        while self._reap():
            if time.monotonic() >= self._kill_at:
                processes.kill_descendants()
                if time.monotonic() >= self._give_up_at:
                    self._conclude(lingers=True)
                self._give_up_at = min(self._give_up_at, time.monotonic() + self._launch.unkillable_seconds)
                self._kill_at = time.monotonic() + _KILL_AGAIN_SECONDS
            self._wait()
        self._conclude(lingers=False)

    def _conclude(self, lingers: bool) -> None:
        if self._has_concluded:
            return
        self._has_concluded = True
        outcome = self._outcome()
        outcome.lingers = lingers
        if self._failed_ranks and self._launch.explained:
            self._tell(*logs.tails(self._launch, self._failed_ranks))
        if oom_kills := memory.oom_kills(self._launch.oom_counter):
            self._announce_oom(oom_kills)
            outcome.out_of_memory = True
            outcome.cgroup_peak_bytes, outcome.memory_limit_bytes = memory.peak_and_limit(self._launch.oom_counter)
        self._tell(outcome)

    def _start_tasks(self, ends: list[task.TaskEnds]) -> None:
        barrier = os.pipe()
        try:
            for one, its_ends in zip(self._launch.tasks, ends, strict=True):
                body = partial(task.run, self._launch, one, its_ends, self._keeper, barrier)
                self._ranks[processes.fork(body, (*its_ends.descriptors(), *barrier, self._keeper.fileno()))] = one.rank
        except OSError as error:
            self._tell(TaskFailed(f"cannot start another process: {error.strerror}"))
            processes.kill_descendants()
        for descriptor in set(barrier).union(*(its_ends.descriptors() for its_ends in ends)):
            os.close(descriptor)

    def _reap(self) -> bool:
        """Report the tasks that have ended, and say whether any process is left."""
        exits = []
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if (rank := self._ranks.pop(ended[0], None)) is not None:
                    status = os.waitstatus_to_exitcode(ended[1])
                    exits.append(TaskExited(rank, code=max(status, 0), signal=max(-status, 0), at=time.time()))
                    self._failed_ranks += [rank] if status else []
        except ChildProcessError:
            return False
        finally:
            self._tell(*exits)
        # After a TERM all keep their grace: a program may be saving its state though its script has died.
        if exits and not self._ranks and not self._stopping:
            self._kill_within(_LINGER_SECONDS)
        return True

    def _wait(self) -> None:
        remaining = max(0, self._kill_at - time.monotonic())
        for descriptor, _ in self._poll.poll(None if remaining == math.inf else 1000 * min(remaining, 3600)):
            if descriptor == self._child_ended:
                os.read(descriptor, 4096)
            else:
                self._hear_keeper()

    def _hear_keeper(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._keeper.recv(1 << 16)
        if not data:
            self._poll.unregister(self._keeper)
            self._kill_within(0)
        for message, _ in self._decoder.feed(data):
            match message:
                case Signal():
                    self._signal(message)
                case Stop(at_once=True):
                    self._kill_within(0)
                case Stop():
                    self._terminate()
                case Announce(line):
                    logs.append(self._launch, line)

    def _signal(self, order: Signal) -> None:
        if order.checkpoint:
            self._tell_to_checkpoint(order.number)
        elif not order.everyone:
            processes.send(self._ranks, order.number)
        elif order.number == signal.SIGSTOP:
            processes.freeze_descendants()
        else:
            processes.send(processes.ProcessTable().below(os.getpid()), order.number)

    def _tell_to_checkpoint(self, number: int) -> None:
        if self._told_to_checkpoint:
            return
        self._told_to_checkpoint, table = True, processes.ProcessTable()
        # A task of srun's gets it even without a handler, as it would Slurm's --signal. A script is spared.
        chosen = [handlers.recipients(pid, number, table, or_else_task=self._launch.streamed) for pid in self._ranks]
        processes.send((pid for pids in chosen for pid in pids), number)

    def _terminate(self) -> None:
        if self._stopping:
            return
        self._stopping = True
        # They stand still meanwhile, so that no child is born too late to hear it.
        everyone = processes.freeze_descendants()
        processes.send(everyone, signal.SIGTERM)
        processes.send(reversed(everyone), signal.SIGCONT)
        self._kill_within(self._launch.kill_wait_seconds)

    def _kill_within(self, seconds: float) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + seconds)

    def _announce_oom(self, kills: int) -> None:
        events = f"{kills} oom_kill event{'s' if kills > 1 else ''}"
        advice = "It ran out of memory: ask for more with --mem or --mem-per-cpu."
        line = f"{task.ERROR_PREFIX}Detected {events} in StepId={self._launch.name}. {advice}\n"
        if self._launch.tasks[0].error:
            logs.append(self._launch, line)
        else:
            self._tell(Announce(line))

    def _tell(self, *messages: Message) -> None:
        if messages:
            with suppress(OSError):
                self._keeper.sendall(b"".join(map(frame, messages)))

    def _outcome(self) -> Outcome:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return Outcome(
            exits=[],
            ended_at=time.time(),
            user_seconds=usage.ru_utime,
            system_seconds=usage.ru_stime,
            peak_memory_bytes=1024 * usage.ru_maxrss,
            timed_out=time.monotonic() >= self._limit_at,
        )
