"""A machine, and on it the real agent core, uplink, outbox and records, in a process that can die at any effect."""

import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

from stoker.layout import Layout
from stoker_agent.core import events, reactor
from stoker_agent.core.containers import Venue
from stoker_agent.core.gpu_health import holders_on
from stoker_agent.core.state import Node, StepKey, StepLoad
from stoker_agent.keeper.protocol import Account
from stoker_agent.outbox import Outbox
from stoker_agent.records import Records
from stoker_agent.uplink import Uplink
from stoker_protos.job_pb2 import GpuFault, Pull
from stoker_protos.node_pb2 import Report
from tests.simulation.clock import Violation
from tests.simulation.keeper import Keeper, Run
from tests.simulation.network import KEEPALIVE_SECONDS, Channel

# Far coarser than the real agent's, whose ticks would be nearly all that happens.
_TICK_SECONDS = 20
_ACCOUNT = Account("someone", 1000, 1000, [], "/home/someone", "/bin/sh")


class _Records(Records):
    """Of a machine whose boots are simulated, and whose disk has no order of its own."""

    boots = 0

    def incarnation(self):
        return f"boot {self.boots}"

    def load(self):
        return sorted(super().load(), key=lambda record: record.key)


class Machine:
    def __init__(self, world, inventory, folder):
        self.name, self.inventory = inventory.hostname, inventory
        folder.mkdir()
        self.records = _Records(folder)
        self.cut_off_until = self.full_until = 0
        # Reports of GPU faults, which are kept on disk until they are acknowledged.
        self.gpu_faults = []
        self.process = self.agent = self.keeper = self.stream = None
        self._world = world
        self._keepers = count()
        self._launch_agent(world.faults.latency())

    @property
    def leftovers(self):
        if not self.agent:
            return ["no agent"]
        node = self.agent.node
        held = [*self.gpu_faults, *node.jobs, *(step.key for step in node.all_steps()), *self.keeper.statuses]
        return held or [record.key for record in self.records.load()]

    def crash_agent(self, moment="", seconds=None):
        if self.agent:
            self._world.clock.note(self.name, "has its agent killed", moment)
            if self.stream:
                self.stream.cancel()
            self._launch_agent(seconds or self._world.faults.outage())

    def lose_keeper(self):
        if self.keeper and self.keeper.process.is_alive:
            self._world.clock.note(self.name, "loses its keeper")
            self._world.referee.harmed.add(self.name)
            self.keeper.die()

    def lose_power(self, seconds):
        self._world.clock.note(self.name, "loses power for", seconds)
        self._world.referee.harmed.add(self.name)
        self._launch_agent(seconds)
        self.lose_keeper()
        if self.stream:
            self.stream.cut(silently=True)
        self.records.boots += 1
        # Records are not synced.
        for record in self.records.load():
            if self._world.chance.random() < 0.3:
                self.records.remove(record.key)

    def cut_off(self, seconds):
        self._world.clock.note(self.name, "is cut off for", seconds)
        self.cut_off_until = max(self.cut_off_until, self._world.now + seconds)
        if self.stream and seconds > KEEPALIVE_SECONDS[0]:
            self.stream.cut(silently=True)

    def fill_disk(self, seconds):
        self._world.clock.note(self.name, "has a full disk for", seconds)
        self._world.referee.harmed.add(self.name)
        self.full_until = self._world.now + seconds

    def break_gpu(self):
        chance = self._world.chance
        gpu, xid = chance.choice(self.inventory.gpus).gpu, chance.choice([79, 79, 31])
        self._world.clock.note(self.name, "has Xid", xid, "on", gpu.uuid)
        self._world.referee.harmed.add(self.name)
        holders = [key.message() for key in holders_on(self.agent.node).get(gpu.uuid, ())] if self.agent else []
        fault = GpuFault(kind=GpuFault.XID, gpu=gpu, xid=xid, at=self._world.now)
        self.gpu_faults.append(Report(gpu_trouble=Report.GpuTrouble(fault=fault, holders=holders)))
        if self.keeper and chance.random() < 0.5:
            self.keeper.crash_programs_on(gpu.uuid)

    def start_keeper(self):
        self.keeper = Keeper(self._world, self, f"keeper-{next(self._keepers)}")

    def _launch_agent(self, seconds):
        if self.process:
            self.process.kill()
        self.process, self.agent = self._world.new_process(self.name), None
        self.process.call_later(seconds, self._start_agent)

    def _start_agent(self):
        self._world.clock.note(self.name, "starts its agent")
        self.agent = Agent(self._world, self)
        self.agent.start()


