"""What stands in for a keeper, and for the programs that it runs."""

import time
from dataclasses import dataclass, replace
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

from stoker.jobs import BATCH_STEP
from stoker_agent.core.state import StepKey
from stoker_agent.keeper.protocol import Abort, Forget, Note, Outcome, Signal, Status, Stop
from stoker_protos.job_pb2 import Job, Step
from tests.simulation.clock import Violation


@dataclass
class Run:
    """In place of Launch, of which a program here needs nothing."""

    key: str
    job: Job
    step: Step


class Keeper:
    def __init__(self, world, machine, name):
        self.name = name
        self.process = world.new_process(machine.name)
        self.statuses = {}
        # The steps that have processes.
        self.running = {}
        self._world, self._machine = world, machine
        self._agent = None
        self._last_order = self._last_report = 0
        self._stopped, self._stuck = set(), set()
        # How those will end that would have, had they not been stopped.
        self._overdue = {}

    def take_over(self, agent):
        self._agent = agent
        return [replace(status) for status in self.statuses.values()]

    def tell(self, agent, message):
        self._last_order = max(self._last_order, self._world.now + self._world.faults.latency() / 10)
        self.process.call_at(self._last_order, self._obey, agent, message)

    def die(self):
        """Its shepherds kill what they run."""
        self.process.kill()
        self.running.clear()
        if self._agent:
            self._report_through(self._agent.on_keeper_lost, self.name)

    def crash_programs_on(self, uuid):
        for run in list(self.running.values()):
            if any(gpu.uuid == uuid for share in run.job.allocation for gpu in share.gpus):
                self._exit(run, 1, 0)

    def _obey(self, agent, message):
        if agent is not self._agent:
            return
        key = message.key
        match message:
            case Run() | Abort() if key in self.statuses:
                self._report(key)
            case Run():
                self._start(message)
            case Abort():
                self.statuses[key] = Status(key, 0, message.streamed)
                self._end(key, 0 if message.signal else 1, message.signal, launch_error=message.cause)
            case Signal() if key in self.running:
                self._signal(key, message.number)
            case Stop() if key in self.running:
                self._stop(key, message.at_once)
            case Note() if key in self.statuses:
                self.statuses[key].note = message.text
            case Forget() if key in self.statuses and self.statuses[key].outcome:
                del self.statuses[key]
            case Signal() | Stop() | Note() | Forget():
                pass
            case _:
                raise Violation(f"the simulated keeper does not know {message}")

    def _start(self, run):
        world, chance, key = self._world, self._world.chance, run.key
        world.referee.on_start(self._machine.name, run, self)
        self.running[key] = run
        self.statuses[key] = Status(key, shepherd=1, streamed=run.step.id != BATCH_STEP)
        self._report(key)
        code = chance.choice([0, 0, 0, chance.randint(1, 200)])
        seconds = chance.choice([0.01, 1, 10, 30, 100]) * chance.random()
        self.process.call_later(seconds, self._exit, run, code, 0, code > 190)
        if run.step.id == BATCH_STEP:
            world.users.on_script_started(run.job, self._machine, seconds, lambda: self.running.get(key) is run)

    def _signal(self, key, number):
        run, chance = self.running[key], self._world.chance
        if number == SIGSTOP:
            self._stopped.add(key)
        elif number == SIGCONT:
            self._stopped.discard(key)
            if key in self._overdue:
                self._exit(run, *self._overdue.pop(key))
        elif number == SIGKILL or chance.random() < 0.5:
            self._exit(run, 0, number)

    def _stop(self, key, at_once):
        run, faults = self.running[key], self._world.faults
        self._stopped.discard(key)
        if key in self._stuck:
            return
        if faults.strikes("unkillable process"):
            self._stuck.add(key)
            self.process.call_later(self._world.config.jobs.unkillable_timeout_seconds, self._give_up_on, run)
            self.process.call_later(self._world.chance.uniform(10, 200), self._come_unstuck, run)
        elif at_once or self._world.chance.random() < 0.2:
            grace = 0 if at_once else self._world.config.jobs.kill_wait_seconds
            self.process.call_later(grace + faults.latency(), self._exit, run, 0, SIGKILL)
        else:
            self.process.call_later(faults.latency(), self._exit, run, 0, SIGTERM)

    def _give_up_on(self, run):
        if run.key in self._stuck:
            self._end(run.key, 0, SIGKILL, lingers=True)

    def _come_unstuck(self, run):
        self._stuck.remove(run.key)
        status = self.statuses[run.key]
        if not status.outcome:
            self._exit(run, 0, SIGKILL)
            return
        del self.running[run.key]
        status.outcome = replace(status.outcome, lingers=False)
        self._report(run.key)

    def _exit(self, run, code, signal, out_of_memory=False):
        if self.running.get(run.key) is not run or run.key in self._stuck:
            return
        if run.key in self._stopped and signal != SIGKILL:
            self._overdue.setdefault(run.key, (code, signal))
            return
        del self.running[run.key]
        self._end(run.key, code, signal, out_of_memory=out_of_memory)

    def _end(self, key, code, signal, **details):
        world, status = self._world, self.statuses[key]
        world.referee.on_exit(self._machine.name, StepKey.parse(key), code, signal)
        status.outcome, status.drained = Outcome([[code, signal]], time.time(), **details), not status.streamed
        self._report(key)
        if status.streamed and not world.faults.strikes("lost srun"):
            self.process.call_later(world.faults.latency(), self._drain, status)

    def _drain(self, status):
        status.drained = True
        if self.statuses.get(status.key) is status:
            self._report(status.key)

    def _report(self, key):
        self._report_through(self._agent.on_status, replace(self.statuses[key]))

    def _report_through(self, method, news):
        self._last_report = max(self._last_report, self._world.now + self._world.faults.latency() / 10)
        self._agent.process.call_at(self._last_report, method, news)
