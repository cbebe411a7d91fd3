"""The parent of one step's tasks, and of every orphan that they leave.

So a step's processes are exactly its shepherd's descendants, however they daemonise and with or
without cgroups, and the step is over when the shepherd has no child. If the keeper dies, each
shepherd kills its flock. Otherwise it goes on to the next step that it is given.
"""

import math
import os
import select
import signal
import socket
import time
from functools import partial

from stoker_agent.keeper import handlers, logs, memory, processes, starter, task
from stoker_agent.keeper.protocol import Announce, Launch, Outcome, Signal, Stop, Task, TaskExited, TaskFailed
from stoker_agent.keeper.task import TaskEnds
from stoker_agent.keeper.tether import Tether

# Time for what the tasks leave behind to end by itself, such as the tee of `exec > >(tee log)`.
_LINGER_SECONDS = 0.5
_KILL_AGAIN_SECONDS = 1


def run(launch: Launch, ends: list[TaskEnds], link: socket.socket, starter_program: int | None) -> int:
    keeper, child_ended = Tether(link), processes.adopt_orphans(b"stoker-step")
    step: tuple[Launch, list[TaskEnds]] | None = launch, ends
    while step:
        _Flock(step[0], keeper, child_ended).run(step[1], starter_program)
        step = keeper.next_step()
    return 0


class _Flock:
    def __init__(self, launch: Launch, keeper: Tether, child_ended: int) -> None:
        self._launch = launch
        self._keeper = keeper
        self._child_ended = child_ended
        self._poll = select.poll()
        self._outcome = Outcome(exits=[], ended_at=0)
        # The tasks that the starter may yet hand back, with its process, by the pipe that will tell.
        self._starting: dict[int, tuple[int, Task, TaskEnds]] = {}
        self._ranks: dict[int, int] = {}
        self._failed_ranks: list[int] = []
        self._stopping = False
        self._told_to_checkpoint = False
        self._limit_at = time.monotonic() + (launch.time_limit_seconds or math.inf)
        self._kill_at = self._limit_at
        self._give_up_at = math.inf
        self._has_concluded = False

    def run(self, ends: list[TaskEnds], starter_program: int | None) -> None:
        self._start_tasks(ends, starter_program if starter.suits(self._launch) else None)
        self._poll.register(self._keeper.link, select.POLLIN)
        self._poll.register(self._child_ended, select.POLLIN)
        while self._reap():
            self._obey()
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
        outcome = self._outcome
        outcome.ended_at, outcome.timed_out, outcome.lingers = time.time(), time.monotonic() >= self._limit_at, lingers
        if self._failed_ranks and self._launch.explained:
            self._keeper.flush()
            self._keeper.tell(*logs.tails(self._launch, self._failed_ranks))
        if oom_kills := memory.oom_kills(self._launch.oom_counter):
            self._announce_oom(oom_kills)
            outcome.out_of_memory = True
            outcome.cgroup_peak_bytes, outcome.memory_limit_bytes = memory.peak_and_limit(self._launch.oom_counter)
        self._keeper.tell(outcome)
        self._keeper.flush()

    def _start_tasks(self, ends: list[TaskEnds], starter_program: int | None) -> None:
        others = []
        for one, its_ends in zip(self._launch.tasks, ends, strict=True):
            if starter_program and (started := starter.start(starter_program, self._launch, one, its_ends)):
                self._ranks[started.pid] = one.rank
                self._starting[started.way_back] = started.pid, one, its_ends
                self._poll.register(started.way_back, select.POLLIN)
            else:
                others.append((one, its_ends))
        if others:
            self._fork_tasks(others)

    def _fork_tasks(self, tasks: list[tuple[Task, TaskEnds]]) -> None:
        barrier, link = os.pipe(), self._keeper.link
        try:
            for one, ends in tasks:
                body = partial(task.run, self._launch, one, ends, link, barrier)
                self._ranks[processes.fork(body, (*ends.descriptors(), *barrier, link.fileno()))] = one.rank
        except OSError as error:
            self._keeper.tell(TaskFailed(f"cannot start another process: {error.strerror}"))
            processes.kill_descendants()
        for descriptor in set(barrier).union(*(ends.descriptors() for _, ends in tasks)):
            os.close(descriptor)

    def _hear_starter(self, way_back: int) -> None:
        pid, one, ends = self._starting.pop(way_back)
        is_handed_back = os.read(way_back, 1)
        self._poll.unregister(way_back)
        os.close(way_back)
        if is_handed_back and not self._stopping:
            del self._ranks[pid]
            self._fork_tasks([(one, ends)])
        else:
            for descriptor in ends.descriptors():
                os.close(descriptor)

    def _reap(self) -> bool:
        """Report the tasks that have ended, and say whether any process is left."""
        has_news = False
        try:
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = ended
                self._outcome.user_seconds += usage.ru_utime
                self._outcome.system_seconds += usage.ru_stime
                self._outcome.peak_memory_bytes = max(self._outcome.peak_memory_bytes, 1024 * usage.ru_maxrss)
                for way_back in [way_back for way_back, (its, _, _) in self._starting.items() if its == pid]:
                    self._hear_starter(way_back)
                if (rank := self._ranks.pop(pid, None)) is not None:
                    has_news, code = True, os.waitstatus_to_exitcode(status)
                    self._keeper.tell(TaskExited(rank, code=max(code, 0), signal=max(-code, 0), at=time.time()))
                    self._failed_ranks += [rank] if code else []
        except ChildProcessError:
            return False
        # After a TERM all keep their grace: a program may be saving its state though its script has died.
        if has_news and not self._ranks and not self._stopping:
            self._kill_within(_LINGER_SECONDS)
        return True

    def _wait(self) -> None:
        self._keeper.flush()
        remaining = max(0, self._kill_at - time.monotonic())
        for descriptor, _ in self._poll.poll(None if remaining == math.inf else 1000 * min(remaining, 3600)):
            if descriptor == self._child_ended:
                os.read(descriptor, 4096)
            elif descriptor in self._starting:
                self._hear_starter(descriptor)
            elif not self._keeper.receive():
                self._poll.unregister(descriptor)
                self._kill_within(0)
        self._obey()

    def _obey(self) -> None:
        while self._keeper.heard:
            match message := self._keeper.heard.popleft():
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
            self._keeper.tell(Announce(line))