class Agent:
    """As the real one, it gives the core its events and carries out its effects."""

    def __init__(self, world, machine):
        self.process = machine.process
        self.site = SimpleNamespace(
            name=machine.name, layout=Layout(Path()), records=machine.records, inventory=machine.inventory
        )
        self.outbox = Outbox()
        self.connected_at = None
        self._world, self._machine = world, machine
        self._openings = {}
        self._gpu_faults_told = []

    def start(self):
        machine, holdings = self._machine, {}
        if machine.keeper and machine.keeper.process.is_alive:
            holdings[machine.keeper.name] = machine.keeper.take_over(self)
        else:
            self._start_keeper()
        self.node = Node(machine.name, machine.keeper.name, "/scratch")
        self.handle(events.Recovered(machine.records.load(), holdings))
        channel, addresses = Channel(self._world, machine), self._world.config.controller
        identity = SimpleNamespace(
            controller_address=addresses.address,
            nodes_address=addresses.nodes_address,
            channel_to=lambda _: channel,
        )
        self.process.create_task(Uplink(self, identity, f"{machine.name}:1").stay_connected())
        self._tick()

    def handle(self, event):
        if isinstance(event, events.Acknowledged) and event.report in self._machine.gpu_faults:
            self._machine.gpu_faults.remove(event.report)
        for effect in reactor.apply(self.node, event, time.time()):
            self._risk_crash("before", effect)
            if not self.process.is_alive:
                return
            self._perform(effect)
            self._risk_crash("after", effect)

    def on_status(self, status):
        self.handle(events.StepChanged(StepKey.parse(status.key), status))

    def on_keeper_lost(self, name):
        self._start_keeper()
        self.handle(events.KeeperLost(name, self._machine.keeper.name))

    def _start_keeper(self):
        self._machine.start_keeper()
        self._machine.keeper.take_over(self)

    def _risk_crash(self, side, effect):
        if self.process.is_alive and self._world.faults.strikes("agent crash"):
            self._machine.crash_agent(f"{side} {type(effect).__name__}")

    def _tick(self):
        self.process.call_later(_TICK_SECONDS, self._tick)
        self._look_around()
        self.handle(events.Tick(0 if self.connected_at is None else _TICK_SECONDS))
        if self._world.config.health.idle_after_seconds and self.node.jobs:
            self.handle(self._sample_of_idleness())

    def _look_around(self):
        if (full := ["/scratch"] if self._is_full else []) != self.node.full_disks:
            self.handle(events.DisksChecked(full))
        for report in self._machine.gpu_faults:
            if report not in self._gpu_faults_told:
                self._gpu_faults_told.append(report)
                self.outbox.add(report)

    def _sample_of_idleness(self):
        steps = {step.key: StepLoad(0, 0, 0, frozenset()) for step in self.node.all_steps() if step.running}
        gpus = {device.gpu.uuid: events.GpuLoad(0, 0, loaded=False) for device in self._machine.inventory.gpus}
        return events.Sampled(steps, gpus, _TICK_SECONDS)

    @property
    def _is_full(self):
        return self._machine.full_until > self._world.now

    def _perform(self, effect):
        records = self._machine.records
        match effect:
            case events.TellKeeper(keeper, message):
                self._tell(keeper, message)
            case events.Send(report):
                self.outbox.add(report)
            case events.Save(record):
                # The real agent logs the failure and goes on.
                with suppress(FileNotFoundError):
                    if not self._is_full:
                        records.save(record)
            case events.LaunchStep(record, step, order):
                self._tell(step.keeper, Run(str(step.key), record.job, order.step))
            case events.OpenSandbox(step=key):
                self.process.call_soon(self.handle, events.PullProgressed(key, Pull(image=b"image")))
                venue = Venue(refusal="no such image" if key.step_id >= 0 and self._hook_fails() else "")
                self._openings[key] = self._later(self.handle, events.SandboxOpened(key, venue))
            case events.ReleaseStep(key):
                if opening := self._openings.pop(key, None):
                    opening.cancel()
            case events.Prepare(record) if self._is_full:
                self.process.call_soon(self._turn_away, record.key)
            case events.Prepare(record):
                records.create(record)
                self._later(self._prepared, record.key)
            case events.Inspect(record):
                if self._world.chance.random() < 0.8:
                    self.handle(events.FoundEmpty(record.key))
            case events.Clean(record):
                self._world.referee.on_clean(self._machine, record.key)
                self._later(self._cleaned, record.key)
            case events.DumpStacks(key):
                self._later(self.outbox.add, Report(stacks=Report.Stacks(attempt=key.message(), text="waiting")))
            case events.Discard(record):
                self._world.referee.on_discard(self._machine.name, record.key)
                self._later(self._discarded, record.key)
            case _:
                raise Violation(f"the simulated agent cannot perform {effect}")

    def _tell(self, keeper, message):
        if keeper == self._machine.keeper.name:
            self._machine.keeper.tell(self, message)

    def _later(self, method, *arguments):
        return self.process.call_later(self._world.faults.hook_seconds(), method, *arguments)

    def _hook_fails(self):
        if fails := self._world.faults.strikes("failed hook"):
            self._world.referee.harmed.add(self._machine.name)
        return fails

    def _prepared(self, key):
        if self._hook_fails():
            self.handle(events.PreparationFailed(key, "the prolog failed", self._world.chance.random() < 0.7))
        else:
            self.handle(events.Prepared(key, _ACCOUNT))

    def _turn_away(self, key):
        self._look_around()
        self.handle(events.PreparationFailed(key, "the disk is full", node_fault=True, passing=True))

    def _cleaned(self, key):
        self._look_around()
        self.handle(events.Cleaned(key, "the epilog failed" if self._hook_fails() else ""))

    def _discarded(self, key):
        self._machine.records.remove(key)
        self.handle(events.Discarded(key))
